"""Which class each code in masks stands for: decided from all masks of a data set, or as the weights have it stored."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from archspec.data.arrays import Array
from archspec.data.listing import JPEG_SUFFIXES
from archspec.data.problems import examples, refuse
from archspec.data.source import SampleSource
from archspec.data.targets.mask_files import COLOUR, MaskReading, code_names, colour_codes, decode_mask
from archspec.diagnostics import ArchspecError

_FEW_CLASSES = 16
_WHITE = 255


class Census(NamedTuple):
    """The codes of all masks in all splits."""

    codes: Array  # Sorted.
    pixels: Array  # For each mask, its pixels of each code.
    titles: Sequence[str]  # What messages call each mask.

    def refuse_codes(self, wrong: Array, reason: str) -> None:
        """Name each mask that has one of the codes which `wrong` marks."""
        problems = [
            f"{title} has the value {examples(code_names(self.codes[wrong & (own > 0)]))}, {reason}"
            for title, own in zip(self.titles, self.pixels, strict=True)
            if own[wrong].any()
        ]
        refuse(problems, "masks have unknown values")


def without_blur(census: Census, source: SampleSource, reading: MaskReading, are_named: bool) -> Array:
    """Give the code that each was meant as. Black and white masks are divided at 128, and others must be sharp."""
    codes = census.codes
    solid = _solid_codes(source, reading) if len(codes) > _FEW_CLASSES else None
    has_solid_greys = solid is not None and _are_midtones(solid).any()
    if _look_black_and_white(codes, census.pixels.sum(0)) and not has_solid_greys:
        return numpy.where(codes < 128, 0, _WHITE)
    lossy = [title for title in census.titles if title.lower().endswith(JPEG_SUFFIXES)]
    if lossy and not set(codes.tolist()) <= {0, _WHITE}:
        raise ArchspecError(f"JPEG has changed the values of masks such as {lossy[0]}; save them as PNG")
    if solid is not None and not are_named:
        raise ArchspecError(
            f"the masks, such as {census.titles[0]}, have {len(codes):,} colours or values, most of them only in "
            "blurred edges; resize masks with the nearest-neighbour filter, and draw them without anti-aliasing"
        )
    return codes


def _are_midtones(codes: Array) -> Array:
    return (codes >= 32) & (codes < 224)


def _look_black_and_white(codes: Array, pixels: Array) -> bool:
    """Whether there are several greys near each of black and white, and fewer pixels between than white ones."""
    if codes[0] < 0 or codes[-1] > _WHITE or (codes < 16).sum() < 3 or (codes >= 240).sum() < 3:
        return False
    return bool(pixels[_are_midtones(codes)].sum() < pixels[codes >= 224].sum())


def _solid_codes(source: SampleSource, reading: MaskReading) -> Array | None:
    """Give the codes that fill areas, if they have most of the pixels and yet most codes are only in thin lines."""
    pixels, inner = Counter[int](), Counter[int]()
    for row in source.some_rows(8):
        mask = decode_mask(source[row], reading).codes
        like_neighbours = numpy.logical_and.reduce([mask == numpy.roll(mask, 1, axis) for axis in range(mask.ndim)])
        pixels.update(_count(mask))
        inner.update(_count(mask[like_neighbours]))
    solid = [code for code in pixels if inner[code] > pixels[code] / 3]
    most_are_thin = len(solid) < len(pixels) / 2
    solid_prevail = sum(pixels[code] for code in solid) > pixels.total() / 2
    return numpy.array(solid) if most_are_thin and solid_prevail else None


def _count(values: Array) -> dict[int, int]:
    codes, counts = numpy.unique(values, return_counts=True)
    return dict(zip(codes.tolist(), counts.tolist(), strict=True))


def ignored_codes(codes: Array, ignore: str | int) -> Array:
    """Mark the codes that the recipe's `ignore` leaves out of the loss and the scores."""
    if ignore == "none":
        return numpy.zeros(len(codes), bool)
    if isinstance(ignore, int):
        if codes.max() >= COLOUR and 0 < ignore < COLOUR and ignore not in codes:  # It is a colour, as 0xRRGGBB.
            ignore = int(colour_codes(numpy.frombuffer(ignore.to_bytes(3), numpy.uint8)))
        return numpy.asarray((codes == ignore) | (codes < 0))
    # Beside indexes, 255 means "unlabelled". Beside 0 alone, or other greys and colours, it is white.
    others = numpy.unique(codes[(codes >= 0) & (codes != _WHITE)])
    are_indexes = len(others) > 1 and others[-1] < _WHITE and others[-1] <= max(40, 3 * len(others))
    return numpy.asarray((codes < 0) | ((codes == _WHITE) & are_indexes))


def check_one_foreground(census: Census) -> None:
    """Refuse masks of 0 and 1 among masks of 0 and 255, since 255 would be ignored."""
    if census.codes.tolist() == [0, 1, _WHITE] and not census.pixels[:, 1:].all(1).any():
        one, white = (census.titles[int(census.pixels[:, column].argmax())] for column in (1, 2))
        raise ArchspecError(
            f"{one} has the value 1 and {white} has 255, and no mask has both; if they mean the same, make them "
            "equal, and else set the recipe's `ignore` to 255 or none"
        )


def own_classes(census: Census, meant: Array, ignored: Array, names: Sequence[str]) -> tuple[list[int], list[str]]:
    """Give each class's code and name. `names` are those of a `classes.txt`, which count the indexes from 0."""
    codes = numpy.unique(meant[~ignored]).tolist()
    if len(names) == 2 and codes == [0, _WHITE]:
        return codes, list(names)
    if not names or max(codes, default=0) >= COLOUR:
        return codes, list(code_names(codes))
    census.refuse_codes(~ignored & ((meant < 0) | (meant >= len(names))), f"but {len(names)} classes are named")
    return list(range(len(names))), list(names)
