"""numpy's .npz archives: images, signals, volumes or flat vectors, with their labels."""

import re
import zipfile
import zlib
from pathlib import Path

import numpy

from archspec.data.samples import SPLIT_WORDS, Array, Dataset, gather
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape, show_shape

_KINDS = {
    **dict.fromkeys(("x", "images", "data", "inputs"), "samples"),
    **dict.fromkeys(("y", "labels", "targets"), "labels"),
}
_IMAGE_CHANNELS = (1, 3, 4)


def read_npz(path: Path, shape: Shape) -> Dataset:
    """`shape` is the network's input, which decides which axis holds the channels."""
    if not zipfile.is_zipfile(path):
        raise ArchspecError(f"{path} is cut short, or not an .npz file")
    try:
        with numpy.load(path, allow_pickle=False) as archive:
            keys = _find_keys(path, archive.files)
            arrays = {split: (archive[samples], archive[labels]) for split, (samples, labels) in keys.items()}
            names = [name for key in ("classes", "class_names") if key in archive for name in archive[key].astype(str)]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as failure:
        raise ArchspecError(f"cannot read {path}: {failure}") from None
    pixels = len(shape) == 3 and all(_are_bytes(samples) for samples, _ in arrays.values())
    splits = {
        split: (
            _samples(f"{path}: `{keys[split][0]}`", samples, shape, pixels),
            _labels(f"{path}: `{keys[split][1]}`", labels),
        )
        for split, (samples, labels) in arrays.items()
    }
    return gather(str(path), splits, list(map(str, names)))


def _find_keys(path: Path, keys: list[str]) -> dict[str, tuple[str, str]]:
    """Each split's keys of samples and labels: `x_train` as Keras has it, `train_images` as MedMNIST, or plain `x`."""
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        words = re.split(r"[_-]", key.lower())
        rest = [word for word in words if word not in SPLIT_WORDS]
        if len(rest) == 1 and rest[0] in _KINDS:
            split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), "train")
            if (other := found.setdefault(split, {}).setdefault(_KINDS[rest[0]], key)) != key:
                raise ArchspecError(f"{path}: both `{other}` and `{key}` could be the {split} {_KINDS[rest[0]]}")
    if not found or any(len(pair) < 2 for pair in found.values()):
        raise ArchspecError(
            f"{path} holds {', '.join(keys[:12]) or 'no arrays'}; "
            "it needs `x` and `y`, or pairs such as `x_train`, `y_train`, `x_val`, `y_val`, `x_test`, `y_test`"
        )
    return {split: (pair["samples"], pair["labels"]) for split, pair in found.items()}


def _are_bytes(array: Array) -> bool:
    """Whether the values are pixels from 0 to 255, in whichever type they were saved."""
    if array.dtype == numpy.uint8:
        return True
    if array.dtype.kind not in "iuf" or not array.size:
        return False
    return bool(array.min() >= 0 and 1 < array.max() <= 255 and (array == array.round()).all())


def _samples(where: str, array: Array, shape: Shape, pixels: bool) -> Array:
    if array.dtype.kind not in "biuf" or array.ndim < 2 or 0 in array.shape[1:]:
        raise ArchspecError(f"{where} must hold numbers, one sample per row, not {array.dtype} of {list(array.shape)}")
    array = numpy.ascontiguousarray(_channels_first(where, array, shape), numpy.uint8 if pixels else numpy.float32)
    if not pixels and not numpy.isfinite(array).all():
        raise ArchspecError(
            f"{where} holds NaN or infinity, first in sample {numpy.argwhere(~numpy.isfinite(array))[0, 0]}"
        )
    return array


def _channels_first(where: str, array: Array, shape: Shape) -> Array:
    sample = array.shape[1:]
    if len(sample) == len(shape) - 1 and (shape[0] == 1 or len(shape) == 3):
        return array[:, None]
    if len(sample) == len(shape):
        # Images can be turned grey or coloured later; anything else must have the network's channels.
        for channels in [shape[:1], _IMAGE_CHANNELS if len(shape) == 3 and shape[0] in (1, 3) else ()]:
            if sample[0] in channels:
                return array
            if sample[-1] in channels:
                return numpy.moveaxis(array, -1, 1)
    raise ArchspecError(
        f"{where} has samples of {show_shape(sample)}, which do not fit the input {show_shape(shape)}; "
        "reshape them, or change the input with `--input`"
    )


def _labels(where: str, array: Array) -> Array:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 1 and array.dtype.kind in "US":
        return array.astype(str)
    if array.dtype.kind in "biuf":
        if array.ndim == 2 and numpy.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
            return numpy.asarray(array.argmax(1))
        if array.ndim == 1 and numpy.isfinite(array).all() and (array.astype(numpy.int64) == array).all():
            return array.astype(numpy.int64)
    raise ArchspecError(f"{where} must give one class per sample: a whole number, a name or a one-hot row")
