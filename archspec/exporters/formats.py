"""Writes a network in the format of a file's suffix, and keeps the file only if it computes what the module does."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.exporters.onnx_file import require_onnx, write_onnx
from archspec.exporters.program_file import write_program
from archspec.exporters.python_file import write_python
from archspec.files import replacing
from archspec.graph.graph import Graph
from archspec.verification import Agreement, least_favourable

# Each writes the file, runs it, and gives the comparisons that it made by their descriptions.
_WRITERS = {".py": write_python, ".onnx": write_onnx, ".pt2": write_program}


@dataclass(frozen=True)
class Proof:
    """A file that was written, and its comparisons with the module, all of which held."""

    path: Path
    comparisons: dict[str, Agreement]

    @property
    def agreement(self) -> Agreement:
        return least_favourable(self.comparisons.values())

    def __str__(self) -> str:
        return f"{self.path}, which gives the module's outputs {self.agreement}"


def check_format(path: Path) -> None:
    """Refuse, before any long work, a file that cannot be written here."""
    if path.suffix.lower() not in _WRITERS:
        raise ArchspecError(f"cannot tell the format of {path}: end its name in .py, .onnx or .pt2")
    if path.suffix.lower() == ".onnx":
        require_onnx()


def export(graph: Graph, model: nn.Module, path: Path) -> Proof:
    """`model` was compiled from `graph`, and is left as it is."""
    check_format(path)
    if any(tensor.is_meta for tensor in model.state_dict().values()):
        raise ArchspecError("a model on the meta device cannot be run, so it cannot be exported")
    with replacing(path) as temporary, torch.random.fork_rng(devices=[]), _quiet():
        comparisons = _WRITERS[path.suffix.lower()](graph, model, temporary)
        for description, agreement in comparisons.items():
            if not agreement.holds:
                raise ArchspecError(
                    f"{path} was not written: {description}, its outputs differ from the module's by "
                    f"{agreement.error:.1e}, where rounding explains {agreement.allowed:.0e}"
                )
    return Proof(path, comparisons)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters talk of their own internals. Whatever matters shows in an exception or in the comparison."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), torch.autocast("cpu", enabled=False):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
