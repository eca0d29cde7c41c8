"""numpy's .npz archives: images, signals, volumes or vectors, with any targets."""

import os
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy
from numpy.lib import format as npy

from archspec.data.arrays import OnDisk, Stacked
from archspec.data.names import SPLIT_WORDS, split_named
from archspec.data.problems import naming
from archspec.data.readers.layout import FoundSplit, Layout, Wanted
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError, quoted

_INPUTS = ("x", "images", "image", "imgs", "data", "inputs", "input", "signals", "volumes", "features", "ids", "tokens")
_TARGETS = ("y", "labels", "label", "targets", "target", "masks", "mask")
_NAMES = ("classes", "class_names", "label_names", "target_names")
_TARGET = "the targets"
_MEMORY_BYTES = 2**28  # A larger array stays on disk.


def read_npz(paths: Sequence[Path], wanted: Wanted) -> Layout:
    """Read one file, or one for each split."""
    parts: dict[str, FoundSplit] = {}
    names: list[str] = []
    holds_masks = False
    for path in paths:
        if not zipfile.is_zipfile(path):
            raise ArchspecError(f"{path} is cut short, or not an .npz file")
        default = (split_named(path.stem) if len(paths) > 1 else None) or "train"
        with naming(path), zipfile.ZipFile(path) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            for split, own in _keys_by_split(path, keys, wanted, default).items():
                if split in parts:
                    raise ArchspecError(f"both {path} and {parts[split].inputs[0].place} could be the {split} split")
                *inputs, targets = (SampleSource(_read_array(path, archive, key), f"{path}: `{key}`") for key in own)
                parts[split] = FoundSplit(inputs, targets)
                holds_masks |= "mask" in own[-1].lower()
            for key in set(_NAMES) & set(keys):
                names = _read_array(path, archive, key)[:].astype(str).ravel().tolist()
    return Layout(parts, names, "segmentation" if holds_masks else None, "its targets are called masks")


def _roles(keys: list[str], inputs: list[str]) -> dict[str, str]:
    """Give the input, or `_TARGET`, that each key means once its split's name is taken out."""
    roles = dict.fromkeys(_TARGETS, _TARGET)
    if len(inputs) == 1:
        return {inputs[0].lower(): inputs[0]} | roles | dict.fromkeys(_INPUTS, inputs[0])
    first = 0 if any(re.search(r"x_?0", key.lower()) for key in keys) else 1
    for number, name in enumerate(inputs, first):
        roles |= {f"x{number}": name, f"x_{number}": name}
    return roles | {name.lower(): name for name in inputs}


def _split_and_rest(key: str) -> tuple[str | None, str]:
    """Take `x_train` as Keras has it, or `train_images` as MedMNIST does, apart."""
    parts = [part.lower() for part in re.split(r"[-_ ]|(?<=[a-z])(?=[A-Z])", key)]
    split = next((SPLIT_WORDS[part] for part in parts if part in SPLIT_WORDS), None)
    return split, "_".join(part for part in parts if part not in SPLIT_WORDS)


def _keys_by_split(path: Path, keys: list[str], wanted: Wanted, default: str) -> dict[str, list[str]]:
    """Give each split's keys: those of the inputs, and then that of the targets."""
    roles = _roles(keys, list(wanted.inputs))
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        named, rest = _split_and_rest(key)
        if rest not in roles:
            continue
        split, role = named or default, roles[rest]
        other = found.setdefault(split, {}).setdefault(role, key)
        if other != key:
            what = "labels" if role == _TARGET else "samples"
            raise ArchspecError(f"{path}: both `{other}` and `{key}` could be the {split} {what}")
    needed = [*wanted.inputs, _TARGET]
    if not found or any(len(own) < len(needed) for own in found.values()):
        inputs = "`x`" if len(wanted.inputs) == 1 else ", ".join(map(quoted, wanted.inputs))
        raise ArchspecError(
            f"{path} holds {', '.join(keys[:12]) or 'no arrays'}; "
            f"it needs {inputs} and `y`, alone or with a split's name, as in `y_train`, `y_val` and `y_test`"
        )
    return {split: [own[role] for role in needed] for split, own in found.items()}


def _read_array(path: Path, archive: zipfile.ZipFile, key: str) -> Stacked:
    member = archive.getinfo(f"{key}.npy")
    with archive.open(member) as stream:
        if member.file_size <= _MEMORY_BYTES:
            return numpy.atleast_1d(npy.read_array(stream, allow_pickle=False))
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = header(stream)
        if dtype.hasobject:
            raise ValueError(f"`{key}` holds Python objects")
        if member.compress_type == zipfile.ZIP_STORED:
            return OnDisk(path.absolute(), _start_of(path, member) + stream.tell(), shape, dtype, fortran)
        handle, name = tempfile.mkstemp(prefix="archspec-", suffix=".bin")
        array = OnDisk(Path(name), 0, shape, dtype, fortran)
        weakref.finalize(array, array.path.unlink, missing_ok=True)
        with os.fdopen(handle, "wb") as unpacked:
            shutil.copyfileobj(stream, unpacked)
        return array


def _start_of(path: Path, member: zipfile.ZipInfo) -> int:
    """A member's bytes follow its local header: 30 bytes that end in the lengths of two more fields."""
    lengths = numpy.fromfile(path, "<u2", 2, offset=member.header_offset + 26)
    return member.header_offset + 30 + int(lengths.sum())
