import copy
import os

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler, swa_utils

from archspec.backend.module import build_module
from archspec.data.loader import Batch
from archspec.diagnostics import ArchspecError, SpecError
from archspec.language.expand import load_text
from archspec.recipe import Recipe
from archspec.tasks import open_task
from archspec.tasks.losses import Criterion
from archspec.tasks.record import TaskRecord
from archspec.training.loop import Learner, count_steps
from archspec.training.optimizer import learning_rate
from archspec.training.overrides import override, parse_value
from archspec.training.processes import Processes
from archspec.training.runs import open_run
from archspec.training.scoring import Tally
from tests.training.toys import CPU, PLAIN, SPEC, train_toy

STEADY = SPEC.replace("  - dropout: 0.2\n", "")


def learner_for(spec, recipe, processes=CPU, task="classification"):
    task = open_task(load_text(spec).graph, None, TaskRecord(name=task))
    torch.manual_seed(0)
    model = build_module(task.graph)
    name = task.losses[0] if recipe.loss == "auto" else recipe.loss
    return Learner(model, task, Criterion(name, recipe.label_smoothing), recipe, processes)


def step(learner, samples, targets, rate=0.01):
    """The batch's mean loss."""
    learner.backward(Batch((samples,), targets), 1.0, tally := Tally(learner.task))
    learner.update(rate)
    return tally.loss / len(targets)


@pytest.mark.parametrize(
    ("fields", "scheduler"),
    [
        ({}, lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 10)),
        ({"schedule": "step", "step_epochs": 3}, lambda optimizer: lr_scheduler.StepLR(optimizer, 3)),
        ({"schedule": "step", "step_epochs": (5, 7)}, lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [5, 7])),
        ({"schedule": "constant", "warmup_epochs": 4}, lambda optimizer: lr_scheduler.LinearLR(optimizer, 0.25, 1, 3)),
    ],
)
def test_schedules_are_torchs(fields, scheduler):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler, recipe = scheduler(optimizer), Recipe(epochs=10, learning_rate=0.1, **fields)
    for step in range(10):
        assert learning_rate(recipe, step, 1) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize(
    ("fields", "optimizer"),
    [
        ({"optimizer": "sgd", "nesterov": True}, lambda weights: torch.optim.SGD(weights, 0.01, 0.8, 0, 0.1, True)),
        ({"optimizer": "adam"}, lambda weights: torch.optim.Adam(weights, 0.01, (0.8, 0.999), weight_decay=0.1)),
        ({"optimizer": "adamw"}, lambda weights: torch.optim.AdamW(weights, 0.01, (0.8, 0.999), weight_decay=0.1)),
    ],
)
def test_steps_equal_a_plain_loop_with_weighted_heads(fields, optimizer):
    recipe = Recipe(momentum=0.8, weight_decay=0.1, label_smoothing=0.1, clip_gradients=1.5, **fields)
    learner = learner_for(STEADY, recipe)
    plain = copy.deepcopy(learner.model)
    optimizer = optimizer(plain.parameters())
    for _ in range(3):
        images, labels = torch.randn(8, 1, 8, 8), torch.randint(10, (8,))
        step(learner, images, labels)
        losses = {name: cross_entropy(scores, labels, label_smoothing=0.1) for name, scores in plain(images).items()}
        optimizer.zero_grad()
        (losses["out"] + 0.3 * losses["side"]).backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.5) > 1.5
        optimizer.step()
    torch.testing.assert_close(learner.model.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("resumed", [False, True])
def test_sgd_has_no_momentum_after_a_first_step_that_the_loss_scaler_skips(monkeypatch, resumed):
    learner = learner_for(PLAIN, Recipe(optimizer="sgd", weight_decay=0))
    learner.scaler = torch.amp.GradScaler("cpu")
    if resumed:  # From a checkpoint that was written before the first step, with no buffers.
        learner.restore({**learner.state(), "optimizer": {**learner.optimizer.state_dict(), "state": {}}})
    monkeypatch.setattr(torch, "empty_like", lambda tensor: torch.full_like(tensor, torch.nan))
    plain, images, labels = copy.deepcopy(learner.model), torch.randn(6, 1, 8, 8), torch.arange(6) % 3
    step(learner, torch.full_like(images, torch.inf), labels)
    step(learner, images, labels)
    cross_entropy(plain(images), labels).backward()
    torch.optim.SGD(plain.parameters(), 0.01, momentum=0.9).step()
    torch.testing.assert_close(learner.model.state_dict(), plain.state_dict())


def test_a_compiled_network_gets_batches_of_one_size_that_hold_every_sample(tmp_path, monkeypatch):
    batches = []

    def compile(model):
        return lambda images: batches.append(images) or model(images)

    monkeypatch.setattr(torch, "compile", compile)
    train_toy(tmp_path, spec=PLAIN, overrides={"compile": True, "epochs": 1, "batch_size": 12})
    samples = open_run(tmp_path / "run").record.data.samples["train"]
    assert samples % len(batches) and len({len(batch) for batch in batches}) == 1
    assert len(torch.cat(batches).unique(dim=0)) == samples


@pytest.mark.parametrize(("cores", "on_this_machine", "workers"), [(3, 1, 3), (32, 1, 32), (48, 4, 12)])
def test_a_gpu_gets_a_worker_for_each_core_that_is_allowed(monkeypatch, cores, on_this_machine, workers):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(on_this_machine))
    assert Processes(torch.device("cuda")).workers(None) == workers


def test_norms_and_biases_can_be_spared_the_decay():
    learner = learner_for(STEADY, Recipe(optimizer="sgd", weight_decay=0.5, decay_norms=False))
    before = copy.deepcopy(learner.model.state_dict())
    learner.backward(Batch((torch.randn(8, 1, 8, 8),), torch.arange(8)), 0.0, Tally(learner.task))
    learner.update(0.1)
    changed = {key for key, weight in learner.model.named_parameters() if not torch.equal(weight, before[key])}
    assert changed == {"stem.conv.weight", "side.linear.weight", "classifier.weight"}


def test_the_moving_average_is_torchs_once_it_has_warmed_up():
    learner = learner_for(PLAIN, Recipe(ema=0.1))
    reference = swa_utils.AveragedModel(learner.model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.1))
    reference.update_parameters(learner.model)
    for _ in range(4):
        step(learner, torch.randn(6, 1, 8, 8), torch.arange(6) % 3)
        reference.update_parameters(learner.model)
    torch.testing.assert_close(learner.scored.state_dict(), reference.module.state_dict())
    assert not torch.equal(learner.scored.linear.weight, learner.model.linear.weight)


def test_no_process_gets_a_lone_sample():
    assert count_steps(54_000, 128, 1) == 422
    for samples in range(4, 40):
        for batch_size in range(4, 12):
            assert samples // count_steps(samples, batch_size, 2) >= 4


def test_the_recipe_is_inherited_and_flags_go_on_top(tmp_path):
    recipe = load_text("extends: res2net50_cifar\ntrain: {epochs: 3}", {"depths": [1, 0, 0, 0]}).recipe
    recipe = override(recipe, {"learning_rate": parse_value("1e-2"), "step_epochs": parse_value("1,2")})
    assert (recipe.epochs, recipe.step_factor, recipe.learning_rate, recipe.step_epochs) == (3, 0.2, 0.01, (1, 2))
    assert override(Recipe(), {"optimizer": "SGD"}).learning_rate == 0.05
    assert override(Recipe(optimizer="sgd"), {"optimizer": "adam"}).learning_rate == 1e-3


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        ("epochs", "0", "`epochs=` must be at least 1, not 0"),
        ("learning_rate", "nan", "`learning_rate=` must be a number, not nan"),
        ("learning_rate", "0,1", "`learning_rate=` must be a number"),
        ("optimizer", "lion", "`optimizer=` must be 'sgd', 'adam' or 'adamw'"),
        ("step_factor", "0.5", "`step_factor=` would have no effect, since the schedule is cosine"),
    ],
)
def test_bad_flags(field, text, message):
    with pytest.raises(ArchspecError, match=message):
        override(Recipe(), {field: parse_value(text)})


@pytest.mark.parametrize("train", ["{epoch: 3}", "{validation: 1}", "{step_epochs: 5}"])
def test_bad_recipes_are_located(train):
    with pytest.raises(SpecError) as caught:
        load_text(f"{PLAIN}train: {train}")
    assert caught.value.diagnostics[0].position.line == 4


DENSE = "input: [1, 8, 8]\nlayers: [conv_bn: {out: 4, kernel: 3}, conv: {out: 3, kernel: 1}]"
EVERY_TASK = [
    ("classification", SPEC, "focal", (), torch.int64),
    ("multilabel", PLAIN, "auto", (3,), torch.float32),
    ("regression", PLAIN, "huber", (3,), torch.float32),
    ("segmentation", DENSE, "dice_cross_entropy", (8, 8), torch.int64),
    ("restoration", DENSE, "l1", (3, 8, 8), torch.float32),
]


def steps_on(device, task, spec, loss, shape, dtype):
    recipe = Recipe(loss=loss, ema=0.99, clip_gradients=1)
    learner = learner_for(spec, recipe, Processes(torch.device(device)), task)
    samples, targets = torch.rand(4, 1, 8, 8, device=device), torch.ones(4, *shape, dtype=dtype, device=device)
    return learner, lambda: step(learner, samples, targets, 0.02)


@pytest.mark.parametrize("case", EVERY_TASK, ids=lambda case: case[0])
def test_a_step_never_reads_from_its_device(case):
    """A meta tensor has no values, so whatever would make a GPU wait raises here."""
    learner, run = steps_on("meta", *case)
    assert run().is_meta
    assert {state["exp_avg"].device.type for state in learner.optimizer.state.values()} == {"meta"}


@pytest.mark.skipif(not torch.version.cuda, reason="autocast needs torch's CUDA build")
def test_a_fake_gpu_runs_forward_in_mixed_precision_for_a_fused_optimizer(monkeypatch):
    seen = []
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    # Fake weights cannot be moved, and autograd needs a real GPU.
    monkeypatch.setattr(torch.nn.Module, "to", lambda model, *_, **__: model)
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: seen.append(loss.dtype))
    task = open_task(load_text(SPEC).graph)
    model = build_module(task.graph)
    model.stem.conv.register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    with FakeTensorMode(allow_non_fake_inputs=True):
        state = {key: torch.empty_like(tensor, device="cuda") for key, tensor in model.state_dict().items()}
        model.load_state_dict(state, assign=True)
        learner = Learner(model, task, Criterion("cross_entropy"), Recipe(), Processes(torch.device("cuda")))
        batch = Batch((torch.empty(4, 1, 8, 8, device="cuda"),), torch.zeros(4, dtype=torch.int64, device="cuda"))
        learner.backward(batch, 1.0, tally := Tally(task))
    assert seen == [torch.bfloat16, torch.float32]
    assert tally.loss.is_cuda and tally.rows.is_cuda and learner.optimizer.defaults["fused"]


@pytest.mark.gpu
@pytest.mark.parametrize("bfloat16", [True, False])
@pytest.mark.parametrize("case", EVERY_TASK, ids=lambda case: case[0])
def test_a_gpu_learns_in_mixed_precision_without_waiting(monkeypatch, case, bfloat16):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bfloat16)
    learner, run = steps_on("cuda", *case)
    losses = [run()]  # The first step may copy constants.
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses += [run() for _ in range(60)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert learner.half == (torch.bfloat16 if bfloat16 else torch.float16)
    assert losses[-1] < 0.8 * losses[0]
