"""Matches the paths of layers against `at` and `until`."""

from collections.abc import Mapping
from itertools import takewhile

from archspec.diagnostics import error
from archspec.graph.scope import Scope
from archspec.language.expand.frames import Frame
from archspec.language.expand.values import Values
from archspec.language.spec.syntax import Expression, PathPattern

Step = str | int | slice
Place = list[tuple[Scope, str]]  # For each part of a path, the scope that holds it and its name there.


def evaluate_pattern(pattern: PathPattern, values: Values, frame: Frame) -> tuple[Step, ...]:
    def step(part: str | Expression | tuple[Expression | None, ...]) -> Step:
        if not isinstance(part, tuple):
            return part if isinstance(part, str) else values.index(part, frame, None)
        if (cut := slice(*(bound and values.index(bound, frame, None) for bound in part))).step == 0:
            raise error(pattern.position, "the step of a slice cannot be 0")
        return cut

    return tuple(map(step, pattern.parts))


def place_of(parent: Scope, name: str, root: Scope) -> Place:
    """The path from `root` to the layer of that name in `parent`."""
    outer = takewhile(lambda scope: scope is not root, parent.lineage())
    return [*reversed([(scope.parent, scope.name) for scope in outer if scope.parent]), (parent, name)]


def fits(step: Step, holder: Scope, name: str, counts: Mapping[Scope, int]) -> bool:
    """`counts` gives the number of passes, slices, copies or branches of each scope that numbers its parts."""
    if isinstance(step, str) or not name.isdigit():
        return step == name
    count = counts.get(holder, 0)
    return int(name) in range(count)[step] if isinstance(step, slice) else step in (int(name), int(name) - count)


def starts_with(place: Place, steps: tuple[Step, ...], counts: Mapping[Scope, int]) -> bool:
    return len(place) >= len(steps) and all(fits(step, *part, counts) for step, part in zip(steps, place, strict=False))
