"""A graph as text, one node a line."""

from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.ops.fields import show


def graph_text(graph: Graph) -> str:
    """Lines such as `stem.conv = conv(input, out=8, kernel=3): 8x30x30`. Fields at their defaults are left out."""
    lines = []
    for node in graph.nodes:
        arguments = [graph.nodes[source].path for source in node.inputs]
        arguments += [f"{name}={show(value)}" for name, value in node.op.model_dump(exclude_defaults=True).items()]
        if node.shares is not None:
            arguments.append(f"weights={graph.nodes[node.shares].path}")
        lines.append(f"{node.path} = {node.op.key}({', '.join(arguments)}): {show_shape(node.shape)}")
    lines += [f"return {output.name} = {graph.nodes[output.node].path}" for output in graph.outputs]
    return "\n".join(lines) + "\n"
