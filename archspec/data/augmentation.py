"""Random changes to training samples. Whatever moves an input moves the other inputs and the target with it.

The cheap ones work on whole batches, since a loop over small images would outlast a step.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.arrays import luminance, to_image, to_tensor
from archspec.data.columns import Column
from archspec.data.dataset import IGNORED, Samples
from archspec.diagnostics import ArchspecError, require
from archspec.ops.base import Shape, show_shape
from archspec.recipe import Recipe


class Batch(NamedTuple):
    """With `others`, the samples are mixed, and `targets` has only this `share` of the loss."""

    inputs: tuple[Tensor, ...]
    targets: Tensor
    others: Tensor | None = None
    share: float = 1.0


def _transforms() -> Any:
    return require("torchvision.transforms.v2", "train")


def check_augmentation(recipe: Recipe, samples: Samples) -> None:
    """Refuse what makes no sense for these samples."""
    first = samples.inputs[0]
    shape, spatial = first.shape, len(first.shape) > 1
    applies = {
        **dict.fromkeys(("crop_padding", "flip", "random_erasing", "cutmix"), spatial),
        "crop_area": len(shape) == 3,
        "color_jitter": first.pixels,
        "auto_augment": first.pixels and shape[0] in (1, 3),
    }
    for field, fits in applies.items():
        if not fits and getattr(recipe, field) != Recipe.model_fields[field].default:
            raise ArchspecError(
                f"the recipe's `{field}` is for pictures, and these samples of {show_shape(shape)} are not"
            )
    if recipe.auto_augment != "none" and isinstance(samples.target, Column):
        raise ArchspecError(
            "the recipe's `auto_augment` would change what is to be restored; use `flip` or `color_jitter`"
        )
    if recipe.crop_area < 1 or recipe.auto_augment != "none" or recipe.random_erasing or recipe.mixup or recipe.cutmix:
        _transforms()
    if recipe.crop_padding and recipe.crop_padding >= min(shape[1:]):
        raise ArchspecError(f"crop_padding {recipe.crop_padding} would move samples of {show_shape(shape)} out of view")
    columns = [column for column in (*samples.inputs, samples.target) if isinstance(column, Column)]
    cell = max(
        (side // cells for side, cells in zip(shape[1:], grid([column.shape for column in columns]), strict=True)),
        default=1,
    )
    if 0 < recipe.crop_padding < cell:
        raise ArchspecError(f"crop_padding must be at least {cell}, to move all inputs and targets by whole pixels")


def grid(shapes: Sequence[Sequence[int]]) -> Shape:
    """The finest grid whose cells are whole pixels of all the shapes that have the first one's rank."""
    return tuple(
        math.gcd(*sides) for sides in zip(*(shape[1:] for shape in shapes if len(shape) == len(shapes[0])), strict=True)
    )


def cut(shape: Sequence[int], cells: Shape, starts: Sequence[int], lengths: Sequence[int]) -> tuple[Any, ...]:
    """The index of a box, given in `cells`, in a tensor whose last axes have `shape`."""
    scales = [side / count for side, count in zip(shape[len(shape) - len(cells) :], cells, strict=True)]
    spans = zip(starts, lengths, scales, strict=True)
    return (..., *(slice(round(start * scale), round((start + length) * scale)) for start, length, scale in spans))


def resized(sample: Tensor, size: Sequence[int]) -> Tensor:
    """A picture or a mask, which is known by its type."""
    if sample.shape[1:] == tuple(size):
        return sample
    if sample.dtype == torch.int16:
        return functional.interpolate(sample[None].float(), size, mode="nearest-exact")[0].short()
    return functional.interpolate(sample[None], size, mode="bilinear", antialias=True)[0]


def crop_area(parts: Sequence[Tensor], shapes: Sequence[Shape], least: float) -> list[Tensor]:
    """Inception's crop of one sample, by torch's global generator."""
    cells = grid([part.shape for part in parts])
    cells = cells if min(cells) > 8 else tuple(parts[0].shape[1:])
    box = _transforms().RandomResizedCrop.get_params(_plane(cells), (least, 1.0), (3 / 4, 4 / 3))
    return [
        resized(part[cut(part.shape, cells, box[:2], box[2:])], shape[1:]) if len(shape) == 3 else part
        for part, shape in zip(parts, shapes, strict=True)
    ]


def auto_augment(parts: Sequence[Tensor], pictures: Sequence[bool], policy: str) -> list[Tensor]:
    """RandAugment or TrivialAugment of one sample, with the same draws for each picture and the mask."""
    transform = getattr(_transforms(), "RandAugment" if policy == "rand" else "TrivialAugmentWide")()
    state, changed = torch.get_rng_state(), []
    for part, is_picture in zip(parts, pictures, strict=True):
        if is_picture or part.dtype == torch.int16:
            torch.set_rng_state(state)
        if is_picture and part.dtype == torch.uint8:
            part = to_tensor(transform(to_image(part)))  # Pillow is quicker than torch on one small picture.
        elif is_picture:
            part = transform(part)
        elif part.dtype == torch.int16:
            part = _move_mask(transform, part)
        changed.append(part)
    return changed


def _move_mask(transform: Any, mask: Tensor) -> Tensor:
    """torchvision takes no masks here, so its step that applies an operation is replaced by one that only moves."""
    apply = transform._apply_image_or_video_transform

    def move(image: Tensor, name: str, *arguments: Any, **options: Any) -> Any:
        return apply(image, name, *arguments, **options) if name.startswith(("Shear", "Translate", "Rotate")) else image

    transform._apply_image_or_video_transform = move
    moved: Tensor = transform((mask - IGNORED).float())  # What comes into view is 0.
    return moved.short() + IGNORED


def augment(
    parts: list[Tensor], pixels: Sequence[bool], recipe: Recipe, generator: torch.Generator, deep: bool = False
) -> list[Tensor]:
    """Change each sample of float batches and masks in its own way. The generator is on the CPU, wherever they are."""
    first = parts[0]
    if recipe.color_jitter:
        factors = [1 + recipe.color_jitter * (2 * _uniform(first, generator) - 1) for _ in range(3)]
        parts = [_jitter(part, factors) if is_pixels else part for part, is_pixels in zip(parts, pixels, strict=True)]
    if recipe.crop_padding:
        cells = grid([part.shape[1:] for part in parts])
        margin = min(recipe.crop_padding * count // side for count, side in zip(cells, first.shape[2:], strict=True))
        corners = torch.randint(2 * margin + 1, (len(cells), len(first)), generator=generator)
        corners = corners.to(first.device, non_blocking=True)
        parts = [_shift(part, cells, margin, corners, deep) if part.dim() == first.dim() else part for part in parts]
    if recipe.flip:
        mirrored = _uniform(first, generator) < 0.5
        parts = [torch.where(mirrored, part.flip(-1), part) if part.dim() == first.dim() else part for part in parts]
    return parts


def _uniform(batch: Tensor, generator: torch.Generator) -> Tensor:
    """One number from 0 to 1 for each sample, shaped to broadcast."""
    return torch.rand(len(batch), *[1] * (batch.dim() - 1), generator=generator).to(batch.device, non_blocking=True)


def _shift(batch: Tensor, cells: Shape, margin: int, corners: Tensor, deep: bool) -> Tensor:
    steps = [side // count for side, count in zip(batch.shape[2:], cells, strict=True)]
    padding = [margin * step for step in reversed(steps) for _ in range(2)]
    if deep and batch.is_floating_point():  # Black can lie hundreds of deviations from a deep picture's values.
        padded = functional.pad(batch, padding, "replicate")
    else:
        padded = functional.pad(batch, padding, value=0 if batch.is_floating_point() else IGNORED)
    for axis, step in enumerate(steps, start=2):
        padded = padded.unfold(axis, batch.shape[axis], step)  # A view of every window, indexed by its corner.
    return padded.movedim(1, batch.dim() - 1)[(torch.arange(len(batch), device=batch.device), *corners.unbind())]


def _jitter(batch: Tensor, factors: Sequence[Tensor]) -> Tensor:
    """Brightness, contrast and saturation, each as torchvision defines it."""

    def blend(batch: Tensor, other: Tensor | float, factor: Tensor) -> Tensor:
        return (factor * batch + (1 - factor) * other).clamp(0, 1)

    batch = blend(batch, 0, factors[0])
    batch = blend(batch, luminance(batch).mean((1, 2, 3), keepdim=True), factors[1])
    return blend(batch, luminance(batch), factors[2])


def _plane(cells: Shape) -> Tensor:
    """A picture for torchvision to draw boxes in. A box goes through a volume's depth, and a signal takes its width."""
    return torch.empty(()).expand(1, *(cells * 2)[-2:])


def erase_and_mix(batch: Batch, dense: bool, recipe: Recipe) -> Batch:
    """On a normalised batch, as torchvision's recipes do, by torch's global generator."""
    transforms, inputs, targets = _transforms(), list(batch.inputs), batch.targets
    shapes = [part.shape[1:] for part in inputs]
    if dense:
        shapes.append(targets.shape[1:] if targets.is_floating_point() else torch.Size([1, *targets.shape[1:]]))
    cells = grid(shapes)[-2:]
    spatial = [at for at, part in enumerate(inputs) if part.dim() == inputs[0].dim()]
    for row in (torch.rand(len(targets)) < recipe.random_erasing).nonzero().flatten().tolist():
        top, left, height, width, fill = transforms.RandomErasing.get_params(
            plane := _plane(cells), (0.02, 0.33), (0.3, 3.3), [0.0]
        )
        for at in spatial if fill is not plane else ():
            inputs[at][row][
                cut(inputs[at].shape, cells, (top, left)[-len(cells) :], (height, width)[-len(cells) :])
            ] = 0
    if not (recipe.mixup or recipe.cutmix):
        return Batch(tuple(inputs), targets)
    if recipe.mixup and not (recipe.cutmix and torch.rand(()) < 0.5):
        share = transforms.MixUp(alpha=recipe.mixup).make_params([])["lam"]
        inputs = [part.roll(1, 0).lerp_(part, share) for part in inputs]
        if dense and targets.is_floating_point():
            return Batch(tuple(inputs), targets.roll(1, 0).lerp_(targets, share))
        return Batch(tuple(inputs), targets, targets.roll(1, 0), share)
    left, top, right, bottom = transforms.CutMix(alpha=recipe.cutmix).make_params([_plane(cells)])["box"]
    starts, lengths = (top, left)[-len(cells) :], (bottom - top, right - left)[-len(cells) :]
    for part in [inputs[at] for at in spatial] + [targets] * dense:
        box = cut(part.shape, cells, starts, lengths)
        part[box] = part[box].roll(1, 0)
    share = 1 - math.prod(lengths) / math.prod(cells)
    return Batch(tuple(inputs), targets) if dense else Batch(tuple(inputs), targets, targets.roll(1, 0), share)
