"""`rearrange` against einops, and `attention` against its definition."""

import einops
import pytest
import torch

import archspec
from tests.ops.samples import attended
from tests.support import mistakes


def compiled(layers, input=(12, 4, 6)):
    return archspec.loads(f"input: {list(input)}\nlayers: [{layers}]").compile("cpu").double().eval()


@pytest.mark.parametrize(
    ("pattern", "sizes"),
    [
        ("(c p q) h w -> c (h p) (w q)", {"p": 2, "q": 3}),
        ("c (h p) (w q) -> (p q c) h w", {"p": 2, "q": 2}),
        ("(g c) (h p) (w q) -> c g h w p q", {"g": 3, "p": 2, "q": 2}),
        ("c h w -> 1 w () (h c)", {}),
        ("c ... w -> (w c) ...", {"c": 12}),
    ],
)
def test_rearrange_is_einops_at_any_size(pattern, sizes):
    model = compiled(f"rearrange: {{pattern: {pattern}, sizes: {sizes}}}")
    for x in (torch.randn(2, 12, 4, 6), torch.randn(1, 12, 10, 8)):
        assert torch.equal(model(x), einops.rearrange(x, f"b {pattern.replace('->', '-> b')}", **sizes))


@pytest.mark.parametrize(
    ("there", "back"),
    [
        ("c ... -> c (...)", "c (...) -> c ..."),
        ("c (h p) w -> c p (w h), sizes: {p: 2}", "c p (w h) -> c (h p) w"),
    ],
)
def test_like_restores_any_size(there, back):
    x = torch.randn(2, 12, 10, 3)
    assert torch.equal(compiled(f"rearrange: {{pattern: {there}}}, rearrange: {{pattern: {back}, like: input}}")(x), x)


def test_keys_may_have_other_positions_and_values_other_channels():
    model = compiled("bundle: [identity, avg_pool: 2, [avg_pool: 2, slice: {stop: 6}]], attention: 3")
    x = torch.randn(2, 12, 6, 8, dtype=torch.float64)
    pooled = torch.nn.functional.avg_pool2d(x, 2)
    torch.testing.assert_close(model(x), attended(x, pooled, pooled[:, :6], 3))


def test_attention_along_the_first_axis():
    x = torch.randn(2, 12, 4, 6, dtype=torch.float64)
    columns = [attended(*x[..., column].chunk(3, 1), heads=2) for column in range(6)]
    torch.testing.assert_close(compiled("attention: {heads: 2, over: [1]}")(x), torch.stack(columns, -1))


def test_attention_drops_weights_only_in_training():
    model, x = compiled("attention: {dropout: 0.5}"), torch.randn(2, 12, 4, 6)
    assert torch.equal(model(x), model(x)) and not torch.equal(model.train()(x), model(x))


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("rearrange: b c h w -> b c (h w)", "without the batch"),
        ("rearrange: c h w -> c h", "`w` must be on each side"),
        ("rearrange: c (h 2) w -> (c 2) h w", "sizes: {p: 2}"),
        ("rearrange: c (h p) w -> (c p) h w", "cannot be told"),
        ("rearrange: c h w", "not a pattern"),
        ("rearrange: c ((h)) w -> c h w", "not a pattern"),
        ("rearrange: {pattern: c (h p) w -> (c p) h w, sizes: {p: 3}}", "a multiple of 3"),
        ("rearrange: {pattern: c h w -> c w h, sizes: {k: 3}}", "no axis `k`"),
        ("rearrange: c h w -> c h w 1 1 1 1", "at most 5"),
        ("rearrange: {pattern: c h w -> c (h w), like: input}", "cannot have the size"),
        ("slice: {stop: 8}, attention", "in thirds"),
        ("attention: 3", "3 heads do not divide the 4"),
        ("attention: {over: 0}", "1 is the first spatial axis"),
        ("bundle: [relu, tanh], attention", "has 2 members"),
        ("bundle: [relu, slice: {stop: 2}, tanh], attention", "equal channels"),
        ("bundle: [relu, avg_pool: 2, avg_pool: 2], attention: {over: 1}", "need equal sizes"),
        ("linear: 2", "pointwise"),
        ("conv_transpose: {out: 1, kernel: 1, padding_mode: reflect}", "only `conv` has it"),
        ("conv: {out: 1, kernel: 1, padding_mode: reflect}", "there is no `padding`"),
        ("conv: {out: 1, kernel: 9, padding: same, padding_mode: reflect}", "by 3 at most"),
        ("conv: {out: 12, kernel: 1, groups: 12, standardize: true}", "a single weight"),
    ],
)
def test_mistakes(layers, words):
    [mistake] = mistakes(f"input: [12, 4, 6]\nlayers: [{layers}]")
    assert words in str(mistake)
