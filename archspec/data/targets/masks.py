"""Targets that are a class at each position, for segmentation."""

import functools
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy
import torch
from PIL import Image
from torch import Tensor

from archspec.data.arrays import Array, digest
from archspec.data.augmentation import IGNORED, Kind, resized
from archspec.data.decoding import Item
from archspec.data.index import survey
from archspec.data.photos import upright_array
from archspec.data.previews import class_colours, middle_slice, tinted
from archspec.data.problems import examples, naming, refuse
from archspec.data.record import MaskFormat
from archspec.data.targets import alignment, mask_classes
from archspec.data.targets.base import ReadTargets, TargetJob, TensorTargets
from archspec.data.targets.mask_classes import Census
from archspec.data.targets.mask_files import NO_DATA, MaskReading, code_names, decode_mask
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape

_MOST_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Masks(TensorTargets):
    reading: MaskReading
    digests: Array
    orientations: Array  # By which each must still be turned.
    codes: Array  # Sorted.
    indexes: Array  # The class of each code, or IGNORED.
    pixels: Array  # For each sample, its pixels of each code.

    @property
    def kind(self) -> Kind:
        return Kind.MASK

    def shape(self, input: Shape) -> Shape:
        return (1, *input[1:])

    def fingerprint_values(self, rows: Array) -> Array:
        return self.digests[rows]

    def counts(self, rows: Array, classes: int) -> Array:
        known = self.indexes != IGNORED
        return numpy.bincount(self.indexes[known], self.pixels[rows].sum(0)[known], classes).astype(numpy.int64)

    def files_with(self, index: int) -> list[str]:
        has_it = self.pixels[:, self.indexes == index].sum(1) > 0
        return list(itertools.compress(self.source.paths, has_it))

    def relabelled(self, indexes: Array, classes: int) -> "Masks":
        return replace(self, indexes=numpy.where(self.indexes == IGNORED, IGNORED, indexes[self.indexes.clip(0)]))

    def read(self, row: int, input: Shape, whole: bool = False, least: Shape | None = None) -> Tensor:
        """Give the class of each pixel, with an axis of one channel."""
        item = self.source[row]
        with naming(item):
            codes = upright_array(decode_mask(item, self.reading).codes, self.orientations[row])
        # For bytes, a table of all 256 is quicker than a search for each pixel.
        classes = self._classes(numpy.arange(256)).take(codes) if codes.dtype == numpy.uint8 else self._classes(codes)
        mask = torch.from_numpy(classes)[None]
        return mask if whole else resized(mask, input[1:], Kind.MASK)

    def _classes(self, codes: Array) -> Array:
        places = numpy.searchsorted(self.codes, codes).clip(max=len(self.codes) - 1)
        return numpy.where(self.codes[places] == codes, self.indexes[places], IGNORED).astype(numpy.int16)

    def read_rows(self, rows: Array, input: Shape) -> Tensor:
        return torch.stack([self.read(row, input) for row in rows])

    def for_loss(self, batch: Tensor) -> Tensor:
        return batch[:, 0].long()

    def draw(self, tile: Image.Image, target: Tensor, classes: Sequence[str], scale: float) -> str:
        mask = resized(middle_slice(target[None]), (tile.height, tile.width), Kind.MASK)[0].numpy()
        tile.paste(tinted(tile, mask, class_colours(classes)))
        return ", ".join(classes[index] for index in numpy.unique(mask) if index != IGNORED)


class _Facts(NamedTuple):
    """What the index stores of one mask."""

    size: list[int]
    orientation: int
    digest: int
    codes: list[int]
    counts: list[int]
    colours: list[int] | None  # Of a palette's indexes in `codes`.


def _look_at(reading: MaskReading, item: Item) -> bytes:
    mask, palette, orientation = decode_mask(item, reading)
    if mask.min() >= 0 and mask.max() <= 255:
        mask = mask.astype(numpy.uint8, copy=False)
        counts = numpy.bincount(mask.ravel())
        codes = numpy.flatnonzero(counts)
        counts = counts[codes]
    else:
        codes, counts = numpy.unique(mask, return_counts=True)
    if len(codes) > _MOST_CLASSES:
        raise ValueError(f"it has {len(codes):,} colours or values, so it is no mask, or was saved with loss")
    colours = None if palette is None else palette[codes].tolist()
    return json.dumps(
        _Facts(list(mask.shape), orientation, digest(mask), codes.tolist(), counts.tolist(), colours)
    ).encode()


def _survey(job: TargetJob, reading: MaskReading) -> list[_Facts]:
    found = survey(job.sources, functools.partial(_look_at, reading), job.reporter, repr(reading))
    return [_Facts(*json.loads(record)) for record in found]


def read_masks(job: TargetJob) -> ReadTargets:
    """Read all splits' masks. If weights are to be scored, the codes mean what they did in training."""
    stored = job.wanted.stored.masks if job.wanted.stored else None
    names, known = tuple(job.layout.names), job.wanted.classes
    if names != known and set(names) & set(known):  # It lists the classes in its own way, so they are matched by name.
        stored = None
    reading = MaskReading(job.wanted.rank, uses_no_data=job.recipe.ignore != "none")
    facts = _survey(job, reading)
    palette = {pair for mask in facts for pair in _pairs(mask)}
    if stored and _shares_colours(facts, stored):
        stored, reading = _by_colour(stored), reading._replace(by_colour=True)
    elif _palettes_disagree(facts):
        reading = reading._replace(by_colour=True)
    if reading.by_colour and palette:
        facts, palette = _survey(job, reading), set()

    census = _census(job, facts)
    meant = mask_classes.without_blur(census, job.sources[0], reading, bool(job.layout.names))
    notes = (
        []
        if meant is census.codes
        else ["the masks are black and white with blurred edges, so they are thresholded at 128"]
    )
    if stored:
        meant, ignored = _as_stored(census, meant, palette, stored, job.recipe.ignore)
        codes, classes = list(stored.codes), list(job.wanted.classes)
    else:
        if job.recipe.ignore == "auto":
            mask_classes.check_one_foreground(census)
        ignored = mask_classes.ignored_codes(meant, job.recipe.ignore)
        codes, classes = mask_classes.own_classes(census, meant, ignored, job.layout.names)
    notes += _notes_on_ignored(meant, ignored, job.recipe.ignore)

    indexes = [IGNORED if skip else codes.index(code) for code, skip in zip(meant.tolist(), ignored, strict=True)]
    splits = _each_split(job, facts, reading, census, numpy.array(indexes))
    described = MaskFormat(codes=tuple(codes), ignored=tuple(meant[ignored].tolist()), palette=tuple(sorted(palette)))
    return ReadTargets(splits, tuple(classes), tuple(codes), tuple(notes), described)


def _pairs(mask: _Facts) -> list[tuple[int, int]]:
    """Give each index that a mask with a palette uses, with its colour."""
    return list(zip(mask.codes, mask.colours, strict=True)) if mask.colours else []


def _palettes_disagree(masks: Sequence[_Facts]) -> bool:
    """Editors and optimisers give each file a palette of its own, and then only the colours mean anything."""
    pairs = {pair for mask in masks for pair in _pairs(mask)}
    indexes, colours = {index for index, _ in pairs}, {colour for _, colour in pairs}
    without_palette = {code for mask in masks if mask.colours is None for code in mask.codes}
    return len(pairs) > len(indexes) or bool((without_palette - indexes) & colours)


def _shares_colours(masks: Sequence[_Facts], stored: MaskFormat) -> bool:
    """Whether every colour in these masks is one that the training masks had, under whatever index."""
    known = _by_colour(stored)
    known_colours = {*known.codes, *known.ignored}
    tells_classes_apart = len(known_colours) == len(known.codes) + len(known.ignored)
    colours = {colour for mask in masks for colour in mask.colours or mask.codes}
    tell_indexes_apart = all(len(set(mask.colours or mask.codes)) == len(mask.codes) for mask in masks)
    return tells_classes_apart and tell_indexes_apart and colours <= known_colours


def _by_colour(stored: MaskFormat) -> MaskFormat:
    """Give the same classes by their colours. One that a `classes.txt` names and no mask had gets none."""
    if not stored.palette:
        return stored
    colours = dict(stored.palette)
    unused = itertools.count(NO_DATA - 1, -1)
    codes = tuple(colours[code] if code in colours else next(unused) for code in stored.codes)
    return MaskFormat(codes=codes, ignored=tuple(colours.get(code, code) for code in stored.ignored))


def _as_stored(
    census: Census, meant: Array, palette: set[tuple[int, int]], stored: MaskFormat, ignore: str | int
) -> tuple[Array, Array]:
    """Give the training masks' code for each of these, and mark the ignored ones. Any other is refused."""
    if stored.codes == (0, 255) and set(meant.tolist()) <= {0, 1}:
        meant = meant * 255
    trained_indexes = {colour: index for index, colour in stored.palette if colour}
    moved = [index for index, colour in palette if trained_indexes.get(colour, index) != index]
    census.refuse_codes(numpy.isin(meant, moved), "whose colour had another index in training, beside new colours")

    is_class = numpy.isin(meant, stored.codes)
    together = numpy.concatenate([meant, stored.codes])
    ignored = ~is_class & (
        numpy.isin(meant, stored.ignored) | mask_classes.ignored_codes(together, ignore)[: len(meant)]
    )
    if stored.codes == (0, 1) and 1 not in meant and 255 not in stored.ignored:  # 255 could be the foreground.
        ignored &= meant != 255
    known = examples(code_names(stored.codes), 8)
    census.refuse_codes(~is_class & ~ignored, f"which the model lacks; its masks had {known}")
    return meant, ignored


def _census(job: TargetJob, facts: Sequence[_Facts]) -> Census:
    titles = [source.name(row) for source in job.sources for row in range(len(source))]
    codes = numpy.array(sorted({code for mask in facts for code in mask.codes}))
    if len(codes) > _MOST_CLASSES:
        raise ArchspecError(
            f"the masks, such as {titles[0]}, have {len(codes):,} colours or values: too many for classes"
        )
    pixels = numpy.zeros((len(facts), len(codes)), numpy.uint32)
    for row, mask in zip(pixels, facts, strict=True):
        row[numpy.searchsorted(codes, mask.codes)] = mask.counts
    return Census(codes, pixels, titles)


def _notes_on_ignored(codes: Array, ignored: Array, ignore: str | int) -> list[str]:
    if ignored.any():
        names = ["-1 or no data" if name == str(NO_DATA) else name for name in code_names(codes[ignored])]
        return [f"pixels of {examples(names)} in the masks are ignored"]
    if isinstance(ignore, int):
        return [f"the recipe's `ignore` is none of the masks' values: {examples(code_names(codes))}"]
    return []


def _each_split(
    job: TargetJob, facts: Sequence[_Facts], reading: MaskReading, census: Census, indexes: Array
) -> list[Masks]:
    assert job.wanted.output is not None
    splits, problems, start = [], [], 0
    for source, (first, *_) in zip(job.sources, job.inputs, strict=True):
        rows = slice(start, start + len(source))
        start += len(source)
        alignment.check_output_axes(source.place, first.shape, job.wanted.output)
        sizes = numpy.array([mask.size for mask in facts[rows]])
        tags = numpy.array([mask.orientation for mask in facts[rows]])
        orientations = alignment.orientations_to_apply(first, source, sizes, tags, job.recipe)
        problems += alignment.wrong_sizes(first, source, alignment.turned_sizes(sizes, orientations))
        digests = numpy.array([mask.digest for mask in facts[rows]], numpy.uint64)
        splits.append(Masks(source, reading, digests, orientations, census.codes, indexes, census.pixels[rows]))
    refuse(problems, "targets have the wrong size")
    return splits
