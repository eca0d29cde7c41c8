"""CIFAR-10 and CIFAR-100: the Python or the binary version, as an archive or unpacked."""

import io
import pickle
import re
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy

from archspec.data.arrays import Array
from archspec.data.readers.layout import Layout, labelled_arrays
from archspec.diagnostics import ArchspecError

_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_NAMES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt")
_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")
_PIXELS = 3 * 32 * 32


def find_cifar(path: Path) -> Path | None:
    """Give the archive or unpacked folder that `path` is or holds."""
    if path.is_file():
        return path if path.name.lower().endswith(_ARCHIVE_SUFFIXES) else None
    if _is_unpacked(path):
        return path
    candidates = sorted(path.glob("cifar-10*"))
    found = [entry for entry in candidates if _is_unpacked(entry) or entry.name.endswith(_ARCHIVE_SUFFIXES)]
    if len({entry.name.startswith("cifar-100") for entry in found}) > 1:
        raise ArchspecError(f"{path} holds both CIFAR-10 and CIFAR-100; name one, such as {found[0]}")
    return found[0] if found else None


def _is_unpacked(path: Path) -> bool:
    return path.is_dir() and any(_BATCH.fullmatch(file.name) and file.is_file() for file in path.iterdir())


def read_cifar(path: Path) -> Layout:
    batches: dict[str, list[tuple[Array, Array]]] = {}
    names: list[str] = []
    for name, data in sorted(_files(path).items()):
        try:
            if name in _NAMES:
                names = _class_names(name, data)
            else:
                batches.setdefault("test" if name.startswith("test") else "train", []).append(_batch(name, data))
        except Exception as failure:  # Unpickling can raise anything.
            raise ArchspecError(f"{path}: {name} is damaged or not a CIFAR file ({failure})") from None
    if not batches:
        raise ArchspecError(f"{path} is not a CIFAR archive; if it holds images, unpack it and name the folder")
    splits = {}
    for split, parts in batches.items():
        images, labels = zip(*parts, strict=True)
        splits[split] = (numpy.concatenate(images), numpy.concatenate(labels))
    return labelled_arrays(str(path), splits, names, "CIFAR")


def _files(path: Path) -> dict[str, bytes]:
    """Read the files that matter, by name. Nothing is unpacked to disk."""

    def wanted(name: str) -> bool:
        return name in _NAMES or bool(_BATCH.fullmatch(name))

    if path.is_dir():
        return {file.name: file.read_bytes() for file in path.iterdir() if wanted(file.name) and file.is_file()}
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if wanted(name) and member.isfile() and (stream := archive.extractfile(member)):
                    contents[name] = stream.read()
    except (tarfile.TarError, EOFError, zlib.error):
        raise ArchspecError(f"{path} is cut short, damaged, or not a tar archive") from None
    return contents


def _batch(name: str, data: bytes) -> tuple[Array, Array]:
    if name.endswith(".bin"):
        label_bytes = 1 if "batch" in name else 2  # CIFAR-100 has a coarse label before the fine one.
        records = numpy.frombuffer(data, numpy.uint8).reshape(-1, label_bytes + _PIXELS)
        pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1]
    else:
        entries = _unpickle(data)
        pixels, labels = entries["data"], entries["fine_labels" if "fine_labels" in entries else "labels"]
    return numpy.asarray(pixels, numpy.uint8).reshape(-1, 3, 32, 32), numpy.asarray(labels, numpy.int64)


def _class_names(name: str, data: bytes) -> list[str]:
    if name.endswith(".txt"):
        return data.decode().split()
    entries = _unpickle(data)
    return list(map(_text, entries["fine_label_names" if "fine_label_names" in entries else "label_names"]))


def _unpickle(data: bytes) -> dict[str, Any]:
    entries = _ArrayUnpickler(io.BytesIO(data), encoding="latin1").load()
    return {_text(key): value for key, value in entries.items()}


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class _ArrayUnpickler(pickle.Unpickler):
    """Like torch's `weights_only`, for files that torch did not write: builds plain values and arrays, and no more."""

    ALLOWED = frozenset(
        {
            "_codecs.encode",
            "numpy.dtype",
            "numpy.ndarray",
            "numpy.core.multiarray._reconstruct",
            "numpy._core.multiarray._reconstruct",
            "numpy.core.numeric._frombuffer",
            "numpy._core.numeric._frombuffer",
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)
