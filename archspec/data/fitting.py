"""Giving samples the channels and size of a network's input, in the way that `predict` will."""

import numpy
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from archspec.data.arrays import to_tensor
from archspec.data.images import Preprocessing, read_image
from archspec.data.samples import Array, Dataset, Samples
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape, show_shape

# The share of a photo's side that the usual centre crop keeps, which matches what random crops show in training.
_CENTRE_CROP = 0.875
_MODES = {1: "L", 3: "RGB"}


def are_pictures(samples: Samples) -> bool:
    """Whether the values are pixels, on a scale that image files can be brought to."""
    items = samples.items
    if samples.are_files or items.dtype == numpy.uint8:
        return True
    return bool(items.ndim == 4 and items.min() >= 0 and items.max() <= 1)


def check_fit(dataset: Dataset, shape: Shape) -> None:
    for samples in dataset.splits.values():
        own = samples.items.shape[1:]
        if samples.are_files:
            fits, what = len(shape) == 3 and shape[0] <= 4, "pictures"
        else:
            convertible = own[0] == shape[0] or (shape[0] in _MODES and own[0] in (1, 3, 4) and are_pictures(samples))
            fits, what = own == shape or (len(own) == len(shape) == 3 and convertible), f"samples of {show_shape(own)}"
        if not fits:
            example = "3,224,224" if samples.are_files else ",".join(map(str, own))
            raise ArchspecError(
                f"{dataset.source} holds {what}, which cannot be fitted to the input {show_shape(shape)}; "
                f"change the spec's input, as in `--input {example}`"
            )


def choose_geometry(samples: Samples, shape: Shape, cropped: bool, base: Preprocessing | None) -> Preprocessing:
    """How to fit these samples. Mean and spread are those of `base`, the pretrained weights', or else yet to be set."""
    size = (shape[1], shape[2]) if are_pictures(samples) else None
    if size and base and base.size and samples.are_files:
        return base.for_size(size)
    mean, std = (base.mean, base.std) if base else ((0.0,) * shape[0], (1.0,) * shape[0])
    resize = None
    if size and cropped and samples.are_files:
        resize = (int(size[0] / _CENTRE_CROP), int(size[1] / _CENTRE_CROP))
    # Photos come in all proportions and are cropped. Arrays were prepared by someone, so nothing is cut from them.
    return Preprocessing(mean=mean, std=std, size=size, resize=resize, keep_aspect=samples.are_files)


def describe_fit(samples: Samples, shape: Shape, preprocessing: Preprocessing) -> str | None:
    if samples.are_files:
        colours = {1: "grey", 3: "RGB"}.get(shape[0], "with alpha")
        how = "scaled and cropped at the centre" if preprocessing.keep_aspect else "stretched"
        return f"fitted the images to the input {show_shape(shape)} ({colours}, {how})"
    own = samples.items.shape[1:]
    return None if own == shape else f"fitted the images from {show_shape(own)} to the input {show_shape(shape)}"


def fit(items: Array, shape: Shape, preprocessing: Preprocessing) -> Tensor:
    """A batch of the input's shape: bytes, unless the items are floats."""
    if items.dtype == object:
        return torch.stack([preprocessing.fit(read_image(path, shape[0])) for path in items])
    batch = _with_channels(torch.from_numpy(items), shape[0])
    if preprocessing.size and (preprocessing.keep_aspect or preprocessing.interpolation != "bilinear"):
        pixels = batch if batch.dtype == torch.uint8 else (batch * 255).round().byte()
        pictures = (Image.fromarray(sample.permute(1, 2, 0).squeeze(2).numpy()) for sample in pixels)
        return torch.stack([preprocessing.fit(picture) for picture in pictures])
    if batch.shape[1:] == shape:
        return batch
    # This is Pillow's filter to within a grey level, and much quicker on many small images.
    return functional.interpolate(batch, shape[1:], mode="bilinear", antialias=True).contiguous()


def whole_sample(items: Array, index: int, channels: int) -> Tensor:
    """One picture at its own size."""
    if items.dtype == object:
        return to_tensor(read_image(items[index], channels))
    return _with_channels(torch.from_numpy(items[index : index + 1]), channels)[0]


def _with_channels(batch: Tensor, channels: int) -> Tensor:
    """Grey or colour, and on white if there is alpha, as `read_image` would give them."""
    if batch.shape[1] == channels:
        return batch
    if batch.shape[1] == 1:
        return batch.repeat(1, channels, 1, 1)
    white = 255 if batch.dtype == torch.uint8 else 1
    colours = batch[:, :3].float()
    if batch.shape[1] == 4:
        colours = white - (white - colours) * batch[:, 3:] / white
    colours = colours if channels == 3 else luminance(colours)
    return colours.round().byte() if batch.dtype == torch.uint8 else colours


def luminance(batch: Tensor) -> Tensor:
    return 0.299 * batch[:, :1] + 0.587 * batch[:, 1:2] + 0.114 * batch[:, 2:]
