"""The vision models of Hugging Face's transformers, from its hub or a folder. No code that comes with one is run."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from archspec.diagnostics import ArchspecError, quoted, require
from archspec.importers.libraries.image_processors import measured_preprocessing
from archspec.importers.libraries.model import Filled, LibraryModel, assumption, filled, first_line
from archspec.tasks.record import TaskRecord
from archspec.weights.channels import adapt_preprocessing
from archspec.weights.checkpoints import read_checkpoint

# A configuration can name code on the hub as its class, and also as its attention.
_NO_REMOTE_CODE = {"trust_remote_code": False, "attn_implementation": "eager"}
_HEADS = ("ForImageClassification", "ForSemanticSegmentation")


def transformers_model(name: str, pretrained: bool, checkpoint: Path | None) -> LibraryModel:
    """A classifier or a segmenter gives its logits, and any other model its features."""
    transformers, source = require("transformers", "hf"), f"hf:{name}"
    place = _place(name)
    with _loading(source, transformers):
        config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
        head = _head(config, source)
        loader = getattr(transformers, f"AutoModel{head}")
        if pretrained and not checkpoint:
            made = _pretrained(loader, place, source)
        else:
            made = filled(partial(_build, loader, config), source, read_checkpoint(checkpoint) if checkpoint else None)
        processor = _image_processor(transformers, place)
    model, notes = made.model, made.notes
    if model.main_input_name != "pixel_values":
        raise ArchspecError(f"{source} is no vision model: it takes `{model.main_input_name}`, not `pixel_values`")
    channels = getattr(model.config, "num_channels", 3)
    steps = measured_preprocessing(processor) if processor else None
    model.forward = partial(_one_output, model.forward, bool(steps and steps.reverses_channels))
    classes = _classes(model.config) if head else None
    if steps is None:
        notes += ("it has no image processor that only resizes, crops and normalises, so no preprocessing is stored",)
    elif checkpoint:
        notes += (assumption(source, classes),)
    preprocessing = adapt_preprocessing(steps.preprocessing, channels) if steps else None
    size = preprocessing.size if preprocessing else _image_size(config)
    shape = (channels, *size) if size else None
    title = Path(place).resolve().name
    return LibraryModel(title, model.eval(), shape, preprocessing, classes, notes, _task(head, model.config))


def _place(name: str) -> str:
    """A folder, or else a name on the hub."""
    folder = Path(name).expanduser()
    if folder.is_dir() and not (folder / "config.json").is_file():
        raise ArchspecError(f"{folder} has no config.json, which `save_pretrained` writes")
    if folder.is_file():
        raise ArchspecError(f"{folder} is a file: give the folder that `save_pretrained` wrote")
    if not folder.is_dir() and (folder.is_absolute() or name.startswith(".")):
        raise ArchspecError(f"there is no folder {folder}")
    return str(folder) if folder.is_dir() else name


@contextmanager
def _loading(source: str, transformers: Any) -> Iterator[None]:
    """transformers' own reports are turned off, since we say what matters of them."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    except (ArchspecError, MemoryError):
        raise
    except Exception as failure:  # The hub, its HTTP client and each file format have errors of their own.
        if "trust_remote_code" in str(failure):
            raise ArchspecError(f"{source} needs code of its own, which is never run") from None
        raise ArchspecError(f"cannot load {source}: {first_line(failure)}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def _head(config: Any, source: str) -> str:
    """The ending of the model's class that names its head, or nothing for a backbone."""
    if getattr(config, "quantization_config", None):
        raise ArchspecError(f"{source} is quantised, and a spec's weights are floats")
    architecture = (config.architectures or [""])[0]
    if "ForObjectDetection" in architecture:
        raise ArchspecError(f"{source} is a {quoted(architecture)}; only classifiers, segmenters and backbones import")
    return next((head for head in _HEADS if head in architecture), "")


def _pretrained(loader: Any, place: str, source: str) -> Filled:
    model, report = loader.from_pretrained(place, output_loading_info=True, dtype="float32", **_NO_REMOTE_CODE)
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None  # Its weights would be random.
    elif missing:
        raise ArchspecError(f"the weights of {source} lack `{missing[0]}`, which {type(model).__name__} needs")
    return Filled(model)


def _build(loader: Any, config: Any, in_chans: int | None = None, num_classes: int | None = None) -> Any:
    config = copy.deepcopy(config)
    if in_chans:
        config.num_channels = in_chans
    if num_classes:
        config.num_labels = num_classes
    return loader.from_config(config, dtype="float32", **_NO_REMOTE_CODE)


def _image_processor(transformers: Any, place: str) -> Any:
    try:
        return transformers.AutoImageProcessor.from_pretrained(place, trust_remote_code=False)
    except (OSError, ValueError):  # There is none, or it is code of the model's own.
        return None


def _one_output(forward: Any, reverses_channels: bool, pixel_values: Tensor) -> Tensor:
    """The logits, or else the pooled features, or else those of every position."""
    outputs = forward(pixel_values=pixel_values.flip(1) if reverses_channels else pixel_values, return_dict=True)
    if "pooler_output" in outputs and "logits" not in outputs:
        return outputs["pooler_output"].flatten(1)  # type: ignore[no-any-return]
    return outputs["logits" if "logits" in outputs else "last_hidden_state"]  # type: ignore[no-any-return]


def _classes(config: Any) -> tuple[str, ...] | None:
    names = tuple(str(config.id2label.get(index, index)) for index in range(config.num_labels))
    return None if names[0] == "LABEL_0" else names  # Those are transformers' placeholders.


def _image_size(config: Any) -> tuple[int, ...] | None:
    size = getattr(config, "image_size", None)
    return (size, size) if isinstance(size, int) else size and tuple(size)


def _task(head: str, config: Any) -> TaskRecord:
    if head == "ForSemanticSegmentation":
        return TaskRecord(name="segmentation")
    if not head or config.problem_type == "regression":
        return TaskRecord(name="regression")  # So that `predict` gives the values as they are.
    is_multilabel = config.problem_type == "multi_label_classification" or config.num_labels == 1
    return TaskRecord(name="multilabel" if is_multilabel else "classification")
