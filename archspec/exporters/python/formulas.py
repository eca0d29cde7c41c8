"""Writes the `forward` of a formula and of a rearrangement, each as a few lines of torch.

x * sigmoid(mean(x, space))   ->   return x * torch.sigmoid(x.mean((-2, -1), keepdim=True))
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from archspec.exporters.python.forward import Forward, Statement
from archspec.exporters.python.names import Names
from archspec.exporters.python.printer import Clauses, Code, Line, Prefixed, bracketed, call, flat, followed, literal
from archspec.ops.base import Shape
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.lowering import PrimitiveCall, evaluate
from archspec.ops.formula.primitives import ATOM, PRIMITIVES
from archspec.ops.rearranging import Plan, Rearrange

_FUNCTIONAL = ("relu6", "silu", "mish", "hardswish", "hardsigmoid", "gelu", "elu", "leaky_relu", "softplus")
_HELPERS = ("functional", "softmax", "position", "match_precision")
# For each function along axes, the tensor's method and its further arguments.
_METHODS = {
    "sum": ("sum", ", keepdim=True"),
    "mean": ("mean", ", keepdim=True"),
    "var": ("var", ", correction=0, keepdim=True"),
    "max": ("amax", ", keepdim=True"),
    "min": ("amin", ", keepdim=True"),
    **{name: (name, "") for name in ("softmax", "cumsum", "flip")},
}


class _Printed(NamedTuple):
    code: Code
    binding: int = ATOM

    def within(self, least: int = ATOM) -> Code:
        """In brackets if it binds less tightly than `least`."""
        if self.binding >= least:
            return self.code
        return Clauses(self.code.clauses if isinstance(self.code, Clauses) else (self.code,), "(", ")")


def formula_forward(op: Formula, shapes: tuple[Shape, ...]) -> Forward:
    steps, result = op.lowered(*shapes)
    taken = Names(_HELPERS)
    names = {name: "x" if name == "x" else taken.variable(name) for name in (*op.operands, *dict(steps))}
    names |= {weight.name: f"self.{weight.name}" for weight in op.own_weights}
    values = {name: _Printed(variable) for name, variable in names.items()}
    lines = [Line(f"{names[name]} = ", evaluate(step, values, _print).code) for name, step in steps]
    return _forward([names[name] for name in op.operands], lines, evaluate(result, values, _print).code)


def _forward(parameters: list[str], lines: list[Line], result: Code) -> Forward:
    statements = (Statement("", tuple(lines)),) if lines else ()
    return Forward(
        tuple(f"{name}: Tensor" for name in parameters), "Tensor", None, statements, (Line("return ", result),)
    )


def _print(step: PrimitiveCall, arguments: list[_Printed]) -> _Printed:
    primitive, options = step.primitive, step.options
    if primitive == "number":
        return _Printed(literal(options["value"]), terms.binding(step.term))
    if primitive == "neg":
        return _Printed(Prefixed("-", arguments[0].within()), PRIMITIVES[primitive].binding)
    if primitive in terms.OPERATORS:
        return _operator(primitive, *arguments)
    if primitive in terms.ELEMENTWISE:
        return _Printed(_elementwise(step, [argument.code for argument in arguments]))
    if primitive in terms.REDUCTIONS:
        return _Printed(_along_axes(step, arguments[0]))
    if primitive == "cast" and not step.term.shape:
        return _operator("*", _Printed(f"{flat(arguments[1].code)}.new_ones(())"), arguments[0])
    return _Printed(_movement(step, arguments))


def _movement(step: PrimitiveCall, arguments: Sequence[_Printed]) -> Code:
    x, codes = arguments[0].within(), [argument.code for argument in arguments]
    match step.primitive:
        case "slice":
            cuts = step.options["cuts"]
            first = next((place for place, cut in enumerate(cuts) if cut != terms.Cut()), len(cuts) - 1)
            return followed(x, f"[..., {', '.join(cut.as_slice() for cut in cuts[first:])}]")
        case "unsqueeze":
            return followed(x, f"[...{', None' * step.options['count']}]")
        case "repeat":
            return followed(x, f".repeat({flat(codes[1])}.shape[0]{', 1' * len(step.term.shape)})")
        case "cast":
            return followed(x, f".to({flat(codes[1])}.dtype)")
        case "concat":
            return call("torch.cat", bracketed(codes), str(step.options["dim"]))
        case "einsum":
            return call("torch.einsum", literal(step.options["equation"]), *codes)
    return call(step.primitive, *codes)


def _operator(operator: str, left: _Printed, right: _Printed) -> _Printed:
    own = PRIMITIVES[operator].binding
    least_left, least_right = terms.least_bindings(operator)
    first, second = left.within(least_left), right.within(least_right)
    if operator == "**" and _is_simple(first) and _is_simple(second):
        return _Printed(f"{first}**{second}", own)
    # A long line breaks at its weakest operators.
    continues = isinstance(first, Clauses) and not first.opening and left.binding == own
    clauses = first.clauses if continues and isinstance(first, Clauses) else (first,)
    return _Printed(Clauses((*clauses, Prefixed(f"{operator} ", second))), own)


def _is_simple(code: Code) -> bool:
    """Formatters put no spaces round `**` between such operands."""
    return isinstance(code, str) and "[" not in code and "(" not in code


def _elementwise(step: PrimitiveCall, arguments: list[Code]) -> Code:
    """Most of torch's functions take no plain numbers."""
    function = step.primitive
    are_tensors = [bool(argument.term.shape) for argument in step.arguments]
    if function == "where":
        condition = arguments[0] if are_tensors[0] else call("torch.as_tensor", arguments[0])
        return call("torch.where", condition, *arguments[1:])
    if function in ("minimum", "maximum") and are_tensors.count(True) == 1:
        tensor, bound = arguments if are_tensors[0] else arguments[::-1]
        return call("torch.clamp", tensor, Prefixed("max=" if function == "minimum" else "min=", bound))
    if function in ("sqrt", "log", "exp") and not any(are_tensors):
        return call(f"math.{function}", *arguments)
    if are_tensors != [True, False, False]:
        arguments = [
            argument if is_tensor else call("torch.as_tensor", argument, "dtype=torch.float64")
            for argument, is_tensor in zip(arguments, are_tensors, strict=True)
        ]
    return call(f"{'functional' if function in _FUNCTIONAL else 'torch'}.{function}", *arguments)


def _along_axes(step: PrimitiveCall, argument: _Printed) -> Code:
    function, dims = step.primitive, step.options["dims"]
    x, axes = argument.within(), literal(dims[0] if len(dims) == 1 else dims)
    if function == "position":
        return call("position", argument.code, axes, str(len(step.term.shape)))
    if function == "count":
        sizes = f"{flat(x)}.shape[dim] for dim in {flat(axes)}"
        return call("math.prod", sizes) if dims[1:] else followed(x, f".shape[{dims[0]}]")
    if function == "softmax" and dims[1:]:
        return call("softmax", argument.code, axes)
    method, options = _METHODS[function]
    return followed(x, f".{method}({flat(axes)}{options})")


def rearrange_forward(op: Rearrange, shapes: tuple[Shape, ...]) -> Forward:
    """Reads the sizes of the axes, splits the tensor into them, permutes them, and joins them again."""
    plan, inputs = op.plan(*shapes), ["x", "like"][: len(shapes)]
    taken = Names(["like", "batch"])
    names = {axis: taken.variable(re.sub("^_", "axis", axis)) for axis in plan.sizes}
    lines = _size_lines(op, plan, names, inputs)
    if list(plan.order) != sorted(plan.order):
        split = call("x.reshape", "batch", *(names[axis] for group in plan.left for axis in group))
        order = ", ".join(str(axis + 1) for axis in plan.order)
        lines.append(Line("x = ", followed(split, f".permute(0, {order})")))
    products = [" * ".join(names[axis] for axis in group) or "1" for group in plan.right]
    return _forward(inputs, lines, call("x.reshape", "batch", *products))


def _size_lines(op: Rearrange, plan: Plan, names: dict[str, str], inputs: list[str]) -> list[Line]:
    """Gives `batch, c, _ = x.shape`, then `p = 2` for the given sizes, then `h = x.shape[2] // p` for the others."""
    unpacked = ["_"] * len(plan.left)
    computed = []
    for name, source, axis, divisors in plan.solved:
        if source == 0 and not divisors:
            unpacked[axis] = names[name]
        else:
            factors = [f"{inputs[source]}.shape[{axis + 1}]", *(names[divisor] for divisor in divisors)]
            computed.append(Line(f"{names[name]} = ", " // ".join(factors)))
    lines = [Line(f"batch, {', '.join(unpacked)} = ", "x.shape")]
    if op.sizes:
        given = ", ".join(names[name] for name, _ in op.sizes)
        lines.append(Line(f"{given} = ", ", ".join(str(size) for _, size in op.sizes)))
    return lines + computed
