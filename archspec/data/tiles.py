"""Running a network on a sample of any size: by overlapping tiles, or by the windows of a longer signal."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.augmentation import padded
from archspec.ops.base import Shape

# Small tiles are run together, up to this many pixels.
_CPU_BATCH_PIXELS = 2**18
_GPU_BATCH_PIXELS = 2**21
_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}

Run = Callable[..., Tensor]


class _TileSpan(NamedTuple):
    """Along one axis: where a tile begins, and the part of the result that it supplies."""

    begin: int
    start: int
    stop: int


def resized_scores(scores: Tensor, size: Sequence[int]) -> Tensor:
    """Bring a batch of dense outputs to another size."""
    if scores.shape[2:] == tuple(size):
        return scores
    return functional.interpolate(scores, tuple(size), mode=_LINEAR_MODES[len(size)])


def by_tiles(run: Run, inputs: Sequence[Tensor], tile: Shape) -> Tensor:
    """Give what `run` gives for the whole of the inputs, each pixel from the tile that has it furthest from an edge.

    The inputs that have the first one's size are cut. An output that is coarser than them is enlarged to that size.
    """
    count, size = len(inputs[0]), tuple(inputs[0].shape[2:])
    if size == tuple(tile):
        return run(*inputs)
    is_cut = [tuple(part.shape[2:]) == size for part in inputs]
    inputs = [padded(part, tile) if cut else part for part, cut in zip(inputs, is_cut, strict=True)]
    boxes = list(itertools.product(*map(_spans, size, tile)))
    together = _at_once(inputs[0], math.prod(tile))
    result: Tensor | None = None
    for first in range(0, len(boxes), together):
        some = boxes[first : first + together]
        output = run(*(_tiles_of(part, some, tile, cut) for part, cut in zip(inputs, is_cut, strict=True)))
        scales = [math.ceil(own / side) for own, side in zip(output.shape[2:], tile, strict=True)]
        output = resized_scores(output, _scaled(tile, scales))
        if result is None:
            result = output.new_empty(count, output.shape[1], *_scaled(size, scales))
        for box, own in zip(some, output.split(count), strict=True):
            _paste(result, own, box, scales)
    assert result is not None
    return result


def _at_once(batch: Tensor, pixels: int) -> int:
    """Give how many tiles of so many pixels are run together for each sample."""
    return max(1, (_CPU_BATCH_PIXELS if batch.is_cpu else _GPU_BATCH_PIXELS) // (len(batch) * pixels))


def _spans(length: int, side: int) -> list[_TileSpan]:
    margin = max(side // 8, min(8, side // 4))
    begins = [*range(0, length - side, side - 2 * margin), max(0, length - side)]
    borders = [0, *((before + side + after) // 2 for before, after in itertools.pairwise(begins)), length]
    return list(map(_TileSpan, begins, borders, borders[1:]))


def _scaled(size: Sequence[int], scales: Sequence[int]) -> list[int]:
    return [side * scale for side, scale in zip(size, scales, strict=True)]


def _last_axes(spans: Sequence[slice]) -> tuple[slice, ...]:
    return slice(None), slice(None), *spans


def _tiles_of(batch: Tensor, boxes: Sequence[Sequence[_TileSpan]], tile: Shape, is_cut: bool) -> Tensor:
    """Give the tiles of a batch as a larger batch. An input that is not cut is repeated for each tile."""
    if not is_cut:
        return torch.cat([batch] * len(boxes))
    windows = ([slice(span.begin, span.begin + side) for span, side in zip(box, tile, strict=True)] for box in boxes)
    return torch.cat([batch[_last_axes(window)] for window in windows])


def _paste(result: Tensor, output: Tensor, box: Sequence[_TileSpan], scales: Sequence[int]) -> None:
    within_tile, within_result = [], []
    for (begin, start, stop), scale in zip(box, scales, strict=True):
        within_tile.append(slice((start - begin) * scale, (stop - begin) * scale))
        within_result.append(slice(start * scale, stop * scale))
    result[_last_axes(within_result)] = output[_last_axes(within_tile)]


def window(signal: Tensor, length: int, place: float) -> Tensor:
    """Cut `length` steps from a signal's last axis, at its start for a `place` of 0, and at its end for 1."""
    return signal.narrow(-1, round(place * (signal.shape[-1] - length)), length)


def by_windows(run: Run, inputs: Sequence[Tensor], shapes: Sequence[Shape]) -> Tensor:
    """Give the mean of what `run` gives on the fewest evenly spaced windows that cover longer signals."""
    lengths = {at: shape[1] for at, shape in enumerate(shapes) if len(shape) == 2}
    count = max((math.ceil(inputs[at].shape[-1] / length) for at, length in lengths.items()), default=1)
    if count == 1:
        return run(*inputs)
    samples = len(inputs[0])
    together = _at_once(inputs[0], max(lengths.values()))
    sums = []
    for places in torch.linspace(0, 1, count, dtype=torch.float64).split(together):
        parts = [
            torch.cat([window(part, lengths[at], place) if at in lengths else part for place in places.tolist()])
            for at, part in enumerate(inputs)
        ]
        sums.append(run(*parts).unflatten(0, (len(places), samples)).sum(0))
    return torch.stack(sums).sum(0) / count
