"""The whole ONNX model: its inputs and outputs, and each layer's nodes under the layer's path."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial

import onnx
from torch import Tensor

from archspec.diagnostics import ArchspecError
from archspec.exporters.onnx.table import TRANSLATIONS
from archspec.exporters.onnx.writer import Writer
from archspec.graph.graph import Graph, Node
from archspec.graph.sizes import SizeRefused, resized
from archspec.ops.base import TooSmallError
from archspec.verification import other_sizes

_LARGEST_FILE = 2**31 - 2**24  # Protocol buffers end at 2 GiB, and the graph needs room too.
_AXES = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


def onnx_model(
    graph: Graph, state: Mapping[str, Tensor], outputs: Mapping[str, int] | None = None, dynamic: bool = True
) -> onnx.ModelProto:
    """The network in eval mode and float32, for any batch size, and if `dynamic` for any other size that it takes.

    `outputs` gives a node for each output's name, in place of the graph's own.
    """
    outputs = outputs or {output.name: output.node for output in graph.outputs if not output.training_only}
    needed = graph.needed_for(outputs.values())
    inputs = [node for node in graph.inputs if node.id in needed]
    if shared := next((node.path for node in inputs if node.path in outputs), None):
        raise ArchspecError(f"`{shared}` names both an input and an output, which ONNX forbids; rename one of them")
    if 4 * sum(tensor.numel() for tensor in state.values()) > _LARGEST_FILE:
        raise ArchspecError(f"the weights of {graph.name} exceed the 2 GiB that an ONNX file holds; export it as .pt2")

    model = onnx.ModelProto(producer_name="archspec", doc_string=graph.description)
    model.graph.name = graph.name
    writer = Writer(model.graph, graph, state, other_sizes(graph) if dynamic else [])
    tensors = {node.id: writer.unique(node.path) for node in inputs}
    writer.taken |= outputs.keys()
    for node in inputs:
        if max(least := _least_shape(node, graph, writer.variants)) > 1:
            # ONNX Runtime pools a map that is smaller than the window. This reshape fails first.
            writer.node = node
            tensors[node.id] = writer("Reshape", node.path, writer("Max", writer("Shape", node.path), [0, *least]))
    names = {id: name for name, id in reversed(list(outputs.items()))}
    for node in graph.nodes[len(graph.inputs) :]:
        if node.id not in needed:
            continue
        if node.op.key not in TRANSLATIONS:
            raise ArchspecError(f"`{node.path}` is a `{node.op.key}`, which has no ONNX form; export it as .pt2 or .py")
        writer.node, sources = node, [tensors[source] for source in node.inputs]
        tensors[node.id] = TRANSLATIONS[node.op.key](writer, node.op, *sources)
        if tensors[node.id] not in sources and (last := model.graph.node[-1]).output[0] == tensors[node.id]:
            last.name = node.path
            last.output[0] = tensors[node.id] = names.get(node.id) or writer.unique(node.path)
    for name, id in outputs.items():
        if tensors[id] != name:
            model.graph.node.append(onnx.helper.make_node("Identity", [tensors[id]], [name], writer.unique(name)))

    graphs = [graph, *writer.variants]
    model.graph.input.extend(_value(node.path, node.id, graphs) for node in inputs)
    model.graph.output.extend(_value(name, id, graphs) for name, id in outputs.items())
    model.opset_import.add(version=writer.opset)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    return model


def _least_shape(input: Node, graph: Graph, variants: Sequence[Graph]) -> list[int]:
    """For each axis that varies, the size below which some map shrinks to nothing, however large the others are."""
    largest = [
        tuple(map(max, zip(*(one.nodes[node.id].shape for one in (graph, *variants)), strict=True)))
        for node in graph.inputs
    ]

    def is_enough(axis: int, size: int) -> bool:
        shapes = [*largest]
        shapes[input.id] = (*largest[input.id][:axis], size, *largest[input.id][axis + 1 :])
        try:
            resized(graph, shapes)
        except SizeRefused as refusal:
            return not isinstance(refusal.__context__, TooSmallError)
        return True

    return [
        bisect_left(range(size), True, lo=1, key=partial(is_enough, axis)) if largest[input.id][axis] > size else 0
        for axis, size in enumerate(input.shape)
    ]


def _value(name: str, id: int, graphs: Sequence[Graph]) -> onnx.ValueInfoProto:
    """Sizes that vary are named. One name promises one size, so all but the first input's carry their tensor's."""
    shapes = [graph.nodes[id].shape for graph in graphs]
    words = ["channels", *_AXES.get(len(shapes[0]) - 1, map(str, range(1, len(shapes[0]))))]
    sizes = [
        column[0] if len(set(column)) == 1 else f"{name}_{word}" if id else word
        for word, column in zip(words, zip(*shapes, strict=True), strict=True)
    ]
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sizes])
