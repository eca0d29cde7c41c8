"""Finds the nearest input sizes that work, for a shape error that comes from the size."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from archspec.diagnostics import Diagnostic, SpecError
from archspec.expand.expander import Expander
from archspec.expand.network import run_network
from archspec.ops.base import show_shape
from archspec.spec import limits
from archspec.spec.report import Report

_VISITS = 40_000  # For all tries together: about a second.
_REACH = 600  # How far from the given size to look.

Sizes = tuple[int, ...]


class _FirstMistake(Report):
    def add(self, *diagnostics: Diagnostic) -> None:
        if diagnostics:
            raise limits.LimitError(*diagnostics)


def suggest_sizes(expander: Expander) -> None:
    """Add a note to the report's errors if all of them are about sizes and a nearby input has none."""
    report, paths = expander.report, {scope.path for scope in expander.size_errors}
    if not report or not all(diagnostic.path in paths for diagnostic in report.diagnostics.values()):
        return
    shapes = {name: expander.nodes.shape(tensor) for name, tensor in expander.inputs.items()}
    first = next(iter(shapes.values()))
    visits = limits.Budget(_VISITS, "layer visits")

    @cache
    def works(sizes: Sizes) -> bool:
        trial = Expander(expander.spec, _FirstMistake())
        trial.visits = visits
        # Inputs of one size, such as a stereo pair, change together.
        resized = {name: (shape[0], *sizes) if shape[1:] == first[1:] else shape for name, shape in shapes.items()}
        try:
            return visits.spent < _VISITS and run_network(trial, resized) >= 0
        except SpecError:
            return False

    shrinks = any("shrinks" in diagnostic.message for diagnostic in report.diagnostics.values())
    found = _nearest(first[1:], works, shrinks)
    if found:
        inputs = " and ".join(show_shape((first[0], *sizes)) for sizes in found)
        note = (
            f"the nearest inputs that work are {inputs}" if found[1:] else f"the nearest input that works is {inputs}"
        )
        for position, diagnostic in report.diagnostics.items():
            report.diagnostics[position] = replace(diagnostic, notes=(*diagnostic.notes, note))


def _nearest(sizes: Sizes, works: Callable[[Sizes], bool], shrinks: bool) -> list[Sizes]:
    """At most one larger and one smaller size. A mismatch that only a tiny input hides is a missing stride."""

    def larger(size: int) -> range:
        return range(size, size + _REACH if shrinks else min(size + _REACH, 2 * size + 1))

    def smaller(size: int) -> range:
        return range(size, max(size - _REACH, size // 2), -1)

    def candidates(direction: Callable[[int], range]) -> Iterator[Sizes]:
        # Most networks treat all axes alike, so each axis can be searched by itself on a square input.
        yield tuple(next((each for each in direction(size) if works((each,) * len(sizes))), size) for size in sizes)
        for axis, size in enumerate(sizes):
            yield from ((*sizes[:axis], each, *sizes[axis + 1 :]) for each in direction(size))

    found = (next(filter(works, candidates(direction)), None) for direction in [larger, smaller][: 2 - shrinks])
    return sorted(each for each in found if each)
