"""Works out what follows from a file's constants, and tells its fixed tables from its trained weights."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy
import onnx
from onnx.reference import ReferenceEvaluator

from archspec.diagnostics import ArchspecError
from archspec.exporters.refusals import refusals
from archspec.importers.onnx.loader import metadata_of
from archspec.importers.onnx.model import LINEAR_LAYERS, Array, OnnxModel, OnnxNode, is_float
from archspec.language.spec import limits

FEW_VALUES = 4  # So few values, such as an input's means, are numbers that somebody typed.
_MOST_TYPED_NUMBERS = 8
_ROUND = 2**-6  # A multiple of this is a round number. Training leaves no tensor with only such values.
_TORCH_INPUT_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"


def evaluate(node: OnnxNode, arrays: Mapping[str, Array], opset: int) -> dict[str, Array]:
    """Gives the results of a node whose inputs are known, from onnx's own evaluator."""
    given = {name: arrays[name] for name in node.inputs if name}
    if "." in node.op:
        raise ArchspecError(f"{node} is of a kind that a spec cannot express")
    with refusals(f"at {node}, onnx's evaluator"), numpy.errstate(all="ignore"):
        if node.op in ("ConstantOfShape", "Expand") and math.prod(given[node.inputs[-1]].tolist()) > limits.PARAMETERS:
            raise ArchspecError(f"{node} makes more than the limit of {limits.PARAMETERS:,} values")
        # The evaluator ignores the opset for a bare node, so it gets a graph of that one node.
        proto = onnx.NodeProto(op_type=node.op, input=node.inputs, output=node.outputs, attribute=node.proto.attribute)
        inputs = [onnx.ValueInfoProto(name=name) for name in given]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.outputs]
        graph = onnx.helper.make_graph([proto], "node", inputs, outputs)
        results = ReferenceEvaluator(graph, opsets={"": opset, "ai.onnx": opset}).run(None, given)
    return dict(zip(node.outputs, map(numpy.asarray, results), strict=False))


def fixed_tables(
    graph: Any, folded: Sequence[OnnxNode], nodes: Sequence[OnnxNode], constants: Mapping[str, Array]
) -> frozenset[str]:
    """Finds the constants that were never trained. `folded` are the nodes that gave constants, and `nodes` the rest.

    ONNX has no mark for that. Exporters store parameters as initializers, and write other tensors as nodes, so a
    constant that comes from no parameter is fixed. An optimiser makes initializers of all, and then values must tell.
    """
    kinds = {value.name: metadata_of(value).get(_TORCH_INPUT_KIND) for value in (*graph.input, *graph.value_info)}
    trained = set()
    for name in (tensor.name for tensor in graph.initializer):
        kind = kinds.get(name)
        if kind == "PARAMETER" or (kind is None and _looks_trained(constants[name])):
            trained.add(name)
    for node in folded:
        if node.op not in ("Shape", "Size") and not trained.isdisjoint(node.inputs):
            trained.update(node.outputs)
    if _has_kernels_as_nodes(folded, nodes, trained, constants):
        trained |= {name for name, array in constants.items() if _looks_trained(array)}
    return frozenset(constants.keys() - trained)


def _has_kernels_as_nodes(
    folded: Sequence[OnnxNode], nodes: Sequence[OnnxNode], trained: Collection[str], constants: Mapping[str, Array]
) -> bool:
    """Some exporters, such as Paddle's, write every weight as a node, and then that says nothing."""
    kernels = [node.inputs[1] for node in nodes if node.op in LINEAR_LAYERS and len(node.inputs) > 1]
    from_nodes = {name for node in folded for name in node.outputs}
    known = [name for name in kernels if name in constants]
    return bool(known) and all(name in from_nodes and name not in trained for name in known)


def _looks_trained(array: Array) -> bool:
    """Grids, strides and masks hold round numbers, and sines and cosines reach exactly 1.

    One value throughout is no sign of a table, since that is how a fresh scale or bias starts.
    """
    if not is_float(array) or array.size <= FEW_VALUES:
        return False
    low, high = float(array.min()), float(array.max())
    if low == high:
        return True
    if max(-low, high) == 1 or math.isinf(low):
        return False
    return not all(_are_round(part) for part in (array.flat[:64], array))  # The first part is a quick test.


def _are_round(array: Array) -> bool:
    with numpy.errstate(all="ignore"):
        return not (array.astype(numpy.float32) % _ROUND).any()


def learned_scalars(model: OnnxModel) -> set[OnnxNode]:
    """Finds the nodes that scale or shift by one trained number. As constants, those would keep a block's uses apart.

    Such numbers have an axis, they are many, and unlike typed numbers they differ and have many digits.
    """
    numbers = {}
    for node in model.nodes:
        for array in model.constants_of(node) if node.op in ("Add", "Mul") else ():
            if array.ndim > 0 and array.size == 1 and array != float(f"{array.item():.4g}"):
                numbers[node] = array.item()
    return set(numbers) if len(set(numbers.values())) > _MOST_TYPED_NUMBERS else set()
