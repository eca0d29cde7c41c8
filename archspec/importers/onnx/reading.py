"""An ONNX file as plain data: its nodes, with all that follows from constants worked out by onnx's own evaluator."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import networkx
import numpy
import onnx
import onnx.inliner
from onnx.reference import ReferenceEvaluator

from archspec.diagnostics import ArchspecError, quoted
from archspec.exporters.refusals import refusals
from archspec.importers.onnx.naming import Origin, origins
from archspec.language.spec import limits

Array = numpy.ndarray[Any, Any]

SIZE_READERS = ("Shape", "Size")
_OLDEST_OPSET = 7  # ONNX Runtime's.
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


@dataclass(eq=False)
class Node:
    op: str  # With its domain, unless that is ONNX's own.
    inputs: list[str]  # An empty name stands for one that is left out.
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    proto: Any = None  # None for one that stands for several of the file's.
    modules: tuple[Origin, ...] = ()

    def __str__(self) -> str:
        return f"the {self.op} node {quoted((self.proto and self.proto.name) or self.outputs[0])}"


class Port(NamedTuple):
    """An input. Its sizes include the batch's, and are None where the file leaves them open."""

    name: str
    sizes: tuple[int | None, ...]
    dtype: Any


@dataclass(frozen=True)
class Model:
    source: Any  # What ONNX Runtime opens: the file itself, unless it had to be converted.
    opset: int
    inputs: list[Port]
    unread: dict[str, Array]  # Values for the inputs that nothing reads, which ONNX Runtime still asks for.
    outputs: list[str]
    nodes: list[Node]  # In order, those that the outputs need, apart from those that gave the `constants`.
    constants: dict[str, Array]
    metadata: dict[str, str]

    @property
    def is_half(self) -> bool:
        return any(array.dtype == numpy.float16 for array in self.constants.values())

    def values(self) -> set[str]:
        """The tensors that follow from the inputs' values. The others follow from constants and sizes alone."""
        found = {port.name for port in self.inputs}
        for node in self.nodes:
            if node.op not in SIZE_READERS and not found.isdisjoint(node.inputs):
                found.update(filter(None, node.outputs))
        return found


def read_model(path: Path) -> Model:
    return parsed(_load(path), path)


def parsed(proto: Any, source: Path | None = None) -> Model:
    opset = max(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
    if opset not in range(1, onnx.defs.onnx_opset_version() + 1):
        raise ArchspecError(f"it is of opset {opset}, which onnx {onnx.__version__} does not know")
    with refusals("onnx"):
        if opset < _OLDEST_OPSET:
            opset, proto, source = 9, _upgraded(proto), None
        graph = (onnx.inliner.inline_local_functions(proto) if proto.functions else proto).graph
    constants = {tensor.name: _array(tensor) for tensor in graph.initializer}
    outputs, nodes = [output.name for output in graph.output], []
    known = {"", *constants, *(value.name for value in graph.input)}
    for node in needed_for(_in_order([_node(part) for one in graph.node for part in _unconditional(one)]), outputs):
        if missing := next((name for name in node.inputs if name not in known), None):
            raise ArchspecError(f"it is damaged: {node} reads {quoted(missing)}, which nothing gives")
        _check(node, opset)
        known.update(node.outputs)
        if not all(name in constants for name in node.inputs if name):
            nodes.append(node)
        else:
            constants |= evaluate(node, constants, opset)
    read = {*outputs, *(name for node in nodes for name in node.inputs)}
    if not outputs or not known.issuperset(outputs):
        raise ArchspecError("it is damaged: nothing gives its output")
    given = [value for value in graph.input if value.name not in constants]
    for value in given:
        if value.type.tensor_type.elem_type == onnx.TensorProto.UINT8 and _is_only_cast(value.name, nodes):
            # Pixels as bytes. With floats in their place the file gives the same for whole numbers.
            value.type.tensor_type.elem_type, source = onnx.TensorProto.FLOAT, None
            proto.graph.ClearField("value_info")
    inputs = [_port(value) for value in given if value.name in read]
    with refusals("onnx"):
        unread = {value.name: _zeros(value.type.tensor_type) for value in given if value.name not in read}
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    kept = {name: array for name, array in constants.items() if name in read}
    return Model(source or proto, opset, inputs, unread, outputs, nodes, kept, metadata)


def _array(tensor: Any) -> Array:
    try:
        return numpy.asarray(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, LookupError, onnx.checker.ValidationError) as failure:
        raise ArchspecError(f"its weights cannot be read: {quoted(str(tensor.name))} is damaged: {failure}") from None


def _upgraded(proto: Any) -> Any:
    """To opset 9. onnx's converter misplaces an operand that broadcasts from an `axis`, so that is done here."""
    typed = onnx.shape_inference.infer_shapes(proto).graph
    ranks = {
        each.name: len(each.type.tensor_type.shape.dim) for each in (*typed.input, *typed.value_info, *typed.output)
    }
    ranks |= {tensor.name: len(tensor.dims) for tensor in typed.initializer}
    for place, node in reversed(list(enumerate(proto.graph.node))):
        axis = next((each for each in node.attribute if each.name == "axis"), None)
        if node.op_type == "PRelu" or (axis and node.op_type in ("Add", "Sub", "Mul", "Div", "Pow")):
            first, second = (ranks[name] for name in node.input)
            if axes := list(range(second, first - (axis.i if axis else 1))):
                name = f"{node.output[0]}/operand"
                proto.graph.node.insert(place, onnx.helper.make_node("Unsqueeze", node.input[1:], [name], axes=axes))
                node.input[1] = name
            if axis:
                node.attribute.remove(axis)
    return onnx.version_converter.convert_version(proto, 9)


def _unconditional(node: Any) -> list[Any]:
    """torch squeezes an axis of open size only `If` that is 1. Here it must be, and any other size is an error."""
    branches = {each.name: each.g for each in node.attribute if node.op_type == "If"}
    then, otherwise = (branches.get(name, onnx.GraphProto()) for name in ("then_branch", "else_branch"))
    kinds = [[each.op_type for each in branch.node if each.op_type != "Constant"] for branch in (then, otherwise)]
    if kinds != [["Squeeze"], ["Identity"]] or then.initializer:
        return [node]
    return [*then.node, onnx.helper.make_node("Identity", [each.name for each in then.output], node.output)]


def _check(node: Node, opset: int) -> None:
    if node.op in ("If", "Loop", "Scan"):
        raise ArchspecError(f"{node} decides what runs as it goes, which a spec cannot say")
    if node.op.startswith(("Random", "Bernoulli", "Multinomial")):
        raise ArchspecError(f"{node} draws random numbers, which a spec cannot say")
    if onnx.defs.has(node.op, opset) and not onnx.defs.get_schema(node.op, opset).deprecated:
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset, "ai.onnx": opset}
        try:
            onnx.checker.check_node(node.proto, context)
        except (onnx.checker.ValidationError, UnicodeError) as failure:
            raise ArchspecError(f"it is damaged at {node}: {str(failure).splitlines()[0]}") from None


def _in_order(nodes: list[Node]) -> list[Node]:
    """The format asks for this order, but ONNX Runtime does not, and files that were edited often lack it."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.outputs if name}
    graph: networkx.DiGraph[int] = networkx.empty_graph(len(nodes), networkx.DiGraph)
    graph.add_edges_from((makers[name], at) for at, node in enumerate(nodes) for name in node.inputs if name in makers)
    try:
        return [nodes[place] for place in networkx.lexicographical_topological_sort(graph)]
    except networkx.NetworkXUnfeasible:
        raise ArchspecError(f"it is damaged: {nodes[networkx.find_cycle(graph)[0][0]]} reads its own result") from None


def _is_only_cast(name: str, nodes: list[Node]) -> bool:
    return all(
        node.op in ("Cast", *SIZE_READERS) or (node.op == "Transpose" and _is_only_cast(node.outputs[0], nodes))
        for node in nodes
        if name in node.inputs
    )


def _zeros(tensor: Any) -> Array:
    shape = [max(1, dim.dim_value) for dim in tensor.shape.dim]
    return numpy.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def _load(path: Path) -> Any:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as failure:
        raise ArchspecError(f"cannot read it: {failure.strerror or failure}") from None
    except Exception:  # protobuf's DecodeError, from a package that only onnx depends on.
        proto = onnx.ModelProto()
    if not proto.graph.node or not any(entry.domain in ("", "ai.onnx") for entry in proto.opset_import):
        raise ArchspecError("it is not an ONNX model, or is cut short or damaged")
    folder = path.absolute().parent
    tensors = [*proto.graph.initializer, *(each.t for node in proto.graph.node for each in node.attribute)]
    for name in {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}:
        if "\0" in name or not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ArchspecError(f"its weights are in {quoted(name)}, outside its own folder; they must be beside it")
        if not (folder / name).is_file():
            raise ArchspecError(f"its weights are in the file {quoted(name)}, which is missing from its folder")
    try:
        onnx.load_external_data_for_model(proto, str(folder))
    except (onnx.checker.ValidationError, ValueError, OSError) as failure:
        raise ArchspecError(f"its weights cannot be read: {failure}") from None
    return proto


def _port(value: Any) -> Port:
    tensor = value.type.tensor_type
    if tensor.elem_type not in _FLOATS:
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower() if tensor.elem_type in range(24) else "unknown"
        raise ArchspecError(f"its input {quoted(value.name)} holds {kind} values, and a spec's are floating-point")
    sizes = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    return Port(value.name, sizes, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def _node(proto: Any) -> Node:
    def plain(value: Any) -> Any:
        # The file holds 1e-05 as 9.99999974737875e-06.
        return (
            float(f"{value:.6g}") if isinstance(value, float) else value.decode() if isinstance(value, bytes) else value
        )

    op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
    names = [proto.op_type, proto.name, *proto.input, *proto.output, *(each.name for each in proto.attribute)]
    if not all(isinstance(name, str) for name in names):  # protobuf gives bytes then.
        raise ArchspecError("it is damaged: a node has a name that is not UTF-8")
    with refusals("onnx"):
        attributes = {each.name: plain(onnx.helper.get_attribute_value(each)) for each in proto.attribute}
    copy = onnx.NodeProto()  # The original would keep all the file's weights in memory.
    copy.CopyFrom(proto)
    return Node(op, list(proto.input), list(proto.output) or [""], attributes, copy, origins(proto))


def needed_for(nodes: Iterable[Node], outputs: Sequence[str]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if not wanted.isdisjoint(filter(None, node.outputs)):
            kept.append(node)
            wanted.update(node.inputs)
    return kept[::-1]


def evaluate(node: Node, arrays: Mapping[str, Array], opset: int) -> dict[str, Array]:
    """The results of a node whose inputs are known."""
    given = {name: arrays[name] for name in node.inputs if name}
    if "." in node.op:
        raise ArchspecError(f"{node} is of a kind that a spec cannot say")
    with refusals(f"at {node}, onnx's evaluator"), numpy.errstate(all="ignore"):
        if node.op in ("ConstantOfShape", "Expand") and math.prod(given[node.inputs[-1]].tolist()) > limits.PARAMETERS:
            raise ArchspecError(f"{node} makes more than the limit of {limits.PARAMETERS:,} values")
        ends = ([onnx.ValueInfoProto(name=name) for name in names] for names in (given, node.outputs))
        own = onnx.NodeProto(op_type=node.op, input=node.inputs, output=node.outputs, attribute=node.proto.attribute)
        graph = onnx.helper.make_graph([own], "node", *ends)  # For a bare node it would ignore the opset.
        results = ReferenceEvaluator(graph, opsets={"": opset, "ai.onnx": opset}).run(None, given)
    return dict(zip(node.outputs, map(numpy.asarray, results), strict=False))
