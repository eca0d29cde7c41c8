"""MNIST-style IDX files, gzipped or not."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy

from archspec.data.arrays import Array
from archspec.data.names import SPLIT_WORDS
from archspec.data.readers.layout import Layout, labelled_arrays
from archspec.diagnostics import ArchspecError

_NAME = re.compile(r"(?P<set>(?!\.).*?)(?P<split>train|t10k|test)-(?P<kind>images|labels)[-.]idx\d-ubyte(\.gz)?")
_UNSIGNED_BYTES = b"\0\0\x08"

# IDX files hold no class names, and these have MNIST's file names, so only the labels' checksums tell them apart.
_FASHION_CHECKSUMS = {0x2ED6E46A, 0x242BC73F}
_FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def find_idx(path: Path) -> dict[tuple[str, str], Path]:
    """Give, by split and kind, the IDX files in a folder, or all those of the set that a file belongs to."""
    named = _NAME.fullmatch(path.name)
    if path.is_file() and not named:
        return {}
    matches = _idx_files(path.parent if path.is_file() else path)
    if named:
        matches = {file: match for file, match in matches.items() if match["set"] == named["set"]}
    if len({match["set"] for match in matches.values()}) > 1:
        raise ArchspecError(f"{path} holds several sets of IDX files; name one by a file, such as {min(matches)}")
    return {(SPLIT_WORDS[match["split"]], match["kind"]): file for file, match in reversed(matches.items())}


def _idx_files(folder: Path) -> dict[Path, re.Match[str]]:
    # torchvision keeps them in raw/, and some archives unpack each into a folder of its own name.
    patterns = ("*-ubyte*", "raw/*-ubyte*", "*-ubyte/*-ubyte*")
    files = sorted(file for pattern in patterns for file in folder.glob(pattern))
    return {file: match for file in files if (match := _NAME.fullmatch(file.name)) and file.is_file()}


def read_idx(path: Path, files: dict[tuple[str, str], Path]) -> Layout:
    splits = {}
    for (split, kind), file in files.items():
        partner = "labels" if kind == "images" else "images"
        if (split, partner) not in files:
            raise ArchspecError(f"{file} has no file of {partner} beside it")
        if kind == "images":
            splits[split] = (_read_array(file, 3)[:, None], _read_array(files[split, partner], 1))
    fashion = any(zlib.crc32(labels.tobytes()) in _FASHION_CHECKSUMS for _, labels in splits.values())
    return labelled_arrays(str(path), splits, _FASHION_CLASSES.split(",") if fashion else (), "the IDX format")


def _read_array(file: Path, rank: int) -> Array:
    try:
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as failure:
        raise ArchspecError(f"cannot unpack {file}: {failure}") from None
    start = 4 + 4 * rank
    if data[:4] != _UNSIGNED_BYTES + bytes([rank]) or len(data) < start:
        raise ArchspecError(f"{file} is not an IDX file of bytes that holds {'labels' if rank == 1 else 'images'}")
    shape = numpy.frombuffer(data, ">u4", rank, 4).tolist()
    if len(data) - start != math.prod(shape):
        raise ArchspecError(f"{file} is damaged: it has {len(data) - start:,} values and promises {math.prod(shape):,}")
    return numpy.frombuffer(data, numpy.uint8, offset=start).reshape(shape).copy()
