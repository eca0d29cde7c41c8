"""A native training step against torch's autograd in float64: outputs, gradients and running statistics."""

import copy
import json

import pytest
import torch
from torch import nn

import archspec
from archspec.inference.native import runtime
from archspec.inference.native.target import host
from archspec.inference.native.training import NativeTraining, groups, module, passes, plan, segment
from archspec.ops import OPS
from archspec.verification import relative_error
from tests.inference.cases import build, from_spec
from tests.inference.guarded import TARGETS, library
from tests.properties.generator import Generator
from tests.support import randomize
from tests.training.toys import same, train_toy, weights

pytestmark = pytest.mark.skipif(runtime.openmp() is None, reason="needs torch's OpenMP")

STEM = "conv: {out: 12, kernel: 3, padding: 1}"
CASES = {
    "stem": ("[conv_bn: {out: 37, kernel: 7, stride: 2}, max_pool: {kernel: 3, stride: 2, padding: 1}]", (3, 21, 18)),
    "residual": (
        f"[{STEM}, add: [identity, [conv_bn: {{out: 20, kernel: 1}}, conv_bn: {{out: 12, kernel: 3, act: silu}}]],"
        " relu, conv: {out: 9, kernel: 1, stride: 2}]",
        (3, 9, 8),
    ),
    "winograd": (f"[{STEM}, conv_bn: {{out: 35, kernel: 3}}, conv: {{out: 24, kernel: [3, 5]}}]", (3, 18, 21)),
    "depthwise": (
        f"[{STEM}, relu6, conv: {{out: 12, kernel: 5, stride: 2, padding: 2, groups: 12}}, hardswish,"
        " conv_bn: {out: 12, kernel: 3, groups: 12, act: gelu}]",
        (3, 11, 12),
    ),
    "grouped": ("[conv: {out: 18, kernel: 1}, tanh, conv: {out: 20, kernel: 3, dilation: 2, groups: 2}]", (3, 9, 8)),
    "dense": (
        "[dense_block: {count: 3, layers: [batch_norm, relu, conv: {out: 5, kernel: 3, padding: 1}]}, batch_norm,"
        " avg_pool: {kernel: 3, stride: 2, padding: 1, count_include_pad: false, ceil_mode: true}]",
        (7, 9, 6),
    ),
    "slices": (
        f"[{STEM}, concat: [slice: {{stop: 5}}, [slice: {{start: 3, stop: 10}}, leaky_relu]], batch_norm,"
        " multiply: [slice: {stop: 6}, [slice: {start: 3, stop: 9}, sigmoid]]]",
        (3, 5, 6),
    ),
    "ties": (
        f"[{STEM}, max_pool: {{kernel: 3, stride: 1, padding: 1}}, max_pool: {{kernel: 2, dilation: 2}}]",
        (3, 9, 8),
    ),
    "transposed": (
        f"[{STEM}, conv_transpose: {{out: 18, kernel: [4, 2], stride: [2, 3], padding: [1, 0]}}]",
        (3, 5, 4),
    ),
    "signal": ("[conv_bn: {out: 16, kernel: 9}, conv: {out: 16, kernel: 3, dilation: 4, padding: causal}]", (2, 90)),
    "volume": ("[conv_bn: {out: 9, kernel: 3}, avg_pool: 2, conv: {out: 4, kernel: 2}]", (2, 4, 6, 7)),
    "sparse": (
        "[conv_bn: {out: 70, kernel: 1}, conv_bn: {out: 233, kernel: 1}, add: [conv: {out: 99, kernel: 1, stride: 2},"
        " conv: {out: 99, kernel: 3, stride: 2, padding: 1}]]",
        (3, 9, 11),
    ),
    "upsampled": (f"[{STEM}, concat: [identity, [max_pool: 2, relu, upsample: {{scale: 2}}]], batch_norm]", (3, 8, 6)),
    "transformer": (
        "[pointwise: 20, add: [identity, [layer_norm, pointwise: 54, attention: {heads: 2}, pointwise: 20]],"
        " layer_norm: {bias: false}, gelu, pointwise: 7]",
        (3, 11),
    ),
    "attention on maps": (
        f"[{STEM}, batch_norm: {{affine: false}}, pointwise: 36, attention: {{heads: 3, causal: true, over: [1, 2]}},"
        " batch_norm]",
        (3, 4, 5),
    ),
    "among torch": (
        f"[{STEM}, se, batch_norm, concat: [group_norm: 2, {STEM}], batch_norm, flatten, linear: 3]",
        (3, 5, 4),
    ),
}


@pytest.fixture(autouse=True)
def small_layers_count(monkeypatch):
    monkeypatch.setattr(groups, "_LEAST_POSITIONS", 0)
    monkeypatch.setattr(module, "_LEAST_TILED", 0)


def step(run, model, inputs):
    """The outputs, the gradients and the statistics after one step."""
    torch.manual_seed(0)
    outputs = run(*inputs)
    outputs = outputs if isinstance(outputs, dict) else {"out": outputs}
    generator = torch.Generator().manual_seed(1)
    sum((y * torch.randn(y.shape, generator=generator).to(y)).sum() for y in outputs.values()).backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    return outputs | gradients | dict(model.named_buffers())


def check(model, inputs):
    """Within 2e-5 of float64, or as near as torch's own float32 where that is further. It gives the engine."""
    exact, plain = copy.deepcopy(model).double(), copy.deepcopy(model)
    expected = step(exact, exact, [x.double() if x.is_floating_point() else x for x in inputs])
    theirs = step(plain, plain, inputs)
    ours = step(engine := NativeTraining(model), model, inputs)
    assert ours.keys() == expected.keys()
    for name in expected:
        assert relative_error(ours[name], expected[name]) <= max(
            2e-5, 30 * relative_error(theirs[name], expected[name])
        ), name
    return engine


def trainable(layers, shape, batch=3):
    model, inputs = build(layers, shape, batch=batch)
    return model.train().requires_grad_(), inputs


@pytest.mark.parametrize("name", CASES)
def test_a_step_agrees_with_autograd(name, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)  # Shares of one and two samples.
    assert check(*trainable(*CASES[name]))._chunk_plans


@pytest.fixture
def writes_bfloat16(monkeypatch):
    """AVX-512 without its instruction for that runs the kernels of AVX2."""
    if host().lanes == 16 and not host().has("avx512bf16"):
        narrow = TARGETS["avx2"]
        for user in (passes, plan):
            monkeypatch.setattr(user, "host", lambda: narrow)
            monkeypatch.setattr(user, "library", lambda: library(narrow))


@pytest.mark.usefixtures("writes_bfloat16")
@pytest.mark.parametrize("name", ["stem", "residual", "depthwise", "dense", "slices", "upsampled", "transformer"])
def test_a_step_under_autocast_is_as_exact_as_torch(name):
    layers, shape = CASES[name]
    model, (x,) = trainable(f"[pointwise: 7, {layers[1:]}", shape, batch=8)
    exact, plain, engine = copy.deepcopy(model).double(), copy.deepcopy(model), NativeTraining(model)
    expected = step(exact, exact, [x.double()])
    theirs = step(torch.autocast("cpu")(plain), plain, [x])
    ours = step(torch.autocast("cpu")(engine), model, [x])
    assert {group.result.item for group, _, _ in engine._chunk_plans} == {2}
    for key, truth in expected.items():
        if truth.abs().max() < 1e-9:  # A bias before a BatchNorm has no gradient, so both sides give only noise.
            continue
        # A rounding can flip a ReLU, so single values can be far off.
        our_error, their_error = ((found[key] - truth).double().norm() for found in (ours, theirs))
        assert our_error <= max(0.02 * truth.double().norm(), 3 * their_error), key


def test_under_autocast_an_input_in_float32_keeps_its_digits():
    model, (x,) = trainable("[batch_norm]", (3, 9, 8))
    with torch.autocast("cpu"):
        assert relative_error(NativeTraining(model)(x + 300), model(x + 300)) < 1e-3


def test_eval_mode_takes_other_weights_and_changes_none():
    model, inputs = trainable(*CASES["residual"])
    engine, other = NativeTraining(model), randomize(copy.deepcopy(model)).eval()
    engine(*inputs)
    before = copy.deepcopy([model.state_dict(), other.state_dict()])
    with torch.no_grad():
        ours = torch.func.functional_call(engine.eval(), other.state_dict(prefix="model."), tuple(inputs))
        assert relative_error(ours, other(*inputs)) < 1e-5 < relative_error(ours, model(*inputs))
    torch.testing.assert_close([model.state_dict(), other.state_dict()], before, rtol=0, atol=0)


def check_random(seeds):
    """Returns how many had a native segment."""
    count = 0
    for seed in seeds:
        spec = Generator(seed).spec()
        try:
            archspec.loads(json.dumps(spec))
        except archspec.SpecError:
            continue
        print("seed", seed)
        model, inputs = from_spec(spec, batch=3)
        if not any(True for _ in model.parameters()):
            continue
        for layer in model.train().requires_grad_().modules():
            if "Drop" in type(layer).__name__ or "Stochastic" in type(layer).__name__:
                layer.eval()  # Their noise differs with the precision and the layout.
        count += bool(check(model, inputs)._chunk_plans)
    return count


def test_random_specs():
    assert check_random(range(10)) >= 4


@pytest.mark.slow
def test_many_random_specs():
    assert check_random(range(10, 150)) >= 70


def test_winograd_serves_all_three_products():
    engine = check(*trainable(*CASES["winograd"]))
    kinds = [type(step).__name__ for plan in engine._chunk_plans.values() for step in plan.steps]
    assert kinds.count("WinogradGradient") >= 1 and kinds.count("Winograd") >= 2


def test_frozen_layers_keep_their_statistics_and_get_no_gradients():
    model, inputs = trainable(*CASES["residual"])
    for layer in (model.conv, model.add.get_submodule("1.conv_bn")):
        layer.requires_grad_(False).eval()
    check(model, inputs)


def test_a_mean_far_from_zero_keeps_the_digits_of_the_variance():
    model, inputs = trainable("[conv: {out: 9, kernel: 1}, batch_norm]", (3, 20, 20))
    model.conv.bias.data += 300
    check(model, inputs)


def test_a_spot_amid_an_empty_map_keeps_the_digits_of_the_variance():
    model, (x,) = trainable("[batch_norm]", (3, 48, 48))
    x.zero_()[..., 23:26, 23:26] = 0.7
    assert relative_error(NativeTraining(model)(x), copy.deepcopy(model).double()(x.double())) < 1e-5


def test_a_run_through_it_learns_and_resumes_to_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_LEAST_STEP_WORK", 0)
    monkeypatch.setattr(module, "_LEAST_RUN_WORK", 0)
    calls, call = [], segment.TrainingSegment.__call__
    monkeypatch.setattr(segment.TrainingSegment, "__call__", lambda *arguments: calls.append(1) or call(*arguments))

    def interrupt(_):
        raise KeyboardInterrupt

    assert train_toy(tmp_path, "whole").model_dump()["test_top1"] > 0.9 and calls
    with pytest.raises(KeyboardInterrupt):
        train_toy(tmp_path, "broken", on_epoch=interrupt)
    train_toy(tmp_path, "broken", resume=True)
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


@pytest.mark.parametrize("layers", ["reshape: [8, 8], conv: {out: 4, kernel: 3}", "conv: {out: 6, kernel: 7}"])
def test_a_users_op_may_call_view_and_give_a_layer_two_names(layers, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda: OPS.pop("twice"))

    @archspec.op("twice")
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.second = nn.Linear(24, 24)

        def forward(self, x):
            return self.second(self.first(x.view(-1, 24)))

    spec = f"input: [1, 8, 8]\nlayers: [{layers}, twice, linear: 3]"
    options = {"spec": spec, "epochs": 2, "optimizer": "sgd", "ema": 0.5}
    train_toy(tmp_path, "plain", **options)
    monkeypatch.setattr(module, "_LEAST_STEP_WORK", 0)
    monkeypatch.setattr(module, "_LEAST_RUN_WORK", 0)
    train_toy(tmp_path, "native", **options)
    torch.testing.assert_close(weights(tmp_path / "native"), weights(tmp_path / "plain"))


def test_two_runs_give_the_same_bits_and_other_batches_work(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(passes, "_POSITIONS", 100)
    model, (x,) = trainable(*CASES["dense"], batch=8)
    twin = copy.deepcopy(model)
    engines = NativeTraining(model), NativeTraining(twin)
    for batch in (x, x[:7], x[..., :5]):
        torch.testing.assert_close(step(engines[0], model, [batch]), step(engines[1], twin, [batch]), rtol=0, atol=0)
