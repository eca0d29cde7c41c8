"""Finds the nearest input sizes that work, for a shape error that comes from the size."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Literal

from archspec.diagnostics import Diagnostic, SpecError
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN
from archspec.language.expand.rounds import run_network
from archspec.language.spec import limits
from archspec.language.spec.report import Report
from archspec.ops.base import TooSmallError, show_shape

_VISITS = 40_000  # For all tries together: about a second.
_REACH = 600  # How far from the given size to look.
_IS_WANTED = ContextVar("size_suggestions", default=True)

Sizes = tuple[int, ...]
Verdict = Literal["works", "too small", "fails"]


class _FirstMistake(Report):
    def add(self, *diagnostics: Diagnostic) -> None:
        if diagnostics:
            raise limits.LimitError(*diagnostics)


@contextmanager
def without_suggestions() -> Iterator[None]:
    """For a search that loads many variants and shows none of their errors."""
    token = _IS_WANTED.set(False)
    try:
        yield
    finally:
        _IS_WANTED.reset(token)


def suggest_sizes(expander: Expander) -> None:
    """Add a note to the report's errors if all of them are about sizes and a nearby input has none."""
    report, paths = expander.report, {scope.path for scope in expander.size_errors}
    is_about_sizes = all(diagnostic.path in paths for diagnostic in report.diagnostics.values())
    if not (report and is_about_sizes and _IS_WANTED.get()):
        return
    shapes = {name: expander.nodes.shape(index) for index, name in enumerate(expander.top.spec.inputs)}
    first = next(iter(shapes.values()))
    visits = limits.Budget(_VISITS, "layer visits")

    @cache
    def verdict(sizes: Sizes) -> Verdict:
        if visits.spent >= _VISITS:
            return "fails"
        totals, ends = expander.values.runs.totals, dict(expander.references.strides.ends)
        trial = Expander(expander.top.spec, _FirstMistake(report.files), expander.run_body, totals, ends)
        trial.tree.visits = visits
        # Inputs of one size, such as a stereo pair, change together.
        resized = {name: (shape[0], *sizes) if shape[1:] == first[1:] else shape for name, shape in shapes.items()}
        with suppress(SpecError):
            if run_network(trial, resized) != UNKNOWN:
                return "works"
        return "too small" if _is_too_small(trial) else "fails"

    nearest = _nearest(first[1:], verdict, _is_too_small(expander))
    notes = [note for note in (_other_convention(first), _nearest_note(first[0], nearest)) if note]
    for position, diagnostic in report.diagnostics.items():
        report.diagnostics[position] = replace(diagnostic, notes=(*diagnostic.notes, *notes))


def _is_too_small(expander: Expander) -> bool:
    return any(isinstance(failure, TooSmallError) for failure in expander.size_errors.values())


def _other_convention(shape: Sizes) -> str | None:
    """A note for an image's shape in Keras's order, or with the batch in front."""
    if len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > 8:
        return f"an input's channels come first: is {show_shape((shape[2], *shape[:2]))} meant?"
    if len(shape) == 4 and shape[1] in (1, 3) and min(shape[2:]) > 8:
        return f"an input has no batch size: is {show_shape(shape[1:])} meant?"
    return None


def _nearest_note(channels: int, found: list[Sizes]) -> str | None:
    inputs = " and ".join(show_shape((channels, *sizes)) for sizes in found)
    if len(found) > 1:
        return f"the nearest inputs that work are {inputs}"
    return f"the nearest input that works is {inputs}" if found else None


def _nearest(sizes: Sizes, verdict: Callable[[Sizes], Verdict], is_too_small: bool) -> list[Sizes]:
    """At most one larger and one smaller size. A mismatch that only a tiny input hides is a missing stride."""

    def works(sizes: Sizes) -> bool:
        return verdict(sizes) == "works"

    def square(length: int) -> Sizes:
        return (length,) * len(sizes)

    def larger(size: int) -> range:
        return range(size, size + _REACH if is_too_small else min(size + _REACH, 2 * size + 1))

    def smaller(size: int) -> range:
        return range(size, max(size - _REACH, size // 2), -1)

    def first_square(lengths: range) -> int:
        start = 0
        if is_too_small:
            # What is too small at one size is so at every size below, so those can be passed over by halving.
            start = bisect_left(lengths, True, key=lambda length: verdict(square(length)) != "too small")
        return next((length for length in lengths[start:] if works(square(length))), lengths.start)

    def candidates(direction: Callable[[int], range]) -> Iterator[Sizes]:
        # Most networks treat all axes alike, so each axis can be searched by itself on a square input.
        yield tuple(first_square(direction(size)) for size in sizes)
        for axis, size in enumerate(sizes):
            yield from ((*sizes[:axis], each, *sizes[axis + 1 :]) for each in direction(size))

    directions = [larger] if is_too_small else [larger, smaller]
    found = (next(filter(works, candidates(direction)), None) for direction in directions)
    return sorted(each for each in found if each)
