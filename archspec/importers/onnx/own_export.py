"""Takes the spec, the weights and the preprocessing straight from a file that archspec wrote and nobody has edited."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from onnx import numpy_helper
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from archspec.backend.module import build_module
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, validation_reason
from archspec.exporters.onnx import onnx_model
from archspec.graph.graph import Graph, Node
from archspec.graph.onnx_digest import onnx_digest
from archspec.importers.onnx.checks import SpecCheck
from archspec.importers.onnx.interface import find_interface
from archspec.importers.onnx.model import OnnxModel
from archspec.importers.onnx.outline import InputShapes, is_as_written, stored_spec
from archspec.importers.onnx.runtime import RuntimeSession
from archspec.importers.onnx.sequences import torch_gate_order
from archspec.importers.pipeline import Imported
from archspec.language.expand import load_text
from archspec.ops.base import Shape
from archspec.ops.recurrent import Recurrent
from archspec.tasks.record import TaskRecord
from archspec.verification import small

_USE: dict[str, Any] = {"preprocessing": Preprocessing, "classes": list[str], "task": TaskRecord}


def import_own_export(proto: Any, model: OnnxModel, input: InputShapes) -> Imported | None:
    """Gives None for any other file, and for one that does not hold the weights in the form that the spec stores."""
    with suppress(ArchspecError, KeyError, RuntimeError, ValueError):
        data = memoryview(proto.SerializeToString())
        expansion = stored_spec(data)
        if expansion is None:
            return None
        graph, text = expansion.graph, model.metadata["spec"]
        state = _stored_state(proto, graph)
        if not is_as_written(data, expansion) and not _is_export_of(data, graph, state, text):
            return None
        interface = find_interface(model, input or stored_shapes(model), is_ours=True)
        if input:
            shapes = dict(zip((node.path for node in graph.inputs), interface.own_shapes, strict=True))
            expansion = load_text(text, input=shapes, stored=True)
        session = RuntimeSession(model, interface)
        check = SpecCheck(session, model.precision, expansion.graph, state)
        agreement = check.at([node.shape for node in small(expansion.graph).inputs])
        if agreement.holds:
            notes = (
                ("the file has no training-only heads, so those are randomly initialised",)
                if graph.training_only
                else ()
            )
            return Imported(expansion.text(), expansion, state, agreement.error, notes)
    return None


def _is_export_of(data: memoryview, graph: Graph, state: Mapping[str, Tensor], text: str) -> bool:
    """A file without a digest is compared with a new export of its spec."""
    again = memoryview(onnx_model(graph, state).SerializeToString())
    return onnx_digest(data, graph, text) == onnx_digest(again, graph, text)


def stored_shapes(model: OnnxModel) -> dict[str, Shape] | None:
    """Gives the sizes that our own export was made for."""
    with suppress(ArchspecError, KeyError):
        graph = load_text(model.metadata["spec"], stored=True).graph
        shapes = {node.path: node.shape for node in graph.inputs}
        return {port.name: shapes[port.name] for port in model.inputs}
    return None


def _stored_state(proto: Any, graph: Graph) -> dict[str, Tensor]:
    initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
    state = {}
    if graph.training_only:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # So that a second import gives the same file.
            state = build_module(graph, "cpu").state_dict()
    live_owners = {graph.owner(node) for node in graph.nodes if node.id not in graph.training_only}
    for node in (node for node in graph.nodes if node in live_owners):
        for name, stored in graph.stored(node).items():
            values = torch.tensor(0) if stored.role == "counter" else _stored_tensor(initializers, node, name)
            state[f"{node.path}.{name}"] = values.view(stored.shape)
    return state


def _stored_tensor(initializers: Mapping[str, Any], node: Node, name: str) -> Tensor:
    def read(name: str) -> Tensor:
        return torch.tensor(numpy_helper.to_array(initializers[f"{node.path}.{name}"]))

    if not isinstance(node.op, Recurrent):
        return read(name)
    # Such as `bias_hh_l0_reverse`. The file stacks the directions, and has both biases in one row.
    kind, side, _, *reverse = name.split("_")
    stacked = read("bias" if kind == "bias" else f"weight_{side}")
    values = stacked[1] if reverse else stacked[0]
    if kind == "bias":
        values = values.chunk(2)[0 if side == "ih" else 1]
    return torch_gate_order(values, node.op.key)


def with_stored_use(imported: Imported, metadata: Mapping[str, str]) -> Imported:
    """Adds the preprocessing, class names and task that our own export holds."""
    use = {}
    for key in _USE.keys() & metadata.keys():
        try:
            use[key] = TypeAdapter(_USE[key]).validate_json(metadata[key])
        except ValidationError as failure:
            reason = validation_reason(failure.errors()[0]["msg"])
            raise ArchspecError(f"the `{key}` in its metadata cannot be read: {reason}") from None
    preprocessing, size = use.get("preprocessing"), imported.expansion.graph.inputs[0].shape[1:]
    if preprocessing and preprocessing.size and preprocessing.size != size:
        use["preprocessing"] = preprocessing.for_size(size)
    return replace(imported, **use)
