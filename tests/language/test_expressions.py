import pytest
from torchvision.models._utils import _make_divisible

import archspec
from tests.support import mistakes

SPEC = """
input: [4, 8, 6]
params: {widths: [8, 16, 32], act: ReLU, in: 3}
blocks:
  keep: {params: {value: required, unused: [$widths, $act, $in]}, layers: [{scale: $value, when: false}]}
layers:
  - keep:
      value: "%s"
"""


def value_of(expression):
    return archspec.loads(SPEC % expression).graph.scope("keep").arguments["value"]


@pytest.mark.parametrize(
    "expression",
    [
        *("1 + 2 * 3", "7 / 2", "-7 // 2", "-7 % 3", "-2 ** 2", "2 ** -1", "2 ** 3 ** 2", "1e-3", "1_000", ".5"),
        *("1 < 2 <= 2", "3 > 2 > 2", "1 == 1.0", "2 in (1, 2)", "(1, 2) != (1, 3)", "not 1 > 2 and (True or 1 // 0)"),
        *("1 if False else 2", "(1, 2, 3)[-1]", "(1, 2, 3)[::-1]", "(1, 2, 3)[1:][0]", "round(2.5)", "round(1.25, 1)"),
        *(
            "int(-1.7)",
            "abs(-2)",
            "round(1.5, 70)",
            "round(1.5, -70)",
            "round(15, 70)",
            "round(2**62, -70)",
            "min(3, 1, 2)",
            "max((1, 5))",
            "sum((1, 2))",
            "len(range(1, 9, 3))",
            "2**62 - 1 + 2**62",
        ),
    ],
)
def test_python_is_the_judge(expression):
    value, expected = value_of(expression), eval(expression)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("max(3)", 3),
        ("index([gelu, relu], $act) + index($widths, 32)", 3),
        ("round(1, -10 ** 9)", 0),
        ("ceil(1.2) + floor(1.8) + sqrt(9) + log2(8)", 9),
        ("round(exp(2 * log(3)))", 9),
        ("range(3)", (0, 1, 2)),
        ("3, 3", (3, 3)),
        ("$widths[4 / 2] + $in", 35),
        ("[$channels, $size]", (4, (8, 6))),
        ("$act == relu and $act in [gelu, relu]", True),
        ("gelu if $act != relu else tanh", "tanh"),
        ("make_divisible(10, d=4)", 12),
    ],
)
def test_beyond_python(expression, expected):
    assert value_of(expression) == expected


def test_make_divisible_is_torchvisions():
    for value, divisor in [(value * 1.15, divisor) for value in range(1, 60, 2) for divisor in (4, 8)]:
        assert value_of(f"make_divisible({value}, {divisor})") == _make_divisible(value, divisor)


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("2 ^ 3", "`**`"),
        ("1 << 3", "not allowed"),
        ("__import__('os')", "unknown function"),
        ("$widths.count", "not allowed"),
        ("[x for x in $widths]", "not allowed"),
        ("lambda: 1", "not allowed"),
        ("(y := 1)", "not allowed"),
        ("max(*$widths)", "not allowed"),
        ("0x10 + 1", "not allowed"),
        ("1j + 1", "not allowed"),
        ("$widths * 2", "not the list"),
        ("$act + 1", "not the text"),
        ("true + 1", "not the boolean"),
        ("$act == 1", "cannot compare"),
        ("$act < 1", "not the text"),
        ("1 and true", "true or false"),
        ("$widths[3]", "outside"),
        ("$widths[0.5]", "whole"),
        ("$widths[::0]", "zero"),
        ("1 % 0", "zero"),
        ("0 ** -1", "zero"),
        ("(-8) ** 0.5", "fractional"),
        ("sqrt(-1)", "not defined"),
        ("log2(0)", "not defined"),
        ("exp(1000)", "2^63"),
        ("max([])", "empty"),
        ("index([n, s], $act)", "`ReLU` is not one of n, s"),
        ("abs(1, 2)", "2 arguments"),
        ("${act}", "`$name`"),
        ("$act = relu", "`==`"),
        ("1 if true", "else"),
    ],
)
def test_refused(expression, said):
    [mistake] = mistakes(SPEC % expression)
    assert mistake.position.line == 8
    assert said in f"{mistake.message} {mistake.hint}"


def test_the_caret_is_under_the_part_to_blame():
    [mistake] = mistakes(SPEC % "1 + $widht * 2")
    source, carets = str(mistake).splitlines()[1:3]
    assert source[carets.index("^") : carets.rindex("^") + 1] == "$widht"
