"""Settles what a run will be, from the request and the data. Nothing is written until all of it is known to fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy

from archspec.data.augmentation import check_augmentation
from archspec.data.fitting import are_pictures, check_fit
from archspec.data.samples import Dataset, Samples
from archspec.diagnostics import ArchspecError, quoted
from archspec.language.expand import Expansion, load_file
from archspec.language.spec.loader import InputOverride
from archspec.language.spec.recipe import Recipe
from archspec.ops.base import Shape
from archspec.ops.fields import show
from archspec.training.overrides import flag_name, override, with_recipe
from archspec.training.runs import DataRecord, Run, RunRecord, network_key, same_place
from archspec.training.scores import check_classifier

# Unless the recipe says otherwise, small data gets smaller batches, since an epoch of one step learns next to nothing.
_LEAST_STEPS = 16
_LEAST_BATCH = 8


@dataclass(frozen=True)
class Request:
    """What the user asked for. `overrides` are fields of the recipe."""

    spec: str
    data: str
    out: Path
    params: Mapping[str, str] = field(default_factory=dict)
    input: InputOverride | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    weights: Path | None = None
    partial: bool = False
    resume: bool = False

    def load(self, **params: object) -> Expansion:
        expansion = load_file(self.spec, {**self.params, **params}, self.input)
        if len(expansion.graph.inputs) > 1:
            raise ArchspecError(f"{expansion.graph.name} has several inputs, and the data can feed only one")
        return expansion


@dataclass(frozen=True)
class Plan:
    expansion: Expansion  # With the classes of the data and the whole recipe.
    record: RunRecord
    splits: Mapping[str, Samples]
    notes: tuple[str, ...]

    @property
    def shape(self) -> Shape:
        return self.expansion.graph.inputs[0].shape


def make_plan(request: Request, dataset: Dataset, earlier: RunRecord | None = None) -> Plan:
    """`earlier` is the run to resume, whose flags need not be given again."""
    notes = list(dataset.notes)
    _check_classes(dataset)
    expansion, classes = request.load(), len(dataset.classes)
    if "classes" in expansion.spec.params and "classes" not in request.params:
        expansion = request.load(classes=classes)
        notes.append(f"set classes={classes} from the data")
    elif "classes" in request.params and request.params["classes"].strip() != str(classes):
        raise ArchspecError(f"the data has {classes} classes; leave out `--set classes`, which is set from the data")
    check_classifier(expansion.graph, classes)
    shape = expansion.graph.inputs[0].shape
    check_fit(dataset, shape)

    overrides = {**(earlier.overrides if earlier else {}), **request.overrides}
    recipe = override(expansion.recipe, overrides)
    if request.partial and not request.weights:
        raise ArchspecError("--partial needs `--weights FILE`")
    partial = earlier.partial if earlier and not request.weights else request.partial
    if "pretrained_rate" in overrides and not partial:
        raise ArchspecError("--pretrained-rate would have no effect without `--weights FILE --partial`")
    if "validation" in overrides and "validation" in dataset.splits:
        raise ArchspecError(f"--validation would have no effect, since {dataset.source} has a validation split")
    check_augmentation(recipe, shape, are_pictures(dataset.splits["train"]))
    splits = divide(dataset, recipe)
    batch_size = max(_LEAST_BATCH, len(splits["train"]) // _LEAST_STEPS)
    if "batch_size" not in recipe.model_fields_set and batch_size < recipe.batch_size:
        recipe = override(recipe, {"batch_size": batch_size})
    expansion = with_recipe(expansion, recipe)

    record = RunRecord(
        name=expansion.graph.name,
        params=earlier.params if earlier else dict(request.params),
        overrides=overrides,
        weights=str(request.weights.absolute()) if request.weights else earlier.weights if earlier else None,
        partial=partial,
        recipe=expansion.recipe,
        data=DataRecord(
            source=dataset.source,
            classes=dataset.classes,
            numbers=dataset.numbers,
            fingerprints={split: samples.fingerprint() for split, samples in dataset.splits.items()},
            samples={split: len(samples) for split, samples in splits.items()},
        ),
    )
    return Plan(expansion, record, splits, tuple(notes))


def divide(dataset: Dataset, recipe: Recipe) -> dict[str, Samples]:
    """The splits as a run uses them. Validation samples come from the training split, never from the test split."""
    splits = {**dataset.splits, "train": dataset.splits["train"].limited(recipe.subset)}
    if "validation" not in splits:
        splits["train"], splits["validation"] = splits["train"].hold_out(recipe.validation)
        if not len(splits["validation"]):
            raise ArchspecError("no class has a second sample, so none is left to validate on")
    return {split: splits[split] for split in ("train", "validation", "test") if split in splits}


def _check_classes(dataset: Dataset) -> None:
    if "train" not in dataset.splits:
        raise ArchspecError(f"{dataset.source} has no training split, only {' and '.join(dataset.splits)}")
    counts = numpy.bincount(dataset.splits["train"].labels, minlength=len(dataset.classes))
    if not counts.all():
        name = quoted(dataset.classes[int(counts.argmin())])
        raise ArchspecError(f"{dataset.source}: the class {name} is in another split, but has no training samples")
    if len(dataset.classes) < 2:
        raise ArchspecError(
            f"{dataset.source} has only the class {quoted(dataset.classes[0])}; "
            "for images, name the folder that holds the classes' folders"
        )


def check_same_run(plan: Plan, run: Run) -> None:
    """Refuse to resume a run as something else. It may only get more epochs."""
    old, new = run.record, plan.record
    differences = [
        f"{flag_name(name)} was {show(before)} and is now {show(after)}"
        for (name, before), (_, after) in zip(old.recipe, new.recipe, strict=True)
        if before != after and not (name == "epochs" and after > before)
    ]
    if (old.data.classes, old.data.fingerprints) != (new.data.classes, new.data.fingerprints):
        differences = [f"the data is not what {old.data.source} held when the run began"]
    elif run.spec_path.is_file() and network_key(run.graph()) != network_key(plan.expansion.graph):
        differences = [f"this is another network than {run.spec_path}"]
    elif old.partial != new.partial or not same_place(old.weights, new.weights):
        differences = [f"it began from {old.weights or 'no weights file'}{' with --partial' * old.partial}"]
    if differences:
        raise ArchspecError(f"cannot resume {run.folder}: {'; '.join(differences)}; for a new run, name another --out")
