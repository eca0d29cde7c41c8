"""Finds the `Preprocessing` that does what an image processor of transformers does.

Each model's processor reads its settings in its own way, so it is run on test images, and the answer must match.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from archspec.data.preprocessing import Preprocessing

_FILTERS = {
    Image.Resampling.NEAREST: "nearest",
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "bicubic",
    Image.Resampling.LANCZOS: "lanczos",
}
_GREY_LEVELS = 2  # How far two resizes of the test image may lie apart on average. A crop one pixel off gives more.


class Steps(NamedTuple):
    preprocessing: Preprocessing  # In the order red, green, blue.
    reverses_channels: bool  # Whether the model then takes blue first.


def measured_preprocessing(processor: Any) -> Steps | None:
    """None if the processor does more than to resize, crop and normalise to one size."""

    def prepared(image: Image.Image) -> Tensor:
        values: Tensor = processor(image, return_tensors="pt")["pixel_values"].double()
        return values.flip(1) if reverses else values

    reverses = bool(getattr(processor, "do_flip_channel_order", False))
    black, white = (
        prepared(Image.new("RGB", size, colour)) for colour, size in (("black", (96, 64)), ("white", (64, 96)))
    )
    if black.shape != white.shape or black.shape[:2] != (1, 3) or black.dim() != 4:
        return None
    std = 1 / (white - black).mean((0, 2, 3))
    mean = -black.mean((0, 2, 3)) * std
    size = (black.shape[2], black.shape[3])
    fields = {
        "mean": [round(value, 6) + 0.0 for value in mean.tolist()],
        "std": [round(value, 6) for value in std.tolist()],
        "size": size,
        "crop_rounding": "down",
        "whole_jpegs": True,
        "interpolation": _FILTERS.get(getattr(processor, "resample", None), "bilinear"),  # type: ignore[arg-type]
    }
    image = _test_image(size)
    expected = prepared(image)

    def grey_levels(steps: Preprocessing) -> float:
        return float(((steps.prepare(image) - expected).abs().mean((0, 2, 3)) * std).max()) * 255

    best = min((Preprocessing.model_validate(fields | each) for each in _resizes(processor, size)), key=grey_levels)
    return Steps(best, reverses) if grey_levels(best) <= _GREY_LEVELS else None


def _resizes(processor: Any, size: tuple[int, int]) -> Iterator[dict[str, object]]:
    """The ways to read the processor's sizes. Some leave ImageNet's margin of an eighth without saying so."""
    settings = {name: value for name, value in dict(getattr(processor, "size", None) or {}).items() if value}
    shortest = settings.get("shortest_edge", min(size))
    stated = (settings.get("height", shortest), settings.get("width", shortest))
    for share in (1, getattr(processor, "crop_pct", None) or 0.875):
        resize = tuple(math.floor(side / share) for side in stated)
        yield {"resize": resize, "keep_aspect": False}
        yield {"resize": resize, "keep_aspect": True}


def _test_image(size: tuple[int, int]) -> Image.Image:
    """Coloured blotches of a few pixels each, half as wide again as it is high."""
    height = 2 * max(size)
    noise = torch.randint(256, (height // 8, 3 * height // 16, 3), generator=torch.Generator().manual_seed(0))
    return Image.fromarray(noise.byte().numpy()).resize((3 * height // 2, height), Image.Resampling.BICUBIC)
