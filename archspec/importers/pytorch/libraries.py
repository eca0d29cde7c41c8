"""Models of timm and torchvision by name, with their weights, preprocessing and class names."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, argument, closest, printable, quoted, require, suggest
from archspec.graph.graph import Graph
from archspec.ops.base import Shape
from archspec.weights.channels import adapt_preprocessing
from archspec.weights.checkpoints import (
    Checkpoint,
    checkpoint_of,
    load_checkpoint,
    outer_layers,
    read_checkpoint,
    stored_sizes,
)

Fetched = TypeVar("Fetched")

# torchvision's models with training-only heads. Their published weights came from TensorFlow, and `transform_input`
# turns ImageNet's normalisation into the one that they expect, which takes pixels to between -1 and 1.
_PORTED = {"googlenet": "aux1.", "inception_v3": "AuxLogits."}
_HALVES = (0.5, 0.5, 0.5)


@dataclass(frozen=True)
class LibraryModel:
    name: str  # Without the library and the weights' tag.
    model: nn.Module
    input: Shape
    preprocessing: Preprocessing
    classes: tuple[str, ...] | None
    notes: tuple[str, ...] = ()  # What had to be assumed.

    def preprocessing_for(self, graph: Graph) -> Preprocessing:
        """For a spec, whose input may have another size than the library's."""
        return self.preprocessing.for_size(graph.inputs[0].shape[1:])


def library_model(
    source: str, pretrained: bool = False, checkpoint: Path | None = None, transform_input: bool = True
) -> LibraryModel:
    """`source` is `timm:NAME[.TAG]` or `torchvision:NAME[.WEIGHTS]`. A checkpoint replaces the published weights."""
    library, _, name = source.strip().partition(":")
    if library.lower() not in ("timm", "torchvision") or not name.strip():
        raise ArchspecError(f"{quoted(source)} names no model: write timm:NAME or torchvision:NAME")
    name, _, tag = name.strip().partition(".")
    ported = library.lower() == "torchvision" and name.lower() in _PORTED
    if not transform_input and not (ported and checkpoint):
        raise ArchspecError("only a checkpoint of torchvision's googlenet or inception_v3 has `transform_input`")
    if library.lower() == "timm":
        return _from_timm(name.lower(), tag, pretrained, checkpoint)
    return _from_torchvision(name.lower(), tag, pretrained, checkpoint, transform_input)


def _from_timm(name: str, tag: str, pretrained: bool, checkpoint: Path | None) -> LibraryModel:
    timm = require("timm", "models")
    _check_name("timm", name, timm.list_models())
    tags = [full.partition(".")[2] for full in timm.list_pretrained([name, f"{name}.*"]) if full.split(".")[0] == name]
    if tag and tag not in tags:
        raise ArchspecError(f"timm's {name} has no weights {quoted(tag)}: {suggest(tag, tags, 'published weights')}")
    full = f"{name}.{tag}" if tag else name
    channels: int | None = None
    notes: tuple[str, ...] = ()
    if pretrained and not checkpoint:
        if not tags:
            raise ArchspecError(
                f"timm has published no weights for {name}; give your own with {argument('checkpoint')}"
            )
        model = _download(f"timm:{full}", lambda: timm.create_model(full, pretrained=True))
    else:
        stored = read_checkpoint(checkpoint) if checkpoint else None
        model, channels, notes = _filled(partial(timm.create_model, full), f"timm:{full}", stored)
    config = model.pretrained_cfg
    channels, (height, width) = channels or config["input_size"][0], config["input_size"][1:]
    crop = config.get("crop_pct") or 0.875
    preprocessing = Preprocessing(
        mean=config["mean"],
        std=config["std"],
        size=(height, width),
        resize=(max(height, math.floor(height / crop)), max(width, math.floor(width / crop))),
        keep_aspect=config.get("crop_mode") != "squash",
        interpolation=config["interpolation"],
    )
    classes = _timm_classes(timm, config) if model.num_classes == config["num_classes"] else None
    notes += _assumed(f"timm:{name}.{config.get('tag', '')}".rstrip("."), classes) if checkpoint and not tag else ()
    preprocessing = adapt_preprocessing(preprocessing, channels)
    return LibraryModel(name, model.eval(), (channels, height, width), preprocessing, classes, notes)


def _timm_classes(timm: Any, config: dict[str, Any]) -> tuple[str, ...] | None:
    if config.get("label_names"):
        return tuple(config["label_names"])
    subset = timm.data.infer_imagenet_subset(config)
    if subset is None:
        return None
    return tuple(text.partition(",")[0] for text in timm.data.ImageNetInfo(subset).label_descriptions())


def _from_torchvision(
    name: str, tag: str, pretrained: bool, checkpoint: Path | None, transform_input: bool
) -> LibraryModel:
    models = require("torchvision.models", "models")
    _check_name("torchvision", name, models.list_models(models), "classifier")
    published = models.get_model_weights(name).__members__
    if tag and tag.upper() not in published:
        hint = suggest(tag, published, "published weights")
        raise ArchspecError(f"torchvision's {name} has no weights {quoted(tag)}: {hint}")
    weights, source = published[tag.upper() or "DEFAULT"], f"torchvision:{name}"
    stored = read_checkpoint(checkpoint) if checkpoint else None
    recognised = _published_as(checkpoint, published.values()) if checkpoint else None
    weights = recognised or weights
    if pretrained and not checkpoint:
        # torchvision itself would unpickle the file without `weights_only`.
        loaded = _download(source, lambda: weights.get_state_dict(check_hash=True, weights_only=True))
        stored = checkpoint_of(loaded, "the download")
    transform = weights.transforms()
    size, resize = transform.crop_size[0], transform.resize_size[0]
    fixed: dict[str, object] = {"image_size": size} if name.startswith("vit_") else {}
    if name in _PORTED:
        fixed = {"init_weights": False, "aux_logits": not stored or any(_PORTED[name] in key for key in stored.tensors)}

    def build(in_chans: int | None = None, **options: int) -> Any:
        model = models.get_model(name, **fixed, **options)
        if in_chans:  # torchvision has no such option, so people replace the first convolution.
            (_, stem), _ = outer_layers(model)
            stem.in_channels = in_chans
            stem.weight = nn.Parameter(torch.empty(stem.out_channels, in_chans, *stem.kernel_size))
        return model

    model, channels, notes = _filled(build, source, stored)
    halves = name in _PORTED and (transform_input or recognised)
    preprocessing = Preprocessing(
        mean=_HALVES if halves else transform.mean,
        std=_HALVES if halves else transform.std,
        size=(size, size),
        resize=(resize, resize),
        interpolation=transform.interpolation.value,
    )
    _, (_, last) = outer_layers(model)
    classes = tuple(weights.meta["categories"]) if len(last.weight) == len(weights.meta["categories"]) else None
    notes += _assumed(f"{source}.{weights.name}", classes) if checkpoint and not recognised and not tag else ()
    if checkpoint and halves and not recognised:
        notes += ("it is taken to expect `transform_input=True`, as those do; if not, pass --no-transform-input",)
    channels = channels or 3
    preprocessing = adapt_preprocessing(preprocessing, channels)
    return LibraryModel(name, model.eval(), (channels, size, size), preprocessing, classes, notes)


def _published_as(checkpoint: Path, published: Iterable[Any]) -> Any:
    """The weights that a file is a download of, if any: their file names end in the start of their digest."""
    with checkpoint.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    starts = ((weights, re.search(r"-([0-9a-f]{8,})\.", weights.url)) for weights in published)
    return next((weights for weights, start in starts if start and digest.startswith(start[1])), None)


def _filled(
    build: Callable[..., nn.Module], name: str, checkpoint: Checkpoint | None
) -> tuple[Any, int | None, tuple[str, ...]]:
    """A new model with a checkpoint's weights, classes and channels; the channels, if they are not the usual; notes."""
    model = build()
    if checkpoint is None:
        return model, None, ()
    state, notes = checkpoint.weights_of(model, name)
    channels, classes = stored_sizes(state, model)
    if options := {option: size for option, size in (("in_chans", channels), ("num_classes", classes)) if size}:
        model = build(**options)
    load_checkpoint(model, state, checkpoint.source, name)
    return model, channels, notes


def _check_name(library: str, name: str, known: list[str], what: str = "model") -> None:
    if name not in known:
        match = closest(name, sorted(known, key=lambda other: other[:2] != name[:2]))
        hint = f"did you mean `{match}`?" if match else "its `list_models()` gives the names"
        raise ArchspecError(f"{library} has no {what} {quoted(name)}: {hint}")


def _download(source: str, fetch: Callable[[], Fetched]) -> Fetched:
    try:
        return fetch()
    except MemoryError:
        raise
    except Exception as failure:  # Each library and HTTP client has errors of its own.
        reason = printable(str(failure).strip().partition("\n")[0])[:200] or type(failure).__name__
        raise ArchspecError(
            f"cannot download the weights of {source} ({reason}); if you have the file, pass {argument('checkpoint')}"
        ) from None


def _assumed(source: str, classes: tuple[str, ...] | None) -> tuple[str, ...]:
    what = "preprocessing and class names" if classes else "preprocessing"
    return (f"a checkpoint does not say how it was trained, so it gets the {what} of {source}",)
