"""A network that fits the data, for looking at data without a spec. Only its input and output shapes matter."""

import itertools
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy
from PIL import Image

from archspec.data.arrays import ANY
from archspec.data.decoding import Item, decode, read_array
from archspec.data.listing import (
    IMAGE_SUFFIXES,
    SCAN_SUFFIXES,
    TABLE_SUFFIXES,
    TIFF_SUFFIXES,
    files_in,
    files_under,
    is_sample,
    suffix_of,
)
from archspec.data.problems import naming
from archspec.data.readers.layout import Layout, Wanted
from archspec.data.readers.tables.table import open_table
from archspec.data.source import SampleSource
from archspec.data.targets.images import count_channels
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.recipe import Recipe

_LONGEST_VECTOR = 64  # A longer row of numbers is taken for a signal.
_MOST_CHANNELS = 16
_USUAL_SIDE = 224
_PROBED_FILES = 64


def wanted_without_network(source: Any, recipe: Recipe) -> Wanted:
    """Give the readers the number of axes that the data's files have, and leave all sizes open."""
    task = None if recipe.task == "auto" else recipe.task
    wanted = Wanted({"input": (ANY, ANY, ANY)}, None, task, recipe.target_columns)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path is None or not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return wanted
    with naming(path):
        rank = _rank_of_data(path, wanted)
    return replace(wanted, inputs={"input": (ANY,) * (rank + 1)})


def _rank_of_data(path: Path, wanted: Wanted) -> int:
    files, tables = [], [path] if suffix_of(path) in TABLE_SUFFIXES else []
    if path.is_dir():
        files = list(map(Path, itertools.islice(filter(is_sample, files_under(path)), _PROBED_FILES)))
        tables = list(map(Path, files_in(path, TABLE_SUFFIXES)))
    if tables and not files:
        table = open_table(tables[0], wanted)
        if not table.file_columns:
            return 1 if len(table.free_columns) > _LONGEST_VECTOR else 0
        files = [file for cell in table.probe(table.file_columns[0]) for file in table.files.find(cell)]
    ranks = Counter(len(shape) - 1 for shape in _shapes(SampleSource.of_files(files, "")))
    return ranks.most_common(1)[0][0] if ranks else 2


def _shapes(source: SampleSource) -> list[Shape]:
    """Give the shapes of some samples. Those that cannot be read are reported later."""
    shapes = []
    for row in source.some_rows(16):
        with suppress(ArchspecError), naming(row):
            shapes.append(_shape_of(source[row]))
    return shapes


def _shape_of(item: Item) -> Shape:
    if isinstance(item, numpy.ndarray | numpy.generic):
        return _shape_of_array(numpy.atleast_1d(item).shape)
    if isinstance(item, Image.Image):
        return _shape_of_image(item)
    suffix = suffix_of(item)
    if suffix in IMAGE_SUFFIXES and suffix not in TIFF_SUFFIXES:
        return _shape_of_image(item)
    sides = read_array(item).shape
    if (suffix, len(sides)) == (".wav", 1) or (suffix in SCAN_SUFFIXES and len(sides) == 3):
        return (1, *sides)
    shape = _shape_of_array(sides)
    return _shape_of_image(item) if suffix in TIFF_SUFFIXES and len(shape) < 4 else shape


def _shape_of_image(item: Path | Image.Image) -> Shape:
    decoded = decode(item, (ANY, ANY, ANY), least=(_USUAL_SIDE, _USUAL_SIDE))
    channels = count_channels(decoded.data, (ANY, ANY, ANY))
    if isinstance(decoded.data, Image.Image):  # Alpha is left out.
        channels = 1 if channels < 3 else 3
    return (channels, *decoded.size)


def _shape_of_array(sides: Shape) -> Shape:
    """The first or the last axis holds the channels if it is much shorter than the others."""
    if len(sides) == 1:
        return sides if sides[0] <= _LONGEST_VECTOR else (1, *sides)
    channels, others = (sides[0], sides[1:]) if sides[0] <= sides[-1] else (sides[-1], sides[:-1])
    is_short = channels <= 4 or channels <= min(_MOST_CHANNELS, min(others) / 4)
    return (channels, *others) if is_short or len(sides) > 3 else (1, *sides)


def stand_in_spec(layout: Layout) -> str:
    """Write a spec whose input is that of a typical sample, and whose output has positions if the targets do."""
    part = next(iter(layout.parts.values()))
    shapes = _shapes(part.inputs[0]) or [(3, _USUAL_SIDE, _USUAL_SIDE)]
    alike = [shape for shape in shapes if len(shape) == max(map(len, shapes))] or shapes
    size = numpy.median([shape[1:] for shape in alike], 0).astype(int)
    if len(size) == 2:
        size = numpy.ceil(size * min(1, _USUAL_SIDE / size.max())).astype(int)
    input = [max(shape[0] for shape in alike), *size.tolist()]
    if layout.table and len(input) == 1:
        input = [len(part.inputs[0][0])]
    if layout.task == "detection":
        return f"{{input: {input}, params: {{classes: 1}}, layers: [detect: $classes]}}"

    targets = _shapes(part.targets) if part.targets.holds_files or _has_axes_of(part.targets[0], size) else []
    if not targets or layout.task not in (None, "segmentation", "restoration"):
        layers = "global_avg_pool, flatten, linear: $classes" if len(size) else "linear: $classes"
        return f"{{input: {input}, params: {{classes: 1000}}, layers: [{layers}]}}"
    factor = targets[0][-1] // shapes[0][-1]
    enlarging = f", upsample: {factor}" if factor > 1 else ""
    return f"{{input: {input}, params: {{classes: 32}}, layers: [conv: {{out: $classes, kernel: 1}}{enlarging}]}}"


def _has_axes_of(target: Any, size: Any) -> bool:
    """Whether a target that is no file is an image, or an array with as many positions as the input."""
    if not isinstance(target, numpy.ndarray):
        return isinstance(target, Image.Image)
    return len(size) > 0 and target.ndim >= len(size) and target.size >= size.prod()
