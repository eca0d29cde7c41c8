"""Runs the steps of an ONNX import, and words its notes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

import archspec.exporters.onnx  # noqa: F401 (it says which extra is missing)
from archspec.diagnostics import ArchspecError, argument
from archspec.importers.onnx.checks import NodeCheck, SpecCheck
from archspec.importers.onnx.interface import Interface, find_interface
from archspec.importers.onnx.interpreter import OnnxInterpreter
from archspec.importers.onnx.loader import importing, load_proto
from archspec.importers.onnx.model import OnnxModel
from archspec.importers.onnx.outline import InputShapes
from archspec.importers.onnx.own_export import import_own_export, stored_shapes, with_stored_use
from archspec.importers.onnx.reader import read_model
from archspec.importers.onnx.runtime import RuntimeSession, with_torch_rounding
from archspec.importers.pipeline import Imported, checked_spec, complete_trace
from archspec.importers.pytorch.tracer import trace_model
from archspec.importers.recovery import legal_name, spec_text
from archspec.language.expand import Expansion, load_text
from archspec.ops.base import Shape, show_shape

_MOST_VALUES = 2**30  # In all layers together, for one sample. The check holds them at once.
_ROUNDING_NOTE = (
    "where a nearest-neighbour resize falls just between two positions, the spec takes the one that PyTorch does, "
    "and ONNX Runtime may take the other"
)


def import_onnx(path: Path, input: InputShapes = None) -> Imported:
    """Gives a spec and weights that compute the file's outputs. `input` is for sizes that the file leaves open."""
    with importing(path):
        model, exported = _read(path, input)
        imported = exported or _import_nodes(model, path, input)
        return with_stored_use(imported, model.metadata) if "spec" in model.metadata else imported


def traced_outline(path: Path, input: InputShapes) -> Expansion:
    """Gives the spec that `import_onnx` would, without the numerical checks."""
    with importing(path):
        model, exported = _read(path, input)
        if exported:
            return exported.expansion
        interpreter = _interpreter(model, input)
        with _naming_nodes(interpreter):
            trace = complete_trace(interpreter, interpreter.interface.shapes)
        return load_text(spec_text(trace, legal_name(path.stem), f"Imported from {path.name}."))


def _read(path: Path, input: InputShapes) -> tuple[OnnxModel, Imported | None]:
    """Gives the file's model, and the whole import if archspec wrote the file."""
    proto = load_proto(path)
    model = read_model(proto, path)
    return model, import_own_export(proto, model, input) if "spec" in model.metadata else None


def _interpreter(model: OnnxModel, input: InputShapes) -> OnnxInterpreter:
    interface = find_interface(model, input or stored_shapes(model))
    try:
        return OnnxInterpreter(model, interface)
    except ArchspecError as failure:
        if failure.__cause__ and interface.is_dynamic and input is None:  # A node cannot run at the size that we chose.
            raise ArchspecError(f"{failure}; {_chosen_size_note(interface)}") from failure.__cause__
        raise


@contextmanager
def _naming_nodes(interpreter: OnnxInterpreter) -> Iterator[None]:
    """The trace refuses a step by its module, which means nothing to the file's owner, so this finds its node."""
    try:
        yield
    except ArchspecError:
        interpreter.blame_nodes()
        for step in trace_model(interpreter, interpreter.interface.shapes, training=False).refused:
            place = step.calls[1].kind if len(step.calls) > 1 else "its output"
            raise ArchspecError(f"{place} needs {step.refusal}, which a spec cannot express") from None
        raise


def _import_nodes(model: OnnxModel, path: Path, input: InputShapes) -> Imported:
    interpreter = _interpreter(model, input)
    interface = interpreter.interface
    _refuse_too_large(interpreter)
    notes = _interface_notes(interface, input)

    node_check = NodeCheck(model, interpreter)
    node_check.at_own_size()
    other_shapes, one_size_reason = node_check.at_another_size()
    ranks = node_check.ranks
    del node_check  # It holds a second set of weights.

    def import_and_check() -> tuple[Imported, SpecCheck]:
        with _naming_nodes(interpreter):
            name, one_size = legal_name(path.stem), bool(one_size_reason)
            imported = checked_spec(interpreter, interface.shapes, name, path.name, one_size)
        if ranks or model.precision == torch.bfloat16:  # The runtime cannot hand out a file's output of that type.
            session = RuntimeSession(with_torch_rounding(model, ranks), interface, model.outputs)
        else:
            session = RuntimeSession(model, interface)
        return imported, SpecCheck(session, model.precision, imported.expansion.graph, imported.state)

    imported, check = import_and_check()
    if other_shapes and check.takes(other_shapes):
        agreement = check.at(other_shapes)
        if not agreement.holds and not agreement.doubt:
            one_size_reason = "what it does depends on the size"
            imported, check = import_and_check()
    if ranks:
        notes.append(_ROUNDING_NOTE)
    if other_shapes and not check.takes(other_shapes):
        note = f"the file takes {_shown(other_shapes)} too, and the spec does not"
        notes.append(f"{note}: {one_size_reason}" if one_size_reason else note)
    return _with_verdict(imported, check, notes)


def _with_verdict(imported: Imported, check: SpecCheck, notes: list[str]) -> Imported:
    agreement = check.at(check.interface.own_shapes)
    if agreement.doubt:  # With all weights equal, or none trained, the file's outputs may be little but rounding.
        note = f"only the checks on random weights count, since on the file's own {agreement.doubt}"
        return replace(imported, notes=(*notes, note))
    if not agreement.holds:
        raise ArchspecError(f"its spec's outputs differ from ONNX Runtime's by {agreement.error:.0e}")
    return replace(imported, notes=tuple(notes), error=agreement.error)


def _refuse_too_large(interpreter: OnnxInterpreter) -> None:
    if interpreter.values_per_sample <= _MOST_VALUES:
        return
    interface = interpreter.interface
    message = f"a sample of {_shown(interface.own_shapes)} makes over {_MOST_VALUES:,} values, too many to check"
    raise ArchspecError(f"{message}; give a smaller {argument('input')}" if interface.is_dynamic else message)


def _interface_notes(interface: Interface, input: InputShapes) -> list[str]:
    notes = []
    if interface.channels_last:
        notes.append(f"the file has its channels last, and the spec has them first: {_shown(interface.own_shapes)}")
    if interface.is_dynamic and input is None:
        notes.append(_chosen_size_note(interface))
    return notes


def _chosen_size_note(interface: Interface) -> str:
    return f"the file leaves sizes open, so {_shown(interface.own_shapes)} was taken; {argument('input')} sets others"


def _shown(shapes: list[Shape]) -> str:
    return " and ".join(map(show_shape, shapes))
