"""What a typed formula costs: its products, and the memory of its partial results."""

import math
from collections.abc import Collection, Iterator, Sequence

from archspec.ops.base import Saved
from archspec.ops.formula.primitives import PRIMITIVES, names_in
from archspec.ops.formula.shapes import einsum_sizes
from archspec.ops.formula.terms import Apply, Einsum, Index, Name, Program, Reduce, Term

_CONSTANT_FOR_AUTOGRAD = ("detach", *names_in("comparison", "size"))
_BOOLEANS_PER_VALUE = 4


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


class _Autograd:
    """Follows which terms of a program have a gradient, and in whose memory they lie."""

    def __init__(self, program: Program, variables: Collection[str]) -> None:
        self.variables = set(variables)  # The names that have a gradient.
        self.steps: dict[str, Term] = {}
        for name, term in program.steps:
            self.steps[name] = self.storage(term)
            if self.has_gradient(term):
                self.variables.add(name)

    def has_gradient(self, term: Term) -> bool:
        if isinstance(term, Name):
            return term.name in self.variables
        if isinstance(term, Apply | Reduce) and term.function in _CONSTANT_FOR_AUTOGRAD:
            return False
        return any(map(self.has_gradient, term.arguments))

    def storage(self, term: Term) -> Term:
        """The operand, weight or computed term in whose memory a term lies."""
        if _is_view(term):
            return self.storage(term.arguments[0])
        return self.steps.get(term.name, term) if isinstance(term, Name) else term

    def needed(self, term: Term) -> Sequence[Term]:
        """The tensors that autograd keeps for one term."""
        if not isinstance(term, Apply | Reduce | Einsum) or not self.has_gradient(term):
            return ()
        varying = [place for place, argument in enumerate(term.arguments) if self.has_gradient(argument)]
        if isinstance(term, Einsum) or term.function == "*":  # Each factor is needed for the others' gradients.
            return [argument for place, argument in enumerate(term.arguments) if varying != [place]]
        if term.function == "/" and 1 not in varying:
            return term.arguments[1:]
        saves = "both" if term.function == "**" and 1 in varying else PRIMITIVES[term.function].saves
        return {"nothing": (), "arguments": term.arguments, "result": (term,), "both": (term, *term.arguments)}[saves]

    def masks(self, program: Program) -> Iterator[tuple[Term, int]]:
        """The condition of each `where` that has a gradient, with the room that its booleans take."""
        for term in program.walk():
            if isinstance(term, Apply) and term.function == "where" and self.has_gradient(term):
                condition = term.arguments[0]
                yield condition, math.prod(condition.shape) // _BOOLEANS_PER_VALUE


def _is_view(term: Term) -> bool:
    return isinstance(term, Index) or (isinstance(term, Apply) and term.function == "detach")


def saved(program: Program, operands: Sequence[str], trained: Collection[str]) -> Saved:
    """What autograd keeps, where the operands and the `trained` weights have gradients."""
    autograd = _Autograd(program, [*operands, *trained])
    kept = [autograd.storage(each) for term in program.walk() for each in autograd.needed(term) if each.shape]
    names = {term.name for term in kept if isinstance(term, Name)}
    partial = {id(term): term for term in kept if not isinstance(term, Name)}
    output = partial.pop(id(autograd.storage(program.result)), None)

    sizes = [*((term, math.prod(term.shape)) for term in partial.values()), *autograd.masks(program)]
    return Saved(
        inputs=[place for place, name in enumerate(operands) if name in names],
        output=output is not None,
        per_sample=sum(size for term, size in sizes if term.batched),
        per_batch=sum(size for term, size in sizes if not term.batched),
    )


def workspace(program: Program) -> int:
    """The most values of one sample that are alive at once, beyond those of the result. A `let` lives to the end."""

    def held_and_peak(term: Term) -> tuple[int, int]:
        held = peak = 0
        for argument in term.arguments:
            its_own, its_peak = held_and_peak(argument)
            held, peak = held + its_own, max(peak, held + its_peak)
        if isinstance(term, Name) or _is_view(term):
            return held, peak
        own = math.prod(term.shape) if term.batched else 0
        return own, max(peak, held + own)

    alive = most = 0
    for _, term in (*program.steps, ("", program.result)):
        held, peak = held_and_peak(term)
        alive, most = alive + held, max(most, alive + peak)
    return max(0, most - math.prod(program.result.shape))
