"""Writes a network in the format of a file's suffix, and keeps the file only if it computes what the module does."""

import functools
import hashlib
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.exporters.program_file import write_program
from archspec.exporters.python_file import write_python
from archspec.files import check_replaceable, replacing
from archspec.graph.graph import Graph
from archspec.tasks.record import TaskRecord
from archspec.verification import Agreement, Specimen, full_precision, least_favourable
from archspec.weights.file import misfit

METADATA_VERSION = 1

# Writes the file with the metadata that it can hold, runs it, and gives its checks by their descriptions.
_Writer = Callable[[Graph, nn.Module, Path, Mapping[str, str]], dict[str, Agreement]]


@dataclass(frozen=True)
class Export:
    """A file that was written, and its comparisons with the module, all of which held."""

    path: Path
    comparisons: dict[str, Agreement]
    weights: Path | None = None  # A file that was written beside Python, for it to load.

    @property
    def agreement(self) -> Agreement:
        return least_favourable(self.comparisons.values())

    def __str__(self) -> str:
        return f"{self.path}, which gives the module's outputs {self.agreement}"


def is_python(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def check_target(path: Path, force: bool = False, trained: nn.Module | None = None) -> None:
    """Refuse, before any long work, a file that cannot be written here, with the weights of `trained` if given."""
    _writer(path)
    if not force and path.is_file():
        check_replaceable(path, _weights_digest(trained))


def _weights_digest(trained: nn.Module | None) -> str:
    if trained is None:
        return ""
    digest = hashlib.sha256()
    for tensor in trained.state_dict().values():
        digest.update(tensor.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()


def export(
    graph: Graph,
    model: nn.Module,
    path: Path,
    *,
    spec: str | None = None,
    preprocessing: Preprocessing | None = None,
    classes: Sequence[str] | None = None,
    task: TaskRecord | None = None,
    force: bool = False,
    is_trained: bool = True,
    random: Specimen | None = None,
) -> Export:
    """`model` was compiled from `graph`, and is left as it is. A file with weights also holds the other four.

    Weights that are not `is_trained` are a fresh initialisation, which a later export may replace. `random` is
    for `write_python`.
    """
    state = model.state_dict()
    if any(tensor.is_meta for tensor in state.values()):
        raise ArchspecError("a model on the meta device cannot be run, so it cannot be exported")
    if reason := misfit(state, graph):
        raise ArchspecError(f"cannot write {path}: the model was not compiled from {graph.name}: {reason}")
    write = _writer(path)
    trained = model if is_trained and write is not write_python else None
    if write is write_python:
        write = functools.partial(write_python, random=random)
    check_target(path, force, trained)
    metadata = {
        "format_version": str(METADATA_VERSION),
        "spec": spec,
        "preprocessing": preprocessing and preprocessing.model_dump_json(),
        "task": task and task.model_dump_json(),
        "classes": classes and json.dumps([str(name) for name in classes]),
    }
    weights = _weights_digest(trained)
    with replacing(path, force, weights=weights) as temporary, torch.random.fork_rng(devices=[]), _quiet():
        checks = write(graph, model, temporary, {key: str(text) for key, text in metadata.items() if text})
        for description, agreement in checks.items():
            if not agreement.holds:
                raise ArchspecError(
                    f"{path} was not written: {description}, its outputs differ from the module's by "
                    f"{agreement.error:.1e}, where rounding explains {agreement.allowed:.0e}"
                )
    return Export(path, checks)


def _writer(path: Path) -> _Writer:
    match path.suffix.lower():
        case ".py":
            return write_python
        case ".pt2":
            return write_program
        case ".onnx":
            from archspec.exporters.onnx_file import write_onnx  # It needs an extra.

            return write_onnx
    raise ArchspecError(f"cannot tell the format of {path}: end its name in .py, .onnx or .pt2")


@contextmanager
def _quiet() -> Iterator[None]:
    """torch's exporter talks of its own internals. Whatever matters shows in an exception or in a check."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), full_precision(), torch.no_grad():
            yield
    finally:
        logging.disable(before)
