"""Finds a backbone's feature maps by their stride, for `backbone@16` and `until: "@32"`."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from archspec.diagnostics import Position, SpecError, error
from archspec.graph.graph import Node
from archspec.graph.scope import Scope, Tensors, node_ids_of
from archspec.language.expand.frames import UNKNOWN
from archspec.ops.base import Op, Shape
from archspec.ops.rearranging import Rearrange
from archspec.ops.reshaping import Crop, Pad
from archspec.ops.weighted import ConvTranspose
from archspec.ops.windows import Sliding

# A feature map can be taken from inside these, since no other path leads round it to their output.
_CHAINS = ("network", "group", "loop")
_NO_MAP = math.inf  # The stride of what is flat or globally pooled, which is smaller than any map.


class Feature(NamedTuple):
    """A layer, and the node of its output. Of a bundle, that is one member."""

    scope: Scope
    node: int


class End(NamedTuple):
    """Where a `network` layer with `until: "@32"` stops: the path inside it, and the member if that gives a bundle."""

    path: tuple[str, ...]
    member: str | None


Ends = dict[str, End]  # By the path of the `network` layer.
Ratio = int | Fraction  # Whole ones are ints, whose arithmetic is many times as fast.
Features = dict[Ratio | float, Feature]  # By their strides.


class WantedStride(NamedTuple):
    position: Position
    stride: int
    nearest: bool  # `@~16` takes the nearest stride where there is no 16.


class _Grid(NamedTuple):
    """How a map lies on the input. Tokens and windows keep the grid of the map that they were made from."""

    strides: tuple[Ratio, ...]
    sizes: Shape


class Strides:
    """A stride follows from the ops, so Inception's 17x17 map of a 299x299 image has 16, as it has at any size."""

    def __init__(self, nodes: Sequence[Node], ends: Ends) -> None:
        self.nodes = nodes
        self.ends = ends  # Grows when a network's end is found, which takes running it to the last layer.
        self.grids: list[_Grid | None] = []  # Of the first nodes, as far as they have been needed.
        self.known: dict[tuple[Scope, bool], Features] = {}

    def features(self, scope: Scope, input: Tensors) -> Features:
        """The last layer of each stride in a finished scope. The strides count from `input`."""
        return self.relative(self.inside(scope, with_bundles=True) or self.outputs(scope), input)

    def possible_ends(self, network: Scope, input: Tensors) -> Features:
        """Ending at one member of a bundle, such as a detector's, strands the others, so that is a last resort."""
        return self.relative(self.inside(network, with_bundles=True) | self.inside(network, with_bundles=False), input)

    def relative(self, features: Features, input: Tensors) -> Features:
        base = self.stride(node_ids_of(input)[0])
        if base == _NO_MAP:
            return {}
        return {stride / Fraction(base): feature for stride, feature in features.items()}

    def inside(self, scope: Scope, with_bundles: bool) -> Features:
        if (scope, with_bundles) in self.known:
            return self.known[scope, with_bundles]
        found: Features = {}
        for child in scope.children.values():
            outputs = self.outputs(child) if with_bundles or isinstance(child.gives, int) else {}
            if child.kind in _CHAINS:
                found |= self.inside(child, with_bundles) | outputs
            elif outputs and child.kind != "head":
                # A residual block that halves the size has its first layers at the old size, and they are no features.
                inner = self.inside(child, with_bundles)
                found |= {stride: feature for stride, feature in inner.items() if stride >= max(outputs)} | outputs
        self.known[scope, with_bundles] = found
        return found

    def outputs(self, scope: Scope) -> Features:
        return {self.stride(node): Feature(scope, node) for node in scope.outputs if node != UNKNOWN}

    def stride(self, node: int) -> Ratio | float:
        """Of the axis that has shrunk the most."""
        if node == UNKNOWN:
            return _NO_MAP
        while len(self.grids) <= node:
            self.grids.append(self.grid(self.nodes[len(self.grids)]))
        grid = self.grids[node]
        if grid is None or grid.sizes != self.nodes[node].shape[1:]:
            return _NO_MAP
        return max(grid.strides)

    def grid(self, node: Node) -> _Grid | None:
        op, sizes = node.op, node.shape[1:]
        if not node.inputs:
            return _Grid((1,) * len(sizes), sizes) if sizes else None
        shapes = [self.nodes[source].shape for source in node.inputs]
        sources = (self.grids[node.inputs[place]] for place in op.size_sources(shapes))
        grid = min(filter(None, sources), default=None)
        if grid is None or len(sizes) != len(grid.sizes):
            return grid
        if sizes == grid.sizes and not isinstance(op, Sliding | ConvTranspose):
            return grid
        factors = _factors(op, shapes[0], grid.sizes, sizes)
        return _Grid(tuple(stride * factor for stride, factor in zip(grid.strides, factors, strict=True)), sizes)


def _factors(op: Op, input: Shape, before: Shape, after: Shape) -> list[Ratio]:
    """By how much an op multiplies the stride along each axis, as it takes a map from some sizes to others."""
    if isinstance(op, ConvTranspose):
        return [Fraction(1, window.stride) for window in op.windows(input)]
    if isinstance(op, Sliding):
        return [window.stride for window in op.windows(input)]
    if isinstance(op, Pad | Crop):
        return [1] * len(after)
    ratios = list(map(Fraction, before, after))
    # Taking every second of 7 positions leaves 4, and that is a stride of 2. A rearrangement is exact.
    return [ratio if isinstance(op, Rearrange) else _rounded(ratio) for ratio in ratios]


def _rounded(factor: Fraction) -> Ratio:
    return round(factor) if factor >= 1 else Fraction(1, round(1 / factor))


def whole_strides(features: Features) -> list[int]:
    return sorted(int(stride) for stride in features if stride != _NO_MAP and stride == int(stride))


def choose(features: Features, wanted: WantedStride, owner: str) -> Feature:
    strides = whole_strides(features)
    if wanted.stride in strides:
        return features[wanted.stride]
    if wanted.nearest and strides:
        ratios = {stride: max(stride, wanted.stride) / min(stride, wanted.stride) for stride in strides}
        return features[min(ratios, key=ratios.__getitem__)]
    raise _missing(strides, wanted, owner)


def _missing(strides: list[int], wanted: WantedStride, owner: str) -> SpecError:
    hint = "it gives no map whose size follows the input's"
    if strides:
        hint = f"its strides are {', '.join(map(str, strides))}; `@~{wanted.stride}` takes the nearest"
    return error(wanted.position, f"{owner} has no layer with a stride of {wanted.stride}", hint)


def is_passed(features: Features, stride: int) -> bool:
    """Whether a smaller map follows the last one of this stride, so that a later mistake cannot hide another."""
    if stride not in features:
        return False
    return any(other > stride and feature.node > features[stride].node for other, feature in features.items())
