"""timm's models."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, argument, quoted, require, suggest
from archspec.importers.libraries.model import Filled, LibraryModel, assumption, check_name, download, filled
from archspec.weights.channels import adapt_preprocessing
from archspec.weights.checkpoints import read_checkpoint

_USUAL_CROP = 0.875


def timm_model(name: str, tag: str, pretrained: bool, checkpoint: Path | None) -> LibraryModel:
    timm = require("timm", "models")
    check_name("timm", name, timm.list_models())
    tags = [full.partition(".")[2] for full in timm.list_pretrained([name, f"{name}.*"]) if full.split(".")[0] == name]
    if tag and tag not in tags:
        raise ArchspecError(f"timm's {name} has no weights {quoted(tag)}: {suggest(tag, tags, 'published weights')}")
    full = f"{name}.{tag}" if tag else name
    if checkpoint or not pretrained:
        made = filled(
            partial(timm.create_model, full), f"timm:{full}", read_checkpoint(checkpoint) if checkpoint else None
        )
    elif tags:
        made = Filled(download(f"timm:{full}", lambda: timm.create_model(full, pretrained=True)))
    else:
        raise ArchspecError(f"timm has published no weights for {name}; give your own with {argument('checkpoint')}")
    config, notes = made.model.pretrained_cfg, made.notes
    classes = _classes(timm, config) if made.model.num_classes == config["num_classes"] else None
    if checkpoint and not tag:
        notes += (assumption(f"timm:{name}.{config.get('tag', '')}".rstrip("."), classes),)
    channels = made.channels or config["input_size"][0]
    preprocessing = adapt_preprocessing(timm_preprocessing(config), channels)
    return LibraryModel(name, made.model.eval(), (channels, *config["input_size"][1:]), preprocessing, classes, notes)


def timm_preprocessing(config: dict[str, Any]) -> Preprocessing:
    """What `timm.data.create_transform` does for evaluation. A `crop_pct` over 1 leaves a margin round the image."""
    _, height, width = config["input_size"]
    share = config.get("crop_pct") or _USUAL_CROP
    return Preprocessing(
        mean=config["mean"],
        std=config["std"],
        size=(height, width),
        resize=(math.floor(height / share), math.floor(width / share)),
        keep_aspect=config.get("crop_mode") != "squash",
        border=config.get("crop_mode") == "border",
        interpolation=config["interpolation"],
    )


def _classes(timm: Any, config: dict[str, Any]) -> tuple[str, ...] | None:
    if config.get("label_names"):
        return tuple(config["label_names"])
    subset = timm.data.infer_imagenet_subset(config)
    if subset is None:
        return None
    return tuple(text.partition(",")[0] for text in timm.data.ImageNetInfo(subset).label_descriptions())
