"""numpy's .npz archives: pictures, signals, volumes or vectors, with any targets."""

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
from archspec.data.decoding import naming
from archspec.data.listing import SPLIT_WORDS, split_named
from archspec.data.readers.layout import Layout, Part, Wanted
from archspec.diagnostics import ArchspecError

_INPUTS = ("x", "images", "image", "imgs", "data", "inputs", "input", "signals", "volumes", "features")
_TARGETS = ("y", "labels", "label", "targets", "target", "masks", "mask")
_NAMES = ("classes", "class_names", "label_names", "target_names")
_TARGET = "the targets"
_MEMORY_BYTES = 2**28  # A larger array stays on disk.


def read_npz(paths: Sequence[Path], wanted: Wanted) -> Layout:
    """One file, or one for each split."""
    parts: dict[str, Part] = {}
    names: list[str] = []
    masks = False
    for path in paths:
        if not zipfile.is_zipfile(path):
            raise ArchspecError(f"{path} is cut short, or not an .npz file")
        with naming(path), zipfile.ZipFile(path) as archive:
            keys = [name.removesuffix(".npy") for name in archive.namelist()]
            default = (split_named(path.stem) if len(paths) > 1 else None) or "train"
            for split, own in _find_keys(path, keys, wanted, default).items():
                if split in parts:
                    raise ArchspecError(f"both {path} and {parts[split].places[0]} could be the {split} split")
                *inputs, targets = (_read_array(path, archive, key) for key in own)
                parts[split] = Part(inputs, targets, [f"{path}: `{key}`" for key in own])
                masks |= "mask" in own[-1].lower()
            for key in set(_NAMES) & set(keys):
                names = _read_array(path, archive, key)[:].astype(str).ravel().tolist()
    return Layout(parts, names, "segmentation" if masks and wanted.task is None else None)


def _find_keys(path: Path, keys: list[str], wanted: Wanted, default: str) -> dict[str, list[str]]:
    """Each split's keys of inputs and targets: `x_train` as Keras has it, `train_images` as MedMNIST, or plain `x`."""
    roles = dict.fromkeys(_TARGETS, _TARGET)
    if len(wanted.inputs) == 1:
        roles |= dict.fromkeys(_INPUTS, next(iter(wanted.inputs)))
    else:
        first = 0 if any(re.search(r"x_?0", key.lower()) for key in keys) else 1
        roles |= {f"x{gap}{first + at}": name for at, name in enumerate(wanted.inputs) for gap in ("", "_")}
    roles |= {name.lower(): name for name in wanted.inputs if len(wanted.inputs) > 1 or name.lower() not in roles}
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        parts = re.split(r"[-_ ]|(?<=[a-z])(?=[A-Z])", key)
        splits = [SPLIT_WORDS[part.lower()] for part in parts if part.lower() in SPLIT_WORDS]
        if role := roles.get("_".join(part.lower() for part in parts if part.lower() not in SPLIT_WORDS)):
            split = splits[0] if splits else default
            if (other := found.setdefault(split, {}).setdefault(role, key)) != key:
                what = "labels" if role == _TARGET else "samples"
                raise ArchspecError(f"{path}: both `{other}` and `{key}` could be the {split} {what}")
    needed = [*wanted.inputs, _TARGET]
    if not found or any(len(own) < len(needed) for own in found.values()):
        inputs = "`x`" if len(wanted.inputs) == 1 else ", ".join(f"`{name}`" for name in wanted.inputs)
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
