"""A formula's terms. Axes are counted from the end, so that what comes from weights needs no batch axis."""

import string
from collections.abc import Callable, Mapping

from onnx import TensorProto

from archspec.exporters.onnx.writer import END, Writer
from archspec.ops.formula import Formula, terms

_NODES = {
    **{"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "minimum": "Min", "maximum": "Max"},
    **{name: name.title() for name in ("neg", "exp", "log", "sqrt", "sin", "cos", "erf", "softplus")},
}


def formula(w: Writer, op: Formula, inputs: tuple[str, ...], activation: Callable[[str, str], str]) -> str:
    """`activation` applies the op with a given key to a tensor."""
    program = op.typed(*w.shapes)
    values = dict(zip(op.operands, inputs, strict=True)) | {each.name: w.weight(each.name) for each in op.trained}
    for name, term in program.steps:
        values[name] = _term(w, term, values, activation)
    return _term(w, program.result, values, activation)


def _term(w: Writer, term: terms.Term, values: Mapping[str, str], activation: Callable[[str, str], str]) -> str:
    if isinstance(term, terms.Name):
        return values[term.name]
    if isinstance(term, terms.Constant):
        return w.constant(float(term.value))
    arguments, rank = [_term(w, argument, values, activation) for argument in term.arguments], len(term.shape)
    match term:
        case terms.Reduce():
            return _reduce(w, term, arguments[0])
        case terms.Einsum():
            return _einsum(w, term, arguments)
        case terms.Index():
            cuts = [
                (cut.start or 0, END if cut.stop is None else cut.stop, axis - rank, cut.step or 1)
                for axis, cut in enumerate(term.cuts)
                if cut != terms.Cut()
            ]
            return w("Slice", arguments[0], *zip(*cuts, strict=True)) if cuts else arguments[0]
    for place, argument in enumerate(term.arguments):
        if 0 < len(argument.shape) < rank:
            arguments[place] = w("Unsqueeze", arguments[place], list(range(len(argument.shape) - rank, 0)))
    if isinstance(term, terms.Apply):
        if term.function == "clamp":
            return w("Min", w("Max", *arguments[:2]), arguments[2])
        return (
            w(_NODES[term.function], *arguments) if term.function in _NODES else activation(term.function, *arguments)
        )
    batched = [x for x, argument in zip(arguments, term.arguments, strict=True) if argument.batched]
    if 0 < len(batched) < len(arguments):
        batch = w("Concat", w("Shape", batched[0], end=1), [1] * rank, axis=0)
        arguments = [x if x in batched else w("Expand", x, batch) for x in arguments]
    return w("Concat", *arguments, axis=term.axis - rank)


def _reduce(w: Writer, term: terms.Reduce, x: str) -> str:
    source = term.arguments[0]
    axes = [int(axis) - len(source.shape) for axis in term.axes]
    if term.function == "count":
        return w("Cast", w("ReduceProd", w("Gather", w("Shape", x), axes), keepdims=0), to=TensorProto.FLOAT)
    if term.function == "var":
        centred = w("Sub", x, w("ReduceMean", x, axes))
        return w("ReduceMean", w("Mul", centred, centred), axes)
    if term.function != "softmax":
        return w(f"Reduce{term.function.title()}", x, axes)
    if len(axes) == 1:
        return w("Softmax", x, axis=axes[0])
    powers = w("Exp", w("Sub", x, w("ReduceMax", x, axes)))
    return w("Div", powers, w("ReduceSum", powers, axes))


def _einsum(w: Writer, term: terms.Einsum, arguments: list[str]) -> str:
    names = dict.fromkeys(axis for axes in term.inputs for axis in axes)
    letters = dict(zip(names, string.ascii_letters[1:], strict=False))
    sides = zip((*term.inputs, term.output), (*term.arguments, term), strict=True)
    *given, made = ("a" * each.batched + "".join(letters[axis] for axis in axes) for axes, each in sides)
    result = w("Einsum", *arguments, equation=f"{','.join(given)}->{made}")
    return result if term.output else w("Unsqueeze", result, [-1])
