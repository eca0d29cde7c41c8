"""The sizes to check a network at: one that is quick to run, and others that show a size that was frozen."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from archspec.graph.graph import Graph, Node
from archspec.graph.sizes import SizeRefused, resized
from archspec.ops.base import Shape

Rule = Callable[[int, int], int]  # From a size and the number of its axis, the first spatial one being 1.

_QUICK = 2**26  # Values that one sample makes in all layers: ResNet-50 at 224x224 makes about half as many.
_STEPS = (0, 2, 1, 3, 4, 5)  # By axis. They make a picture tall, since an import has already traced a wide one.
_NEAR: tuple[Rule, ...] = (
    lambda size, axis: size + 1 + 6 * _STEPS[axis],
    lambda size, axis: size + 32 * _STEPS[axis],
    lambda size, axis: size + 2,
    lambda size, axis: size - 1,
    lambda size, axis: size + 12,
)
_FAR: tuple[Rule, ...] = (
    lambda size, axis: 2 * size,
    lambda size, axis: 3 * size if axis == 1 else size,
    lambda size, axis: 3 * size if axis > 1 else size,
    lambda size, axis: size + 64,
)
# For a model that is not yet a graph. Odd sizes tell a tensor's size from twice another's. Many models need multiples,
# and some a square.
_LARGER: tuple[Rule, ...] = (
    lambda size, axis: (axis + 1) * size + (1 if axis % 2 else -1),
    lambda size, axis: (axis + 1) * size,
    lambda size, axis: 2 * size,
)


def small(graph: Graph, most: int = _QUICK) -> Graph:
    """The network on smaller inputs, if its layers make over `most` values and it takes them.

    Remainders stay, and so does the rounding.
    """
    if sum(math.prod(node.shape) for node in graph.nodes) <= most:
        return graph

    def shrunk(side: int) -> Rule:
        return lambda size, axis: min(size, side + size % (side // 2))

    return next(_resized(graph, (shrunk(2**power) for power in range(6, 16))), graph)


def other_sizes(graph: Graph) -> list[Graph]:
    """The network at some other sizes, a near and uneven one first. None if it takes only its own and a few beside."""
    far = list(_resized(graph, _FAR))
    if not far and any(node.op.kind == "embedding" for node in graph.nodes):  # Learned positions take no longer input.
        far = list(_resized(graph, [_halved]))
    return [*_resized(graph, _NEAR), *far] if far else []


def larger_shapes(shapes: Sequence[Shape], is_sequence: Sequence[bool] = ()) -> list[tuple[Shape, ...]]:
    """Sets of larger shapes for some inputs, the most telling first. A sequence of ids has no axis of channels.

    Signals and sequences also get a shorter one, since a model's table of positions may end at the given length.
    """
    starts = [0 if flag else 1 for flag in is_sequence] or [1] * len(shapes)
    inputs = list(zip(shapes, starts, strict=True))
    has_one_axis = all(len(shape) <= start + 1 for shape, start in inputs)
    rules = (*_LARGER, _halved) if has_one_axis else _LARGER
    changed = (tuple(_changed(shape, start, rule) for shape, start in inputs) for rule in rules)
    return [each for each in dict.fromkeys(changed) if each != tuple(shapes)]


def _halved(size: int, axis: int) -> int:
    return size // 2


def _resized(graph: Graph, rules: Iterable[Rule]) -> Iterator[Graph]:
    """Each rule is tried on all inputs together, and failing that on each alone."""
    free = [node for node in graph.inputs if node.id not in graph.fixed_inputs]
    choices = [free, *([node] for node in free if len(free) > 1)]
    own = [node.shape for node in graph.inputs]
    for rule in rules:
        for changed in choices:
            shapes = [_shape(graph, node, rule) if node in changed else node.shape for node in graph.inputs]
            if shapes != own:
                with suppress(SizeRefused):
                    yield resized(graph, shapes)
                    break


def _shape(graph: Graph, input: Node, rule: Rule) -> Shape:
    return _changed(input.shape, graph.spatial_axes(input).start, rule)


def _changed(shape: Shape, start: int, rule: Rule) -> Shape:
    sizes = (max(1, rule(size, axis)) for axis, size in enumerate(shape[start:], start=1))
    return (*shape[:start], *sizes)
