"""torchvision's classifiers."""

import hashlib
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, quoted, require, suggest
from archspec.importers.libraries.model import LibraryModel, assumption, check_name, download, filled
from archspec.weights.channels import adapt_preprocessing
from archspec.weights.checkpoints import TensorFile, checkpoint_of, outer_layers, read_checkpoint

ONLY_PORTED = "only a checkpoint of torchvision's googlenet or inception_v3 has `transform_input`"

# The models with training-only heads, and the keys of those. Their published weights came from TensorFlow, and
# `transform_input` turns ImageNet's normalisation into the one that they expect, which takes pixels to -1 to 1.
_PORTED = {"googlenet": "aux1.", "inception_v3": "AuxLogits."}
_HALVES = (0.5, 0.5, 0.5)


def torchvision_model(
    name: str, tag: str, pretrained: bool, checkpoint: Path | None, transform_input: bool
) -> LibraryModel:
    if not transform_input and not (name in _PORTED and checkpoint):
        raise ArchspecError(ONLY_PORTED)
    models, source = require("torchvision.models", "models"), f"torchvision:{name}"
    check_name("torchvision", name, models.list_models(models), "classifier")
    published = models.get_model_weights(name).__members__
    weights, stored, is_guessed = _tagged(published, name, tag), None, False
    if checkpoint:
        stored, recognised = read_checkpoint(checkpoint), _published_as(checkpoint, published.values())
        weights, is_guessed = recognised or weights, recognised is None
    elif pretrained:
        # torchvision itself would unpickle the file without `weights_only`.
        loaded = download(source, lambda: weights.get_state_dict(check_hash=True, weights_only=True))
        stored = checkpoint_of(loaded, "the download")
    size = weights.transforms().crop_size[0]
    model, channels, notes = filled(partial(_build, models, name, **_options(name, size, stored)), source, stored)
    _, (_, last) = outer_layers(model)
    categories = tuple(weights.meta["categories"])
    classes = categories if len(last.weight) == len(categories) else None
    in_halves = name in _PORTED and (transform_input or not is_guessed)
    if is_guessed and not tag:
        notes += (assumption(f"{source}.{weights.name}", classes),)
    if is_guessed and in_halves:
        notes += ("it is taken to expect `transform_input=True`, as those do; if not, pass --no-transform-input",)
    preprocessing = adapt_preprocessing(_preprocessing(weights.transforms(), in_halves), channels or 3)
    return LibraryModel(name, model.eval(), (channels or 3, size, size), preprocessing, classes, notes)


def _tagged(published: Any, name: str, tag: str) -> Any:
    if tag and tag.upper() not in published:
        hint = suggest(tag, published, "published weights")
        raise ArchspecError(f"torchvision's {name} has no weights {quoted(tag)}: {hint}")
    return published[tag.upper() or "DEFAULT"]


def _published_as(checkpoint: Path, published: Iterable[Any]) -> Any:
    """The weights that a file is a download of, if any: their file names end in the start of their digest."""
    with checkpoint.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    starts = ((weights, re.search(r"-([0-9a-f]{8,})\.", weights.url)) for weights in published)
    return next((weights for weights, start in starts if start and digest.startswith(start[1])), None)


def _options(name: str, size: int, stored: TensorFile | None) -> dict[str, Any]:
    if name in _PORTED:
        has_heads = stored is None or any(_PORTED[name] in key for key in stored.tensors)
        return {"init_weights": False, "aux_logits": has_heads}
    return {"image_size": size} if name.startswith("vit_") else {}


def _build(models: Any, name: str, in_chans: int | None = None, **options: Any) -> Any:
    model = models.get_model(name, **options)
    if in_chans:  # torchvision has no such option, so people replace the first convolution.
        (_, stem), _ = outer_layers(model)
        stem.in_channels = in_chans
        stem.weight = nn.Parameter(torch.empty(stem.out_channels, in_chans, *stem.kernel_size))
    return model


def _preprocessing(transform: Any, in_halves: bool) -> Preprocessing:
    size, resize = transform.crop_size[0], transform.resize_size[0]
    return Preprocessing(
        mean=_HALVES if in_halves else transform.mean,
        std=_HALVES if in_halves else transform.std,
        size=(size, size),
        resize=(resize, resize),
        interpolation=transform.interpolation.value,
    )
