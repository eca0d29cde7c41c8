"""Reads `--preprocessing`, which says how a network's inputs are normalised where its weights do not."""

import os

import yaml
from pydantic import ValidationError

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, argument, quoted, validation_reason
from archspec.training.runs import find_weights
from archspec.weights import open_weights

CHOICES = (
    "imagenet; none, for values as they are and pixels from 0 to 1; data, for the training data's mean and standard "
    "deviation; a mapping such as '{mean: 0.5, std: 0.25}'; or a weights file that has it"
)
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def parse_preprocessing(text: str, channels: list[int]) -> Preprocessing | None:
    """None stands for the training data's statistics. `channels` are those of each input."""
    if text == "data":
        return None
    if text == "none":
        first, *others = (Preprocessing(mean=(0.0,) * count, std=(1.0,) * count) for count in channels)
        return first.model_copy(update={"others": tuple(others)})
    if text == "imagenet":
        given = Preprocessing.model_validate(_IMAGENET)
    elif text.lstrip().startswith("{"):
        given = _from_mapping(text, channels[0])
    elif os.path.exists(text):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        stored = open_weights(find_weights(text)[0]).preprocessing
        if stored is None:
            raise ArchspecError(f"{argument('preprocessing')}: {text} records no preprocessing")
        given = stored
    else:
        raise ArchspecError(f"{argument('preprocessing')} cannot be {quoted(text)}; it takes {CHOICES}")
    if (found := [each.channels for each in given.each]) != channels:
        has, takes = (" and ".join(map(str, counts)) for counts in (found, channels))
        raise ArchspecError(f"{argument('preprocessing')} is for {has} channels, but the network takes {takes}")
    return given


def _from_mapping(text: str, channels: int) -> Preprocessing:
    """One number for `mean` or `std` holds for every channel."""
    try:
        fields = dict(yaml.safe_load(text))
        for name in fields.keys() & {"mean", "std"}:
            if not isinstance(fields[name], list):
                fields[name] = [fields[name]] * channels
        return Preprocessing.model_validate(fields)
    except ValidationError as failure:
        first = failure.errors()[0]
        reason = ": ".join([*map(str, first["loc"][:1]), validation_reason(first["msg"])])
    except (yaml.YAMLError, ValueError, TypeError):
        reason = "write it like '{mean: [0.5, 0.5, 0.5], std: 0.25}'"
    raise ArchspecError(f"{argument('preprocessing')}: {reason}")
