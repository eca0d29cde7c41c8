"""A graph at other input sizes."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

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


def may_broadcast(graph: Graph) -> frozenset[int]:
    """The joins that need equal shapes and at some input size may not get them. torch would broadcast there."""
    # Each size is (size of `origin` + offset) // stride, a form that any chain of windows keeps.
    sizes: list[tuple[tuple[Hashable, int, int], ...]] = []
    doubtful = set()
    for node in graph.nodes:
        shapes = graph.input_shapes(node)
        sources = {sizes[node.inputs[place]] for place in node.op.size_sources(shapes)} if shapes else set()
        if len(sources) > 1 and node.op.needs_equal_shapes:
            doubtful.add(node.id)
            sources = {sizes[node.inputs[0]]}
        if len(sources) == 1 and (rule := node.op.size_rule(shapes, node.shape)) is not None:
            axes = zip(sources.pop(), rule, strict=True)
            sizes.append(
                tuple((at, offset + more * stride, stride * step) for (at, offset, stride), (more, step) in axes)
            )
        else:
            is_constant = not sources if shapes else node.id in graph.fixed_inputs
            axes_of = enumerate(node.shape[1:])
            sizes.append(tuple((size if is_constant else (node.id, axis), 0, 1) for axis, size in axes_of))
    return (
        frozenset()
        if graph.fixed_inputs >= {node.id for node in graph.inputs if node.shape[1:]}
        else frozenset(doubtful)
    )
