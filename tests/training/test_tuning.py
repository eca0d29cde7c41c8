"""What speeds up a step must give torch's own gradients."""

import copy

import pytest
import torch
from torch import nn

import archspec
from archspec.language.spec.recipe import Recipe
from archspec.training import tuning, winograd

CPU = torch.device("cpu")

CONVOLUTIONS = {
    "Winograd": [((128, 144, 3, 1, 1), (3, 16, 15)), ((256, 256, 3, 1, 1), (9, 7, 8))],
    "_Convolution": [
        ((128, 128, 3, 2, 1), (2, 9, 6)),
        ((96, 128, (3, 5), (1, 2), (0, 2)), (2, 5, 7)),
        ((6, 6, 7, 1, 3, 1, 6), (3, 9, 4)),
        ((6, 6, 5, 2, 2, 1, 6), (3, 10, 13)),
        ((6, 6, (1, 5), (3, 2), 0, 1, 6), (1, 9, 12)),
    ],
    "Convolution": [((6, 6, 5, 1, 4, 2, 6), (2, 9, 9)), ((6, 12, 5, 1, 2, 1, 6), (2, 9, 9)), ((4, 4, 3), (2, 5, 5))],
}


def results(model, x):
    y = model(x := x.clone().requires_grad_())
    weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y, [y.float(), *torch.autograd.grad((y * weights).sum(), (x, *model.parameters()))]


def assert_near(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= tolerance * theirs.abs().max()


def tuned(model, half=None):
    def forward(x):
        with tuning.forward_pass(CPU, half, compiled=False):
            return model(tuning.in_layout(x, torch.channels_last))

    forward.parameters = model.parameters
    return forward


@pytest.mark.parametrize("half", [None, torch.bfloat16])
@pytest.mark.parametrize(
    ("way", "layer", "size"), [(way, *case) for way, cases in CONVOLUTIONS.items() for case in cases]
)
def test_convolutions(monkeypatch, way, layer, size, half):
    monkeypatch.setattr(winograd, "_TILES_AT_ONCE", 32)
    torch.manual_seed(0)
    layer, x = nn.Conv2d(*layer), torch.randn(size[0], layer[0], *size[1:])
    y, found = results(tuned(layer, half), x)
    assert y.dtype == (half or torch.float32) and (half or type(y.grad_fn).__name__.startswith(f"{way}Backward"))
    assert_near(found, results(layer, x)[1], 0.02 if half else 2e-5)


def test_an_activation_overwrites_only_what_nothing_else_needs():
    net = archspec.loads("""
        input: [3, 6, 6]
        layers:
          - {name: first, relu: {}}
          - {name: kept, conv: {out: 4, kernel: 3}}
          - {name: beside_a_skip, relu: {}}
          - add: [identity, from: kept]
          - {name: after_add, relu: {}}
          - conv: {out: 4, kernel: 1, bias: false}
          - batch_norm
          - scale: 9
          - conv: {out: 4, kernel: 1}
          - {name: after_conv, relu6: {}}
          - tanh
          - {name: after_tanh, relu: {}}
    """)
    plain, x = net.compile("cpu"), torch.randn(4, 3, 6, 6)
    model = copy.deepcopy(plain)
    tuning.overwrite_where_free(model, net.graph)
    in_place = {name for name, layer in model.named_modules() if getattr(layer, "inplace", False)}
    assert in_place == {"after_add", "after_conv"}
    assert_near(results(tuned(model), x)[1], results(plain, x)[1], 1e-4)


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
    monkeypatch.setattr(tuning, "cpu_has_bfloat16", lambda: has)
    assert tuning.choose_precision(archspec.load(name).graph, Recipe(mixed_precision=asked), CPU) == expected
