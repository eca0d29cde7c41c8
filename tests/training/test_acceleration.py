"""What speeds up a step must give torch's own gradients."""

import copy
import dataclasses
import math

import pytest
import torch
from torch import nn

import archspec
from archspec.backend.memory_efficient import make_memory_efficient
from archspec.inference.native import autograd, launch
from archspec.inference.native.autograd import batch_norm, depthwise, small_maps
from archspec.inference.native.target import host
from archspec.recipe import Recipe
from archspec.training import acceleration

CPU = torch.device("cpu")
PRECISIONS = [torch.float32, *[torch.bfloat16] * host().has("avx512bf16")]
generated = pytest.mark.skipif(not launch.openmp(), reason="torch's OpenMP lacks GOMP_parallel here")


@pytest.fixture(autouse=True)
def small_sizes_repay(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(batch_norm, "_LEAST_VALUES", 0)
    monkeypatch.setattr(batch_norm, "_TASK_ROWS", 50)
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


def check(layer, x, way, dtype=torch.float32, after=None, **settings):
    """Against torch's layer in float64."""
    fast, x = copy.deepcopy(layer), x.to(dtype).float()
    fast.__class__ = autograd.FASTER[type(layer)]
    vars(fast).update(settings)
    y, found = results(fast, x, dtype)
    assert y.dtype == dtype and way in {type(step).__name__ for step in (y.grad_fn, y.grad_fn.next_functions[0][0])}
    exact = nn.Sequential(layer, after or nn.Identity()).double()
    assert_near(found, results(exact, x.double(), torch.float64)[1], 3e-5 if dtype == torch.float32 else 0.015)


@generated
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(
    ("channels", "window", "size"),
    [
        (9, (7, 1, 3), (3, 2, 4)),
        (73, (5, 2, 2), (2, 40, 33)),
        (64, ((1, 5), (3, 2), 0), (1, 9, 12)),
        (9, (3, 1, (5, 2), 2), (2, 9, 9)),
    ],
)
def test_depthwise(channels, window, size, dtype):
    layer = nn.Conv2d(channels, channels, *window, groups=channels)
    check(layer, torch.randn(size[0], channels, *size[1:]), "DepthwiseFunctionBackward", dtype)


@pytest.mark.parametrize(
    ("window", "size"),
    [((3, 1, 1), (7, 7)), ((1, 2), (9, 6)), (((2, 5), (3, 1), (0, 2)), (12, 5)), ((3, 2, 1), (1, 1))],
)
def test_small_maps(window, size):
    check(nn.Conv2d(12, 20, *window), torch.randn(3, 12, *size), "SmallMapBackward", torch.bfloat16)


@generated
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(
    ("channels", "ceiling", "after"), [(9, None, None), (32, math.inf, nn.ReLU()), (41, 6, nn.ReLU6())]
)
def test_batch_norm(channels, ceiling, after, dtype):
    layer = nn.BatchNorm2d(channels, momentum=0.3)
    nn.init.normal_(layer.weight, 0, 4)
    nn.init.normal_(layer.bias)
    check(layer, 2 * torch.randn(3, channels, 7, 9) + 50, "_NormalizeBackward", dtype, after, ceiling=ceiling)


@generated
def test_a_nan_stays_through_batch_norm_and_its_relu():
    layer, x = autograd.BatchNorm2d(16), torch.randn(2, 16, 4, 4).to(memory_format=torch.channels_last)
    layer.ceiling, x[1, 3, 2, 2] = 6, math.nan
    assert layer(x).isnan().any(0).flatten(1).all(1).nonzero().tolist() == [[3]]


@generated
@pytest.mark.skipif(host().lanes < 16, reason="the other tests already run with narrow vectors")
def test_the_kernels_with_avx2(monkeypatch):
    narrow = dataclasses.replace(host(), cpu="haswell", features="+avx,+avx2,+fma")
    caches = [launch.library, depthwise._kernel, batch_norm._kernel]
    for module in (launch, depthwise, batch_norm):
        monkeypatch.setattr(module, "host", lambda: narrow)
    try:
        for cache in caches:
            cache.cache_clear()
        test_depthwise(37, (5, 2, 2), (2, 9, 8), torch.float32)
        test_batch_norm(13, 6, nn.ReLU6(), torch.float32)
    finally:
        for cache in caches:
            cache.cache_clear()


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
    acceleration.fuse_activations(model, net.graph)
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
