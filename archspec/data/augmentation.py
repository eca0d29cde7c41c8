"""Random changes to training samples. Whatever moves an input moves the other inputs and the target with it.

The functions take the `parts` of a sample or a batch that have positions, with the `Kind` of each. The cheap ones work
on whole batches, since a loop over small images would outlast a step.
"""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.arrays import as_floats, luminance, to_image, to_tensor
from archspec.diagnostics import require
from archspec.ops.base import Shape
from archspec.recipe import Recipe

IGNORED = -100  # The class of a position that is neither trained on nor scored, as torch's losses expect.

_CACHED_VALUES = 2**20
_LEAST_CROP_CELLS = 9  # A coarser grid would allow too few crops.
_COLOUR_OPERATIONS = (
    *("adjust_brightness", "adjust_saturation", "adjust_contrast", "adjust_sharpness"),
    *("posterize", "solarize", "autocontrast", "equalize", "invert"),
)


class Kind(enum.Enum):
    PIXELS = enum.auto()  # Values from 0 to 1, or bytes, whose colours can be changed.
    VALUES = enum.auto()  # Other values at each position.
    MASK = enum.auto()  # A class at each position, which is never interpolated.
    FIXED = enum.auto()  # A label, a vector or ids, which nothing moves.


class Batch(NamedTuple):
    """What a step gets. With `others`, the samples are mixed, and `targets` has only this `share` of the loss."""

    inputs: tuple[Tensor, ...]
    targets: Any  # A tensor, or else anything with `len`, indexes and `to`.
    others: Tensor | None = None
    share: float = 1.0


def transforms() -> Any:
    return require("torchvision.transforms.v2", "train")


def grid(shapes: Sequence[Sequence[int]]) -> Shape:
    """Give the finest grid whose cells are whole pixels of all shapes: 8x8 for 3x8x8 and 3x24x24."""
    sizes = [shape[1:] for shape in shapes if len(shape) == len(shapes[0])]
    return tuple(math.gcd(*sides) for sides in zip(*sizes, strict=True))


def cut(shape: Sequence[int], cells: Shape, starts: Sequence[int], lengths: Sequence[int]) -> tuple[Any, ...]:
    """Give the index of a box, which is counted in `cells`, in a tensor whose last axes have `shape`."""
    sides = shape[len(shape) - len(cells) :]
    spans = []
    for side, count, start, length in zip(sides, cells, starts, lengths, strict=True):
        scale = side / count
        spans.append(slice(round(start * scale), round((start + length) * scale)))
    return (..., *spans)


def resized(sample: Tensor, size: Sequence[int], kind: Kind) -> Tensor:
    if sample.shape[1:] == tuple(size):
        return sample
    if kind is Kind.MASK:
        return functional.interpolate(sample[None].float(), size, mode="nearest-exact")[0].to(sample.dtype)
    batch = sample[None]
    if batch.dtype == torch.uint8:  # torch resizes bytes three times as fast in this layout.
        batch = batch.contiguous(memory_format=torch.channels_last)
    return functional.interpolate(batch, size, mode="bilinear", antialias=True)[0]


def padded(batch: Tensor, size: Sequence[int], kind: Kind = Kind.VALUES) -> Tensor:
    """Extend a batch to at least `size`: masks by ignored pixels, and all else by repeating its edge."""
    missing = [max(0, side - own) for side, own in zip(size, batch.shape[2:], strict=True)]
    if not any(missing):
        return batch
    padding = [amount for each in reversed(missing) for amount in (0, each)]
    if kind is Kind.MASK:
        return functional.pad(batch, padding, value=IGNORED)
    return functional.pad(batch.float(), padding, "replicate").to(batch.dtype)


def random_patch(parts: Sequence[Tensor], kinds: Sequence[Kind], shapes: Sequence[Shape]) -> list[Tensor]:
    """Cut the same random patch, in the network's `shapes`, from each part of one sample."""
    tile, starts = grid(shapes), []
    for own, side, length in zip(parts[0].shape[1:], shapes[0][1:], tile, strict=True):
        cells = own * length // side
        starts.append(int(torch.randint(max(1, cells - length + 1), ())))
    return [
        padded(part[cut(shape, tile, starts, tile)][None], shape[1:], kind)[0]
        for part, kind, shape in zip(parts, kinds, shapes, strict=True)
    ]


def crop_area(parts: Sequence[Tensor], kinds: Sequence[Kind], shapes: Sequence[Shape], least: float) -> list[Tensor]:
    """Do torchvision's `RandomResizedCrop` on one sample, by torch's global generator."""
    cells = grid([part.shape for part in parts])
    if min(cells) < _LEAST_CROP_CELLS:
        cells = tuple(parts[0].shape[1:])
    top, left, height, width = transforms().RandomResizedCrop.get_params(_plane(cells), (least, 1.0), (3 / 4, 4 / 3))
    return [
        resized(part[cut(part.shape, cells, (top, left), (height, width))], shape[1:], kind)
        for part, kind, shape in zip(parts, kinds, shapes, strict=True)
    ]


def auto_augment(parts: Sequence[Tensor], kinds: Sequence[Kind], policy: str) -> list[Tensor]:
    """Do RandAugment or TrivialAugment on one sample, with the same draws for each image and the mask."""
    transform = transforms().RandAugment() if policy == "rand" else transforms().TrivialAugmentWide()
    state, changed = torch.get_rng_state(), []
    for part, kind in zip(parts, kinds, strict=True):
        if kind is not Kind.VALUES:
            torch.set_rng_state(state)
        if kind is Kind.MASK:
            shifted = _colourless()((part - IGNORED).float())  # What comes into view is 0, and so ignored.
            part = transform(shifted).as_subclass(Tensor).to(part.dtype) + IGNORED
        elif kind is Kind.PIXELS and part.dtype == torch.uint8:
            part = to_tensor(transform(to_image(part)))  # Pillow is quicker than torch on one small image.
        elif kind is Kind.PIXELS:
            part = transform(part)
        changed.append(part)
    return changed


@functools.cache
def _colourless() -> Any:
    """Give a type of image that torchvision's policies move, but whose values they leave alone. They take no masks."""
    image_type = type("Colourless", (require("torchvision.tv_tensors", "train").Image,), {})
    for operation in _COLOUR_OPERATIONS:
        transforms().functional.register_kernel(operation, image_type)(lambda image, *_, **__: image)
    return image_type


def augment(
    parts: Sequence[Tensor], kinds: Sequence[Kind], recipe: Recipe, generator: torch.Generator, deep: bool = False
) -> list[Tensor]:
    """Jitter, shift and flip each sample of a batch in its own way, perhaps in place. The generator is on the CPU."""
    first, pairs = parts[0], list(zip(parts, kinds, strict=True))
    if recipe.color_jitter:
        factors = [1 + recipe.color_jitter * (2 * _uniform(first, generator) - 1) for _ in range(3)]
        pairs = [(_jitter(part, factors) if kind is Kind.PIXELS else part, kind) for part, kind in pairs]
    if recipe.crop_padding:
        cells = grid([part.shape[1:] for part in parts])
        margin = min(recipe.crop_padding * count // side for count, side in zip(cells, first.shape[2:], strict=True))
        corners = torch.randint(2 * margin + 1, (len(cells), len(first)), generator=generator)
        corners = corners.to(first.device, non_blocking=True)
        pairs = [(_shift(part, kind, cells, margin, corners, deep), kind) for part, kind in pairs]
    if recipe.flip:
        mirrored = _uniform(first, generator) < 0.5
        return [_flip(part, mirrored) for part, _ in pairs]
    return [part for part, _ in pairs]


def _uniform(batch: Tensor, generator: torch.Generator) -> Tensor:
    """Draw one number from 0 to 1 for each sample, shaped to broadcast."""
    return torch.rand(len(batch), *[1] * (batch.dim() - 1), generator=generator).to(batch.device, non_blocking=True)


def _flip(batch: Tensor, mirrored: Tensor) -> Tensor:
    if not batch.is_cpu:  # Choosing rows would make the device wait.
        return torch.where(mirrored, batch.flip(-1), batch)
    rows = mirrored.flatten().nonzero().flatten()
    return batch.index_copy_(0, rows, batch.index_select(0, rows).flip(-1))


def _shift(batch: Tensor, kind: Kind, cells: Shape, margin: int, corners: Tensor, deep: bool) -> Tensor:
    steps = [side // count for side, count in zip(batch.shape[2:], cells, strict=True)]
    padding = [margin * step for step in reversed(steps) for _ in range(2)]
    if kind is Kind.MASK:
        windows = functional.pad(batch, padding, value=IGNORED)
    elif deep:  # Black can lie hundreds of standard deviations from a deep image's values.
        windows = functional.pad(as_floats(batch), padding, "replicate")
    else:
        windows = functional.pad(batch, padding)
    for axis, step in enumerate(steps, start=2):
        windows = windows.unfold(axis, batch.shape[axis], step)  # A view of every window, indexed by its corner.
    samples = torch.arange(len(batch), device=batch.device)
    return windows.movedim(1, batch.dim() - 1)[(samples, *corners.unbind())]


def _jitter(batch: Tensor, factors: Sequence[Tensor]) -> Tensor:
    """On a CPU, take a few samples at a time, which stay in the cache through all steps."""
    if not batch.is_cpu or batch.numel() <= _CACHED_VALUES:
        return _change_colours(batch, factors)
    changed = torch.empty_like(batch, dtype=torch.float32)
    step = max(1, _CACHED_VALUES // batch[0].numel())
    for start in range(0, len(batch), step):
        rows = slice(start, start + step)
        changed[rows] = _change_colours(batch[rows], [factor[rows] for factor in factors])
    return changed


def _change_colours(batch: Tensor, factors: Sequence[Tensor]) -> Tensor:
    """Change brightness, contrast and saturation, each as torchvision defines it."""

    def blend(values: Tensor, grey: Tensor, factor: Tensor) -> None:
        values.mul_(factor).add_(grey.mul_(1 - factor)).clamp_(0, 1)

    brightness, contrast, saturation = factors
    white = 255 if batch.dtype == torch.uint8 else 1
    # The steps overwrite one copy, which has a plane for each channel, since torch broadcasts slowly over last ones.
    values = batch.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    values.mul_(brightness / white).clamp_(0, 1)
    blend(values, luminance(values.mean((2, 3), keepdim=True)), contrast)
    blend(values, luminance(values), saturation)
    return values


def _plane(cells: Shape) -> Tensor:
    """Give an empty image for torchvision to draw boxes in. A signal's is square, and a volume's is one slice."""
    height, width = (cells[0], cells[0]) if len(cells) == 1 else cells[-2:]
    return torch.empty(()).expand(1, height, width)


def _box(part: Tensor, cells: Shape, top: int, left: int, height: int, width: int) -> tuple[Any, ...]:
    """Give the index of a box that was drawn in `_plane`. It goes through a volume's depth."""
    if len(cells) == 1:
        return cut(part.shape, cells, [left], [width])
    return cut(part.shape, cells[-2:], [top, left], [height, width])


def erase(parts: Sequence[Tensor], cells: Shape, share: float) -> None:
    """Set a random box to 0 in that share of the samples, as `RandomErasing` does, by torch's global generator."""
    plane = _plane(cells)
    for row in (torch.rand(len(parts[0])) < share).nonzero().flatten().tolist():
        *box, fill = transforms().RandomErasing.get_params(plane, (0.02, 0.33), (0.3, 3.3), [0.0])
        if fill is plane:  # This is how torchvision says that it found no box.
            continue
        for part in parts:
            part[row][_box(part, cells, *box)] = 0


def mixup(batch: Batch, alpha: float, blends_targets: bool) -> Batch:
    """Blend each sample with the one before it, as torchvision's `MixUp` does."""
    share = transforms().MixUp(alpha=alpha).make_params([])["lam"]
    inputs = tuple(part.roll(1, 0).lerp_(part, share) for part in batch.inputs)
    if blends_targets:
        return Batch(inputs, batch.targets.roll(1, 0).lerp_(batch.targets, share))
    return Batch(inputs, batch.targets, batch.targets.roll(1, 0), share)


def cutmix(parts: Sequence[Tensor], cells: Shape, alpha: float) -> float:
    """Paste a box from the sample before into each, as torchvision's `CutMix` does. Give the share that stays."""
    left, top, right, bottom = transforms().CutMix(alpha=alpha).make_params([_plane(cells)])["box"]
    height, width = bottom - top, right - left
    for part in parts:
        box = _box(part, cells, top, left, height, width)
        part[box] = part[box].roll(1, 0)
    pasted = width / cells[0] if len(cells) == 1 else height * width / math.prod(cells[-2:])
    return float(1 - pasted)
