"""Imports a model by where it is: in timm or torchvision, in a Python file, or in an ONNX file."""

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.files import check_replaceable
from archspec.importers import ultralytics
from archspec.importers.pipeline import Imported, import_module
from archspec.importers.pytorch.libraries import library_model
from archspec.importers.pytorch.user_models import user_model
from archspec.ops.base import Shape
from archspec.weights.checkpoints import load_checkpoint, read_checkpoint

Shapes = Shape | Mapping[str, Shape] | None

_PYTHON = re.compile(r"(.+\.py)(?::(.*))?", re.IGNORECASE | re.DOTALL)
_HEADER = 2**22  # A weights file starts with its spec.


def import_source(
    source: str,
    input: Shapes = None,
    arguments: Mapping[str, object] | None = None,
    pretrained: bool = False,
    checkpoint: Path | None = None,
    transform_input: bool = True,
    patches: Sequence[Path] = (),
) -> Imported:
    """`source` is `timm:NAME`, `torchvision:NAME`, `FILE.py:NAME`, `FILE.onnx`, or a YAML or `.pt` of Ultralytics.

    `arguments` are a constructor's. `patches` hold blocks for the modules of an Ultralytics model.
    """
    source, python = source.strip(), _PYTHON.fullmatch(source.strip())
    if arguments and not python:
        raise ArchspecError(f"only a model in a Python file, as in net.py:Net, takes {argument('arguments')}")
    if source.lower().endswith(ultralytics.SUFFIXES):
        return ultralytics.import_file(Path(source).expanduser(), input, patches, pretrained, checkpoint)
    if patches:
        raise ArchspecError(f"only an Ultralytics model takes {argument('patches')}")
    if python:
        return _from_python(Path(python[1]).expanduser(), python[2], input, arguments or {}, checkpoint)
    if source.lower().endswith(".onnx"):
        from archspec.importers.onnx import import_onnx  # Here, because it needs the `onnx` extra.

        if checkpoint:
            raise ArchspecError(f"an ONNX file holds its own weights, so it takes no {argument('checkpoint')}")
        return import_onnx(Path(source).expanduser(), input)
    if source.partition(":")[0].lower() not in ("timm", "torchvision"):
        forms = "timm:NAME, torchvision:NAME, FILE.py:CLASS, FILE.onnx, or Ultralytics' FILE.yaml or FILE.pt"
        raise ArchspecError(f"{quoted(source)} names no model: write {forms}")
    library = library_model(source, pretrained, checkpoint, transform_input)
    imported = import_module(library.model, input or library.input, library.name, source)
    notes = (*(library.notes if pretrained or checkpoint else ()), *imported.notes)
    preprocessing = library.preprocessing_for(imported.expansion.graph)
    return replace(imported, notes=notes, preprocessing=preprocessing, classes=library.classes)


def _from_python(
    file: Path, name: str | None, input: Shapes, arguments: Mapping[str, object], checkpoint: Path | None
) -> Imported:
    if not name:
        raise ArchspecError(f"say which class or function of {file} gives the model, as in {file}:Net")
    if input is None:
        raise ArchspecError(f"give the shape of one sample, as in {argument('input', '3,224,224')}")
    stored, notes = read_checkpoint(checkpoint) if checkpoint else None, tuple[str, ...]()
    # What the user's code prints must not end up in a spec that is printed.
    with redirect_stdout(sys.stderr), user_model(file, name, arguments) as model:
        if stored:
            state, notes = stored.weights_of(model, name)
            load_checkpoint(model, state, stored.source, name)
        imported = import_module(model, input, name, _origin(f"{file}:{name}"))
    return replace(imported, notes=(*notes, *imported.notes))


def _origin(source: str) -> str:
    """What a spec says of its source: no folder, which may be private."""
    return source.strip() if source.partition(":")[0].lower() in ("timm", "torchvision") else Path(source.strip()).name


def refuse_other_work(path: Path, source: str) -> None:
    """Refuses at once a file that an import of `source` could not replace, since it would not come out the same."""
    if path.is_file() and not source.lower().endswith(".onnx"):  # Our own export gives a spec that names no source.
        with path.open("rb") as stream:
            if f"Imported from {_origin(source)}.".encode() not in stream.read(_HEADER):
                check_replaceable(path)
