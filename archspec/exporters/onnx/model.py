"""The whole ONNX model: its inputs and outputs, and each layer's nodes under the layer's path."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import onnx
from torch import Tensor

from archspec.diagnostics import ArchspecError
from archspec.exporters.onnx.table import TRANSLATIONS
from archspec.exporters.onnx.writer import Writer
from archspec.graph.graph import Graph, Node
from archspec.graph.ids import ids_become_floats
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
    needed = [graph.nodes[id] for id in sorted(graph.needed_for(outputs.values()))]
    inputs = [node for node in needed if not node.inputs]
    _check_writable(graph, state, inputs, outputs)

    model = onnx.ModelProto(producer_name="archspec", doc_string=graph.description)
    model.graph.name = graph.name
    writer = Writer(model.graph, graph, state, other_sizes(graph) if dynamic else [])
    writer.taken |= {*(node.path for node in inputs), *outputs}
    _write_nodes(writer, needed, outputs)

    graphs = [graph, *writer.variants]
    model.graph.input.extend(_value(node.path, node.id, graphs, node.id in graph.id_counts) for node in inputs)
    model.graph.output.extend(_value(name, id, graphs) for name, id in outputs.items())
    model.opset_import.add(version=writer.opset)
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    return model


def _check_writable(
    graph: Graph, state: Mapping[str, Tensor], inputs: Sequence[Node], outputs: Collection[str]
) -> None:
    if shared := next((node.path for node in inputs if node.path in outputs), None):
        raise ArchspecError(f"`{shared}` names both an input and an output, which ONNX forbids; rename one of them")
    if 4 * sum(tensor.numel() for tensor in state.values()) > _LARGEST_FILE:
        raise ArchspecError(f"the weights of {graph.name} exceed the 2 GiB that an ONNX file holds; export it as .pt2")


def _write_nodes(writer: Writer, nodes: Sequence[Node], outputs: Mapping[str, int]) -> None:
    """The last ONNX node of each layer gets the layer's path, and its result that path or the output's name."""
    names = {id: name for name, id in reversed(list(outputs.items()))}
    tensors: dict[int, str] = {}
    for node in nodes:
        writer.node = node
        if not node.inputs:
            tensors[node.id] = _write_input(writer, node)
            continue
        if node.op.key not in TRANSLATIONS:
            raise ArchspecError(f"`{node.path}` is a `{node.op.key}`, which has no ONNX form; export it as .pt2 or .py")
        sources = [tensors[source] for source in node.inputs]
        result = TRANSLATIONS[node.op.key](writer, node.op, *sources)
        if result not in sources and (last := writer.proto.node[-1]).output[0] == result:
            last.name = node.path
            last.output[0] = result = names.get(node.id) or writer.unique(node.path)
        tensors[node.id] = result
    for name, id in outputs.items():
        if tensors[id] != name:
            writer.proto.node.append(onnx.helper.make_node("Identity", [tensors[id]], [name], writer.unique(name)))


def _write_input(writer: Writer, input: Node) -> str:
    tensor = input.path
    least = _least_shape(input, writer.graph, writer.variants)
    if max(least) > 1:
        # ONNX Runtime pools a map that is smaller than the window. This reshape fails first.
        tensor = writer("Reshape", tensor, writer("Max", writer("Shape", tensor), [0, *least]))
    if ids_become_floats(writer.graph, input):
        tensor = writer("Cast", tensor, to=onnx.TensorProto.FLOAT)
    return tensor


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


def _value(name: str, id: int, graphs: Sequence[Graph], holds_ids: bool = False) -> onnx.ValueInfoProto:
    """Declares an input or output. `graphs` are the network at several input sizes, to tell which axes vary.

    Such an axis gets a name: `height` in the first input, and `mask_height` in a tensor `mask`. They must differ, since
    ONNX takes axes of one name to have one size.
    """
    shapes = [graph.nodes[id].shape for graph in graphs]
    first = "length" if id in graphs[0].id_sequences else "channels"
    words = [first, *_AXES.get(len(shapes[0]) - 1, map(str, range(1, len(shapes[0]))))]
    prefix = "" if id == 0 else f"{name}_"
    sizes = [
        column[0] if len(set(column)) == 1 else prefix + word
        for word, column in zip(words, zip(*shapes, strict=True), strict=True)
    ]
    kind = onnx.TensorProto.INT64 if holds_ids else onnx.TensorProto.FLOAT
    return onnx.helper.make_tensor_value_info(name, kind, ["batch", *sizes])
