"""Decides what a run will be, from the request and the data. Nothing is written until all of it is known to fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from archspec.data.columns import Column
from archspec.data.dataset import Dataset, Samples
from archspec.data.preprocessing import Preprocessing
from archspec.data.record import Seen
from archspec.data.splits import divide, recall
from archspec.diagnostics import ArchspecError, argument
from archspec.language.expand import Expansion, load_text
from archspec.ops.fields import show
from archspec.recipe import Recipe
from archspec.tasks import task_class
from archspec.tasks.base import CustomLoss, Task
from archspec.tasks.record import TaskRecord
from archspec.training.overrides import override, with_recipe
from archspec.training.processes import Processes
from archspec.training.runs import Run, RunRecord, find_weights, network_key, same_place
from archspec.weights import WeightsFile, open_weights

# Unless the recipe says otherwise, small data gets smaller batches, since an epoch of one step learns next to nothing.
_LEAST_STEPS = 16
_LEAST_BATCH = 8


@dataclass(frozen=True)
class Request:
    """What the user asked for. `overrides` are fields of the recipe, and `params` those of the spec that were set."""

    expansion: Expansion
    data: Any
    out: Path
    validation: Any = None
    params: Mapping[str, str] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    weights: Path | None = None
    imported: WeightsFile | None = None  # The network's own weights, which count if no others are given.
    partial: bool = False
    preprocessing: Preprocessing | None = None
    loss: CustomLoss | None = None
    resume: bool = False
    workers: int | None = None
    tensorboard: bool = False
    on_epoch: Callable[[dict[str, Any]], object] | None = None

    def all_overrides(self, earlier: Run | None) -> dict[str, Any]:
        """The flags of a run that is resumed need not be given again."""
        return {**(earlier.record.overrides if earlier else {}), **self.overrides}


@dataclass(frozen=True)
class Plan:
    expansion: Expansion  # With the classes of the data and the whole recipe.
    record: RunRecord
    task: Task
    dataset: Dataset
    splits: Mapping[str, Samples]
    seen: Seen
    notes: tuple[str, ...]


def make_plan(request: Request, dataset: Dataset, earlier: Run | None, processes: Processes) -> Plan:
    """`earlier` is the run to resume."""
    before, overrides = earlier.record if earlier else None, request.all_overrides(earlier)
    if request.partial and not (request.weights or request.imported):
        raise ArchspecError(f"{argument('partial', True)} needs {argument('weights')}")
    given = find_weights(request.weights)[0].absolute() if request.weights else None
    weights = str(given) if given else before.weights if before else None
    partial = before.partial if before and not given else request.partial
    recipe = override(request.expansion.recipe, overrides)
    seen = processes.on_leader(lambda: _already_seen(dataset, earlier, weights))
    division = divide(dataset, recipe, before.data if before else None, seen)
    notes = [*dataset.notes, *division.notes]

    expansion = _with_classes(request, dataset, earlier)
    changed = expansion is not request.expansion
    if "classes" in expansion.params and "classes" not in request.params and (dataset.classes or changed):
        notes.append(f"set classes={expansion.params['classes']} from the data")
    task = task_class(dataset.task)(expansion.graph, dataset.classes, TaskRecord(name=dataset.task))
    for index, output in enumerate(expansion.graph.outputs):
        if output.loss_weight:
            task.check_output(index)
    recipe = override(expansion.recipe, overrides)
    _check_recipe(recipe, task, request)
    if "pretrained_rate" in overrides and not partial:
        raise ArchspecError(f"{argument('pretrained_rate')} would have no effect without {argument('partial', True)}")
    if "validation" in overrides and "validation" in dataset.splits:
        raise ArchspecError(
            f"{argument('validation')} would have no effect, since {dataset.source} has a validation split"
        )
    batch_size = max(_LEAST_BATCH, len(division.splits["train"]) // _LEAST_STEPS)
    if "batch_size" not in recipe.model_fields_set and batch_size < recipe.batch_size:
        recipe = override(recipe, {"batch_size": batch_size})
    expansion = with_recipe(expansion, recipe.model_copy(update={"task": task.name}))

    is_path = isinstance(request.validation, str | Path)
    record = RunRecord(
        name=expansion.graph.name,
        task=task.name,
        params=before.params if before else dict(request.params),
        overrides=overrides,
        weights=weights,
        partial=partial,
        recipe=expansion.recipe,
        data=division.record,
        validation=str(Path(request.validation).absolute()) if is_path else None,
    )
    return Plan(expansion, record, task, dataset, division.splits, division.seen, tuple(notes))


def _already_seen(dataset: Dataset, earlier: Run | None, weights: str | None) -> Seen | None:
    """What the weights know when training starts, which must not be scored."""
    if earlier and earlier.has_begun():
        return earlier.seen()
    if weights is None:
        return None
    if (origin := find_weights(weights)[1]) is None:
        return open_weights(weights).seen
    return origin.seen() or recall(dataset, origin.record.data, origin.record.recipe)


def _count_outputs(dataset: Dataset) -> int:
    target = dataset.splits["train"].target
    return target.shape[0] if isinstance(target, Column) else len(dataset.classes)


def _with_classes(request: Request, dataset: Dataset, earlier: Run | None) -> Expansion:
    """The network with the param `classes` set from the data. For two classes, a single logit will also do."""
    expansion, count = request.expansion, _count_outputs(dataset)
    written = expansion.params.get("classes", count)
    binary = count == 2 and written == 1 and dataset.task in ("classification", "segmentation")
    if earlier and earlier.record.data.split_by == "position":  # Runs of format 1 always had two.
        binary = False
    output = expansion.graph.nodes[expansion.graph.outputs[0].node].shape
    if written == count or binary or not count or (dataset.task == "restoration" and output[0] == count):
        return expansion
    if "classes" in request.params:
        raise ArchspecError(
            f"the data has {count} {task_class(dataset.task).noun}, not {show(written)}; "
            f"leave `classes` out of {argument('params')}, since it is set from the data"
        )
    return load_text(expansion.text(), {"classes": count})


def _check_recipe(recipe: Recipe, task: Task, request: Request) -> None:
    """Refuse what this task would pass over."""
    if recipe.loss == "custom" and request.loss is None:
        raise ArchspecError("this recipe's loss is a Python function; pass it to `train` as `loss=`")
    if recipe.loss not in ("auto", "custom", *task.losses):
        raise ArchspecError(f"the loss {recipe.loss} is not for {task.name}, which takes {', '.join(task.losses)}")
    unused = {
        "label_smoothing": recipe.label_smoothing and (not task.reads_logits or recipe.loss in ("custom", "dice")),
        "class_weights": recipe.class_weights != "none" and (not task.reads_logits or recipe.loss == "custom"),
    }
    if recipe.ignore != "auto" and task.name != "segmentation":
        raise ArchspecError(f"the recipe's `ignore` is a value in masks, and {task.name} has none")
    for name in filter(unused.get, unused):
        loss = task.losses[0] if recipe.loss == "auto" else recipe.loss
        raise ArchspecError(f"the recipe's `{name}` would have no effect on {task.name} with the {loss} loss")
    if isinstance(recipe.class_weights, tuple) and len(recipe.class_weights) != len(task.classes):
        raise ArchspecError(
            f"`class_weights` has {len(recipe.class_weights)} weights for the {len(task.classes)} {task.noun} "
            f"{show(task.classes)}"
        )


def check_same_run(plan: Plan, run: Run) -> None:
    """Refuse to resume a run as something else. It may only get more epochs."""
    old, new = run.record, plan.record
    differences = [
        f"{argument(name)} was {show(before)} and is now {show(after)}"
        for (name, before), (_, after) in zip(old.recipe.model_copy(update={"task": old.task}), new.recipe, strict=True)
        if before != after and not (name == "epochs" and after > before)
    ]
    if not new.data.same_data(old.data):
        differences = [f"the data is not what {old.data.source} held when the run began"]
    elif run.spec_path.is_file() and network_key(run.graph()) != network_key(plan.expansion.graph):
        differences = [f"this is another network than {run.spec_path}"]
    elif old.partial != new.partial or not same_place(old.weights, new.weights):
        how = f" with {argument('partial', True)}" * old.partial
        differences = [f"it began from {old.weights or 'no weights file'}{how}"]
    if differences:
        raise ArchspecError(
            f"cannot resume {run.folder}: {'; '.join(differences)}; for a new run, name another {argument('out')}"
        )
