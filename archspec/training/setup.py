"""Decides what a run will be, from the request and the data. Nothing is written until all of it is known to fit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from archspec.analysis.detector import find_detector
from archspec.data.dataset import Dataset, Split
from archspec.data.format1 import recall
from archspec.data.reader import read_dataset
from archspec.data.record import Seen
from archspec.data.splits import divide
from archspec.diagnostics import ArchspecError, argument
from archspec.language.expand import Expansion, load_text
from archspec.ops.fields import show
from archspec.progress import Reporter
from archspec.recipe import Recipe
from archspec.tasks import task_class
from archspec.tasks.base import Task
from archspec.tasks.record import TaskRecord
from archspec.training.overrides import augmentation_for_classes, override, with_recipe
from archspec.training.processes import Processes
from archspec.training.request import Request
from archspec.training.runs import Run, RunRecord, find_weights, network_key, same_place
from archspec.weights import open_weights

Reader = Callable[..., Dataset]  # With the arguments of `read_dataset`.

# Unless the recipe says otherwise, small data gets smaller batches, since an epoch of one step learns next to nothing.
_LEAST_STEPS = 16
_LEAST_BATCH = 8


@dataclass(frozen=True)
class Setup:
    request: Request
    expansion: Expansion  # With the classes of the data and the whole recipe.
    record: RunRecord
    task: Task
    dataset: Dataset
    splits: Mapping[str, Split]
    seen: Seen
    notes: tuple[str, ...]


def set_up(
    request: Request, earlier: Run | None, processes: Processes, reporter: Reporter, read: Reader = read_dataset
) -> Setup:
    """`earlier` is the run to resume."""
    before = earlier.record if earlier else None
    request = request.continuing(before) if before else request
    _check_arguments(request)
    recipe = override(request.expansion.recipe, request.overrides)
    if recipe.task == "auto" and find_detector(request.expansion.graph):
        recipe = override(recipe, {"task": "detection"})  # That brings its defaults.
    known_task = before.task if before and recipe.task == "auto" else None
    dataset = read(request.data, request.expansion.graph, recipe, request.validation, reporter, known_task)
    seen = processes.on_leader(lambda: _already_seen(dataset, earlier, request.weights))
    division = divide(dataset, recipe, before.data if before else None, seen)

    notes = [*dataset.notes, *division.notes]
    expansion = _with_classes(request, dataset, before, notes)
    task = task_class(dataset.task)(expansion.graph, dataset.classes, TaskRecord(name=dataset.task))
    for index, output in enumerate(expansion.graph.outputs):
        if output.loss_weight:
            task.check_output(index)
    recipe = _without_augmentation_for_classes(recipe, request, task, before, notes)
    recipe = _with_batch_size(recipe, len(division.splits["train"]))
    expansion = with_recipe(expansion, recipe.model_copy(update={"task": task.name}))

    has_own_path = isinstance(request.validation, str | Path)
    record = RunRecord(
        name=expansion.graph.name,
        task=task.name,
        params=dict(request.params),
        patches=request.patches,
        overrides=dict(request.overrides),
        weights=request.weights,
        partial=request.partial,
        preprocessing=request.preprocessing,
        recipe=expansion.recipe,
        data=division.record,
        validation=str(Path(request.validation).absolute()) if has_own_path else None,
        membership=request.membership,
    )
    setup = Setup(request, expansion, record, task, dataset, division.splits, division.seen, tuple(notes))
    _check_loss(recipe, task, request)
    _check_validation(setup)
    _check_batch_size(setup, processes.count)
    if not processes.agree((expansion.text(), record.data.classes, record.data.fingerprints)):
        raise ArchspecError("the processes differ in their spec, recipe or data; give every machine the same")
    if earlier:
        processes.on_leader(lambda: _check_same_run(setup, earlier))
    return setup


def _check_arguments(request: Request) -> None:
    if request.data is None:
        raise ArchspecError(f"{argument('data')} is missing; only a run that is resumed does without")
    if request.partial and not (request.weights or request.imported):
        raise ArchspecError(f"{argument('partial', True)} needs {argument('weights')}")
    if "pretrained_rate" in request.overrides and not request.partial:
        raise ArchspecError(f"{argument('pretrained_rate')} would have no effect without {argument('partial', True)}")


def _already_seen(dataset: Dataset, earlier: Run | None, weights: str | None) -> Seen | None:
    """The samples that the weights know when training starts, which must not be scored."""
    if earlier and earlier.has_begun():
        return earlier.seen()
    if weights is None:
        return None
    _, origin = find_weights(weights)
    if origin is None:
        return open_weights(weights).seen
    return origin.seen() or recall(dataset, origin.record.data, origin.record.recipe)


def _with_classes(request: Request, dataset: Dataset, before: RunRecord | None, notes: list[str]) -> Expansion:
    """The network with the param `classes` set from the data."""
    expansion, count = request.expansion, dataset.channels
    if "classes" not in expansion.params:
        return expansion
    fits = _outputs_fit(expansion, dataset, before)
    if "classes" in request.params:
        if fits:
            return expansion
        raise ArchspecError(
            f"the data has {count} {task_class(dataset.task).noun}, not {show(expansion.params['classes'])}; "
            f"leave `classes` out of {argument('params')}, since it is set from the data"
        )
    if not fits:
        expansion = load_text(expansion.text(), {"classes": count})
    if dataset.classes or not fits:
        notes.append(f"set classes={expansion.params['classes']} from the data")
    return expansion


def _outputs_fit(expansion: Expansion, dataset: Dataset, before: RunRecord | None) -> bool:
    """Whether the param `classes` can stay as it is. For two classes, a single logit will also do."""
    count, written = dataset.channels, expansion.params["classes"]
    if count in (0, written):
        return True
    if dataset.task == "restoration":
        return expansion.graph.nodes[expansion.graph.outputs[0].node].shape[0] == count
    if before and before.data.is_format1:  # It began with a logit for each class.
        return False
    return (count, written) == (2, 1) and dataset.task in ("classification", "segmentation")


def _without_augmentation_for_classes(
    recipe: Recipe, request: Request, task: Task, before: RunRecord | None, notes: list[str]
) -> Recipe:
    """A flip leaves a cat a cat, but moves a coordinate. So another task inherits no augmentation of a classifier."""
    if task.name == "classification":
        return recipe
    names = [name for name in augmentation_for_classes(request.expansion) if name not in request.overrides]
    kept = before.recipe if before else Recipe(task=task.name)  # A run continues as it began.
    if changes := {name: getattr(kept, name) for name in names if getattr(kept, name) != getattr(recipe, name)}:
        notes.append(
            f"left out the inherited augmentation ({', '.join(changes)}), which is for classification; "
            "to use it, write it in your spec's `train` or pass it yourself"
        )
    return override(recipe, changes)


def _with_batch_size(recipe: Recipe, samples: int) -> Recipe:
    batch_size = max(_LEAST_BATCH, samples // _LEAST_STEPS)
    if "batch_size" in recipe.model_fields_set or batch_size >= recipe.batch_size:
        return recipe
    return override(recipe, {"batch_size": batch_size})


def _check_loss(recipe: Recipe, task: Task, request: Request) -> None:
    """Refuses the fields of the loss that this task would pass over."""
    loss = task.losses[0] if recipe.loss == "auto" else recipe.loss
    if loss == "custom" and request.loss_function is None:
        raise ArchspecError("this recipe's loss is a Python function; pass it to `train` as `loss=`")
    if loss not in ("custom", *task.losses):
        raise ArchspecError(f"the loss {loss} is not for {task.name}, which takes {', '.join(task.losses)}")
    if recipe.ignore != "auto" and task.name != "segmentation":
        raise ArchspecError(f"the recipe's `ignore` is a value in masks, and {task.name} has none")
    is_over_classes = task.reads_logits and loss != "custom"
    no_effect = f"would have no effect on {task.name} with the {loss} loss"
    if recipe.label_smoothing and (loss == "dice" or not is_over_classes):
        raise ArchspecError(f"the recipe's `label_smoothing` {no_effect}")
    if recipe.class_weights != "none" and not is_over_classes:
        raise ArchspecError(f"the recipe's `class_weights` {no_effect}")
    if isinstance(recipe.class_weights, tuple) and len(recipe.class_weights) != len(task.classes):
        raise ArchspecError(
            f"`class_weights` has {len(recipe.class_weights)} weights for the {len(task.classes)} {task.noun} "
            f"{show(task.classes)}"
        )


def _check_validation(setup: Setup) -> None:
    dataset = setup.dataset
    if "validation" in setup.request.overrides and "validation" in dataset.splits:
        raise ArchspecError(
            f"{argument('validation')} would have no effect, since {dataset.source} has a validation split"
        )
    if setup.record.recipe.patience and "validation" not in setup.splits:
        raise ArchspecError("early stopping (`patience`) needs a validation split, and `validation` is 0")


def _check_batch_size(setup: Setup, processes: int) -> None:
    """BatchNorm over a single position has no variance unless it sees two samples."""
    graph, least, reason = setup.expansion.graph, processes, "there must be a sample"
    for node in graph.nodes:
        has_variance = any(stored.role == "variance" for stored in graph.stored(node).values())
        if has_variance and math.prod(node.shape[1:]) == 1:
            least, reason = 2 * processes, f"`{node.path}` needs two samples"
            break
    if processes > 1:
        reason += f" in each of {processes} processes"
    if setup.record.recipe.batch_size < least:
        raise ArchspecError(f"{argument('batch_size')} must be at least {least}, since {reason}")
    if len(setup.splits["train"]) < least:
        raise ArchspecError(f"there are too few training samples, since {reason}")


def _check_same_run(setup: Setup, run: Run) -> None:
    if difference := _difference(setup, run):
        raise ArchspecError(f"cannot resume {run.folder}: {difference}; for a new run, name another {argument('out')}")


def _difference(setup: Setup, run: Run) -> str:
    """What keeps a run from being resumed with this set-up, if anything. It may only get more epochs."""
    old, new = run.record, setup.record
    if not new.data.same_data(old.data):
        return f"the data is not what {old.data.source} held when the run began"
    if run.spec_path.is_file() and network_key(run.graph()) != network_key(setup.expansion.graph):
        return f"this is another network than {run.spec_path}"
    if old.partial != new.partial or not same_place(old.weights, new.weights):
        how = f" with {argument('partial', True)}" if old.partial else ""
        return f"it began from {old.weights or 'no weights file'}{how}"
    if old.preprocessing not in (None, new.preprocessing):
        return f"it began with {argument('preprocessing', old.preprocessing)}"
    changes = []
    for name, now in new.recipe:
        was = old.task if name == "task" else getattr(old.recipe, name)
        says_how_it_was = (name, was, now) == ("target_orientation", "auto", "upright")  # Version 0.2 did not ask.
        if now != was and not (name == "epochs" and now > was) and not says_how_it_was:
            changes.append(f"{argument(name)} was {show(was)} and is now {show(now)}")
    return "; ".join(changes)
