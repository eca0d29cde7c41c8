import copy

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler

from archspec.backend.module import build_module
from archspec.data.augmentation import augment
from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError, SpecError
from archspec.language.expand import load_text
from archspec.language.spec.recipe import Recipe
from archspec.training.loop import Learner, count_steps, learning_rate
from archspec.training.overrides import override, parse_value
from archspec.training.processes import Processes
from archspec.training.scores import training_loss
from tests.training.toys import CPU, PLAIN, SPEC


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
    graph = load_text(SPEC.replace("  - dropout: 0.2\n", "")).graph
    torch.manual_seed(0)
    model = build_module(graph)
    plain = copy.deepcopy(model)
    optimizer = optimizer(plain.parameters())
    learner = Learner(model, graph, Recipe(momentum=0.8, weight_decay=0.1, label_smoothing=0.1, **fields), CPU)
    for _ in range(3):
        images, labels = torch.randn(8, 1, 8, 8), torch.randint(10, (8,))
        learner.step(images, labels, 0.01)
        losses = {name: cross_entropy(scores, labels, label_smoothing=0.1) for name, scores in plain(images).items()}
        optimizer.zero_grad()
        (losses["out"] + 0.3 * losses["side"]).backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


def test_a_final_softmax_is_not_applied_twice():
    graph = load_text(PLAIN.replace("linear: 3", "linear: 3, softmax")).graph
    scores, labels = 5 * torch.randn(6, 3), torch.arange(6) % 3
    torch.testing.assert_close(training_loss(graph, scores.softmax(1), labels, 0), cross_entropy(scores, labels))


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
        ("epochs", "0", "--epochs must be at least 1, not 0"),
        ("learning_rate", "nan", "--learning-rate must be a number, not nan"),
        ("learning_rate", "0,1", "--learning-rate must be a number"),
        ("optimizer", "lion", "--optimizer must be 'sgd', 'adam' or 'adamw'"),
        ("step_factor", "0.5", "--step-factor would have no effect, since the schedule is cosine"),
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


def augmented_step(learner):
    device, recipe = learner.processes.device, Recipe(color_jitter=0.2, flip=True, crop_padding=1)
    images = augment(torch.empty(4, 1, 8, 8, device=device), recipe, torch.Generator())
    labels = torch.zeros(4, dtype=torch.int64, device=device)
    return learner.step(Preprocessing(mean=(0,), std=(1,)).normalize(images), labels, 0.1)


def test_a_whole_step_stays_on_another_device():
    graph = load_text(SPEC).graph
    learner = Learner(build_module(graph), graph, Recipe(), Processes(torch.device("meta")))
    assert augmented_step(learner).is_meta
    assert {state["exp_avg"].device.type for state in learner.optimizer.state.values()} == {"meta"}


@pytest.mark.skipif(not torch.version.cuda, reason="autocast needs torch's CUDA build")
def test_a_fake_gpu_runs_forward_in_mixed_precision(monkeypatch):
    graph = load_text(SPEC).graph
    model, seen = build_module(graph), []
    model.stem.conv.register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    # Fake weights cannot be moved, and autograd needs a real GPU.
    monkeypatch.setattr(model, "to", lambda *_, **__: model)
    monkeypatch.setattr(torch.Tensor, "backward", lambda loss: seen.append(loss.dtype))
    with FakeTensorMode(allow_non_fake_inputs=True):
        state = {key: torch.empty_like(tensor, device="cuda") for key, tensor in model.state_dict().items()}
        model.load_state_dict(state, assign=True)
        assert augmented_step(Learner(model, graph, Recipe(), Processes(torch.device("cuda")))).is_cuda
    assert seen == [torch.bfloat16, torch.float32]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("bfloat16", [True, False])
def test_a_gpu_trains_in_mixed_precision_and_channels_last(monkeypatch, bfloat16):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: bfloat16)
    graph = load_text(SPEC).graph
    model, seen = build_module(graph), []
    model.stem.conv.register_forward_hook(lambda _, inputs, output: seen.append(output))
    learner = Learner(model, graph, Recipe(), Processes(torch.device("cuda")))
    images, labels = torch.randn(8, 1, 8, 8, device="cuda"), torch.arange(8, device="cuda")
    losses = [learner.step(images, labels, 0.02)[0].item() for _ in range(40)]
    assert seen[0].dtype == (torch.bfloat16 if bfloat16 else torch.float16)
    assert seen[0].is_contiguous(memory_format=torch.channels_last)
    assert losses[-1] < losses[0] / 2
