"""Imports an ONNX file."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from pydantic import TypeAdapter, ValidationError

from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.importers.importing import Imported, checked_spec
from archspec.importers.onnx.checking import check_nodes, check_spec
from archspec.importers.onnx.fusing import fused
from archspec.importers.onnx.layouts import Layout, Shapes, find_layout
from archspec.importers.onnx.module import OnnxModule
from archspec.importers.onnx.reading import Model, read_model
from archspec.importers.recovery.references import legal_name
from archspec.language.expand import load_text
from archspec.ops.base import show_shape


def import_onnx(path: Path, input: Shapes = None, name: str = "") -> Imported:
    """A spec and weights that give the file's outputs in ONNX Runtime.

    `input` is one sample's shape, channels first, or one for each input's name. It is for sizes that are left open.
    """
    try:
        model = read_model(path)
        imported = _as_exported(model, input) or _from_nodes(model, input, name or legal_name(path.stem), path.name)
        return _with_use(imported, model.metadata) if "spec" in model.metadata else imported
    except ArchspecError as failure:
        raise ArchspecError(f"cannot import {path}: {failure}") from failure.__cause__


def _from_nodes(model: Model, input: Shapes, name: str, origin: str) -> Imported:
    layout = find_layout(model, input)
    source = OnnxModule(fused(model), layout)
    check_nodes(model, source)
    imported = checked_spec(source, layout.shapes, name, origin)
    agreement = check_spec(model, layout, imported.expansion.graph, imported.state)
    # With all weights equal, or none trained, the file's own outputs may be little but rounding.
    if not agreement.holds and not agreement.doubt:
        raise ArchspecError(f"its spec's outputs differ from ONNX Runtime's by {agreement.error:.0e}")
    return replace(imported, notes=(*_notes(layout, input), *(imported.notes if layout.is_dynamic else ())))


def _notes(layout: Layout, input: Shapes) -> list[str]:
    shapes = " and ".join(map(show_shape, layout.shapes.values()))
    notes = [f"the file has its channels last, and the spec has them first: {shapes}"] * bool(layout.channels_last)
    return notes + [f"the file leaves sizes open, and the spec has {shapes}"] * (layout.is_dynamic and input is None)


def _as_exported(model: Model, input: Shapes) -> Imported | None:
    """The spec that our own export holds, if the file has all its weights and still computes what it does."""
    with suppress(ArchspecError, KeyError, RuntimeError):
        expansion = load_text(model.metadata["spec"], input=input)
        graph, state = expansion.graph, {}
        for node in (node for node in graph.nodes if node.shares is None):
            for name, stored in graph.stored(node).items():
                key = f"{node.path}.{name}"
                state[key] = torch.tensor(0 if stored.role == "counter" else model.constants[key]).view(stored.shape)
        layout = find_layout(model, {node.path: node.shape for node in graph.inputs})
        agreement = check_spec(model, layout, graph, state)
        if agreement.holds:
            return Imported(expansion.text(), expansion, state, agreement.error)
    return None


def _with_use(imported: Imported, metadata: Mapping[str, str]) -> Imported:
    """With the preprocessing and class names that our own export holds."""
    try:
        steps = TypeAdapter[Preprocessing | None](Preprocessing | None).validate_json(
            metadata.get("preprocessing", "null")
        )
        classes = TypeAdapter[list[str] | None](list[str] | None).validate_json(metadata.get("classes", "null"))
    except ValidationError as failure:
        raise ArchspecError(f"its preprocessing or class names cannot be read: {failure.errors()[0]['msg']}") from None
    if steps and steps.size and steps.size != (size := imported.expansion.graph.inputs[0].shape[1:]):
        steps = steps.for_size(size)
    return replace(imported, preprocessing=steps, classes=classes)
