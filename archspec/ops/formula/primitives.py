"""The operators and functions of formulas. A new one gets a row here, and one in the table of each target."""

from typing import Literal, NamedTuple

Family = Literal[
    "operator",  # Written between its arguments, or for `neg`, before it.
    "comparison",  # An operator that gives 1 or 0.
    "elementwise",  # A function of each value alone.
    "reduction",  # Leaves one value along some axes.
    "along",  # Works along some axes, and keeps the shape.
    "size",  # Reads only the shape of its argument.
    "other",  # Has a term of its own.
]
Saves = Literal["nothing", "arguments", "result", "both"]

ATOM = 5  # The binding of what never needs brackets.


class Primitive(NamedTuple):
    family: Family
    form: str  # Its arguments, as a spec writes them.
    saves: Saves = "arguments"  # What autograd keeps of it for the backward pass.
    binding: int = ATOM  # How tightly it holds together in text, as in Python.

    @property
    def arity(self) -> int:
        return len(self.form.split(","))


COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

PRIMITIVES = {
    **dict.fromkeys(COMPARISONS, Primitive("comparison", "a, b", "nothing", binding=0)),
    **dict.fromkeys(("+", "-"), Primitive("operator", "a, b", "nothing", binding=1)),
    **dict.fromkeys(("*", "/"), Primitive("operator", "a, b", binding=2)),
    "neg": Primitive("operator", "x", "nothing", binding=3),
    "**": Primitive("operator", "a, b", binding=4),
    **dict.fromkeys(("relu", "sigmoid", "tanh", "exp", "sqrt"), Primitive("elementwise", "x", "result")),
    **dict.fromkeys(("relu6", "leaky_relu", "elu", "gelu", "silu", "mish"), Primitive("elementwise", "x")),
    **dict.fromkeys(("hardswish", "hardsigmoid", "softplus"), Primitive("elementwise", "x")),
    **dict.fromkeys(("log", "abs", "sin", "cos", "erf"), Primitive("elementwise", "x")),
    **dict.fromkeys(("floor", "detach"), Primitive("elementwise", "x", "nothing")),
    **dict.fromkeys(("minimum", "maximum"), Primitive("elementwise", "a, b")),
    "clamp": Primitive("elementwise", "x, low, high"),
    "where": Primitive("elementwise", "condition, a, b", "nothing"),
    **dict.fromkeys(("sum", "mean"), Primitive("reduction", "x, AXES", "nothing")),
    "var": Primitive("reduction", "x, AXES"),
    **dict.fromkeys(("max", "min"), Primitive("reduction", "x, AXES", "both")),
    "softmax": Primitive("along", "x, AXES", "result"),
    "cumsum": Primitive("along", "x, AXIS", "nothing"),
    "flip": Primitive("along", "x, AXES", "nothing"),
    "count": Primitive("size", "x, AXES", "nothing"),
    "position": Primitive("size", "x, AXIS", "nothing"),
    "identity": Primitive("other", "x"),
    "einsum": Primitive("other", '"c i, c j -> i j", a, b'),
    "concat": Primitive("other", "[a, b], AXIS"),
}


def names_in(*families: Family) -> tuple[str, ...]:
    return tuple(name for name, primitive in PRIMITIVES.items() if primitive.family in families)
