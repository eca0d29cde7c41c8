"""Finds and reads spec files, the user's and the bundled ones."""

import json
import os
import re
import zlib
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml

from archspec.diagnostics import Position, Source, closest, correction, error, quoted
from archspec.files import is_run
from archspec.language.spec import limits

SUFFIXES = (".yaml", ".yml", ".json")
IN_A_RUN = "spec.yaml"  # A run folder stands for its spec.
_MODEL_SUFFIXES = (".safetensors", ".pth", ".pt", ".pt2", ".onnx")
_SEAL = "# While this file is unchanged, parts of it may be without effect. Checksum: "

_ESCAPES = re.compile(r"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")

_PACKAGE = Path(__file__).parents[2]
# A wheel holds the specs inside the package; a checkout keeps them at the top, where users look for them.
BUNDLED = _PACKAGE / "specs" if (_PACKAGE / "specs").is_dir() else _PACKAGE.parent / "specs"


class _Decoder(yaml.reader.Reader):
    """Decodes UTF-8 and UTF-16 as YAML prescribes. Control characters are left to the parser, which locates them."""

    def check_printable(self, data: str) -> None:
        pass


def is_bundled(source: Source) -> bool:
    return source.name.startswith(f"{BUNDLED}{os.sep}")


@cache
def bundled_specs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.yaml"))}


@cache
def bundled_patches() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("patches/*.yaml"))}


def locate(name: str, folder: Path, position: Position, unsaved: Container[Path] = ()) -> Path:
    """The file that a path from `folder`, or the name of a bundled spec or patch, stands for."""
    bundled, patches = bundled_specs(), bundled_patches()
    if name in bundled:
        return bundled[name]
    candidates = [folder / name, *(folder / f"{name}{suffix}" for suffix in SUFFIXES), folder / name / IN_A_RUN]
    if name in patches:  # A file of the user's own comes first, unless it is the one that names the patch.
        candidates = [*(each for each in candidates if each != Path(position.source.name)), patches[name]]
    # Unlike pathlib's, these tests do not raise for a name that is too long or a folder that cannot be read.
    for candidate in candidates:
        if os.path.isfile(candidate) or Path(os.path.normpath(candidate)) in unsaved:  # noqa: PTH113
            return candidate
    if os.path.exists(candidates[0]):  # noqa: PTH110
        raise error(position, f"{quoted(name)} is not a regular file, so it cannot be a spec")
    match = closest(Path(name).stem, bundled | patches)
    hint = "`archspec list` shows the bundled specs"
    if match:
        hint = correction(name, match, f"did you mean the bundled `{match}`?")
    raise error(position, f"no such file or bundled spec: {quoted(name)}", hint)


def read_file(path: Path, position: Position) -> Source:
    """An error points to `position` if the file cannot be opened."""
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as failure:
        raise error(position, f"cannot read {path}: {failure.strerror}") from None
    if len(data) > limits.FILE_BYTES:
        raise limits.exceeded(Position(Source(str(path), "")), "1 MB for a file")
    try:
        text = _Decoder(data).prefix(len(data)).removesuffix("\0")
    except yaml.reader.ReaderError as failure:
        line = data.count(b"\n", 0, failure.position) + 1
        raise error(Position(Source(str(path), ""), line), "this file is not UTF-8 text", "save it as UTF-8") from None
    return file_spec(text, path)


def file_spec(text: str, path: Path) -> Source:
    """The file at `path`, which holds this text on disk or in an editor."""
    is_stored = path.name == IN_A_RUN and is_run(path.parent)
    return replace(text_spec(text, str(path), is_stored), path=path)


def _join_surrogates(escape: re.Match[str]) -> str:
    """JSON escapes an emoji as two halves, which YAML only takes as one."""
    if escape[1] is None:
        return escape[0]
    character = json.loads(f'"{escape[1]}"')
    return rf"\U{ord(character):08X}"


def sealed(text: str) -> str:
    """The text with a last line by which it counts as stored, wherever it is taken, until somebody changes it."""
    return f"{text}{_SEAL}{zlib.crc32(text.encode()):08x}\n"


def _is_sealed(text: str) -> bool:
    text = text.replace("\r\n", "\n")
    return _SEAL in text and sealed(text.rpartition(_SEAL)[0]) == text


def open_spec(spec: str | os.PathLike[str]) -> Source:
    """A spec as a user names it."""
    name = os.fspath(spec)
    position = Position(Source(name, ""))
    if name.lower().endswith(_MODEL_SUFFIXES):
        hint = "name a spec or a run folder here; weights go after `--weights`"
        if name.lower().endswith(".pt"):
            hint += ", and `archspec import` converts a checkpoint of Ultralytics"
        raise error(position, "this is not a spec", hint)
    return read_file(locate(name, Path(), position), position)


def open_parent(name: str, position: Position, unsaved: Mapping[Path, str]) -> Source:
    """A spec as `extends` names it, from the folder of the file in which the name is written."""
    # A backslash is how Windows users write the path, and the spec should work wherever it is taken.
    path = locate(name.replace("\\", "/"), Path(position.source.name).parent, position, unsaved)
    if path.suffix.lower() not in SUFFIXES:
        raise error(position, f"{quoted(name)} is not a spec: its name must end in .yaml, .yml or .json")
    if (text := unsaved.get(path.resolve())) is not None:
        return file_spec(text, path)
    return read_file(path, position)


def text_spec(text: str, name: str, stored: bool = False) -> Source:
    if len(text) > limits.FILE_BYTES:
        raise limits.exceeded(Position(Source(name, "")), "1 MB for a file")
    text = text.removeprefix("\ufeff")
    return Source(name, _ESCAPES.sub(_join_surrogates, text), stored=stored or _is_sealed(text))
