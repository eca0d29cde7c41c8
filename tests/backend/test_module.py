"""The compiled module behaves like any other."""

import copy
import io
import pickle

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import archspec
from archspec.backend.devices import choose_device
from archspec.language.spec.names import MODULE_ATTRIBUTES
from tests.support import randomize

# One of each thing that is not a plain call of a torch.nn layer.
SPEC = """
input: [4, 9, 9]
layers:
  - {name: stem, conv: {out: 4, kernel: 2, stride: 2, padding: same_tf}}
  - name: aux
    head:
      training_only: true
      layers: [add: [reuse: stem, avg_pool: {kernel: 2, stride: 2, padding: same}], batch_norm, global_avg_pool]
  - split: {parts: 2, layers: [concat: {1x1: [conv_bn: {out: 2, kernel: 1}], torch: [drop_path: 0.5]}]}
  - cbam: {reduction: 2, kernel: 3}
  - {name: side, head: [upsample: {like: input}, scale: [1, 2, 3, 4, 5, 6, 7, 8]]}
  - stochastic_pool: 2
  - conv: {out: 2, kernel: 1, connections: [[0, 7], [1, 2, 3]]}
  - spp: [1, 2]
  - dropout
  - rbf: 3
"""


@pytest.fixture
def model():
    return randomize(archspec.loads(SPEC).compile("cpu"))


def seeded(model, x):
    torch.manual_seed(0)
    return model(x)


def saved_and_loaded(model):
    buffer = io.BytesIO()
    torch.save(model, buffer)
    buffer.seek(0)
    return torch.load(buffer, weights_only=False)  # Our own bytes, and the very thing under test.


def test_it_trains(model):
    assert isinstance(model, torch.fx.GraphModule)
    sum(output.square().mean() for output in model(torch.randn(8, 4, 9, 9)).values()).backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


def test_modes(model):
    x = torch.randn(4, 4, 9, 9)
    assert list(model(x)) == ["out", "aux", "side"]
    assert not torch.equal(model(x)["out"], model(x)["out"])
    model.get_submodule("aux.batch_norm").register_forward_hook(lambda *_: pytest.fail("the head ran in eval mode"))
    assert list(model.eval()(x)) == ["out", "side"]
    assert torch.equal(model(x)["out"], model(x)["out"])


def test_one_live_output_is_a_tensor():
    model = archspec.loads("input: [2]\nlayers: [head: {training_only: true, layers: []}, relu]").compile("cpu")
    assert list(model(torch.ones(1, 2))) == ["out", "head"]
    assert isinstance(model.eval()(torch.ones(1, 2)), torch.Tensor)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), saved_and_loaded]
)
@pytest.mark.parametrize("training", [True, False])
def test_a_copy_is_equal_independent_and_still_switches_mode(model, duplicate, training):
    twin, x = duplicate(model.train(training)), torch.randn(4, 4, 9, 9)
    assert twin.training == training
    assert list(twin.state_dict()) == list(model.state_dict())
    assert not {*map(id, twin.parameters())} & {*map(id, model.parameters())}
    for mode in (training, not training):
        torch.testing.assert_close(seeded(twin.train(mode), x), seeded(model.train(mode), x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes(model, dtype):
    assert {output.dtype for output in model.to(dtype)(torch.randn(2, 4, 9, 9, dtype=dtype)).values()} == {dtype}


@pytest.mark.parametrize("training", [True, False])
def test_nothing_is_left_on_the_cpu(model, training):
    with FakeTensorMode():
        state = {**dict(model.named_parameters()), **dict(model.named_buffers())}
        moved = {name: torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda") for name, tensor in state.items()}
        with torch.no_grad():
            outputs = torch.func.functional_call(model.train(training), moved, torch.empty(2, 4, 9, 9, device="cuda"))
    assert {output.device.type for output in outputs.values()} == {"cuda"}


@pytest.mark.gpu
def test_a_gpu_gives_the_same(model):
    x = torch.randn(2, 4, 9, 9, dtype=torch.float64)
    expected = model.double().eval()(x)
    torch.testing.assert_close(model.cuda()(x.cuda()), expected, check_device=False)


@pytest.mark.parametrize("training", [True, False])
def test_torch_compile_has_no_graph_break(model, training):
    x = torch.randn(4, 4, 9, 9)
    compiled = torch.compile(model.train(training), fullgraph=True, backend="eager")
    torch.testing.assert_close(seeded(compiled, x), seeded(model, x))


def test_hooks_fire_on_every_use_of_a_weight(model):
    seen = []
    for path in ("stem", "cbam.channel.gate.add.avg.mlp.reduce"):
        model.get_submodule(path).register_forward_hook(lambda *_, path=path: seen.append(path))
    model(torch.randn(2, 4, 9, 9))
    assert seen == ["stem"] * 2 + ["cbam.channel.gate.add.avg.mlp.reduce"] * 2


def test_keys_are_the_paths_in_execution_order(model):
    layers = archspec.loads(SPEC).analyze().layers
    owners = dict.fromkeys(name.rpartition(".")[0] for name, _ in model.named_parameters())
    assert list(owners) == [layer.path for layer in layers if layer.params]


def test_inner_tensors_as_further_outputs():
    model = archspec.loads(SPEC).compile("cpu", outputs=["split.1", "aux.add"]).eval()
    shapes = {name: tuple(output.shape) for name, output in model(torch.randn(1, 4, 9, 9)).items()}
    assert shapes == {"out": (1, 3), "side": (1, 8, 9, 9), "split.1": (1, 4, 5, 5), "aux.add": (1, 4, 3, 3)}
    with pytest.raises(archspec.ArchspecError, match="did you mean `split`"):
        archspec.loads(SPEC).compile("cpu", outputs=["spilt.1"])


def test_several_inputs_by_position_or_name():
    model = archspec.loads("input: {a: [1], max: [2]}\nlayers: [concat: [from: max, from: a]]").compile("cpu")
    a, other = torch.zeros(1, 1), torch.ones(1, 2)
    assert model(a, other).tolist() == model(max=other, a=a).tolist() == [[1, 1, 0]]


@pytest.mark.parametrize("shape", [(4, 9, 9), (2, 3, 9, 9), (2, 4, 9, 9, 9)])
def test_rank_and_channels_are_checked_on_entry(model, shape):
    with pytest.raises(ValueError, match=r"must have shape \[batch, 4, any, any\]"):
        model(torch.zeros(shape))


@pytest.mark.parametrize(
    ("layers", "fixed"),
    [
        ("[relu]", False),
        ("[adaptive_avg_pool: 2, flatten, reshape: [2, 2]]", False),
        ("[upsample: {size: 4}, avg_pool: $size]", False),
        ("[se, spp]", False),
        (
            '[rearrange: c h w -> 1 c h w, multiply: [relu, formula: "x[..., 0]"], rearrange: 1 c h w -> c h w, spp]',
            False,
        ),
        ("[rearrange: c h w -> w h c, split: {parts: 2, layers: [relu]}]", True),
        ("[flatten]", True),
        ("[reshape: [2, 8]]", True),
        ("[avg_pool: $size]", True),
    ],
)
def test_the_size_is_checked_where_the_spec_fixed_it(layers, fixed):
    model, x = archspec.loads(f"input: [1, 4, 4]\nlayers: {layers}").compile("cpu"), torch.zeros(1, 1, 2, 8)
    if fixed:
        with pytest.raises(ValueError, match="fixes the spatial size"):
            model(x)
    else:
        assert len(model(x)) == 1


def test_every_attribute_of_a_module_is_a_reserved_name():
    module = archspec.loads("input: [1]\nlayers: [identity]").compile("cpu")
    assert {name for name in dir(module) if not name.startswith("_")} <= MODULE_ATTRIBUTES


@pytest.mark.parametrize(("name", "said"), [("cuda:99", "not available"), ("gpu", "unknown device")])
def test_a_device_that_is_not_there(name, said):
    with pytest.raises(archspec.ArchspecError, match=said):
        choose_device(name)


def test_a_gpu_is_preferred(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert choose_device().type == "cuda"
