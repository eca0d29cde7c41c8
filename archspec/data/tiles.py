"""Running a network on a sample of any size, by overlapping tiles."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.masks import IGNORED
from archspec.ops.base import Shape

_BATCH_PIXELS = 2**18  # Small tiles are run together, up to this many pixels.


def padded(batch: Tensor, size: Sequence[int]) -> Tensor:
    """Extended to at least `size`: pictures by repeating their edge, and masks by ignored pixels."""
    missing = [max(0, side - own) for side, own in zip(size, batch.shape[2:], strict=True)]
    if not any(missing):
        return batch
    padding = [amount for each in reversed(missing) for amount in (0, each)]
    if batch.dtype == torch.int16:
        return functional.pad(batch, padding, value=IGNORED)
    return functional.pad(batch.float(), padding, "replicate").to(batch.dtype)


def by_tiles(run: Callable[..., Tensor], inputs: Sequence[Tensor], tile: Shape) -> Tensor:
    """What `run` gives for the whole of the inputs, each pixel from the tile that has it furthest from an edge.

    The inputs that have the first one's size are cut. An output that is coarser than them is enlarged to that size.
    """
    count, size = len(inputs[0]), tuple(inputs[0].shape[2:])
    if size == tuple(tile):
        return run(*inputs)
    is_cut = [tuple(part.shape[2:]) == size for part in inputs]
    inputs = [padded(part, tile) if cut else part for part, cut in zip(inputs, is_cut, strict=True)]
    boxes = list(itertools.product(*map(_spans, size, tile)))
    together = max(1, _BATCH_PIXELS // (count * math.prod(tile)))
    result: Tensor | None = None
    for first in range(0, len(boxes), together):
        some = boxes[first : first + together]
        windows = [_index((at, at + side) for (at, _, _), side in zip(box, tile, strict=True)) for box in some]
        parts = (
            torch.cat([part[window] if cut else part for window in windows])
            for part, cut in zip(inputs, is_cut, strict=True)
        )
        output = run(*parts)
        scales = [math.ceil(own / side) for own, side in zip(output.shape[2:], tile, strict=True)]
        if output.shape[2:] != (full := tuple(side * scale for side, scale in zip(tile, scales, strict=True))):
            output = functional.interpolate(output, full, mode=("linear", "bilinear", "trilinear")[len(tile) - 1])
        if result is None:
            result = output.new_empty(
                count, output.shape[1], *(side * scale for side, scale in zip(size, scales, strict=True))
            )
        for box, own in zip(some, output.split(count), strict=True):
            spans = list(zip(box, scales, strict=True))
            kept = own[_index(((start - at) * scale, (stop - at) * scale) for (at, start, stop), scale in spans)]
            result[_index((start * scale, stop * scale) for (_, start, stop), scale in spans)] = kept
    assert result is not None
    return result


def _index(spans: Iterable[tuple[int, int]]) -> tuple[slice, ...]:
    return slice(None), slice(None), *itertools.starmap(slice, spans)


def _spans(length: int, side: int) -> list[tuple[int, int, int]]:
    """Along one axis, where each tile begins, and the start and stop of the part that it supplies."""
    margin = max(side // 8, min(8, side // 4))
    places = [*range(0, length - side, side - 2 * margin), max(0, length - side)]
    borders = [0, *((before + side + after) // 2 for before, after in itertools.pairwise(places)), length]
    return list(zip(places, borders, borders[1:], strict=False))
