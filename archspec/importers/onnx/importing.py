"""Imports an ONNX file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy
import torch
from pydantic import TypeAdapter, ValidationError

from archspec.backend.module import build_module
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, SpecError, argument
from archspec.exporters.onnx import onnx_model
from archspec.graph.graph import Graph
from archspec.importers.onnx.checking import NodeCheck, SpecCheck
from archspec.importers.onnx.fusing import fused
from archspec.importers.onnx.layouts import Layout, Shapes, find_layout
from archspec.importers.onnx.module import OnnxModule
from archspec.importers.onnx.reading import Model, parsed, read_model
from archspec.importers.pipeline import Imported, checked_spec, complete_trace
from archspec.importers.pytorch.tracer import trace_model
from archspec.importers.recovery import legal_name, spec_text
from archspec.language.expand import Expansion, load_text
from archspec.ops.base import Shape, show_shape
from archspec.tasks.record import TaskRecord
from archspec.verification import small

_MOST_VALUES = 2**30  # In all layers together. The check holds them at once.
_USE: dict[str, Any] = {"preprocessing": Preprocessing, "classes": list[str], "task": TaskRecord}


def import_onnx(path: Path, input: Shapes = None) -> Imported:
    """A spec and weights that give the file's outputs in ONNX Runtime.

    `input` is one sample's shape, channels first, or one for each input's name. It is for sizes that are left open.
    """
    with _importing(path):
        model = read_model(path)
        imported = _as_exported(model, input) or _from_nodes(model, input, path)
        return _with_use(imported, model.metadata) if "spec" in model.metadata else imported


def outline_onnx(path: Path, input: Shapes = None) -> Expansion:
    """The spec alone, to look at. It skips the numerical checks, which take most of an import's time."""
    with _importing(path):
        model = read_model(path)
        if exported := _as_exported(model, input):
            return exported.expansion
        source = _module(model, input)
        with _naming_nodes(source):
            trace = complete_trace(source, source.layout.shapes)
        return load_text(spec_text(trace, legal_name(path.stem), f"Imported from {path.name}."))


@contextmanager
def _importing(path: Path) -> Iterator[None]:
    try:
        yield
    except ArchspecError as failure:
        # A position would point into a text that the user has never seen.
        reason = failure.diagnostics[0].message if isinstance(failure, SpecError) else failure
        raise ArchspecError(f"cannot import {path}: {reason}") from failure.__cause__


@contextmanager
def _naming_nodes(source: OnnxModule) -> Iterator[None]:
    """The trace refuses a step by its module, which means nothing to the file's owner."""
    try:
        yield
    except ArchspecError:
        trace = trace_model(OnnxModule(source.model, source.layout, by_node=True), source.layout.shapes, training=False)
        for step in trace.refused:
            place = step.calls[1].kind if step.calls[1:] else "its output"
            raise ArchspecError(f"{place} needs {step.refusal}, which a spec cannot say") from None
        raise


def _module(model: Model, input: Shapes) -> OnnxModule:
    layout = find_layout(model, input or _stored_shapes(model))
    try:
        return OnnxModule(fused(model), layout)
    except ArchspecError as failure:
        if failure.__cause__ and layout.is_dynamic and input is None:  # A node cannot run at the size that we chose.
            raise ArchspecError(f"{failure}; {_notes(layout, input)[-1]}") from failure.__cause__
        raise


def _from_nodes(model: Model, input: Shapes, path: Path) -> Imported:
    source = _module(model, input)
    layout = source.layout
    if source.values > _MOST_VALUES:
        advice = f"; give a smaller {argument('input')}" * layout.is_dynamic
        shapes = _shown(list(layout.shapes.values()))
        raise ArchspecError(f"a sample of {shapes} makes over {_MOST_VALUES:,} values, too many to check{advice}")
    nodes = NodeCheck(model, source)
    nodes.at_own_size()
    other, frozen = nodes.at_another_size()
    del nodes  # It holds a second set of weights.

    def checked() -> tuple[Imported, SpecCheck]:
        with _naming_nodes(source):
            imported = checked_spec(source, layout.shapes, legal_name(path.stem), path.name, one_size=bool(frozen))
        return imported, SpecCheck(model, layout, imported.expansion.graph, imported.state)

    imported, check = checked()
    if other and check.takes(other) and not (agreement := check.at(other)).holds and not agreement.doubt:
        frozen = "what it does depends on the size"
        imported, check = checked()
    agreement, notes = check.at(list(layout.shapes.values())), _notes(layout, input)
    if other and not check.takes(other):
        notes.append(f"the file takes {_shown(other)} too, and the spec does not{f': {frozen}' * bool(frozen)}")
    if agreement.doubt:  # With all weights equal, or none trained, the file's outputs may be little but rounding.
        notes.append(f"only the checks on random weights count, since on the file's own {agreement.doubt}")
    elif not agreement.holds:
        raise ArchspecError(f"its spec's outputs differ from ONNX Runtime's by {agreement.error:.0e}")
    return replace(imported, notes=tuple(notes), error=imported.error if agreement.doubt else agreement.error)


def _shown(shapes: list[Shape]) -> str:
    return " and ".join(map(show_shape, shapes))


def _notes(layout: Layout, input: Shapes) -> list[str]:
    shapes, notes = _shown(list(layout.shapes.values())), []
    if layout.channels_last:
        notes.append(f"the file has its channels last, and the spec has them first: {shapes}")
    if layout.is_dynamic and input is None:
        notes.append(f"the file leaves sizes open, so {shapes} was taken; {argument('input')} sets others")
    return notes


def _stored_shapes(model: Model) -> dict[str, Shape] | None:
    """The sizes that our own export was made for."""
    with suppress(ArchspecError, KeyError):
        shapes = {node.path: node.shape for node in load_text(model.metadata["spec"], stored=True).graph.inputs}
        return {port.name: shapes[port.name] for port in model.inputs}
    return None


def _as_exported(model: Model, input: Shapes) -> Imported | None:
    """The spec that our own export holds, if nobody has edited the file and it has the weights as they are stored."""
    with suppress(ArchspecError, KeyError, RuntimeError):
        expansion = load_text(model.metadata["spec"], stored=True)
        graph, state = expansion.graph, _stored_state(model, expansion.graph)
        if len(graph.inputs) > len(model.inputs) or not _are_alike(model, parsed(onnx_model(graph, state)), set(state)):
            return None
        # It is ours, so its channels are first whatever its first layers do.
        layout = find_layout(model, input or {node.path: node.shape for node in graph.inputs}, channels_first=True)
        if input:
            shapes = dict(zip((node.path for node in graph.inputs), layout.shapes.values(), strict=True))
            expansion = load_text(model.metadata["spec"], input=shapes, stored=True)
        trial = small(expansion.graph)
        agreement = SpecCheck(model, layout, expansion.graph, state).at([node.shape for node in trial.inputs])
        if agreement.holds:
            notes = ("the file has no training-only heads, so theirs are fresh weights",) * bool(graph.training_only)
            return Imported(expansion.text(), expansion, state, agreement.error, notes)
    return None


def _stored_state(model: Model, graph: Graph) -> dict[str, torch.Tensor]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # So that a second import gives the same file.
        state = build_module(graph, "cpu").state_dict() if graph.training_only else {}
    for node in (node for node in graph.nodes if node.shares is None):
        for name, stored in graph.stored(node).items():
            if (key := f"{node.path}.{name}") in model.constants or node.id not in graph.training_only:
                state[key] = torch.tensor(0 if stored.role == "counter" else model.constants[key]).view(stored.shape)
    return state


def _are_alike(first: Model, second: Model, weights: set[str]) -> bool:
    """Whether two models differ in nothing but the values of some `weights`."""
    nodes = [[(node.op, node.inputs, node.outputs, node.attributes) for node in one.nodes] for one in (first, second)]
    others = (name for name in second.constants if name not in weights)
    same_ends = (first.inputs, first.outputs) == (second.inputs, second.outputs)
    return (
        same_ends
        and nodes[0] == nodes[1]
        and all(numpy.array_equal(first.constants[name], second.constants[name]) for name in others)
    )


def _with_use(imported: Imported, metadata: Mapping[str, str]) -> Imported:
    """With the preprocessing, class names and task that our own export holds."""
    use = {}
    for key in _USE.keys() & metadata.keys():
        try:
            use[key] = TypeAdapter(_USE[key]).validate_json(metadata[key])
        except ValidationError as failure:
            raise ArchspecError(f"the `{key}` in its metadata cannot be read: {failure.errors()[0]['msg']}") from None
    steps = use.get("preprocessing")
    if steps and steps.size and steps.size != (size := imported.expansion.graph.inputs[0].shape[1:]):
        use["preprocessing"] = steps.for_size(size)
    return replace(imported, **use)
