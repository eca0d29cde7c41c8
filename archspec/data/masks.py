"""Masks as indexes, palettes, colours, or 0 and 255.

A pixel's code is its index or grey level. Other colours have codes of their own, above any index.
"""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy
import torch
from PIL import Image
from torch import Tensor

from archspec.data.arrays import Array, digest, is_whole
from archspec.data.columns import Items, name_of, survey
from archspec.data.decoding import Item, is_sample, naming, open_picture, read_array, suffix_of, upright
from archspec.data.listing import examples, refuse
from archspec.diagnostics import ArchspecError
from archspec.ops.base import show_shape
from archspec.progress import Reporter

IGNORED = -100

_COLOUR = 2**24
_FEW_CLASSES = 16
_MOST_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Masks:
    items: Items
    digests: Array
    sizes: Array
    codes: Array  # Sorted.
    indexes: Array  # The class of each code, or IGNORED.
    tally: Array  # For each sample, its pixels of each code.
    by_colour: bool  # Whether a palette's colours count, not its indexes.

    def read(self, row: int) -> Tensor:
        """The class of each pixel, with an axis of one channel."""
        item = self.items[row]
        with naming(item):
            codes = read_codes(item, self.sizes.shape[1], self.by_colour)
            if codes.dtype == numpy.uint8:
                return torch.from_numpy(self._classes(numpy.arange(256)).take(codes))[None]
            return torch.from_numpy(self._classes(codes))[None]

    def _classes(self, codes: Array) -> Array:
        places = numpy.searchsorted(self.codes, codes).clip(max=len(self.codes) - 1)
        return numpy.where(self.codes[places] == codes, self.indexes[places], IGNORED).astype(numpy.int16)

    def counts(self, rows: Array, classes: int) -> Array:
        known = self.indexes >= 0
        return numpy.bincount(self.indexes[known], self.tally[rows].sum(0)[known], classes).astype(numpy.int64)

    def relabelled(self, indexes: Array, classes: int) -> "Masks":
        return dataclasses.replace(self, indexes=numpy.where(self.indexes < 0, IGNORED, indexes[self.indexes.clip(0)]))


def read_codes(item: Item, rank: int, by_colour: bool = False) -> Array:
    return _codes_and_palette(item, rank, by_colour)[0]


def _codes_and_palette(item: Item, rank: int, by_colour: bool) -> tuple[Array, Array | None]:
    if isinstance(item, Path) and (rank != 2 or suffix_of(item) == ".npy" or not is_sample(item, 2)):
        item = read_array(item)
    if not isinstance(item, numpy.ndarray):
        with open_picture(item) as file:
            image = upright(file)
        if image.mode == "P" and not by_colour:
            colours = numpy.array(image.getpalette() or [], numpy.uint8).reshape(-1, 3)
            return numpy.asarray(image), _colour_codes(numpy.resize(colours, (256, 3)).T)
        if image.mode == "L" or image.mode == "F" or image.mode.startswith("I"):
            item = numpy.asarray(image)
        else:
            return _painted(image), None
    return _array_codes(item, rank), None


def _painted(image: Image.Image) -> Array:
    """What is transparent is background. Black paint on a transparent sheet shows only in the alpha."""
    *colours, alpha = numpy.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    codes = _colour_codes(numpy.stack(colours))
    return numpy.asarray(codes * (alpha >= 128) if codes.any() or alpha.min() == 255 else alpha)


def _colour_codes(channels: Array) -> Array:
    red, green, blue = channels[:3].astype(numpy.int32)
    return numpy.asarray(numpy.where((red == green) & (green == blue), red, _COLOUR | red << 16 | green << 8 | blue))


def _array_codes(array: Array, rank: int) -> Array:
    if array.dtype.kind not in "biuf" or not is_whole(array):
        raise ValueError("a mask must hold whole numbers")
    if array.ndim == rank + 1:
        array = array if array.shape[0] <= array.shape[-1] else numpy.moveaxis(array, -1, 0)
        if len(array) == 1:
            array = array[0]
        elif array.min() >= 0 and array.max() == 1 and (array.sum(0) == 1).all():
            return numpy.asarray(array.argmax(0))
        elif len(array) == 3 and array.dtype == numpy.uint8 and array.max() != 1:
            return _colour_codes(array)
    if array.ndim != rank:
        raise ValueError(f"a mask of {show_shape(array.shape)} is not indexes, colours or one-hot in {rank}-D")
    return array if array.dtype == numpy.uint8 else array.astype(numpy.int64)


class _Found(NamedTuple):
    size: tuple[int, ...]
    digest: int
    codes: Array
    counts: Array
    colours: Array | None  # Of a palette's indexes in `codes`.


def _look_at(item: Item, rank: int, by_colour: bool) -> _Found:
    mask, palette = _codes_and_palette(item, rank, by_colour)
    if mask.min() >= 0 and mask.max() <= 255:
        mask = mask.astype(numpy.uint8, copy=False)
        codes = numpy.flatnonzero(counts := numpy.bincount(mask.ravel()))
        counts = counts[codes]
    else:
        codes, counts = numpy.unique(mask, return_counts=True)
    if len(codes) > _MOST_CLASSES:
        raise ValueError(f"it has {len(codes):,} colours or values, so it is no mask, or was saved with loss")
    return _Found(mask.shape, digest(mask), codes, counts, None if palette is None else palette[codes])


def read_masks(
    splits: Sequence[Items],
    places: Sequence[str],
    rank: int,
    ignore: str | int,
    names: Sequence[str],
    reporter: Reporter,
) -> tuple[list[Masks], tuple[str, ...], tuple[int, ...], list[str]]:
    """Each split's masks, the classes' names and codes, and notes. `names` name the indexes from 0."""
    found = survey(splits, places, lambda item: _look_at(item, rank, False), reporter)
    if by_colour := _palettes_disagree([mask for split in found for mask in split]):
        found = survey(splits, places, lambda item: _look_at(item, rank, True), reporter)
    masks = [mask for split in found for mask in split]
    titles = [
        name_of(items, row, where) for items, where in zip(splits, places, strict=True) for row in range(len(items))
    ]
    codes = numpy.unique(numpy.concatenate([mask.codes for mask in masks]))
    if len(codes) > _MOST_CLASSES:
        raise ArchspecError(
            f"the masks, such as {titles[0]}, have {len(codes):,} colours or values: too many for classes"
        )
    tally = numpy.zeros((len(masks), len(codes)), numpy.uint32)
    for row, mask in zip(tally, masks, strict=True):
        row[numpy.searchsorted(codes, mask.codes)] = mask.counts
    meant, notes = codes, []
    solid = _solid_codes(splits[0], rank, by_colour) if len(codes) > _FEW_CLASSES else None
    if _is_blurred(codes, tally.sum(0)) and (solid is None or not ((solid >= 32) & (solid < 224)).any()):
        meant = numpy.where(codes < 128, 0, 255)
        notes.append("the masks are black and white with blurred edges, so they are divided at 128")
    elif not set(codes.tolist()) <= {0, 255} and (
        lossy := [title for title in titles if title.lower().endswith((".jpg", ".jpeg"))]
    ):
        raise ArchspecError(f"JPEG has changed the values of masks such as {lossy[0]}; save them as PNG")
    elif solid is not None and not names:
        raise ArchspecError(
            f"the masks, such as {titles[0]}, have {len(codes):,} colours or values, most of them only in blurred "
            "edges; resize masks with the nearest-neighbour filter, and draw them without anti-aliasing"
        )
    ignored = _ignored(meant, ignore, tally, titles)
    if ignored.any():
        notes.append(f"pixels of {examples(code_names(meant[ignored]))} in the masks are ignored")
    elif isinstance(ignore, int):
        notes.append(f"the recipe's `ignore` is none of the masks' values: {examples(code_names(meant))}")
    numbers = numpy.unique(meant[~ignored])
    classes = code_names(numbers)
    if names and numbers.tolist() == [0, 255] and len(names) == 2:
        classes = tuple(names)
    elif names and numbers.max(initial=0) < _COLOUR:
        unknown = ~ignored & ((meant < 0) | (meant >= len(names)))
        problems = [
            f"{title} has the value {examples(codes[unknown & (row > 0)].tolist())}, but {len(names)} classes are named"
            for title, row in zip(titles, tally, strict=True)
            if row[unknown].any()
        ]
        refuse(problems, "masks have unknown values")
        numbers, classes = numpy.arange(len(names)), tuple(names)
    indexes = numpy.where(ignored, IGNORED, numpy.searchsorted(numbers, meant))
    tallies = numpy.split(tally, numpy.cumsum(list(map(len, found)))[:-1])
    results = []
    for items, split, part in zip(splits, found, tallies, strict=True):
        digests = numpy.array([mask.digest for mask in split], numpy.uint64)
        results.append(
            Masks(items, digests, numpy.array([mask.size for mask in split]), codes, indexes, part, by_colour)
        )
    return results, classes, tuple(numbers.tolist()), notes


def _palettes_disagree(masks: Sequence[_Found]) -> bool:
    """Editors and optimisers give each file a palette of its own, and then only the colours mean anything."""
    pairs = {
        pair
        for mask in masks
        if mask.colours is not None
        for pair in zip(mask.codes.tolist(), mask.colours.tolist(), strict=True)
    }
    indexes = {index for index, _ in pairs}
    plain = {code for mask in masks if mask.colours is None for code in mask.codes.tolist()}
    return len(pairs) > len(indexes) or bool((plain - indexes) & {colour for _, colour in pairs})


def _solid_codes(items: Items, rank: int, by_colour: bool) -> Array | None:
    """The codes that fill areas, if they have most of the pixels and yet most codes are only found in thin lines."""
    pixels, inner = Counter[int](), Counter[int]()
    for row in range(0, len(items), max(1, len(items) // 8)):
        mask = read_codes(items[row], rank, by_colour)
        flat = numpy.logical_and.reduce([mask == numpy.roll(mask, 1, axis) for axis in range(rank)])
        for counter, values in ((pixels, mask), (inner, mask[flat])):
            counter.update(
                dict(zip(*(each.tolist() for each in numpy.unique(values, return_counts=True)), strict=True))
            )
    solid = [code for code in pixels if 3 * inner[code] > pixels[code]]
    blurred = 2 * len(solid) < len(pixels) and 2 * sum(pixels[code] for code in solid) > pixels.total()
    return numpy.array(solid) if blurred else None


def _is_blurred(codes: Array, pixels: Array) -> bool:
    """Whether the masks were black and white before JPEG or resizing."""
    if codes[0] < 0 or codes[-1] > 255 or min((codes < 16).sum(), (codes >= 240).sum()) < 3:
        return False
    return bool(pixels[(codes >= 32) & (codes < 224)].sum() < pixels[codes >= 224].sum())


def _ignored(codes: Array, ignore: str | int, tally: Array, titles: Sequence[str]) -> Array:
    if ignore != "auto":
        if isinstance(ignore, int) and codes.max() >= _COLOUR > ignore > 0 and ignore not in codes:  # As 0xRRGGBB.
            ignore = int(_colour_codes(numpy.frombuffer(ignore.to_bytes(3), numpy.uint8)))
        return numpy.isin(codes, () if isinstance(ignore, str) else ignore)
    others = numpy.unique(codes[(codes >= 0) & (codes != 255)])
    if codes.tolist() == [0, 1, 255] and not tally[:, 1:].all(1).any():
        one, white = (titles[int(tally[:, column].argmax())] for column in (1, 2))
        raise ArchspecError(
            f"{one} has the value 1 and {white} has 255, and no mask has both; if they mean the same, make them "
            "equal, and else set the recipe's `ignore` to 255 or none"
        )
    # Beside indexes 255 means "unlabelled". Beside 0 alone, or other greys and colours, it is white.
    are_indexes = len(others) > 1 and others[-1] < 255 and others[-1] <= max(40, 3 * len(others))
    return numpy.asarray((codes < 0) | ((codes == 255) & are_indexes))


def code_names(codes: Array) -> tuple[str, ...]:
    """Numbers, or colours such as #ff0000."""
    if codes.max(initial=0) < _COLOUR:
        return tuple(map(str, codes.tolist()))
    return tuple(f"#{code - _COLOUR if code >= _COLOUR else code * 0x010101:06x}" for code in codes.tolist())
