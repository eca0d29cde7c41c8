"""What a typed formula costs: its products, and the memory of its partial results."""

import math
from collections.abc import Mapping, Sequence

from archspec.ops.base import Saved
from archspec.ops.formula.shapes import einsum_sizes
from archspec.ops.formula.terms import Apply, Einsum, Index, Name, Program, Reduce, Term

# The functions whose gradient torch finds from their result, and those for which it needs no argument.
_SAVE_RESULT = {"relu", "sigmoid", "tanh", "exp", "sqrt", "softmax", "max", "min"}
_SAVE_NO_ARGUMENT = _SAVE_RESULT - {"max", "min"} | {"+", "-", "neg", "sum", "mean", "count"}


def einsum_macs(term: Einsum) -> int:
    """Pair by pair from the left. Each axis is summed as soon as nothing later has it."""
    sizes = einsum_sizes(term)
    operands = [
        {axis for axis, size in zip(axes, argument.shape, strict=True) if size == sizes[axis]}
        for axes, argument in zip(term.inputs, term.arguments, strict=True)
    ]
    last_use = {axis: place for place, axes in enumerate([*operands, term.output]) for axis in axes}
    total, left = 0, operands[0]
    for place, right in enumerate(operands[1:], start=1):
        kept = {axis for axis in left | right if last_use[axis] > place}
        if summed := (left & right) - kept:
            total += math.prod(sizes[axis] for axis in kept | summed)
        left = kept
    return total


def _storage(term: Term, steps: Mapping[str, Term]) -> Term:
    """The operand, weight or computed term in whose memory a term lies."""
    while isinstance(term, Index) or (isinstance(term, Name) and term.name in steps):
        term = steps[term.name] if isinstance(term, Name) else term.arguments[0]
    return term


def _storages(program: Program) -> dict[str, Term]:
    steps: dict[str, Term] = {}
    for name, term in program.steps:
        steps[name] = _storage(term, steps)
    return steps


def _needed(term: Term) -> Sequence[Term]:
    """The tensors that autograd keeps for one term."""
    if isinstance(term, Einsum):
        return term.arguments if len(term.arguments) > 1 else ()
    if not isinstance(term, Apply | Reduce):
        return ()
    has_number = [not argument.shape for argument in term.arguments]
    if (term.function == "*" and any(has_number)) or (term.function == "/" and has_number[1]):
        return ()
    result = term.function in _SAVE_RESULT or (term.function == "**" and not has_number[1])
    return (term,) * result + (() if term.function in _SAVE_NO_ARGUMENT else term.arguments)


def saved(program: Program, operands: Sequence[str]) -> Saved:
    steps = _storages(program)
    kept = [_storage(each, steps) for term in program.walk() for each in _needed(term) if each.shape]
    names = {term.name for term in kept if isinstance(term, Name)}
    partial = {id(term): term for term in kept if not isinstance(term, Name)}
    output = partial.pop(id(_storage(program.result, steps)), None)
    sizes = [sum(math.prod(term.shape) for term in partial.values() if term.batched is own) for own in (True, False)]
    return Saved([place for place, name in enumerate(operands) if name in names], output is not None, *sizes)


def workspace(program: Program) -> int:
    """The most values of one sample that are alive at once, beyond those of the result. A `let` lives to the end."""

    def held_and_peak(term: Term) -> tuple[int, int]:
        held = peak = 0
        for argument in term.arguments:
            its_own, its_peak = held_and_peak(argument)
            held, peak = held + its_own, max(peak, held + its_peak)
        if isinstance(term, Name | Index):
            return held, peak
        own = math.prod(term.shape) * term.batched
        return own, max(peak, held + own)

    alive = most = 0
    for _, term in (*program.steps, ("", program.result)):
        held, peak = held_and_peak(term)
        alive, most = alive + held, max(most, alive + peak)
    return max(0, most - math.prod(program.result.shape))
