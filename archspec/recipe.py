"""The training recipe: what a spec's `train` key may hold."""

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from archspec.ops.fields import (
    AnyCase,
    Boolean,
    Count,
    Fields,
    Natural,
    NonNegative,
    Positive,
    Probability,
    each,
    number,
    show,
    whole,
)

TaskName = Literal["classification", "multilabel", "regression", "segmentation", "restoration", "detection"]
TASK_NAMES: tuple[TaskName, ...] = get_args(TaskName)
LossName = Literal["cross_entropy", "focal", "dice", "dice_cross_entropy", "mse", "l1", "huber", "task_aligned"]

AUGMENTATION_FIELDS = (
    "flip",
    "crop_padding",
    "crop_area",
    "color_jitter",
    "auto_augment",
    "random_erasing",
    "mixup",
    "cutmix",
    "mosaic",
    "mosaic_until",
    "random_scale",
    "random_shift",
)

# A learning rate or a decay that suits one optimizer is wrong for another by orders of magnitude.
_OPTIMIZER_DEFAULTS = {
    "sgd": {"learning_rate": 0.05, "weight_decay": 5e-4},
    "adam": {"weight_decay": 0.0},
    "adamw": {},
}
# A detector learns little from a small data set without these.
_DETECTION_DEFAULTS = {
    "epochs": 100,
    "batch_size": 16,
    "learning_rate": 2e-3,
    "weight_decay": 0.05,
    "decay_norms": False,
    "warmup_epochs": 1.0,
    "clip_gradients": 10.0,
    "ema": 0.999,
    "mosaic": 1.0,
    "random_scale": 0.5,
    "random_shift": 0.1,
    "flip": True,
    "color_jitter": 0.4,
}


def _below_one(value: object) -> float:
    if not 0 <= number(value) < 1:
        raise ValueError(f"must be at least 0 and less than 1, not {show(value)}")
    return number(value)


def _share(value: object) -> float:
    if not 0 < number(value) <= 1:
        raise ValueError(f"must be greater than 0 and at most 1, not {show(value)}")
    return number(value)


def _class_weights(value: object) -> object:
    if isinstance(value, str) and value.lower() in ("none", "balanced"):
        return value.lower()
    weights = tuple(map(number, value)) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(weight, int | float) and weight >= 0 for weight in weights) or not any(weights):
        raise ValueError(f"must be none, balanced, or a weight of at least 0 for each class, not {show(value)}")
    return tuple(map(number, weights))


def _column_names(value: object) -> object:
    names = value if isinstance(value, tuple | list) else str(value).split(",")
    return tuple(str(name).strip() for name in names if str(name).strip())


def _mask_value(value: object) -> object:
    if isinstance(value, str) and (colour := re.fullmatch(r"(?:#|0x)([0-9a-f]{6})", value.lower())):
        return int(colour[1], 16)
    return value.lower() if isinstance(value, str) and value.lower() in ("auto", "none") else whole(value)


_BelowOne = Annotated[float, BeforeValidator(_below_one)]
_Share = Annotated[float, BeforeValidator(_share)]
_Epochs = Annotated[int | tuple[int, ...], BeforeValidator(each(lambda value: whole(value, least=1)))]


class Recipe(Fields):
    """How a network is trained. Flags of `archspec train` override it."""

    task: Annotated[Literal["auto", TaskName], AnyCase] = Field(
        default="auto", description=f"{', '.join(TASK_NAMES)}; auto infers it from the data and the output."
    )
    loss: Annotated[Literal["auto", LossName, "custom"], AnyCase] = Field(
        default="auto",
        description="cross_entropy, focal, dice or dice_cross_entropy for classes; mse, l1 or huber for values.",
    )
    class_weights: Annotated[Literal["none", "balanced"] | tuple[float, ...], BeforeValidator(_class_weights)] = Field(
        default="none",
        description="Each class's weight in the loss: a list, or balanced for the inverse of its frequency.",
    )
    ignore: Annotated[Literal["auto", "none"] | int, BeforeValidator(_mask_value)] = Field(
        default="auto",
        description="The value in masks that is neither trained on nor scored, a colour such as 0xE0E0C0, or none.",
    )
    epochs: Count = Field(default=30, description="Passes over the training data.")
    batch_size: Count = Field(default=128, description="Samples per step, over all GPUs together.")
    accumulate: Count = Field(
        default=1, description="Gradient accumulation: the number of batches that make one update."
    )
    optimizer: Annotated[Literal["sgd", "adam", "adamw"], AnyCase] = Field(
        default="adamw", description="sgd, adam or adamw."
    )
    learning_rate: Positive = Field(default=1e-3, description="The learning rate after the warm-up; 0.05 for sgd.")
    momentum: _BelowOne = Field(default=0.9, description="SGD's momentum, or Adam's first beta.")
    nesterov: Boolean = Field(default=False, description="Nesterov's momentum, for sgd.")
    weight_decay: NonNegative = Field(default=0.01, description="Weight decay; 5e-4 for sgd and 0 for adam.")
    decay_norms: Boolean = Field(default=True, description="Whether weight decay also applies to norms and biases.")
    clip_gradients: NonNegative = Field(
        default=0.0, description="Gradient clipping: the largest total norm, or 0 for none."
    )
    ema: _BelowOne = Field(
        default=0.0,
        description="The decay of an exponential moving average of the weights, which is evaluated and saved.",
    )
    patience: Natural = Field(
        default=0, description="Early stopping: the epochs without a better validation score, or 0 for never."
    )
    schedule: Annotated[Literal["cosine", "step", "constant"], AnyCase] = Field(
        default="cosine", description="The learning rate schedule: cosine (down to 0), step or constant."
    )
    step_epochs: _Epochs = Field(
        default=30,
        description="For step: the epochs between drops of the learning rate, or a list of those after which it drops.",
    )
    step_factor: _Share = Field(default=0.1, description="For step: what each drop multiplies the learning rate by.")
    warmup_epochs: NonNegative = Field(
        default=0.0, description="Epochs, or a fraction, in which the learning rate rises from 0."
    )
    pretrained_rate: NonNegative = Field(
        default=0.1,
        description="With --partial: the factor on the learning rate of the layers that were loaded; 0 freezes them.",
    )
    label_smoothing: _BelowOne = Field(
        default=0.0, description="Label smoothing: the probability spread over all classes."
    )
    crop_padding: Natural = Field(default=0, description="Pad by this many pixels, then crop at a random place.")
    crop_area: _Share = Field(
        default=1.0, description="Random resized crop: the smallest fraction of an image's area to keep."
    )
    flip: Boolean = Field(default=False, description="Flip half of the samples horizontally.")
    color_jitter: Probability = Field(
        default=0.0, description="The largest relative change of brightness, contrast and saturation."
    )
    auto_augment: Annotated[Literal["none", "rand", "trivial"], AnyCase] = Field(
        default="none", description="rand for RandAugment, trivial for TrivialAugment, or none."
    )
    random_erasing: Probability = Field(default=0.0, description="The probability that a random box is erased.")
    mixup: NonNegative = Field(default=0.0, description="Mixup's alpha, such as 0.2; 0 turns it off.")
    cutmix: NonNegative = Field(default=0.0, description="CutMix's alpha, such as 1; 0 turns it off.")
    mosaic: Probability = Field(
        default=0.0, description="For detection: the probability that a sample is a mosaic of four images."
    )
    mosaic_until: _Share = Field(default=0.7, description="The fraction of epochs after which mosaics stop.")
    random_scale: _BelowOne = Field(default=0.0, description="For detection: the largest relative change of scale.")
    random_shift: _BelowOne = Field(
        default=0.0, description="For detection: the largest shift, as a fraction of the input's side."
    )
    tiles: Annotated[Literal["auto", "always", "never"], AnyCase] = Field(
        default="auto", description="Train on patches at the samples' own scale, not on resized ones: always or never."
    )
    signal_crop: Annotated[Literal["random", "start", "centre"], AnyCase] = Field(
        default="random",
        description="The part of a longer signal that is used: random (scored on all its windows), start or centre.",
    )
    target_orientation: Annotated[Literal["auto", "upright", "stored"], AnyCase] = Field(
        default="auto",
        description="For images with an EXIF orientation: whether masks and boxes fit them upright, or as stored.",
    )
    copies: Annotated[Literal["drop", "keep"], AnyCase] = Field(
        default="drop",
        description="Whether to drop or keep copies of training samples in the data's own validation and test splits.",
    )
    target_columns: Annotated[tuple[str, ...], BeforeValidator(_column_names)] = Field(
        default=(), description="The columns of a CSV file that hold the targets, where that is not clear."
    )
    validation: _BelowOne = Field(
        default=0.1,
        description="The fraction held out if the data has no validation split; with 0, the last epoch is kept.",
    )
    subset: Natural = Field(default=0, description="Use only this many of the training samples; 0 uses all.")
    seed: Natural = Field(
        default=0, lt=2**32, description="The random seed of the initialisation, data order, augmentation and dropout."
    )
    mixed_precision: Boolean = Field(
        default=True, description="Compute in bfloat16 where that is faster, or in float16 on a GPU that lacks it."
    )
    compile: Boolean = Field(default=False, description="Use torch.compile, which takes a minute or so to start.")
    memory_efficient: Boolean = Field(
        default=False, description="Recompute the concatenations of dense blocks instead of storing them."
    )

    @model_validator(mode="after")
    def _suit_task_and_optimizer(self) -> Self:
        # Written past `model_fields_set`, so that these follow the optimizer if a flag changes it.
        defaults = _DETECTION_DEFAULTS if self.task == "detection" else {}
        for name, value in (defaults | _OPTIMIZER_DEFAULTS[self.optimizer]).items():
            if name not in self.model_fields_set:
                self.__dict__[name] = value
        return self

    def idle_fields(self) -> dict[str, str]:
        """The fields that other fields rob of their effect, each with the reason."""
        idle: dict[str, str] = {}
        if self.schedule != "step":
            idle |= dict.fromkeys(("step_epochs", "step_factor"), f"the schedule is {self.schedule}, not step")
        if not self.mosaic and self.task != "auto":
            idle["mosaic_until"] = "`mosaic` is 0"
        if self.nesterov and self.optimizer != "sgd":
            idle["nesterov"] = f"the optimizer is {self.optimizer}, not sgd"
        elif self.nesterov and not self.momentum:
            idle["nesterov"] = "the momentum is 0"
        return idle
