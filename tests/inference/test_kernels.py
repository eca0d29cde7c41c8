"""Every kernel against torch's public convolution in float64."""

import dataclasses

import pytest
import torch
from torch import nn

from archspec.inference.kernels import onednn, winograd
from archspec.inference.kernels.choice import choose_kernel
from archspec.inference.kernels.convolution import Convolution, MatrixKernel, PlainKernel
from archspec.verification.agreement import relative_error

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")


def convolution(inputs=6, outputs=10, kernel=(3, 3), padding=(1, 1), stride=1, dilation=1, groups=1, **fused):
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs // groups, *kernel), torch.randn(outputs)
    return Convolution(weight, bias, (stride, stride), padding, (dilation, dilation), groups, **fused)


def check(kernel, spec, shape, adds=False):
    x = torch.randn(shape)
    bias = None if spec.bias is None else spec.bias.double()
    geometry = spec.stride, spec.padding, spec.dilation, spec.groups
    expected = nn.functional.conv2d(x.double(), spec.weight.double(), bias, *geometry)
    residual = [torch.randn(expected.shape)] if adds else []
    expected = (spec.activation or nn.Identity())(expected + sum(residual))
    kept = [tensor.clone() for tensor in (x, *residual)]
    assert relative_error(kernel(x, *residual), expected) < 2e-5
    assert torch.equal(x, kept[0])
    assert spec.overwrites_residual or all(map(torch.equal, residual, kept[1:]))


@pytest.mark.parametrize("packed_for", [None, pytest.param(4, marks=needs_onednn)])
@pytest.mark.parametrize(
    ("kernel", "padding"),
    [((3, 3), (1, 1)), ((3, 3), (0, 0)), ((3, 3), (4, 2)), ((5, 5), (2, 2)), ((1, 3), (0, 1)), ((4, 2), (1, 0))],
)
def test_winograd_with_every_tiling(kernel, padding, packed_for):
    spec = convolution(kernel=kernel, padding=padding, activation=nn.ReLU())
    assert winograd.tilings(kernel)
    for axes in winograd.tilings(kernel):
        fast = winograd.WinogradKernel(spec, axes, packed_for)
        check(fast, spec, (2, 6, 13, 7))
        check(fast, spec, (1, 6, 5, 5), adds=True)


@pytest.mark.parametrize("padding", [(0, 0), (1, 1), (6, 1)])
def test_winograd_cuts_up_a_large_input(monkeypatch, padding):
    monkeypatch.setattr(winograd, "_MOST_TILES", 3)
    spec = dataclasses.replace(convolution(padding=padding), bias=None)
    check(winograd.WinogradKernel(spec, winograd.tilings((3, 3))[-1]), spec, (3, 6, 23, 17))


def test_winograd_refuses_an_input_smaller_than_the_kernel():
    with pytest.raises(RuntimeError, match="smaller than a 3x3"):
        winograd.WinogradKernel(convolution(padding=(0, 0)), winograd.tilings((3, 3))[0])(torch.zeros(1, 6, 2, 9))


@needs_onednn
@pytest.mark.parametrize("activation", [None, nn.ReLU(), nn.ReLU6(), nn.SiLU(), nn.Hardswish(), nn.LeakyReLU(0.3)])
@pytest.mark.parametrize("overwrites", [False, True])
def test_onednn(activation, overwrites):
    spec = convolution(stride=2, dilation=2, groups=2, activation=activation, overwrites_residual=overwrites)
    fast = onednn.OneDnnKernel(spec, (2, 6, 9, 8))
    for shape in [(2, 6, 9, 8), (1, 6, 3, 20)]:
        check(fast, spec, shape)
        check(fast, spec, shape, adds=True)


@pytest.mark.parametrize("kind", [MatrixKernel, PlainKernel])
def test_pointwise(kind):
    spec = convolution(kernel=(1, 1), padding=(0, 0), activation=nn.ReLU())
    check(kind(spec), spec, (2, 6, 3, 4), adds=True)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="tuned for x86")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, winograd.WinogradKernel),
        ({"stride": 2}, onednn.OneDnnKernel),
        ({"dilation": 2}, onednn.OneDnnKernel),
        ({"groups": 2}, onednn.OneDnnKernel),
        ({"kernel": (7, 7)}, onednn.OneDnnKernel),
        ({"kernel": (1, 1), "padding": (0, 0)}, MatrixKernel),
        ({"kernel": (1, 1)}, onednn.OneDnnKernel),
    ],
)
def test_choice(monkeypatch, options, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    spec, shape = convolution(128, 128, **options), (2, 128, 28, 28)
    kernel = choose_kernel(spec, shape)
    assert type(kernel) is expected
    check(kernel, spec, shape)


@pytest.mark.parametrize("fault", ["missing", "wrong"])
def test_private_ops_are_not_used_unless_they_exist_and_agree(monkeypatch, fault):
    if fault == "missing":
        monkeypatch.setattr(torch.ops, "mkldnn", object())
    else:
        monkeypatch.setitem(onednn._ACTIVATIONS, nn.ReLU6, ("hardtanh", [0.0, 5.0], ""))
    monkeypatch.setattr(onednn, "_agrees", onednn._agrees.__wrapped__)
    assert type(choose_kernel(convolution(), (1, 6, 8, 8))) is PlainKernel
