"""Evaluates the paths of references, `at` and `until`, and matches the paths of layers against them."""

from collections.abc import Mapping
from itertools import takewhile

from archspec.diagnostics import error
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.frames import Frame
from archspec.language.expand.strides import WantedStride
from archspec.language.expand.values import Values
from archspec.language.spec.syntax import Expression, PathPattern, Reference, Stride, Word

Step = str | int | slice
Place = list[tuple[Scope, str]]  # For each part of a path, the scope that holds it and its name there.


def evaluate_path(
    path: Reference | PathPattern, values: Values, frame: Frame, tensor: Tensors | None = None
) -> tuple[Step, ...]:
    """`stage[$i + 1:].block` becomes `("stage", slice(3, None), "block")`."""
    steps: list[Step] = []
    for part in path.parts:
        if isinstance(part, str):
            steps.append(part)
        elif isinstance(part, Expression):
            steps.append(values.index(part, frame, tensor))
        else:
            cut = slice(*(None if bound is None else values.index(bound, frame, tensor) for bound in part))
            if cut.step == 0:
                raise error(path.position, "the step of a slice cannot be 0")
            steps.append(cut)
    return tuple(steps)


def wanted_stride(written: Stride, values: Values, frame: Frame, tensor: Tensors | None) -> WantedStride:
    stride = values.index(written.value, frame, tensor)
    if stride < 1:
        raise error(written.value.position, f"a stride must be at least 1, not {stride}")
    return WantedStride(written.position, stride, written.nearest)


def as_word(reference: Reference, values: Values, frame: Frame, tensor: Tensors) -> Word:
    """The reference with its numbers computed, so that it means the same inside the block that it is given to."""
    text = ""
    for step in evaluate_path(reference, values, frame, tensor):
        if isinstance(step, slice):
            bounds = ("" if bound is None else str(bound) for bound in (step.start, step.stop, step.step))
            text += f"[{':'.join(bounds).removesuffix(':')}]"
        else:
            text += f".{step}" if isinstance(step, str) else f"[{step}]"
    if reference.stride is not None:
        wanted = wanted_stride(reference.stride, values, frame, tensor)
        text += f"@~{wanted.stride}" if wanted.nearest else f"@{wanted.stride}"
    return Word.at(text.removeprefix("."), reference.position)


def place_of(parent: Scope, name: str, root: Scope) -> Place:
    """The path from `root` to the layer of that name in `parent`."""
    outer = takewhile(lambda scope: scope is not root, parent.lineage())
    return [*reversed([(scope.parent, scope.name) for scope in outer if scope.parent]), (parent, name)]


def fits(step: Step, holder: Scope, name: str, counts: Mapping[Scope, int]) -> bool:
    """`counts` gives the number of passes, slices, copies or branches of each scope that numbers its parts."""
    if isinstance(step, str) or not name.isdigit():
        return step == name
    count, index = counts.get(holder, 0), int(name)
    if isinstance(step, slice):
        return index in range(count)[step]
    return step in (index, index - count)


def starts_with(place: Place, steps: tuple[Step, ...], counts: Mapping[Scope, int]) -> bool:
    return len(place) >= len(steps) and all(fits(step, *part, counts) for step, part in zip(steps, place, strict=False))
