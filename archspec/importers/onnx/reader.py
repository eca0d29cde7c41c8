"""Reads an ONNX model into plain data, checks it, and folds the nodes that read only constants."""

import ast
from pathlib import Path
from typing import Any

import networkx
import numpy
import onnx
import onnx.inliner
from onnx import TensorProto

from archspec.diagnostics import ArchspecError, quoted
from archspec.exporters.refusals import refusals
from archspec.importers.onnx.constants import evaluate, fixed_tables
from archspec.importers.onnx.loader import STANDARD_DOMAINS, has_decoding, metadata_of
from archspec.importers.onnx.model import SIZE_READERS, Array, OnnxModel, OnnxNode, OnnxPort, SourceModule, needed_for

_OLDEST_OPSET = 7  # ONNX Runtime's.
_UPGRADED_OPSET = 9
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_ID_TYPES = (TensorProto.INT32, TensorProto.INT64, *_FLOATS)
_PASS_IDS = (
    *("Cast", "Identity", "Where", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Gather", "Concat"),
)


def read_model(proto: Any, path: Path) -> OnnxModel:
    opset = max(entry.version for entry in proto.opset_import if entry.domain in STANDARD_DOMAINS)
    if opset not in range(1, onnx.defs.onnx_opset_version() + 1):
        raise ArchspecError(f"it is of opset {opset}, which onnx {onnx.__version__} does not know")
    is_converted = opset < _OLDEST_OPSET
    with refusals("onnx"):
        if is_converted:
            proto, opset = _upgraded(proto), _UPGRADED_OPSET
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto)
    graph = proto.graph
    constants = {tensor.name: _array(tensor) for tensor in graph.initializer}
    folded, nodes = _fold_constants(_checked_nodes(graph, opset), constants, opset)
    fixed = fixed_tables(graph, folded, nodes, constants)

    outputs = [OnnxPort(value.name, _sizes(value)) for value in graph.output]
    read = {name for node in nodes for name in node.inputs} | {port.name for port in outputs}
    inputs, unread = [], {}
    for value in graph.input:
        if value.name in constants:
            continue
        if value.type.tensor_type.elem_type == TensorProto.UINT8 and _is_only_cast(value.name, nodes):
            # These are pixels as bytes. With floats in their place the file gives the same for whole numbers.
            value.type.tensor_type.elem_type = TensorProto.FLOAT
            graph.ClearField("value_info")
            is_converted = True
        if value.name in read:
            inputs.append(_input_port(value, nodes, constants))
        else:
            unread[value.name] = _zeros(value)
    constants = {name: array for name, array in constants.items() if name in read}
    source = proto if is_converted or has_decoding(proto) else path
    return OnnxModel(source, opset, inputs, unread, outputs, nodes, constants, fixed, metadata_of(proto))


def _checked_nodes(graph: Any, opset: int) -> list[OnnxNode]:
    """Gives the nodes that the outputs need, in order."""
    outputs = [value.name for value in graph.output]
    nodes = [read_node(part) for proto in graph.node for part in _without_squeeze_test(proto)]
    nodes = needed_for(_in_order(nodes), outputs)
    known = {"", *(value.name for value in (*graph.initializer, *graph.input))}
    for node in nodes:
        for name in node.inputs:
            if name not in known:
                raise ArchspecError(f"it is damaged: {node} reads {quoted(name)}, which nothing gives")
        _check_node(node, opset)
        known.update(node.outputs)
    if not outputs or not known.issuperset(outputs):
        raise ArchspecError("it is damaged: nothing gives its output")
    return nodes


def _fold_constants(
    nodes: list[OnnxNode], constants: dict[str, Array], opset: int
) -> tuple[list[OnnxNode], list[OnnxNode]]:
    """Adds to `constants` what follows from them. Returns the nodes that gave those, and the others."""
    folded, others = [], []
    for node in nodes:
        if all(name in constants for name in node.inputs if name):
            constants.update(evaluate(node, constants, opset))
            folded.append(node)
        else:
            others.append(node)
    return folded, others


def _array(tensor: Any) -> Array:
    try:
        return numpy.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, LookupError, onnx.checker.ValidationError) as failure:
        raise ArchspecError(f"its weights cannot be read: {quoted(str(tensor.name))} is damaged: {failure}") from None


def _upgraded(proto: Any) -> Any:
    """onnx's converter misplaces an operand that broadcasts from an `axis`, so that one gets its axes of 1 here."""
    typed = onnx.shape_inference.infer_shapes(proto).graph
    ranks = {value.name: len(_sizes(value)) for value in (*typed.input, *typed.value_info, *typed.output)}
    ranks |= {tensor.name: len(tensor.dims) for tensor in typed.initializer}
    for place, node in reversed(list(enumerate(proto.graph.node))):
        axis = next((attribute for attribute in node.attribute if attribute.name == "axis"), None)
        if node.op_type == "PRelu":
            first_axis = 1
        elif axis and node.op_type in ("Add", "Sub", "Mul", "Div", "Pow"):
            first_axis = axis.i
            node.attribute.remove(axis)
        else:
            continue
        rank, operand_rank = (ranks[name] for name in node.input)
        if missing_axes := list(range(operand_rank, rank - first_axis)):
            name = f"{node.output[0]}/operand"
            proto.graph.node.insert(
                place, onnx.helper.make_node("Unsqueeze", node.input[1:], [name], axes=missing_axes)
            )
            node.input[1] = name
    return onnx.version_converter.convert_version(proto, _UPGRADED_OPSET)


def _without_squeeze_test(node: Any) -> list[Any]:
    """torch squeezes an axis of open size only `If` that is 1. Here it must be, and any other size is an error."""
    if node.op_type != "If":
        return [node]
    branches = {attribute.name: attribute.g for attribute in node.attribute}
    then = branches.get("then_branch", onnx.GraphProto())
    otherwise = branches.get("else_branch", onnx.GraphProto())
    if _computing_ops(then) != ["Squeeze"] or _computing_ops(otherwise) != ["Identity"] or then.initializer:
        return [node]
    return [*then.node, onnx.helper.make_node("Identity", [value.name for value in then.output], node.output)]


def _computing_ops(graph: Any) -> list[str]:
    return [node.op_type for node in graph.node if node.op_type != "Constant"]


def _check_node(node: OnnxNode, opset: int) -> None:
    if node.op in ("If", "Loop", "Scan"):
        raise ArchspecError(f"{node} decides what runs as it goes, which a spec cannot express")
    if node.op.startswith(("Random", "Bernoulli", "Multinomial")):
        raise ArchspecError(f"{node} draws random numbers, which a spec cannot express")
    if onnx.defs.has(node.op, opset) and not onnx.defs.get_schema(node.op, opset).deprecated:
        context = onnx.checker.C.CheckerContext()
        context.ir_version = onnx.IR_VERSION
        context.opset_imports = dict.fromkeys(STANDARD_DOMAINS, opset)
        try:
            onnx.checker.check_node(node.proto, context)
        except (onnx.checker.ValidationError, UnicodeError) as failure:
            raise ArchspecError(f"it is damaged at {node}: {str(failure).splitlines()[0]}") from None


def _in_order(nodes: list[OnnxNode]) -> list[OnnxNode]:
    """The format asks for this order, but ONNX Runtime does not, and files that were edited often lack it."""
    producers = {name: place for place, node in enumerate(nodes) for name in node.outputs if name}
    graph: networkx.DiGraph[int] = networkx.empty_graph(len(nodes), networkx.DiGraph)
    for place, node in enumerate(nodes):
        graph.add_edges_from((producers[name], place) for name in node.inputs if name in producers)
    try:
        return [nodes[place] for place in networkx.lexicographical_topological_sort(graph)]
    except networkx.NetworkXUnfeasible:
        place, _ = networkx.find_cycle(graph)[0]
        raise ArchspecError(f"it is damaged: {nodes[place]} reads its own result") from None


def _is_only_cast(name: str, nodes: list[OnnxNode]) -> bool:
    for node in nodes:
        if name not in node.inputs or node.op in ("Cast", *SIZE_READERS):
            continue
        if node.op != "Transpose" or not _is_only_cast(node.outputs[0], nodes):
            return False
    return True


def _id_count(input: str, nodes: list[OnnxNode], constants: dict[str, Array]) -> int | None:
    """Gives the length of the shortest table in which an input's values are looked up, if there is one."""
    ids = {input}
    counts = []
    for node in nodes:
        if node.op == "Gather" and node.inputs[1] in ids and node.inputs[0] in constants:
            counts += constants[node.inputs[0]].shape[:1]
        elif node.op in _PASS_IDS and not ids.isdisjoint(node.inputs):
            ids.update(node.outputs)
    return min(counts, default=None)


def _input_port(value: Any, nodes: list[OnnxNode], constants: dict[str, Array]) -> OnnxPort:
    kind = value.type.tensor_type.elem_type
    id_count = _id_count(value.name, nodes, constants)
    if kind not in (_ID_TYPES if id_count else _FLOATS):
        word = TensorProto.DataType.Name(kind).lower() if kind in TensorProto.DataType.values() else "unknown"
        takes = "only float16, float32, float64 and the ids of an embedding can be imported"
        raise ArchspecError(f"its input {quoted(value.name)} holds {word} values, and {takes}")
    return OnnxPort(value.name, _sizes(value), onnx.helper.tensor_dtype_to_np_dtype(kind), id_count)


def _sizes(value: Any) -> tuple[int | None, ...]:
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim)


def _zeros(value: Any) -> Array:
    with refusals("onnx"):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        return numpy.zeros([size or 1 for size in _sizes(value)], dtype)


def read_node(proto: Any) -> OnnxNode:
    names = [proto.op_type, proto.name, *proto.input, *proto.output, *(each.name for each in proto.attribute)]
    if not all(isinstance(name, str) for name in names):  # protobuf gives bytes then.
        raise ArchspecError("it is damaged: a node has a name that is not UTF-8")
    op = proto.op_type if proto.domain in STANDARD_DOMAINS else f"{proto.domain}.{proto.op_type}"
    with refusals("onnx"):
        attributes = {attribute.name: _attribute_value(attribute) for attribute in proto.attribute}
    copy = onnx.NodeProto()  # The original would keep all the file's weights in memory.
    copy.CopyFrom(proto)
    return OnnxNode(op, list(proto.input), list(proto.output) or [""], attributes, copy, _source_modules(proto))


def _attribute_value(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(f"{value:.6g}")  # The file holds 1e-05 as 9.99999974737875e-06.
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value


def _source_modules(node: Any) -> tuple[SourceModule, ...]:
    """torch's newer exporter lists them in metadata, and most others in the node's name: `/layer1/layer1.0/Conv`."""
    try:
        paths, classes = _modules_in_metadata(node)
    except (LookupError, ValueError, SyntaxError, TypeError, AttributeError):
        paths = [part for part in node.name.split("/")[:-1] if part]
        classes = [""] * len(paths)
    parents = ["", *paths]
    return tuple(SourceModule(path.removeprefix(f"{parents[at]}."), classes[at]) for at, path in enumerate(paths))


def _modules_in_metadata(node: Any) -> tuple[list[str], list[str]]:
    """Gives their paths and classes. The lists in the file start with the model, and end with the node itself."""
    notes = metadata_of(node)
    all_paths = ast.literal_eval(notes["pkg.torch.onnx.name_scopes"])
    all_classes = ast.literal_eval(notes["pkg.torch.onnx.class_hierarchy"])
    modules = list(zip(all_paths[1:-1], all_classes[1:-1], strict=True))
    if modules and node.op_type.startswith("Conv") and node.input[1].endswith(".weight"):
        # A convolution with a BatchNorm folded into it has the BatchNorm's notes.
        modules[-1] = node.input[1].removesuffix(".weight"), ""
    return [str(path) for path, _ in modules], [kind.rpartition(".")[2] for _, kind in modules]
