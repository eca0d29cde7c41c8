"""Receptive fields through formula, rearrange and attention, judged by gradients."""

import pytest

from archspec.analysis import analyze
from tests.analysis.gradients import dependence, extents
from tests.analysis.test_fields import CONV, graph_of

QKV = "conv: {out: 6, kernel: 1}"
SIDE = "[conv: {out: 2, kernel: [1, 5], padding: same}]"
SCORES = 'softmax(einsum("c h w, c h v -> h w v", x, x) / 100, 2)'


def moving(pattern, extra=""):
    return f"rearrange: {{pattern: {pattern}, {extra}}}"


PQ = "sizes: {p: 2, q: 3}"
WINDOWS = moving("c (h p) (w q) -> c (h w) (p q)", PQ)
BACK = moving("c (h w) (p q) -> c (h p) (w q)", f"{PQ}, like: input")
TOKENS, MAP = moving("c h w -> c (h w)"), moving("c (h w) -> c h w", "like: input")
TRANSPOSE = moving("c h w -> c w h")
INTERLEAVE = moving("(g c) h w -> (c g) h w", "sizes: {g: 2}")
UNSHUFFLE, SHUFFLE = moving("c (h p) (w q) -> (c p q) h w", PQ), moving("(c p q) h w -> c (h p) (w q)", PQ)

EXACT = {
    "two operands": f"bundle: {{a: identity, b: {SIDE}}}, formula: a * sin(b / 9) + 1",
    "channels": f"concat: [identity, {SIDE}], formula: 'x[:2] - mean(x, channels)'",
    "every second channel": f"concat: [[slice: {{stop: 1}}], {SIDE}, identity], formula: 'x[::3]'",
    "a crop": "{name: small, avg_pool: {kernel: 5, stride: 1}}, "
    "add: [identity, [from: input, crop: {like: small, keep: last}]]",
    "focus": f"formula: 'concat([x[:, ::2, ::2], x[:, 1::2, 1::2]], channels)', {CONV}",
    "differences": "formula: 'x[:, 2:] - x[:, :-2]'",
    "a strip": "formula: 'x * mean(x, 2)', conv: {out: 1, kernel: [3, 1]}",
    "a softmax along rows": "formula: 'softmax(x, 1)'",
    "a row of weights": f"formula: {{weights: {{w: {{shape: [2, 1, 12]}}}}, result: 'concat([w, x], 1)'}}, {CONV}",
    "a product with weights": "formula: {weights: {m: {shape: [3, 2]}}, "
    """result: 'einsum("d c, c h w -> d w h", m, x)'}""",
    "attention by einsum": f"""formula: 'einsum("h w v, c h v -> c h w", {SCORES}, x)'""",
    "unshuffle": f"{UNSHUFFLE}, conv: {{out: 12, kernel: 2, groups: 12}}, conv: {{out: 1, kernel: 1}}",
    "shuffle": f"avg_pool: [2, 3], conv: {{out: 6, kernel: 1}}, {SHUFFLE}, {CONV}",
    "a shuffle of channels": f"concat: [identity, {SIDE}], {INTERLEAVE}, slice: {{stop: 1}}",
    "tokens": f"{CONV}, {TOKENS}, conv: {{out: 3, kernel: 1}}, {MAP}, {CONV}",
    "transposed": f"{TRANSPOSE}, {SIDE}, {TRANSPOSE}, {CONV}",
    "axial attention": f"{QKV}, attention: {{over: 2, scale: 0.01}}, conv: {{out: 1, kernel: [3, 1]}}",
    "windows": f"{CONV}, {WINDOWS}, add: [identity, [{QKV}, attention: {{over: 2, scale: 0.01}}]], {BACK}, {CONV}",
}


@pytest.mark.parametrize("name", EXACT)
def test_exact(name):
    graph = graph_of([2, 10, 12], f"[{EXACT[name]}]")
    layer = analyze(graph).layers[-1]
    assert layer.receptive_field == extents(dependence(graph, layer.id))
    assert layer.exact and not layer.is_global


@pytest.mark.parametrize(
    ("layers", "field"),
    [
        (f"{CONV}, formula: 'x - mean(x, space)'", (3, 3)),
        ("formula: 'sum(sum(x, 1), 2)'", None),
        (f"{QKV}, attention: {{scale: 0.01}}", (1, 1)),
        (f"{TOKENS}, {moving('c n -> n c')}, conv: {{out: 120, kernel: 1}}, {moving('n c -> c n')}, {MAP}", None),
        (f"{WINDOWS}, {QKV}, attention: {{over: 1, scale: 0.01}}, {BACK}", (1, 1)),
    ],
)
def test_global(layers, field):
    graph = graph_of([2, 10, 12], f"[{layers}]")
    layer = analyze(graph).layers[-1]
    assert (layer.receptive_field, layer.is_global) == (field, True)
    assert min(extents(dependence(graph, layer.id))) >= 9


@pytest.mark.parametrize(
    "layers",
    [
        f"{TOKENS}, {CONV}, {MAP}",
        "formula: 'concat([x[:, 3:], x[:, :3]], 1)'",
        f"{TOKENS}, {moving('c (w h) -> c h w', 'like: input')}",
    ],
)
def test_what_cannot_be_followed_has_no_figures(layers):
    layer = analyze(graph_of([2, 10, 12], f"[{layers}]")).layers[-1]
    assert layer.receptive_field is None and not layer.exact


PREPEND = "formula: {weights: {token: {shape: [4]}}, result: 'concat([token, x], 1)'}"


def test_tokens_have_the_field_of_their_patch():
    layer = analyze(
        graph_of([3, 32, 32], f"[conv: {{out: 4, kernel: 8, stride: 8}}, {TOKENS}, {PREPEND}, layer_norm]")
    ).layers[-1]
    assert (layer.receptive_field, layer.stride) == ((8, 8), (8, 8))
