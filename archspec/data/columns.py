"""One input or picture target of all the samples of a split, and what reading each once has found out."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy
from PIL import Image

from archspec.data.arrays import Array, OnDisk, Stacked, channels_first, chunks, digest, is_whole, to_tensor
from archspec.data.decoding import DEEP_WHITE, LARGE, MODES, Item, as_shown, decode, in_threads, naming, read_array
from archspec.data.listing import refuse
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.progress import Reporter

Items = Stacked | Sequence[Any]  # Rows of one array, or else paths, pictures or arrays.
Found = TypeVar("Found")

_SURVEY_SIZE = (128, 128)  # Large JPEGs are reduced as they are decoded, which still finds their faults.
_KEPT_PIXELS = 2**26  # Pictures so small that all of them come to less are decoded only once.


@dataclass(frozen=True, eq=False)
class Column:
    items: Items
    shape: Shape  # What the network takes or gives.
    digests: Array
    sizes: Array  # Each sample's own, without its channels.
    dtype: type  # What arrays are read as: uint8 or uint16 for pixels, else float32.
    pixels: bool  # Whether the values are those of pictures, which then run from 0 to 1.
    pictures: bool = False  # Whether the samples are pictures or their files, not arrays.
    deep: bool = False  # Whether they have over 8 bits.
    levels: bool = False  # Whether they are arrays that could hold levels of 16 bits, even if all are dark.
    decoded: dict[int, Image.Image] = dataclasses.field(default_factory=dict)

    @property
    def is_stacked(self) -> bool:
        return isinstance(self.items, numpy.ndarray | OnDisk)

    def rows(self, rows: Any) -> Array:
        """Of a stacked column, with their channels first."""
        return channels_first(numpy.asarray(self.items[rows]), self.shape).astype(self.dtype, copy=False)

    def item(self, row: int) -> Item:
        if row in self.decoded:
            return self.decoded[row]
        item: Item = self.items[row]
        if isinstance(item, Path) and len(self.shape) == 3 and not self.pictures:  # So that all are on one scale.
            with naming(item):
                item = read_array(item)
        return item.astype(self.dtype, copy=False) if isinstance(item, numpy.ndarray) else item


def name_of(items: Items, row: int, where: str) -> str:
    return str(items[row]) if isinstance(items, list) and isinstance(items[row], Path) else f"{where}, sample {row}"


class _Facts(NamedTuple):
    """About one sample, or one chunk of an array."""

    low: float
    high: float
    whole: bool
    dtype: Any
    is_picture: bool = False
    size: Shape = ()
    digest: int = 0
    kept: Image.Image | None = None


def survey(
    splits: Sequence[Items], places: Sequence[str], look: Callable[[Any], Found], reporter: Reporter
) -> list[list[Found]]:
    """What `look` finds in every item of each split. All that it fails on are named together."""

    def examine(items: Items, where: str, start: int) -> list[Found | ArchspecError]:
        results: list[Found | ArchspecError] = []
        for row in range(start, min(start + 8, len(items))):
            try:
                with naming(name_of(items, row, where)):
                    results.append(look(items[row]))
            except ArchspecError as failure:
                results.append(failure)
        return results

    # torchrun leaves each process one thread, though its share of the cores is idle until training starts.
    local = os.environ.get("LOCAL_WORLD_SIZE")
    threads, found = max(1, (os.cpu_count() or 1) // int(local)) if local else None, []
    for items, where in zip(splits, places, strict=True):
        starts, work = range(0, len(items), 8), functools.partial(examine, items, where)
        parts = in_threads(work, starts, threads) if isinstance(items, list) else map(work, starts)
        found.append(list(itertools.chain.from_iterable(reporter.track(parts, len(starts), "reading the data"))))
    refuse(
        [str(each) for split in found for each in split if isinstance(each, ArchspecError)], "samples are unreadable"
    )
    return [[each for each in split if not isinstance(each, ArchspecError)] for split in found]


def read_columns(splits: Sequence[Items], places: Sequence[str], shape: Shape, reporter: Reporter) -> list[Column]:
    """A column for each split, all on one scale. `places` name them in messages."""
    stacked = [isinstance(items, numpy.ndarray | OnDisk) for items in splits]
    most_pixels = _KEPT_PIXELS // sum(map(len, splits))
    singly = [() if is_stacked else items for items, is_stacked in zip(splits, stacked, strict=True)]
    facts = survey(singly, places, lambda item: _look_at(item, shape, most_pixels), reporter)
    for found, items, where in zip(facts, splits, places, strict=True):
        if isinstance(items, numpy.ndarray | OnDisk):
            found += _look_at_chunks(items, shape, where)
    scale = _scale([each for found in facts for each in found], shape)
    columns = []
    for found, items in zip(facts, splits, strict=True):
        if isinstance(items, numpy.ndarray | OnDisk):
            samples = (sample for chunk in chunks(items) for sample in _typed(channels_first(chunk, shape), scale))
            digests, sizes, kept = list(map(digest, samples)), [found[0].size] * len(items), {}
        else:
            digests, sizes = [each.digest for each in found], [each.size for each in found]
            kept = {row: each.kept for row, each in enumerate(found) if each.kept and isinstance(items, list)}
        arrays = numpy.array(digests, numpy.uint64), numpy.array(sizes, numpy.int64)
        columns.append(Column(items, shape, *arrays, **scale, decoded=kept))
    return columns


def _typed(array: Array, scale: dict[str, Any]) -> Array:
    return array.astype(scale["dtype"], copy=False)


def _scale(facts: Sequence[_Facts], shape: Shape) -> dict[str, Any]:
    """Arrays are pixels if they are whole up to 255, of 16 bits, or from 0 to 1."""
    low, high = min(each.low for each in facts), max(each.high for each in facts)
    types, pictures = {each.dtype for each in facts}, any(each.is_picture for each in facts)
    dtype: type = numpy.float32
    levels = False
    if len(shape) == 3 and types == {numpy.dtype(numpy.uint8)}:
        dtype = numpy.uint8
    elif len(shape) == 3 and not pictures and low >= 0 and all(each.whole for each in facts):
        dtype = numpy.uint8 if 1 < high <= 255 else numpy.uint16 if types == {numpy.dtype(numpy.uint16)} else dtype
        levels = 1 < high <= DEEP_WHITE
    if pictures:
        pixels = all(each.dtype == numpy.uint8 or 0 <= each.low <= each.high <= 1 for each in facts)
    else:
        pixels = len(shape) == 3 and (dtype != numpy.float32 or 0 <= low <= high <= 1)
    deep = dtype == numpy.uint16 or (pictures and dtype != numpy.uint8)
    return {"dtype": dtype, "pixels": pixels, "pictures": pictures, "deep": deep, "levels": levels}


def _look_at(item: Item, shape: Shape, most_pixels: int) -> _Facts:
    data, size, is_picture, _ = decode(item, shape, least=_SURVEY_SIZE)
    if not isinstance(data, Image.Image):
        if not numpy.isfinite(data).all():
            raise ValueError("it holds NaN or infinity")
        facts = _Facts(float(data.min()), float(data.max()), is_whole(data), data.dtype, is_picture, size)
        as_bytes = len(shape) == 3 and facts.whole and facts.low >= 0 and 1 < facts.high <= 255
        plain = data if data.dtype in (numpy.uint8, numpy.uint16) and len(shape) == 3 else data.astype(numpy.float32)
        return facts._replace(digest=digest(data.astype(numpy.uint8) if as_bytes else plain))
    if shape[0] not in MODES:
        as_shown(data, shape[0])
    translucent = data.has_transparency_data and data.convert("RGBA").getchannel("A").getextrema() != (255, 255)
    values = to_tensor(data.convert("RGBA" if translucent else "L" if data.mode == "L" else "RGB")).numpy()
    kept = data.copy() if math.prod(size) <= min(most_pixels, LARGE) else None
    return _Facts(0, 255, True, values.dtype, True, size, digest(values), kept)


def _look_at_chunks(array: Stacked, shape: Shape, where: str) -> Iterator[_Facts]:
    start = 0
    for chunk in chunks(array):
        with naming(where):
            chunk = channels_first(chunk, shape)
        low, high = float(chunk.min()), float(chunk.max())
        if not max(-low, high) <= float(numpy.finfo(numpy.float32).max) or math.isnan(high):
            first = start + numpy.argwhere(~(numpy.abs(chunk) <= numpy.finfo(numpy.float32).max))[0, 0]
            raise ArchspecError(f"{where} holds NaN or infinity, first in sample {first}")
        start += len(chunk)
        yield _Facts(low, high, len(shape) == 3 and is_whole(chunk), chunk.dtype, size=chunk.shape[2:])
