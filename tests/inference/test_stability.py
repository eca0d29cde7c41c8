"""Where Winograd's rounding would show, the engine does without it. The plain module in float64 judges."""

import copy

import pytest
import torch

import archspec
from archspec.inference import optimize
from archspec.inference.native.stability import direct_convolutions
from archspec.verification import relative_error
from tests.inference.cases import build

pytestmark = pytest.mark.filterwarnings("error:.*runs untuned")

CONV = "conv: {out: 64, kernel: 3, padding: 1, bias: false}"


def error_on(x, layers):
    """The example is plain noise, which shows none of these errors."""
    model, (example,) = build(layers, x.shape[1:], batch=1)
    return relative_error(optimize(model, example)(x), copy.deepcopy(model).double()(x.double()))


@pytest.mark.parametrize(
    "ending",
    [
        "formula: 'x / maximum(sqrt(sum(x ** 2, channels)), 1e-12)'",
        "formula: 'where(x == 0, 1, x * 0)'",
        "layer_norm: {eps: 1e-12}",
    ],
)
def test_an_object_on_black(ending):
    x = torch.zeros(1, 3, 32, 32)
    x[..., 9:19, 10:21] = torch.rand(3, 10, 11, generator=torch.Generator().manual_seed(0))
    assert error_on(x, f"[{CONV}, {CONV}, {ending}]") < 1e-4


def test_outliers_that_the_network_makes():
    x = torch.randn(1, 64, 24, 24, generator=torch.Generator().manual_seed(0)) / 4
    x[0, 0, 9, 9] = 16
    layers = f"[formula: exp(x), {CONV}, tanh]"
    assert error_on(x, layers) < 1e-4


def test_one_dark_frame_in_a_bright_batch():
    x = torch.rand(16, 64, 24, 24, generator=torch.Generator().manual_seed(0)) + 1
    x[5] *= 1e-5
    x[5, :, 9, 9] = 2
    model, (example,) = build(f"[{CONV}]", x.shape[1:], batch=1)
    result, expected = optimize(model, example)(x), model(x)
    assert relative_error(result[5, :, 11, 8:12], expected[5, :, 11, 8:12]) < 1e-4


@pytest.mark.parametrize(
    "layers",
    [
        f"[{CONV}, batch_norm, silu, se, {CONV}, simam, grn, group_norm: 8, softmax]",
        f"[formula: x / 255, {CONV}, global_avg_pool, flatten, formula: 'x / sqrt(sum(x ** 2, channels))']",
        f"[formula: 'log(exp(x) + 1)', {CONV}]",
    ],
)
def test_ordinary_networks_keep_it(layers):
    assert not direct_convolutions(archspec.loads(f"input: [3, 8, 8]\nlayers: {layers}").graph)
