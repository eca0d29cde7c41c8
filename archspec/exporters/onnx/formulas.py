"""The ONNX nodes for each call of a lowered formula."""

import string
from collections.abc import Callable, Sequence

from onnx import TensorProto

from archspec.exporters.onnx.writer import END, Writer
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.lowering import PrimitiveCall

Dims = tuple[int, ...]

_NODES = {
    **{"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "minimum": "Min", "maximum": "Max"},
    **{"<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal"},
    **{name: name.title() for name in ("neg", "exp", "log", "sqrt", "sin", "cos", "erf", "softplus", "floor", "where")},
}


def formula(w: Writer, op: Formula, inputs: tuple[str, ...], activation: Callable[[str, str], str]) -> str:
    """`activation` applies the op with a given key to a tensor."""

    def apply(call: PrimitiveCall, arguments: list[str]) -> str:
        if call.primitive in _NODES:
            return w(_NODES[call.primitive], *arguments)
        if call.primitive in _COMPOSED:
            return _COMPOSED[call.primitive](w, *arguments, **call.options)
        if call.primitive == "position":
            return _position(w, arguments[0], call.options["dims"][0], len(call.term.shape))
        if call.primitive == "repeat":
            batch = w("Concat", w("Shape", arguments[1], end=1), [1] * len(call.term.shape), axis=0)
            return w("Expand", arguments[0], batch)
        return activation(call.primitive, *arguments)

    tensors = dict(zip(op.operands, inputs, strict=True))
    tensors |= {weight.name: w.weight(weight.name) for weight in op.own_weights}
    return op.lowered(*w.shapes).run(tensors, apply)


def _as_float(w: Writer, x: str) -> str:
    return w("Cast", x, to=TensorProto.FLOAT)


def _slice(w: Writer, x: str, cuts: Sequence[terms.Cut]) -> str:
    bounds = [
        (cut.start or 0, END if cut.stop is None else cut.stop, dim, cut.step or 1)
        for dim, cut in enumerate(cuts, start=-len(cuts))
        if cut != terms.Cut()
    ]
    return w("Slice", x, *zip(*bounds, strict=True)) if bounds else x


def _variance(w: Writer, x: str, dims: Dims) -> str:
    centred = w("Sub", x, w("ReduceMean", x, dims))
    return w("ReduceMean", w("Mul", centred, centred), dims)


def _softmax(w: Writer, x: str, dims: Dims) -> str:
    if len(dims) == 1:
        return w("Softmax", x, axis=dims[0])
    powers = w("Exp", w("Sub", x, w("ReduceMax", x, dims)))
    return w("Div", powers, w("ReduceSum", powers, dims))


def _position(w: Writer, x: str, dim: int, rank: int) -> str:
    shape = [1] * rank
    shape[dim] = -1
    steps = w("Range", 0, w("Gather", w("Shape", x), dim), 1)
    return w("Reshape", _as_float(w, steps), shape)


def _einsum(w: Writer, *tensors: str, equation: str) -> str:
    """The batch gets a letter, since ONNX wants `...` in all operands or in none."""
    batch = next(letter for letter in string.ascii_letters if letter not in equation)
    return w("Einsum", *tensors, equation=equation.replace("...", batch))


_COMPOSED: dict[str, Callable[..., str]] = {
    "!=": lambda w, a, b: w("Not", w("Equal", a, b)),
    "clamp": lambda w, x, low, high: w("Min", w("Max", x, low), high),
    "detach": lambda w, x: x,
    "sum": lambda w, x, dims: w("ReduceSum", x, dims),
    "mean": lambda w, x, dims: w("ReduceMean", x, dims),
    "var": _variance,
    "max": lambda w, x, dims: w("ReduceMax", x, dims),
    "min": lambda w, x, dims: w("ReduceMin", x, dims),
    "softmax": _softmax,
    "cumsum": lambda w, x, dims: w("CumSum", x, dims[0]),
    "flip": lambda w, x, dims: w("Slice", x, [-1] * len(dims), [-END] * len(dims), dims, [-1] * len(dims)),
    "count": lambda w, x, dims: _as_float(w, w("ReduceProd", w("Gather", w("Shape", x), dims), keepdims=0)),
    "einsum": _einsum,
    "concat": lambda w, *parts, dim: w("Concat", *parts, axis=dim),
    "number": lambda w, value: w.constant(float(value)),
    "slice": _slice,
    "unsqueeze": lambda w, x, count: w("Unsqueeze", x, list(range(-count, 0))),
    "cast": lambda w, x, like: _as_float(w, x),
    "match_precision": lambda w, x, like: x,
}
