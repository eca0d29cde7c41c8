"""Runs a file, or a changed copy of its graph, in ONNX Runtime, which is the judge of an import."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from archspec.exporters.onnx import open_session
from archspec.exporters.refusals import refusals
from archspec.importers.onnx.interface import Interface
from archspec.importers.onnx.model import Array, OnnxModel, OnnxNode
from archspec.importers.onnx.reader import read_node
from archspec.importers.onnx.resizing import RESIZE_WITH_SIZES


class RuntimeSession:
    """Takes a spec's inputs, and gives tensors of the file as float32, by their names."""

    def __init__(self, model: OnnxModel, interface: Interface, outputs: Sequence[str] | None = None) -> None:
        """Without `outputs` it runs the file itself. With them it runs the model's nodes and constants as they are."""
        self.interface = interface
        self.outputs = list(model.outputs if outputs is None else outputs)
        if outputs is None:
            source, self.further_inputs = model.source, model.unread
        else:
            # As inputs the weights are not copied, and do not count towards the 2 GiB that a model may hold.
            self.further_inputs = {name: array for name, array in model.constants.items() if _is_weight(array)}
            source = _graph_proto(model, self.further_inputs, outputs)
        self.session = open_session(source, inputs=[*(port.name for port in model.inputs), *self.further_inputs])

    def __call__(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        given = zip(self.interface.file_inputs(inputs).values(), self.interface.ports, strict=True)
        with refusals("ONNX Runtime"):
            tensors = [x.to(getattr(torch, port.dtype.name)) for x, port in given]
            tensors += [
                torch.from_numpy(numpy.require(array, requirements="W")) for array in self.further_inputs.values()
            ]
            results = self.session(*tensors)
        ordered = results.values() if isinstance(results, dict) else [results]
        return {name: y.float() for name, y in zip(self.outputs, ordered, strict=True)}


def _is_weight(array: Array) -> bool:
    """ONNX Runtime must see the small constants, such as shapes and scales, when it reads the graph."""
    return array.dtype.kind == "f" and array.size > 16


def _graph_proto(model: OnnxModel, weights: Mapping[str, Array], outputs: Sequence[str]) -> onnx.ModelProto:
    types = {port.name: port.dtype for port in model.inputs} | {name: array.dtype for name, array in weights.items()}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), None) for name, kind in types.items()
    ]
    constants = [
        onnx.numpy_helper.from_array(array, name) for name, array in model.constants.items() if name not in weights
    ]
    # The runtime cannot hand out every type, such as bfloat16.
    casts = [helper.make_node("Cast", [name], [f"{name}/as float"], to=TensorProto.FLOAT) for name in outputs]
    results = [onnx.ValueInfoProto(name=cast.output[0]) for cast in casts]
    graph = helper.make_graph([*(node.proto for node in model.nodes), *casts], "check", inputs, results, constants)
    opsets = [helper.make_opsetid("", model.opset)]
    version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    return helper.make_model(graph, opset_imports=opsets, ir_version=version)


def is_torch_nearest(node: OnnxNode, opset: int) -> bool:
    """Tells whether a node is a nearest-neighbour resize with the attributes that torch's exporter gives it."""
    attributes = node.attributes
    is_nearest = node.op == "Resize" and opset >= RESIZE_WITH_SIZES and attributes.get("mode", "nearest") == "nearest"
    rounding = attributes.get("coordinate_transformation_mode"), attributes.get("nearest_mode")
    return is_nearest and rounding == ("asymmetric", "floor") and "axes" not in attributes


def with_torch_rounding(model: OnnxModel, ranks: Mapping[str, int]) -> OnnxModel:
    """Replaces each such resize by nodes that find its positions with torch's own float32 arithmetic.

    From 58 to 230 columns, column 115 lies just on the border of columns 28 and 29. torch multiplies by 58 / 230 and
    the runtime divides by 230 / 58, so they round to different sides. `ranks` has the rank of each node's result.
    """
    nodes, constants = [], dict(model.constants)
    for node in model.nodes:
        if is_torch_nearest(node, model.opset) and node.outputs[0] in ranks:
            nodes += _gathers(node, ranks[node.outputs[0]], constants)
        else:
            nodes.append(node)
    return replace(model, nodes=nodes, constants=constants)


def _gathers(resize: OnnxNode, rank: int, constants: dict[str, Array]) -> list[OnnxNode]:
    nodes: list[OnnxNode] = []

    def add(op: str, *inputs: str, **attributes: int) -> str:
        output = f"{resize.outputs[0]}/{len(nodes)}"
        nodes.append(read_node(helper.make_node(op, inputs, [output], **attributes)))
        return output

    def integer(value: int) -> str:
        constants[f"the integer {value}"] = numpy.array(value, numpy.int64)
        return f"the integer {value}"

    x = resize.inputs[0]
    sizes, targets = add("Shape", x), add("Shape", add("Resize", *resize.inputs, **resize.attributes))
    if any(resize.inputs[3:]):
        steps = add("Div", add("Cast", sizes, to=TensorProto.FLOAT), add("Cast", targets, to=TensorProto.FLOAT))
    else:
        steps = add("Reciprocal", resize.inputs[2])
    for axis in range(1, rank):
        places = add("Range", integer(0), add("Gather", targets, integer(axis)), integer(1))
        positions = add("Mul", add("Cast", places, to=TensorProto.FLOAT), add("Gather", steps, integer(axis)))
        x = add("Gather", x, add("Cast", positions, to=TensorProto.INT64), axis=axis)
    return [*nodes, read_node(helper.make_node("Identity", [x], resize.outputs))]
