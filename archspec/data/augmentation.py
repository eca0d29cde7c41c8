"""Random changes to training samples, batch by batch, since a loop over small images would outlast a step."""

import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.fitting import luminance
from archspec.diagnostics import ArchspecError, require
from archspec.language.spec.recipe import Recipe
from archspec.ops.base import Shape, show_shape


def check_augmentation(recipe: Recipe, shape: Shape, pixels: bool) -> None:
    """Refuse what makes no sense for these samples. `pixels` says that they are pictures with values from 0 to 1."""
    applies = {
        "crop_padding": not recipe.crop_padding or len(shape) > 1,
        "flip": not recipe.flip or len(shape) > 1,
        "crop_area": recipe.crop_area == 1 or len(shape) == 3,
        "color_jitter": not recipe.color_jitter or pixels,
    }
    for field, fits in applies.items():
        if not fits:
            raise ArchspecError(
                f"the recipe's `{field}` is for pictures, and these samples of {show_shape(shape)} are not"
            )
    if recipe.crop_area < 1:
        require("torchvision", "train")
    if recipe.crop_padding and recipe.crop_padding >= min(shape[1:]):
        raise ArchspecError(f"crop_padding {recipe.crop_padding} would move samples of {show_shape(shape)} out of view")


def crop_area(image: Tensor, size: Shape, least: float) -> Tensor:
    """Inception's crop of one image, by torch's global generator."""
    transforms = require("torchvision.transforms.v2", "train")
    cropped: Tensor = transforms.RandomResizedCrop(size, scale=(least, 1.0), antialias=True)(image)
    return cropped


def augment(batch: Tensor, recipe: Recipe, generator: torch.Generator) -> Tensor:
    """Change each sample of a float batch in its own way. The generator is on the CPU, wherever the batch is."""
    if recipe.color_jitter:
        batch = _jitter(batch, recipe.color_jitter, generator)
    if recipe.crop_padding:
        batch = _shift(batch, recipe.crop_padding, generator)
    if recipe.flip:
        batch = torch.where(_uniform(batch, generator) < 0.5, batch.flip(-1), batch)
    return batch


def _uniform(batch: Tensor, generator: torch.Generator) -> Tensor:
    """One number from 0 to 1 for each sample, shaped to broadcast."""
    return torch.rand(len(batch), *[1] * (batch.dim() - 1), generator=generator).to(batch.device)


def _shift(batch: Tensor, padding: int, generator: torch.Generator) -> Tensor:
    padded = functional.pad(batch, [padding] * 2 * (batch.dim() - 2))
    for axis, size in enumerate(batch.shape[2:], start=2):
        padded = padded.unfold(axis, size, 1)  # A view of every window, indexed by its corner.
    corners = torch.randint(2 * padding + 1, (batch.dim() - 2, len(batch)), generator=generator).to(batch.device)
    return padded.movedim(1, batch.dim() - 1)[(torch.arange(len(batch), device=batch.device), *corners.unbind())]


def _jitter(batch: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Brightness, contrast and saturation, each as torchvision defines it."""

    def blend(batch: Tensor, other: Tensor) -> Tensor:
        factor = 1 + strength * (2 * _uniform(batch, generator) - 1)
        return (factor * batch + (1 - factor) * other).clamp(0, 1)

    def grey(batch: Tensor) -> Tensor:
        return luminance(batch) if batch.shape[1] == 3 else batch.mean(1, keepdim=True)

    batch = blend(batch, batch.new_zeros(()))
    batch = blend(batch, grey(batch).mean((1, 2, 3), keepdim=True))
    return blend(batch, grey(batch))
