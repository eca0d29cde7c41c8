"""A sheet of samples as the network gets them, with their targets laid over them."""

import functools
import math
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from archspec.data.augmentation import Batch
from archspec.data.loader import Loader
from archspec.data.pipeline import BatchRequest
from archspec.data.preprocessing import Preprocessing
from archspec.data.previews import class_colours, middle_slice, preview
from archspec.data.record import show_number
from archspec.data.targets.masks import Masks
from archspec.diagnostics import ArchspecError, printable, require
from archspec.files import replacing
from archspec.recipe import Recipe

SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf")

_SAMPLES, _COLUMNS = 24, 6
_SIDE, _GAP, _LINE = 192, 8, 15  # In pixels.
_CAPTION_LINES = 2
_CHARACTERS = 29  # In a line under a tile of full width.
_MOST_IN_LEGEND = 36


def check_sheet_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ArchspecError(f"cannot write {path}: a sheet's name ends in .png, .jpg or .pdf")


def draw_sheet(loader: Loader, classes: Sequence[str], recipe: Recipe | None = None) -> Image.Image:
    """Draw samples of all classes, after the augmentation of `recipe` if there is one. No generator is advanced."""
    split, pipeline = loader.split, loader.pipeline
    ranks, _ = split.ranks_in_class(split.digests)
    indexes = numpy.sort(numpy.argsort(ranks, kind="stable")[:_SAMPLES])
    if recipe:
        requests = [BatchRequest(numpy.random.default_rng(recipe.seed).permutation(indexes), recipe, recipe.seed)]
    else:
        requests = pipeline.scoring_requests(indexes, _SAMPLES, full_size=False)
    generator = torch.Generator().manual_seed(recipe.seed if recipe else 0)
    batches = (pipeline.finish(pipeline.load(request), request, generator) for request in requests)
    cells = [_cell(batch, row, loader, classes) for batch in batches for row in range(len(batch.inputs[0]))]
    return _arranged(cells, classes if isinstance(split.target, Masks) else ())


def save_sheet(path: Path, sheet: Image.Image, force: bool = False, receipt: bool = True) -> None:
    check_sheet_path(path)
    with replacing(path, force, receipt=receipt) as temporary:
        sheet.save(temporary, compress_level=1, quality=92)


def _cell(batch: Batch, row: int, loader: Loader, classes: Sequence[str]) -> tuple[Image.Image, str]:
    """Draw the first input that has positions, or else a vector's values, and give the caption."""
    inputs = loader.split.inputs
    at = next((at for at, own in enumerate(inputs) if len(own.shape) > 1), 0)
    values = _denormalized(batch.inputs[at][row], loader.preprocessing.each[at])
    if values.dim() == 1:
        tile, scale = _listed(values, loader.preprocessing, at), 1.0
    else:
        height, width = (_SIDE // 2, _SIDE) if values.dim() == 2 else middle_slice(values).shape[1:]
        scale = _SIDE / max(height, width)
        tile = preview(values, (max(1, round(width * scale)), max(1, round(height * scale))), inputs[at].holds_pixels)
    target = loader.split.target
    caption = target.draw(tile, batch.targets[row], classes, scale)
    if batch.others is not None:
        other = target.draw(tile.copy(), batch.others[row], classes, scale)
        caption = f"{batch.share:.0%} {caption} + {1 - batch.share:.0%} {other}"
    return tile, caption


def _denormalized(values: Tensor, step: Preprocessing) -> Tensor:
    if step.ids:
        return values
    mean, std = torch.tensor([step.mean, step.std], dtype=torch.float64).view(2, -1, *[1] * (values.dim() - 1))
    return torch.addcmul(mean, values.double(), std)


def _listed(vector: Tensor, preprocessing: Preprocessing, at: int) -> Image.Image:
    """Write out as much of a vector as fits, with its columns' titles if it has one for each value."""
    tile = Image.new("RGB", (_SIDE, 6 * _LINE + _GAP), "#f4f4f4")
    texts = [show_number(round(value, 4) + 0.0) for value in vector[:100].tolist()]  # Adding 0 turns -0 into 0.
    columns = preprocessing.table.inputs[at] if preprocessing.table else ()
    if len(columns) == len(texts):
        texts = [f"{column.title}={text}" for column, text in zip(columns, texts, strict=True)]
    _write(tile, (4, 4), " ".join(texts), 6)
    return tile


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font has no accents, so this is matplotlib's."""
    return ImageFont.truetype(Path(require("matplotlib", "plots").get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 11)


def _write(image: Image.Image, place: tuple[int, int], text: str, most_lines: int) -> None:
    draw, font = ImageDraw.Draw(image), _font()
    for number, line in enumerate(textwrap.wrap(printable(text), _CHARACTERS, max_lines=most_lines, placeholder="...")):
        draw.text((place[0], place[1] + number * _LINE), line, "black", font)


def _places(count: int, top: int, height: int) -> Iterable[tuple[int, int]]:
    return ((_GAP + at % _COLUMNS * (_SIDE + _GAP), top + at // _COLUMNS * height) for at in range(count))


def _arranged(cells: Sequence[tuple[Image.Image, str]], legend: Sequence[str]) -> Image.Image:
    """Put the tiles in rows, each above its caption, and under them the colour of each class of the masks."""
    height = max(tile.height for tile, _ in cells) + _CAPTION_LINES * _LINE + _GAP
    bottom = _GAP + math.ceil(len(cells) / _COLUMNS) * height
    entries = list(zip(legend, class_colours(legend).tolist(), strict=True))[:_MOST_IN_LEGEND] if legend else []
    columns = min(_COLUMNS, max(len(cells), len(entries)))
    size = (_GAP + columns * (_SIDE + _GAP), bottom + math.ceil(len(entries) / _COLUMNS) * (_LINE + 4))
    sheet = Image.new("RGB", size, "white")
    for (tile, caption), (left, top) in zip(cells, _places(len(cells), _GAP, height), strict=True):
        sheet.paste(tile, (left, top))
        _write(sheet, (left, top + tile.height + 2), caption, _CAPTION_LINES)
    for (name, colour), (left, top) in zip(entries, _places(len(entries), bottom, _LINE + 4), strict=True):
        ImageDraw.Draw(sheet).rectangle((left, top, left + 12, top + 12), tuple(colour), "grey")
        _write(sheet, (left + 18, top), name, 1)
    return sheet
