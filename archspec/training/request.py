"""What a user asks of one run. Nothing here needs torch."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from archspec.diagnostics import ArchspecError, argument
from archspec.language.expand import Expansion
from archspec.training.overrides import full_names
from archspec.training.runs import Membership, RunRecord, find_weights

if TYPE_CHECKING:
    import torch

    from archspec.tasks.base import CustomLoss
    from archspec.weights import WeightsFile

_FOR_A_STUDY = ("ablate", "seeds", "sweep", "match", "vary")


def _flag(default: Any, help: str, metavar: str | None = None) -> Any:
    """An option that `archspec train` offers too. One without a `metavar` is a switch."""
    return field(default=default, metadata={"help": help, "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `train` that are no fields of the recipe."""

    resume: bool = _flag(False, "Continue the run or study in --out from its checkpoint.")
    weights: str | None = _flag(None, "Fine-tune these weights, or a run's, instead of training from scratch.", "FILE")
    partial: bool = _flag(False, "Load only the layers that fit, as for new classes.")
    preprocessing: str | None = _flag(
        None,
        "How inputs are normalised, where the weights do not say: imagenet, none, data (by the training data's "
        "statistics), '{mean: 0.5, std: 0.25}', or as in another weights file.",
        "HOW",
    )
    tensorboard: bool = _flag(False, "Also log the metrics for TensorBoard, in the run folder.")
    workers: int | None = None
    device: str | torch.device | None = None
    validation: Any = None  # Data to validate on. A number is the recipe's share instead.
    on_epoch: Callable[[dict[str, Any]], object] | None = None
    verbose: bool = False


@dataclass(frozen=True, kw_only=True)
class Request(Options):
    expansion: Expansion
    data: Any
    out: Path
    overrides: Mapping[str, Any]  # The fields of the recipe that arguments set.
    params: Mapping[str, str]  # The params of the spec that were set.
    patches: tuple[str, ...] = ()  # The names of those that were applied.
    imported: WeightsFile | None = None  # The network's own weights, which count if no others are given.
    loss_function: CustomLoss | None = None
    membership: Membership | None = None

    def continuing(self, record: RunRecord) -> Request:
        """This request, completed by that of the run which it resumes, so that no flag need be given again."""
        return replace(
            self,
            data=record.data_source() if self.data is None else self.data,
            validation=record.validation if self.validation is None else self.validation,
            overrides={**record.overrides, **self.overrides},
            params=record.params,
            patches=record.patches,
            weights=self.weights or record.weights,
            partial=self.partial if self.weights else record.partial,
            preprocessing=self.preprocessing or record.preprocessing,
            membership=self.membership or record.membership,
        )


def make_request(expansion: Expansion, data: Any, out: str | os.PathLike[str], arguments: Mapping[str, Any]) -> Request:
    """Sorts the keyword arguments of `train` into its options and the fields of the recipe."""
    for name in arguments.keys() & _FOR_A_STUDY:
        raise ArchspecError(f"{argument(name)} makes several runs; pass it to `archspec.study`")
    names = {each.name for each in fields(Options)}
    options = {name: value for name, value in arguments.items() if name in names and value is not None}
    overrides = full_names({name: value for name, value in arguments.items() if name not in names})
    if isinstance(options.get("validation"), Real):
        overrides["validation"] = float(options.pop("validation"))
    if options.get("workers", 0) < 0:
        raise ArchspecError(f"{argument('workers')} must be at least 0, not {options['workers']}")
    if "weights" in options:
        options["weights"] = str(find_weights(options["weights"])[0].absolute())
    if "preprocessing" in options:
        options["preprocessing"] = _as_text(options["preprocessing"])
    loss = overrides.get("loss")
    if isinstance(loss, type):
        raise ArchspecError(f"{argument('loss')} is a class; pass an instance, such as `{loss.__name__}()`")
    if callable(loss):
        options["loss_function"], overrides["loss"] = loss, "custom"
    folder, params = Path(out).expanduser(), expansion.spec.overrides
    return Request(expansion=expansion, data=data, out=folder, overrides=overrides, params=params, **options)


def _as_text(preprocessing: object) -> str:
    """As the flag takes it, and the run records it."""
    if isinstance(preprocessing, BaseModel):
        return preprocessing.model_dump_json()
    return json.dumps(preprocessing) if isinstance(preprocessing, dict) else str(preprocessing)
