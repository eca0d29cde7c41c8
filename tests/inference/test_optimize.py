"""What `optimize` promises, whatever the engine."""

import copy
import importlib.util
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import archspec
from archspec.diagnostics import ArchspecError
from archspec.exporters.probe import random_batch, random_copy
from archspec.inference import model as optimizing
from archspec.inference import optimize
from archspec.inference.engines import onnx_runtime
from archspec.inference.reading import read_program
from archspec.inference.rewrites.slice_batch import join_results
from archspec.language.spec.sources import bundled_specs
from archspec.verification.agreement import relative_error
from tests.inference.cases import build

pytestmark = pytest.mark.filterwarnings("error:.*tuned result differs")  # Falling back would pass any comparison.

needs_onnx = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="needs the onnx extra")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
ENGINES = [
    "torch",
    pytest.param("onnxruntime", marks=needs_onnx),
    pytest.param("inductor", marks=[needs_compiler, pytest.mark.slow]),
]

TRUNK = """
- conv_bn: {out: 8, kernel: 3}
- add: [[conv_bn: {out: 8, kernel: 1}, conv_bn: {out: 8, kernel: 3}, drop_path: 0.5], identity]
- relu
- dense_block: {count: 2, layers: [batch_norm, relu, conv: {out: 4, kernel: 1}]}
"""
CLASSIFIER = TRUNK + "- global_avg_pool\n- flatten\n- dropout: 0.5\n- linear: 5\n"
SIAMESE = "[{name: a, conv_bn: {out: 4, kernel: 3}}, add: [identity, [from: b, reuse: a]]]"
AUXILIARY = "{name: aux, head: {layers: [add: [relu, conv: {out: 4, kernel: 1}]], training_only: true}}"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("layers", "options"),
    [
        (CLASSIFIER, {"input": (4, 9)}),
        (CLASSIFIER, {"input": (4, 5, 4, 3)}),
        (CLASSIFIER, {"outputs": ["conv_bn.conv", "relu"]}),
        (CLASSIFIER, {"memory_efficient": True}),
        ("[linear: 6, batch_norm, relu, dense_block: {count: 2, layers: [linear: 3]}]", {"input": (4,)}),
        (SIAMESE, {"input": {"x": [4, 6, 6], "b": [4, 6, 6]}}),
        (f"[{AUXILIARY}, relu]", {}),
        (f"[{AUXILIARY}, {{name: side, head: [tanh]}}, cbam]", {}),
        ("[dropout: 0.5]", {}),
    ],
)
def test_every_kind_of_module_left_in_train_mode(layers, options, dtype):
    model, inputs = build(layers, dtype=dtype, **options)
    expected, state = model(*inputs), copy.deepcopy(model.state_dict())
    model.train().requires_grad_()
    generator = torch.get_rng_state()
    fast = optimize(model, inputs)
    torch.testing.assert_close(fast(*inputs), expected)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(layer.training for layer in model.modules())
    assert all(weight.requires_grad for weight in model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize("engine", ENGINES)
def test_results_are_right_at_any_size_and_stay_so(engine):
    model, (x,) = build(TRUNK, dtype=torch.float32, outputs=["conv_bn"])
    fast = optimize(model, x, engine=engine)
    inputs = [x, -x, x.contiguous(memory_format=torch.channels_last), torch.randn(5, 4, 9, 8), torch.randn(1, 4, 3, 17)]
    originals = copy.deepcopy(inputs)
    results = [fast(x) for x in inputs]
    torch.testing.assert_close(results, [model(x) for x in originals])
    torch.testing.assert_close(inputs, originals, rtol=0, atol=0)
    assert fast.engine == engine


def test_result_is_an_ordinary_tensor_of_its_own():
    model, (x,) = build("[slice: {stop: 2}]")
    result = optimize(model, x)(input=x.requires_grad_())
    assert result.is_contiguous() and not result.requires_grad
    result.zero_()
    assert x.all()


def test_later_training_does_not_reach_it():
    model, (x,) = build(CLASSIFIER)
    expected, fast = model(x), optimize(model, x)
    for tensor in model.state_dict().values():
        tensor.zero_()
    torch.testing.assert_close(fast(x), expected)


def test_calls_from_several_threads():
    model, (x,) = build(TRUNK, dtype=torch.float32)
    inputs = [x + shift for shift in range(16)]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(optimize(model, x), inputs)), list(map(model, inputs)))


def test_precision_is_lowered_only_when_asked():
    model, (x,) = build(CLASSIFIER, dtype=torch.float32)
    expected = model(x)
    with torch.autocast("cpu"):
        assert relative_error(optimize(model, x)(x), expected) < 1e-5
    result = optimize(model, x, dtype=torch.bfloat16)(x)
    assert result.dtype == torch.float32
    assert 1e-4 < relative_error(result, expected) < 2e-2


def test_hooks_and_layers_that_a_user_put_in_still_count():
    model, (x,) = build(CLASSIFIER)
    model.conv_bn.conv.register_forward_hook(lambda layer, inputs, y: y.abs())
    model.linear = nn.Sequential(nn.Dropout(), nn.Linear(16, 2)).double().eval()
    torch.testing.assert_close(optimize(model, x)(x), model(x))


def test_an_engine_that_disagrees_is_not_used(monkeypatch):
    model, (x,) = build(CLASSIFIER)
    monkeypatch.setattr(optimizing, "build_native", lambda program, inputs: lambda x: model(x) * 1.01)
    with pytest.warns(UserWarning, match="differs from the model's by 1.0e-02.*untuned"):
        fast = optimize(model, x)
    assert fast.engine == "eager"
    torch.testing.assert_close(fast(x), model(x))


def test_auto_keeps_the_fastest_engine_that_works_and_agrees(monkeypatch):
    model, (x,) = build(CLASSIFIER)
    expected = model(x)

    def broken(program, inputs):
        raise RuntimeError("no compiler")

    def engine(seconds, result):
        return lambda program, inputs: lambda x: time.sleep(seconds) or result

    builders = {"broken": broken, "wrong": engine(0, -expected), "slow": engine(0.02, expected)}
    monkeypatch.setattr(optimizing, "_BUILDERS", builders | {"quick": engine(0.001, expected)})
    assert optimize(model, x, engine="auto").engine == "quick"


def test_bad_arguments():
    model, (x,) = build(CLASSIFIER)
    for arguments, options, error, message in [
        ((nn.ReLU(), x), {}, ArchspecError, "not a ReLU"),
        ((model, x), {"engine": "onxruntime"}, ArchspecError, "did you mean `onnxruntime`"),
        ((model, x), {"engine": "onnxruntime"}, ArchspecError, "only float32 on the CPU"),
        ((model, x), {"dtype": "bfloat16"}, ArchspecError, "dtype must be one of"),
        ((model, x[:0]), {}, ArchspecError, "at least one sample"),
        ((model, (1, 4, 9, 8)), {}, ArchspecError, "a tensor"),
        ((model, (x, x)), {}, TypeError, r"takes 1 input\(s\) \(input\), not 2"),
        ((model, x[0]), {}, ValueError, r"must have shape \[batch, 4, any, any\], not \[4, 9, 8\]"),
        ((model, x.float()), {}, ValueError, "is torch.float32 on cpu, but the model is torch.float64"),
    ]:
        with pytest.raises(error, match=message):
            optimize(*arguments, **options)
    with pytest.raises(ValueError, match="must have shape"):
        optimize(model, x)(x[:, :3])


@needs_onnx
@pytest.mark.parametrize(("batch", "mixes", "slices"), [(6, False, [6]), (7, False, []), (6, True, [])])
def test_onnx_runtime_shares_a_batch_among_threads(batch, mixes, slices, monkeypatch):
    joined = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(onnx_runtime, "_LEAST_VALUES", 1)
    monkeypatch.setattr(onnx_runtime, "join_results", lambda parts: joined.append(len(parts)) or join_results(parts))
    model, inputs = build(SIAMESE, input={"left": [4, 9, 8], "b": [4, 9, 8]}, outputs=["a.conv", "add"], batch=batch)
    model, inputs = model.float(), tuple(x.float() for x in inputs)
    if mixes:
        model.a.conv.register_forward_hook(lambda layer, inputs, y: y - y.mean(0))
    run = onnx_runtime.build_onnx_runtime(read_program(model, inputs)[0], inputs)
    assert relative_error(run(*inputs), model(*inputs)) < 1e-5
    assert joined == slices


@needs_onnx
def test_onnx_runtime_keeps_inputs_of_unequal_batches_whole(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(onnx_runtime, "_LEAST_VALUES", 1)
    model, (left, right) = build(SIAMESE, {"left": [4, 9, 8], "b": [4, 9, 8]}, torch.float32, batch=6)
    fast = optimize(model, (left, right[:1]), engine="onnxruntime")
    assert relative_error(fast(left, right[:1]), model(left, right[:1])) < 1e-5


@pytest.mark.parametrize("window", ["kernel: 1, stride: [1, 2]", "kernel: [2, 1], stride: 2"])
def test_a_convolution_that_sees_only_padding(window):
    model, (x,) = build(
        f"[conv: {{out: 16, groups: 2, padding: [0, 1], dilation: [1, 2], {window}}}]", (16, 36, 1), torch.float32
    )
    fast = optimize(model, x)
    for each in (x, x.repeat(1, 1, 1, 5)):
        assert relative_error(fast(each), model(each)) < 1e-5


def test_auto_passes_over_an_engine_that_fails_only_when_it_runs(monkeypatch):
    for name in ("onnxruntime", "inductor"):
        monkeypatch.setitem(optimizing._BUILDERS, name, lambda program, inputs: lambda x: x[99])
    model, (x,) = build(CLASSIFIER)
    assert optimize(model, x, engine="auto").engine == "torch"


@needs_onnx
def test_onnx_runtime_takes_layers_that_the_exporter_alone_does_not():
    model, (x,) = build("[layer_norm, stochastic_pool: 2, adaptive_avg_pool: 3]")
    model, x = model.float(), x.float()
    fast = optimize(model, x, engine="onnxruntime")
    assert fast.engine == "onnxruntime"
    assert relative_error(fast(x), model(x)) < 1e-5


@pytest.mark.parametrize(
    "name", [name if name == "skip2net18" else pytest.param(name, marks=pytest.mark.slow) for name in bundled_specs()]
)
def test_bundled_spec(name):
    network = archspec.load(name)
    model, inputs = random_copy(network.graph, network.compile("cpu")), random_batch(network.graph, 2)
    fast = optimize(model, tuple(x[:1] for x in inputs))
    with torch.no_grad():
        assert relative_error(fast(*inputs), model(*inputs)) < 1e-4
