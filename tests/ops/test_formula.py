"""Formulas: their values against plain torch, their text, and their mistakes."""

import json
import math

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.ops.formula import Formula, terms
from tests.support import mistakes

WEIGHTS = {"w": [4], "m": [3, 4], "token": [4, 1, 1]}


def network(result, **fields):
    used = {name: {"shape": shape} for name, shape in WEIGHTS.items() if f"({name})" in result}
    formula = {"result": result, **({"weights": used} if used else {}), **fields}
    return archspec.loads(json.dumps({"input": [4, 5, 6], "layers": [{"formula": formula}]}))


def space_softmax(x):
    return x.flatten(2).softmax(2).view_as(x)


# A weight stands in brackets, which is how `network` finds it.
CASES = {
    "-x ** 2 - (x - 1) / 2 / 3 + 2 ** x": lambda x, f: -(x**2) - (x - 1) / 6 + 2**x,
    "x * (w) + (w)[0]": lambda x, f: x * f.w[:, None, None] + f.w[0],
    "x * softmax((w), 0)[1:2]": lambda x, f: x * f.w.softmax(0)[1],
    "minimum(x, 0.5) + maximum(0, x) + clamp(x, -1, abs(x))": lambda x, f: (
        x.clamp(max=0.5) + x.relu() + x.clamp(min=-1)
    ),
    "clamp(x, -1, 1) * exp(1) + log(sqrt(abs(x)))": lambda x, f: x.clamp(-1, 1) * torch.e + x.abs().log() / 2,
    "x * (1 + erf(x / sqrt(2))) / 2": lambda x, f: functional.gelu(x),
    "sin(x) * cos(x) + gelu(x)": lambda x, f: (2 * x).sin() / 2 + functional.gelu(x),
    "var(x, space) + min(x, [0, -1]) * max(x, 1)": lambda x, f: (
        x.var((2, 3), correction=0, keepdim=True) + x.amin((1, 3), True) * x.amax(2, True)
    ),
    "sum(x, space) / sqrt(count(x, space))": lambda x, f: x.sum((2, 3), True) / x[0, 0].numel() ** 0.5,
    "softmax(x, space) + softmax(x)": lambda x, f: space_softmax(x) + x.softmax(1),
    "x[1:, ::2, -1] + x[0, :1, -2:-1]": lambda x, f: x[:, 1:, ::2, -1:] + x[:, :1, :1, -2:-1],
    "x[: $channels // 2] * $channels ** -0.5": lambda x, f: x[:, :2] / 2,
    "x if $channels > 2 else -x": lambda x, f: x,
    "concat([(token), mean(x, space), (w)], 2)": lambda x, f: torch.cat(
        [f.token.expand(2, -1, -1, -1), x.mean((2, 3), True), f.w.view(4, 1, 1).expand(2, -1, -1, -1)], 3
    ),
    'einsum("c h w, d h w -> c d", x, x)': lambda x, f: x.flatten(2) @ x.flatten(2).mT,
    'einsum("d c, c h w, e h w -> d e", (m), x, x)': lambda x, f: f.m @ x.flatten(2) @ x.flatten(2).mT,
    'einsum("c h w ->", x)': lambda x, f: x.sum((1, 2, 3))[:, None],
    "(x < 0) + 2 * (x >= 0.5) - (x == abs(x)) * (1 != x) + (count(x, 1) > 5)": lambda x, f: (
        (x < 0).double() + 2 * (x >= 0.5) - (x >= 0).double() + float(x.shape[2] > 5)
    ),
    "where(relu(x), 0.1, 0.2) + where(x > (w), x, log(0.5))": lambda x, f: (
        0.2 - 0.1 * (x > 0).double() + torch.where(x > f.w[:, None, None], x, math.log(0.5))
    ),
    "position(x, 1) * 2 + position(x, -1)": lambda x, f: (
        (2.0 * torch.arange(x.shape[2])[:, None] + torch.arange(x.shape[3])).double().expand(2, 1, -1, -1)
    ),
    "cumsum(x, 1) * flip(x, space)": lambda x, f: x.cumsum(2) * x.flip(2, 3),
    "x * floor(log($channels * 3)) + round(exp(1)) // 2 * max(log($channels), 2)": lambda x, f: x * 2 + 2,
    'x * einsum("c h w -> c", x)': lambda x, f: x * x.sum((2, 3), True),
}


@pytest.mark.parametrize("text", CASES)
def test_values_and_macs_at_two_sizes(text):
    net = network(text)
    model = net.compile("cpu").double()
    for size in ((7, 9), (5, 6)):
        x = torch.randn(2, 4, *size, dtype=torch.float64)
        with FlopCounterMode(display=False) as flops:
            expected = CASES[text](x, model.formula)
        torch.testing.assert_close(model(x), expected)
    assert (net.analyze().outputs["out"], net.analyze().macs) == (expected.shape[1:], flops.get_total_flops() // 4)
    op = net.graph.nodes[-1].op
    assert Formula.parse(**op.model_dump()) == op


@pytest.mark.parametrize("name", [name for name, arguments in terms.ELEMENTWISE.items() if arguments == 1])
def test_each_function_is_torch_s(name):
    x = torch.rand(2, 4, 5, 6) * 8 - (0 if name in ("log", "sqrt") else 4)
    expected = (getattr(functional, name, None) or getattr(torch, name))(x)
    assert torch.equal(network(f"{name}(x)").compile("cpu")(x), expected)


def test_a_flat_member_has_a_value_for_each_channel():
    layers = "[bundle: {map: identity, style: [global_avg_pool, flatten]}, formula: map * (1 + style)]"
    x = torch.randn(4, 4, 4, 4)
    model = archspec.loads(f"input: [4, 4, 4]\nlayers: {layers}").compile("cpu")
    torch.testing.assert_close(model(x), x * (1 + x.mean((2, 3), True)))


@pytest.mark.parametrize(("init", "deviation"), [(0.5, 0), ("he", 0.1), ("trunc_normal", 0.0176), ("pytorch", 0.0408)])
def test_start_values(init, deviation):
    weights = {"v": {"shape": [200, 200], "init": init}}
    value = network("x * mean(v, [0, 1])", weights=weights).compile("cpu").state_dict()["formula.v"]
    assert value.std().item() == pytest.approx(deviation, rel=0.03)
    assert value.mean().item() == pytest.approx(0.5 * (init == 0.5), abs=0.01)


@pytest.mark.parametrize(
    ("text", "blamed", "words"),
    [
        ("x + y", "y", "unknown tensor"),
        ("x + sigmod(x)", "sigmod", "did you mean `sigmoid`"),
        ("x.mean(1)", "x.mean", "functions, not methods"),
        ("x @ x", "x @ x", "einsum"),
        ("x ^ 2", "x ^ 2", "a power is `**`"),
        ("mean(x, dim=1)", "mean(x, dim=1)", "mean(x, AXES)"),
        ("max(x, x)", "x", "maximum(a, b)"),
        ("mean(x, 3)", "mean(x, 3)", "not an axis of 4x5x6"),
        ("1 + x[1:] * x", "x[1:] * x", "is 3x5x6 and `x` is 4x5x6"),
        ("x[4]", "x[4]", "holds nothing"),
        ("x[::-1]", "::-1", "at least 1"),
        ("x / (1 / (count(x, 0) - 4))", "1 / (count(x, 0) - 4)", "not a real number"),
        ('einsum("chw -> c", x)', '"chw -> c"', "words between spaces"),
        ('einsum("c i j, c j i -> c", x, x)', 'einsum("c i j, c j i -> c", x, x)', "has the sizes"),
        ("concat([x, x[:, 1:]], 0)", "concat([x, x[:, 1:]], 0)", "equal sizes"),
        ("x if x else x", "x", "cannot read a tensor"),
        ("0 < x < 1", "0 < x < 1", "two things at a time"),
        ("(x > 0) and (x < 1)", "(x > 0) and (x < 1)", "`a * b` is and"),
        ("x + position(x, 3)", "position(x, 3)", "not an axis of 4x5x6"),
        ("cumsum(x, space)", "cumsum(x, space)", "takes one axis"),
        ("open(x)", "open", "unknown function"),
        ("x + [y for y in x]", "[y for y in x]", "not allowed"),
        ("x.__class__", "x.__class__", "not allowed"),
    ],
)
def test_mistakes_point_at_their_part(text, blamed, words):
    [mistake] = mistakes(f"input: [4, 5, 6]\nlayers:\n  - formula: {text}")
    place = mistake.position
    assert place.text[place.column - 1 :][: place.length] == blamed
    assert words in str(mistake)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("formula: {let: {a: x}, result: x}", "does not use `a`"),
        ("formula: {weights: {a: {shape: 1}}, result: x}", "does not use `a`"),
        ("bundle: {a: relu, b: tanh}, formula: a", "does not use `b`"),
        ("bundle: [relu, tanh], formula: a + b", "name them"),
        ("formula: {let: {x: x}, result: x}", "already has"),
        ("formula: {weights: {a: {shape: 1}}, result: 'a * count(x, 0)'}", "the same for every sample"),
        (f"formula: {'-' * 100}x", "nesting"),
        (f"formula: x{' + x' * 20_000}", "limit"),
    ],
    ids=range(8),
)
def test_other_mistakes(layers, words):
    assert words in str(mistakes(f"input: [4, 5, 6]\nlayers: [{layers}]")[0])


def test_diff_names_the_step_that_changed():
    before, after = (network("x * a", let={"a": f"{name}(x)"}) for name in ("tanh", "sigmoid"))
    assert "let.a tanh(x) → sigmoid(x)" in str(archspec.diff(before, after))
