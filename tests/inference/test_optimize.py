"""What `optimize` promises, whatever the engine."""

import copy
import importlib.util
import itertools
import operator
import pickle
import shutil
import time

import pytest
import torch
import yaml
from torch import nn

import archspec
from archspec.diagnostics import ArchspecError
from archspec.inference import for_samples, optimize
from archspec.inference import model as optimizing
from archspec.language.spec.sources import bundled_specs
from archspec.ops import OPS
from archspec.verification import random_batch, random_copy, relative_error
from tests.inference.cases import build

pytestmark = pytest.mark.filterwarnings(
    "error:.*(tuned result differs|runs untuned)"
)  # Falling back would pass any comparison.

needs_onnx = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="needs the onnx extra")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
ENGINES = [
    "native",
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
    model.linear = nn.Sequential(nn.Dropout(), nn.Linear(16, 2)).eval()
    torch.testing.assert_close(optimize(model, x)(x), model(x))


def test_a_hook_that_is_a_method_tells_its_own_object():
    class Counter:
        calls = 0

        def count(self, *_):
            self.calls += 1

    (model, (x,)), counter = build(CLASSIFIER), Counter()
    model.relu.register_forward_hook(counter.count)
    fast, counter.calls = optimize(model, x), 0
    fast(x), fast(x)
    assert counter.calls == 2


@pytest.mark.parametrize("engine", ENGINES[:2])
def test_formulas_bundles_attention_and_python_ops_at_two_sizes(engine, request):
    request.addfinalizer(lambda: OPS.pop("flip"))

    @archspec.op("flip")
    class Flip(nn.Module):
        def forward(self, x):
            return x.flip(1)

    layers = """
    - conv_bn: {out: 12, kernel: 3}
    - flip
    - bundle: {a: [non_local], b: [formula: sin(x)]}
    - formula: a * einsum('c h w, d h w -> c', a, b) / count(a, space)
    - rearrange: c h w -> c (h w)
    - transformer: {heads: 3}
    """
    model, (x,) = build(layers)
    fast = optimize(model, x, engine=engine)
    for each in (x, torch.randn(3, 4, 5, 11)):
        assert relative_error(fast(each), model(each)) < 1e-5


def test_an_engine_that_disagrees_is_not_used(monkeypatch):
    model, (x,) = build(CLASSIFIER)
    monkeypatch.setitem(optimizing._BUILDERS, "native", lambda program, inputs: lambda x: model(x) * 1.01)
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


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.conv_bn.batch_norm, "eps", 0.5),
        lambda model: setattr(model.conv_bn.conv, "padding_mode", "reflect"),
        lambda model: setattr(model.conv_bn.conv, "bias", nn.Parameter(torch.ones(8))),
        lambda model: setattr(model, "relu", nn.Sequential(nn.Hardtanh(inplace=True), nn.MaxPool2d(2))),
        lambda model: setattr(model.relu, "forward", torch.sin),
        lambda model: model.dropout.register_forward_pre_hook(lambda layer, inputs: inputs[0] - inputs[0].mean(0)),
        lambda model: nn.utils.parametrizations.weight_norm(model.linear),
    ],
)
def test_a_changed_layer_runs_as_it_is_between_native_steps(change):
    model, (x,) = build(CLASSIFIER)
    change(model)
    fast = optimize(model.eval(), x)
    assert fast.engine == "native"
    torch.testing.assert_close(fast(x), model(x).detach())


def test_edited_code_runs_untuned():
    model, (x,) = build(CLASSIFIER)
    model.graph.find_nodes(op="call_function", target=operator.add)[0].target = operator.sub
    model.recompile()
    with pytest.warns(UserWarning, match="code was edited"):
        torch.testing.assert_close(optimize(model, x)(x), model(x))


@pytest.mark.parametrize("options", [{}, {"memory_efficient": True}])
def test_a_module_from_a_pickle_is_tuned(options):
    model, (x,) = build(f"[{AUXILIARY}, {yaml.safe_dump(yaml.safe_load(TRUNK), default_flow_style=True)}]", **options)
    fast = optimize(pickle.loads(pickle.dumps(model)), x)
    assert fast.engine == "native"
    torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("engine", ENGINES[:3])
def test_it_can_be_copied_and_pickled(engine):
    model, (x,) = build(CLASSIFIER)
    fast = optimize(model, x, engine=engine)
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert twin.engine == engine
        torch.testing.assert_close(twin(x), model(x))


@pytest.mark.parametrize("engine", ENGINES[:3])
def test_a_size_that_the_spec_refuses_is_refused(engine):
    model, (x,) = build("[add: [conv: {out: 4, kernel: 3, stride: 2, padding: 1}, max_pool: 2]]", (4, 8, 8))
    with pytest.raises(ValueError, match="cannot run on 4x3x3"):
        optimize(model, x, engine=engine)(x[..., :3, :3])


@pytest.mark.parametrize("engine", ENGINES[:3])
def test_inputs_of_unequal_batches(engine):
    layers = "[{name: a, conv_bn: {out: 4, kernel: 3}}, multiply: [identity, [from: b, reuse: a]]]"
    model, (left, right) = build(layers, {"left": [4, 9, 8], "b": [4, 9, 8]}, batch=3)
    fast = optimize(model, (left, right[:1]), engine=engine)
    torch.testing.assert_close(fast(left, right[:1]), model(left, right[:1]))
    assert fast(left[:0], right[:0]).shape == (0, 4, 9, 8)


WIDE = "[{conv: {out: 32, kernel: 3, padding: 1}, repeat: 2}, relu, max_pool: 2, conv: {out: 32, kernel: 3}]"


@pytest.mark.parametrize("value", [1e6, torch.inf, torch.nan])
@pytest.mark.parametrize("background", [1, 0])
def test_one_wild_pixel_spoils_only_what_it_reaches(value, background):
    model, (x,) = build(WIDE, (32, 28, 28), batch=1)
    fast, wild = optimize(model, x), x * background
    wild[0, :, 9, 9] = value
    torch.testing.assert_close(fast(wild), model(wild), equal_nan=True, rtol=1e-2, atol=1e-4)


def test_a_nan_from_within_passes_every_kernel():
    model, (x,) = build("[formula: sqrt(x), relu6, max_pool: 2, channel_max, global_max_pool, flatten]", batch=3)
    x = x.abs()
    x[1, 2, 3, 4] = -1
    assert optimize(model, x)(x).isnan().flatten().tolist() == [False, True, False]


def test_a_large_mean_costs_no_digits():
    model, (x,) = build("[batch_norm, conv: {out: 8, kernel: 3}]")
    model.batch_norm.running_mean += 1e6
    fast = optimize(model, x)
    assert relative_error(fast(x + 1e6), copy.deepcopy(model).double()((x + 1e6).double())) < 1e-5


def test_few_samples_do_not_repay_it():
    model, (x,) = build(CLASSIFIER)
    assert for_samples(model, x, 100) is model
    assert for_samples(model, x, 10**7).engine == "native"


def test_bad_arguments():
    model, (x,) = build(CLASSIFIER, dtype=torch.float64)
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


@pytest.mark.parametrize("window", ["kernel: 1, stride: [1, 2]", "kernel: [2, 1], stride: 2"])
def test_a_convolution_that_sees_only_padding(window):
    model, (x,) = build(
        f"[conv: {{out: 16, groups: 2, padding: [0, 1], dilation: [1, 2], {window}}}]", (16, 36, 1), torch.float32
    )
    for fast, each in itertools.product(
        (optimize(model, x), optimize(model, x, engine="torch")), (x, x.repeat(1, 1, 1, 5))
    ):
        assert relative_error(fast(each), model(each)) < 1e-5


def test_auto_passes_over_an_engine_that_fails_only_when_it_runs(monkeypatch):
    for name in ("onnxruntime", "inductor"):
        monkeypatch.setitem(optimizing._BUILDERS, name, lambda program, inputs: lambda x: x[99])
    model, (x,) = build(CLASSIFIER)
    assert optimize(model, x, engine="auto").engine in ("native", "torch")


@pytest.mark.parametrize(
    "name", [name if name == "skip2net18" else pytest.param(name, marks=pytest.mark.slow) for name in bundled_specs()]
)
def test_bundled_spec(name):
    network = archspec.load(name)
    model, inputs = random_copy(network.graph, network.compile("cpu")), random_batch(network.graph, 2)
    fast = optimize(model, tuple(x[:1] for x in inputs))
    with torch.no_grad():
        assert relative_error(fast(*inputs), model(*inputs)) < 1e-4
