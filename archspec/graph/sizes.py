"""A graph at other input sizes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node
from archspec.ops.base import OpError, show_shape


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
        if len(shape) != len(node.shape) or shape[0] != node.shape[0] or min(shape) < 1:
            raise refusal(f"`{node.path}` needs the channels and the number of axes of {show_shape(node.shape)}")
        if node.id in graph.fixed_inputs and shape != node.shape:
            raise refusal(f"the spec fixes `{node.path}` at {show_shape(node.shape)}")
        nodes.append(replace(node, shape=shape))
    for node in graph.nodes[len(nodes) :]:
        inputs = [nodes[source].shape for source in node.inputs]
        try:
            shape = node.op.infer(*inputs)
        except OpError as failure:
            got = " and ".join(map(show_shape, inputs[:4]))
            raise refusal(f"`{node.path}` gets {got}: {failure}") from None
        first = graph.nodes[node.inputs[0]].shape
        if inputs[0][0] != first[0] and node.op.stored(inputs[0]) != graph.stored(node):
            raise refusal(f"the weights of `{node.path}` are for {show_shape(first)}, not {show_shape(inputs[0])}")
        nodes.append(Node(node.id, node.path, node.op, node.inputs, shape, node.scope, node.shares))
    return replace(graph, nodes=tuple(nodes))


class _Size(NamedTuple):
    """`(origin + offset) // stride`, a form that any chain of windows keeps."""

    origin: int | tuple[int, int]  # A number, or a node and one of its axes.
    offset: int = 0
    stride: int = 1

    def after(self, offset: int, stride: int) -> "_Size":
        if isinstance(self.origin, int):
            return _Size((self.origin + offset) // stride)
        return _Size(self.origin, self.offset + offset * self.stride, self.stride * stride)


def may_broadcast(graph: Graph) -> frozenset[int]:
    """The joins that need equal shapes and at some input size may not get them. torch would broadcast there."""
    sizes: list[tuple[_Size, ...]] = []
    doubtful = set()
    for node in graph.nodes:
        shapes = graph.input_shapes(node)
        sources = {sizes[node.inputs[place]] for place in node.op.size_sources(shapes)} if shapes else set()
        if len(sources) > 1 and node.op.needs_equal_shapes:
            doubtful.add(node.id)
            sources = {sizes[node.inputs[0]]}
        elif len(sources) > 1:  # A gate of size 1 is broadcast.
            sources = {axes for axes in sources if any(size != _Size(1) for size in axes)} or {max(sources, key=len)}
        if len(sources) == 1 and (rule := node.op.size_rule(shapes, node.shape)) is not None:
            sizes.append(tuple(size.after(*step) for size, step in zip(sources.pop(), rule, strict=True)))
        elif (not sources) if shapes else node.id in graph.fixed_inputs:
            sizes.append(tuple(map(_Size, node.shape[1:])))
        else:
            sizes.append(tuple(_Size((node.id, axis)) for axis in range(1, len(node.shape))))
    is_fixed = all(node.id in graph.fixed_inputs or not node.shape[1:] for node in graph.inputs)
    return frozenset(() if is_fixed else doubtful)
