"""How the shapes in a graph follow the size of its inputs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node
from archspec.graph.ids import check_ids
from archspec.ops.base import Op, OpError, Shape, show_shape
from archspec.ops.embedding import Embedding
from archspec.ops.reshaping import Slice


class SizeRefused(ArchspecError, ValueError):
    """The spec would not accept inputs of this size, or would have other weights for them."""


def resized(graph: Graph, shapes: Sequence[Sequence[int]]) -> Graph:
    """The same ops and weights on other inputs. `shapes` has one sample's shape for each input."""
    given = [tuple(shape) for shape in shapes]
    if given == [node.shape for node in graph.inputs]:
        return graph

    def refusal(reason: str) -> SizeRefused:
        return SizeRefused(f"{graph.name} cannot run on {' and '.join(map(show_shape, given))}: {reason}")

    nodes: list[Node] = []
    for node, shape in zip(graph.inputs, given, strict=True):
        if reason := _misfit(graph, node, shape):
            raise refusal(reason)
        nodes.append(replace(node, shape=shape))
    for node in graph.nodes[len(nodes) :]:
        inputs = [nodes[source].shape for source in node.inputs]
        try:
            shape = node.op.infer(*inputs)
            if isinstance(node.op, Embedding):
                check_ids(nodes, node.op, node.inputs[0])
        except OpError as failure:
            got = " and ".join(map(show_shape, inputs[:4]))
            raise refusal(f"`{node.path}` gets {got}: {failure}") from None
        first = graph.nodes[node.inputs[0]].shape
        if inputs[0][0] != first[0] and node.op.stored(inputs[0]) != graph.stored(node):
            raise refusal(f"the weights of `{node.path}` are for {show_shape(first)}, not {show_shape(inputs[0])}")
        nodes.append(Node(node.id, node.path, node.op, node.inputs, shape, node.scope, node.shares))
    return replace(graph, nodes=tuple(nodes))


def _misfit(graph: Graph, input: Node, shape: Shape) -> str | None:
    channels = slice(graph.spatial_axes(input).start)
    if len(shape) != len(input.shape) or shape[channels] != input.shape[channels] or min(shape) < 1:
        return f"`{input.path}` needs the channels and the number of axes of {show_shape(input.shape)}"
    if input.id in graph.fixed_inputs and shape != input.shape:
        return f"the spec fixes `{input.path}` at {show_shape(input.shape)}"
    return None


Deciders = tuple[frozenset[int], ...]  # For each axis of a tensor, the inputs whose size decides its length.
_NONE: frozenset[int] = frozenset()


def fixed_inputs(graph: Graph, relied_on: Iterable[tuple[int, slice]]) -> frozenset[int]:
    """The inputs that decide a size that the spec relies on: the given axes of tensors, and all that is reshaped."""
    deciders: list[Deciders] = []
    for node in graph.inputs:
        varying = graph.spatial_axes(node)
        deciders.append(tuple(frozenset([node.id]) if axis in varying else _NONE for axis in range(len(node.shape))))
    relied = list(relied_on)
    for node in graph.nodes[len(deciders) :]:
        if node.op.reshapes:
            relied.append((node.inputs[0], slice(None)))
        given = [deciders[source] for source in node.inputs]
        deciders.append(_deciders(node.op, given, graph.input_shapes(node), node.shape))
    return _NONE.union(*(inputs for tensor, axes in relied for inputs in deciders[tensor][axes]))


def _deciders(op: Op, given: Sequence[Deciders], inputs: Sequence[Shape], output: Shape) -> Deciders:
    """For each axis of an op's output, the ids of the network's inputs whose size decides its length.

    `given` says the same of the op's own inputs. A convolution of input 0 gives `({}, {0}, {0})`, since its channels
    are the same at any size.
    """
    keeps_one_position = isinstance(op, Slice) and len(op.kept(inputs[0])) == 1
    if op.moves_axes or keeps_one_position:
        with suppress(OpError):
            return _deciders_by_trial(op, given, inputs, output)
    channels = _NONE.union(*(axes[0] for axes in given))
    spaces = {given[place][1:] for place in op.size_sources(inputs)}
    if {len(space) for space in spaces} == {len(output) - 1}:
        return (channels, *(_NONE.union(*along) for along in zip(*spaces, strict=True)))
    any_axis = _NONE.union(*(along for space in spaces for along in space))
    return (channels, *[any_axis] * (len(output) - 1))


def _deciders_by_trial(op: Op, given: Sequence[Deciders], inputs: Sequence[Shape], output: Shape) -> Deciders:
    """Doubles every size that can vary, and sees which of the output's axes change."""
    doubled = [
        tuple(2 * size if along else size for size, along in zip(shape, axes, strict=True))
        for shape, axes in zip(inputs, given, strict=True)
    ]
    any_axis = _NONE.union(*(along for axes in given for along in axes))
    return tuple(_NONE if size == other else any_axis for size, other in zip(output, op.infer(*doubled), strict=True))


class _Size(NamedTuple):
    """`(origin + offset) // stride`, a form that any chain of windows keeps."""

    origin: int | tuple[int, int]  # A number, or a node and one of its axes.
    offset: int = 0
    stride: int = 1

    def after(self, offset: int, stride: int) -> "_Size":
        if isinstance(self.origin, int):
            return _Size((self.origin + offset) // stride)
        return _Size(self.origin, self.offset + offset * self.stride, self.stride * stride)


Space = tuple[_Size, ...]


def may_broadcast(graph: Graph) -> frozenset[int]:
    """The joins that need equal shapes and at some input size may not get them. torch would broadcast there."""
    if all(node.id in graph.fixed_inputs or not graph.spatial_axes(node) for node in graph.inputs):
        return frozenset()
    spaces = [_constant(node) if node.id in graph.fixed_inputs else _unrelated(node) for node in graph.inputs]
    doubtful = set()
    for node in graph.nodes[len(spaces) :]:
        shapes = graph.input_shapes(node)
        sources = {spaces[node.inputs[place]] for place in node.op.size_sources(shapes)}
        if len(sources) > 1 and node.op.needs_equal_shapes:
            doubtful.add(node.id)
            sources = {spaces[node.inputs[0]]}
        spaces.append(_space(node, shapes, sources))
    return frozenset(doubtful)


def _space(node: Node, inputs: Sequence[Shape], sources: set[Space]) -> Space:
    """A node's spatial size, from those that decide it."""
    if not sources:
        return _constant(node)
    if len(sources) > 1:  # A gate of size 1 is broadcast.
        sources = {space for space in sources if set(space) - {_Size(1)}} or {max(sources, key=len)}
    rule = node.op.size_rule(inputs, node.shape) if len(sources) == 1 else None
    if rule is None:
        return _unrelated(node)
    return tuple(size.after(offset, stride) for size, (offset, stride) in zip(sources.pop(), rule, strict=True))


def _constant(node: Node) -> Space:
    return tuple(map(_Size, node.shape[1:]))


def _unrelated(node: Node) -> Space:
    return tuple(_Size((node.id, axis)) for axis in range(1, len(node.shape)))
