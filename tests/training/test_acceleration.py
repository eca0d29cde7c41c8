"""What speeds up a step must give torch's own gradients."""

import copy

import pytest
import torch
from torch import nn

import archspec
from archspec.backend.memory_efficient import make_memory_efficient
from archspec.recipe import Recipe
from archspec.training import acceleration, faster_layers, small_maps

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_sizes_repay(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(small_maps, "_LEAST_WEIGHTS", 0)


def results(model, x, dtype=torch.float32):
    """The output, and with it all gradients and statistics. The output's gradient is a slice of a wider map."""
    x = acceleration.in_layout(x.clone(), torch.channels_last).requires_grad_()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        y = model(x.to(dtype))
    flowing = torch.randn(len(y), *y.shape[2:], y.shape[1] + 3, generator=torch.Generator().manual_seed(1))
    gradients = torch.autograd.grad(y, (x, *model.parameters()), flowing.to(y.dtype).movedim(-1, 1)[:, 3:])
    return y, [y, *gradients, *model.buffers()]


def assert_near(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= tolerance * theirs.abs().max()


@pytest.mark.parametrize(
    ("window", "size"),
    [((3, 1, 1), (7, 7)), ((1, 2), (9, 6)), (((2, 5), (3, 1), (0, 2)), (12, 5)), ((3, 2, 1), (1, 1))],
)
def test_small_maps(window, size):
    layer, x = nn.Conv2d(12, 20, *window), torch.randn(3, 12, *size).bfloat16().float()
    fast = copy.deepcopy(layer)
    fast.__class__ = faster_layers.Conv2d
    y, found = results(fast, x, torch.bfloat16)
    assert y.dtype == torch.bfloat16 and type(y.grad_fn).__name__ == "SmallMapBackward"
    assert_near(found, results(layer.double(), x.double(), torch.float64)[1], 0.015)


MIXED = """
input: [3, 8, 8]
layers:
  - {name: first, relu: {}}
  - {name: kept, conv: {out: 32, kernel: 1}}
  - {name: beside_a_skip, relu: {}}
  - add: [identity, from: kept]
  - {name: after_add, relu: {}}
  - dense_block: {count: 2, layers: [batch_norm, relu6, conv: {out: 32, kernel: 3, padding: 1, bias: false}]}
  - {name: shared, batch_norm: {}}
  - {name: after_shared, relu: {}}
  - reuse: shared
  - channel_shuffle: 3
  - conv: {out: 96, kernel: 5, groups: 96, stride: 2, padding: same_tf}
  - {name: after_conv, relu: {}}
  - multiply: [identity, [global_avg_pool, tanh, {name: after_tanh, relu: {}}]]
  - rearrange: c h w -> c (h w)
  - conv: {out: 24, kernel: 1}
  - attention: {heads: 2}
"""


@pytest.mark.parametrize("memory_efficient", [False, True])
def test_a_network_with_faster_layers_is_the_same(memory_efficient):
    net, x = archspec.loads(MIXED), torch.randn(4, 3, 8, 8)
    plain = net.compile("cpu")
    model = make_memory_efficient(copy.deepcopy(plain)) if memory_efficient else copy.deepcopy(plain)
    acceleration.choose_layout(model, net.graph, CPU)
    acceleration.use_faster_layers(model, CPU)
    acceleration.activate_in_place(model, net.graph)
    in_place = {name for name, layer in model.named_modules() if getattr(layer, "inplace", False)}
    assert in_place == {"after_add", "after_conv"} and model.state_dict().keys() == plain.state_dict().keys()
    assert_near(results(model, x)[1], results(plain, x)[1], 1e-3)
    torch.testing.assert_close(copy.deepcopy(model).eval()(x), plain.eval()(x))


@pytest.mark.parametrize(
    ("name", "has", "asked", "expected"),
    [
        ("resnet20", True, True, torch.bfloat16),
        ("resnet20", False, True, None),
        ("resnet20", True, False, None),
        ("lenet5", True, True, None),
    ],
)
def test_a_cpu_uses_bfloat16_only_where_it_pays(monkeypatch, name, has, asked, expected):
    monkeypatch.setattr(acceleration, "cpu_has_bfloat16", lambda: has)
    assert acceleration.choose_precision(archspec.load(name).graph, Recipe(mixed_precision=asked), CPU) == expected


def test_cudnn_times_its_kernels_only_while_a_gpu_trains():
    with acceleration.tuned_process(torch.device("cuda")):
        assert torch.backends.cudnn.benchmark
    assert not torch.backends.cudnn.benchmark
