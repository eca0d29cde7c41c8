"""Finds the model that a text such as `timm:resnet18`, `net.py:Net` or `net.onnx` names, and imports it."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.files import check_replaceable
from archspec.graph.graph import Graph
from archspec.importers import ultralytics
from archspec.importers.libraries import LIBRARIES, LibraryModel, library_model
from archspec.importers.pipeline import Imported, import_module
from archspec.importers.python_file import user_model
from archspec.importers.transfer import Carried, carry_checked
from archspec.language.expand import Expansion
from archspec.ops.base import Shape
from archspec.weights import open_weights, save_weights
from archspec.weights.checkpoints import load_checkpoint, read_checkpoint

Shapes = Shape | Mapping[str, Shape] | None
Kind = Literal["library", "python", "file"]

FORMS = "timm:NAME, torchvision:NAME, hf:NAME, FILE.py:CLASS, FILE.onnx, or Ultralytics' FILE.yaml or FILE.pt"
_FILE_SUFFIXES = (".onnx", *ultralytics.SUFFIXES)  # Of the files that hold a whole model.
_PYTHON = re.compile(r"(.+\.py)(?::(.*))?", re.IGNORECASE | re.DOTALL)
_HEADER = 2**22  # A weights file starts with its spec.


@dataclass(frozen=True)
class ModelSource:
    """Where a model comes from, with the options that say which weights it gets."""

    text: str
    arguments: Mapping[str, object] = field(default_factory=dict)  # For the constructor in a Python file.
    checkpoint: Path | None = None
    transform_input: bool = True
    patches: Sequence[Path] = ()  # They hold blocks for the unknown modules of an Ultralytics model.

    def __post_init__(self) -> None:
        if self.arguments and self.kind != "python":
            raise ArchspecError(f"only a model in a Python file, as in net.py:Net, takes {argument('arguments')}")
        if self.patches and not self.is_ultralytics:
            raise ArchspecError(f"only an Ultralytics model takes {argument('patches')}")
        if self.checkpoint and self.kind == "file" and not self.is_ultralytics:
            raise ArchspecError(f"an ONNX file holds its own weights, so it takes no {argument('checkpoint')}")

    @property
    def is_ultralytics(self) -> bool:
        return self.kind == "file" and self.text.strip().lower().endswith(ultralytics.SUFFIXES)

    @property
    def kind(self) -> Kind:
        """The ending goes first, so that a file called `a.py:x.onnx` is read, and `a.py` is not run."""
        text = self.text.strip()
        is_library = text.partition(":")[0].lower() in LIBRARIES
        if text.lower().endswith(_FILE_SUFFIXES) and (not is_library or Path(text).is_file()):
            return "file"
        if is_library:
            return "library"
        if _PYTHON.fullmatch(text):
            return "python"
        raise ArchspecError(f"{quoted(text)} names no model: write {FORMS}")

    @property
    def path(self) -> Path | None:
        """The file that is read or run."""
        text = self.text.strip()
        python = _PYTHON.fullmatch(text)
        if self.kind == "library":
            return None
        return Path(python[1] if python and self.kind == "python" else text).expanduser()

    @property
    def origin(self) -> str:
        """What a spec says of its source: no folder, which may be private."""
        text = self.text.strip()
        if self.kind != "library":
            return Path(text).name
        library, _, name = text.partition(":")
        folder = Path(name.strip()).expanduser()
        return f"{library}:{folder.resolve().name}" if library.lower() == "hf" and folder.is_dir() else text


def import_source(source: ModelSource, input: Shapes = None, pretrained: bool = False) -> Imported:
    if source.kind == "file":
        return _import_file(source, input, pretrained)
    if input is None and source.kind == "python" and _class_name(source):
        raise _no_input()
    with _opened(source, pretrained) as opened:
        shape = input or opened.input
        if shape is None:
            raise _no_input()
        imported = import_module(opened.model, shape, opened.name, source.origin)
    notes = (*opened.notes, *imported.notes) if pretrained or source.checkpoint else imported.notes
    preprocessing = opened.preprocessing_for(imported.expansion.graph)
    return replace(imported, notes=notes, preprocessing=preprocessing, classes=opened.classes, task=opened.task)


def write_weights(expansion: Expansion, source: ModelSource, path: Path, force: bool = False) -> Carried:
    """Writes a model's weights for a spec that computes the same."""
    if not force and not _holds_weights_for(
        path, expansion
    ):  # Before the download, since it could not come out the same.
        check_replaceable(path)
    graph = expansion.graph
    with _opened(source, pretrained=True) as opened:
        _check_channels(opened, graph)
        carried = carry_checked(opened.model, graph, own_weights=True)
    fresh = build_module(graph, max_parameters=None).state_dict() if carried.missing else {}
    preprocessing = opened.preprocessing_for(graph)
    save_weights(path, fresh | carried.state, expansion, preprocessing, opened.classes, opened.task, force)
    return replace(carried, assumed=(*opened.notes, *carried.assumed), classes=opened.classes)


def refuse_other_work(path: Path, source: ModelSource) -> None:
    """Refuses at once a file that an import of `source` could not replace, since it would not come out the same."""
    names_source = source.kind != "file" or source.is_ultralytics  # The spec in our own ONNX export does not.
    if path.is_file() and names_source:
        with path.open("rb") as stream:
            if f"Imported from {source.origin}.".encode() not in stream.read(_HEADER):
                check_replaceable(path)


def _import_file(source: ModelSource, input: Shapes, pretrained: bool) -> Imported:
    assert source.path is not None
    if source.is_ultralytics:
        return ultralytics.import_file(source.path, input, source.patches, pretrained, source.checkpoint)

    from archspec.importers.onnx.pipeline import import_onnx  # Here, because it needs the `onnx` extra.

    return import_onnx(source.path, input)


@contextmanager
def _opened(source: ModelSource, pretrained: bool) -> Iterator[LibraryModel]:
    """Any source as a PyTorch model."""
    if source.kind == "library":
        yield library_model(source.text, pretrained, source.checkpoint, source.transform_input)
    elif source.kind == "file":
        yield _as_model(_import_file(source, None, pretrained))
    else:
        assert source.path is not None
        name = _class_name(source)
        stored = read_checkpoint(source.checkpoint) if source.checkpoint else None
        # What the user's code prints must not end up in a spec that is printed.
        with redirect_stdout(sys.stderr), user_model(source.path, name, source.arguments) as model:
            notes: tuple[str, ...] = ()
            if stored:
                state, notes = stored.weights_of(model, name)
                load_checkpoint(model, state, stored.source, name)
            yield LibraryModel(name, model, notes=notes)


def _as_model(imported: Imported) -> LibraryModel:
    graph = imported.expansion.graph
    module = build_module(graph, "cpu", max_parameters=None)
    module.load_state_dict(imported.state)
    classes = tuple(imported.classes) if imported.classes else None
    return LibraryModel(graph.name, module, graph.inputs[0].shape, imported.preprocessing, classes, task=imported.task)


def _class_name(source: ModelSource) -> str:
    python = _PYTHON.fullmatch(source.text.strip())
    if python is None or not python[2]:
        raise ArchspecError(f"say which class or function of {source.path} gives the model, as in {source.path}:Net")
    return python[2]


def _no_input() -> ArchspecError:
    return ArchspecError(f"give the shape of one sample, as in {argument('input', '3,224,224')}")


def _check_channels(opened: LibraryModel, graph: Graph) -> None:
    channels, *sizes = graph.inputs[0].shape
    if opened.input and opened.input[0] != channels and not graph.id_counts:
        fix = argument("input", ",".join(map(str, (opened.input[0], *sizes))))
        raise ArchspecError(
            f"the weights are for {opened.input[0]} input channels, but {graph.name} has {channels}: add {fix}"
        )


def _holds_weights_for(path: Path, expansion: Expansion) -> bool:
    try:
        return open_weights(path).spec == expansion.text()
    except ArchspecError:
        return False
