"""The `forward` of a formula and of a rearrangement, each as a few lines of torch.

A formula's axes are counted from the end, so that what comes from weights needs no batch axis.
"""

import string
from collections.abc import Mapping

from archspec.exporters.python.forward import Forward, Statement
from archspec.exporters.python.layout import Clauses, Code, Line, Prefixed, bracketed, call, flat, followed, literal
from archspec.exporters.python.names import Names
from archspec.ops.base import Shape
from archspec.ops.formula import Formula, terms
from archspec.ops.rearranging import Rearrange

_FUNCTIONAL = ("relu6", "silu", "mish", "hardswish", "hardsigmoid", "gelu", "elu", "leaky_relu", "softplus")
_METHODS = {"max": "amax", "min": "amin"}
_ATOM = terms.binding(terms.Name("x"))


def formula_forward(op: Formula, shapes: tuple[Shape, ...]) -> Forward:
    program, taken = op.typed(*shapes), Names(["functional", "concat", "softmax"])
    names = {name: "x" if name == "x" else taken.variable(name) for name in (*op.operands, *dict(program.steps))}
    names |= {weight.name: f"self.{weight.name}" for weight in op.trained}
    lines = [Line(f"{names[name]} = ", _code(term, names)) for name, term in program.steps]
    return _forward([names[name] for name in op.operands], lines, _code(program.result, names))


def _forward(parameters: list[str], lines: list[Line], result: Code) -> Forward:
    statements = (Statement("", tuple(lines)),) if lines else ()
    return Forward(
        tuple(f"{name}: Tensor" for name in parameters), "Tensor", None, statements, (Line("return ", result),)
    )


def _operand(term: terms.Term, names: Mapping[str, str], least: int = _ATOM, rank: int = 0) -> Code:
    """In brackets if it binds less tightly than `least`, and with axes of 1 added up to `rank`."""
    code = _code(term, names)
    missing = rank - len(term.shape) if term.shape and rank else 0
    if terms.binding(term) < (_ATOM if missing else least):
        code = Clauses(code.clauses if isinstance(code, Clauses) else (code,), "(", ")")
    return followed(code, f"[...{', None' * missing}]") if missing else code


def _code(term: terms.Term, names: Mapping[str, str]) -> Code:
    rank = len(term.shape)
    match term:
        case terms.Name():
            return names[term.name]
        case terms.Constant():
            return literal(term.value)
        case terms.Apply():
            return _apply(term, names)
        case terms.Reduce():
            return _reduce(term, names)
        case terms.Index():
            [argument], cuts = term.arguments, term.cuts
            first = next((place for place, cut in enumerate(cuts) if cut != terms.Cut()), rank - 1)
            bounds = (cut[: 2 + (cut.step is not None)] for cut in cuts[first:])
            slices = (":".join("" if bound is None else str(bound) for bound in cut) for cut in bounds)
            return followed(_operand(argument, names), f"[..., {', '.join(slices)}]")
        case terms.Einsum():
            axes = dict.fromkeys(axis for side in term.inputs for axis in side)
            plain = all(len(axis) == 1 and axis in string.ascii_letters for axis in axes)
            letters = dict(zip(axes, axes if plain else string.ascii_letters, strict=False))
            sides = zip((*term.inputs, term.output), (*term.arguments, term), strict=True)
            *given, made = ("..." * each.batched + "".join(map(letters.__getitem__, side)) for side, each in sides)
            arguments = (_code(argument, names) for argument in term.arguments)
            code = call("torch.einsum", literal(f"{','.join(given)}->{made}"), *arguments)
            return code if term.output else followed(code, "[..., None]")
    is_mixed = len({argument.batched for argument in term.arguments}) > 1
    parts = bracketed(_operand(argument, names, 0, rank) for argument in term.arguments)
    return call("concat" if is_mixed else "torch.cat", parts, str(term.axis - rank))


def _apply(term: terms.Apply, names: Mapping[str, str]) -> Code:
    function, own, rank = term.function, terms.binding(term), len(term.shape)
    if function == "neg":
        return Prefixed("-", _operand(term.arguments[0], names, _ATOM))
    if function in terms.OPERATORS:
        leasts = (_ATOM, own - 1) if function == "**" else (own, own + 1)
        left, right = (_operand(one, names, least, rank) for one, least in zip(term.arguments, leasts, strict=True))
        if function == "**" and all(map(_is_simple, (left, right))):
            return f"{left}**{right}"
        return Clauses((*_clauses(left, term.arguments[0], own), Prefixed(f"{function} ", right)))
    arguments = [_operand(argument, names, 0, rank) for argument in term.arguments]
    tensors = [bool(argument.shape) for argument in term.arguments]
    if function in ("minimum", "maximum") and sum(tensors) == 1:
        tensor, bound = arguments if tensors[0] else arguments[::-1]
        return call("torch.clamp", tensor, Prefixed("max=" if function == "minimum" else "min=", bound))
    if function in ("sqrt", "log", "exp") and not any(tensors):
        return call(f"math.{function}", *arguments)
    if tensors != [True, False, False]:  # torch's functions take no plain numbers.
        arguments = [
            one if is_tensor else call("torch.as_tensor", one, "dtype=torch.float64")
            for one, is_tensor in zip(arguments, tensors, strict=True)
        ]
    return call(f"{'functional' if function in _FUNCTIONAL else 'torch'}.{function}", *arguments)


def _clauses(code: Code, term: terms.Term, binding: int) -> tuple[Code, ...]:
    """A long line breaks at its weakest operators."""
    return (
        code.clauses if isinstance(code, Clauses) and not code.opening and terms.binding(term) == binding else (code,)
    )


def _is_simple(code: Code) -> bool:
    """Formatters put no spaces round `**` between such operands."""
    return isinstance(code, str) and "[" not in code and "(" not in code


def _reduce(term: terms.Reduce, names: Mapping[str, str]) -> Code:
    [argument] = term.arguments
    dims = tuple(int(axis) - len(argument.shape) for axis in term.axes)
    x, axes = _operand(argument, names), literal(dims[0] if len(dims) == 1 else dims)
    if term.function == "count":
        sizes = f"{flat(x)}.shape[dim] for dim in {flat(axes)}"
        return call("math.prod", sizes) if dims[1:] else followed(x, f".shape[{dims[0]}]")
    if term.function == "softmax" and dims[1:]:
        return call("softmax", _code(argument, names), axes)
    options = {"softmax": "", "var": ", correction=0, keepdim=True"}.get(term.function, ", keepdim=True")
    return followed(x, f".{_METHODS.get(term.function, term.function)}({flat(axes)}{options})")


def rearrange_forward(op: Rearrange, shapes: tuple[Shape, ...]) -> Forward:
    plan, taken, inputs = op.plan(*shapes), Names(["like", "batch"]), ["x", "like"][: len(shapes)]
    names = {name: taken.variable(name.replace("_", "axis", name.startswith("_"))) for name in plan.sizes}

    def product(group: tuple[str, ...]) -> str:
        return " * ".join(names[name] for name in group) or "1"

    # An axis that is not split has its size from the tensor's shape.
    plain = {each.axis: names[each.name] for each in plan.solved if not each.input and not each.divisors}
    lines = [Line(f"batch, {', '.join(plain.get(axis, '_') for axis in range(len(plan.left)))} = ", "x.shape")]
    if op.sizes:
        lines.append(
            Line(f"{', '.join(names[name] for name, _ in op.sizes)} = ", ", ".join(str(size) for _, size in op.sizes))
        )
    for name, source, axis, divisors in plan.solved:
        if source or divisors:
            divisor = "".join(f" // {names[other]}" for other in divisors)
            lines.append(Line(f"{names[name]} = ", f"{inputs[source]}.shape[{axis + 1}]{divisor}"))
    split = call("x.reshape", "batch", *(names[name] for group in plan.left for name in group))
    if list(plan.order) != sorted(plan.order):
        order = ", ".join(str(axis + 1) for axis in (-1, *plan.order))
        lines.append(Line("x = ", followed(split, f".permute({order})")))
    return _forward(inputs, lines, call("x.reshape", "batch", *map(product, plan.right)))
