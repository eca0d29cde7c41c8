"""What a new run starts from: its weights, how its inputs and targets are scaled, and its loss."""

import os
from collections.abc import Callable

import numpy
import torch
from torch import nn

from archspec.data.columns import Column
from archspec.data.geometry import choose_preprocessing
from archspec.data.images import Preprocessing
from archspec.data.loader import Loader
from archspec.diagnostics import argument
from archspec.progress import Reporter
from archspec.tasks import open_task
from archspec.tasks.losses import Criterion
from archspec.tasks.values import Estimating, Regression, Statistics
from archspec.training.plan import Plan, Request
from archspec.training.writer import Checkpoint
from archspec.weights import LoadReport, load_weights


def first_checkpoint(
    request: Request, plan: Plan, model: nn.Module, loader: Callable[[str, Preprocessing], Loader], reporter: Reporter
) -> Checkpoint:
    """`model` has fresh weights."""
    graph, task, report = plan.expansion.graph, plan.task, _load_weights(request, plan, model, reporter)
    inherited = request.preprocessing or (report.preprocessing if report else None)
    preprocessing, notes = choose_preprocessing(
        plan.dataset, graph, plan.record.recipe, inherited, plan.splits["train"]
    )
    if report and not plan.record.weights and not inherited and _gives_floats(request.data, plan):
        preprocessing = _unnormalized(preprocessing)  # A module's own weights expect a Dataset's values as they are.
    for note in notes:
        reporter.say(note)
    state = dict(model.state_dict())
    if isinstance(task, Estimating):
        targets = Statistics(*map(numpy.asarray, loader("train", preprocessing).target_statistics()))
        column = plan.splits["train"].target
        kind = (column.pixels, column.deep) if isinstance(column, Column) else (False, False)
        task = task.scaled_for(targets, preprocessing, *kind)
        if report and report.task and report.task.name == task.name:  # The weights already give values on a scale.
            stored = open_task(graph, task.classes, report.task)
            converted = stored.converted(state, task) if isinstance(stored, Regression) else None
            task, state = (task, converted) if converted else (task.rescaled(report.task.mean, report.task.std), state)
    pretrained = sorted(report.loaded) if report and plan.record.partial else []
    return Checkpoint(state, {}, pretrained, preprocessing, [], task.record)


def _gives_floats(data: object, plan: Plan) -> bool:
    columns = plan.splits["train"].inputs
    return not isinstance(data, str | os.PathLike) and all(
        numpy.issubdtype(column.dtype, numpy.floating) for column in columns
    )


def _unnormalized(preprocessing: Preprocessing) -> Preprocessing:
    count, others = preprocessing.channels, tuple(map(_unnormalized, preprocessing.others))
    return preprocessing.model_copy(update={"mean": (0.0,) * count, "std": (1.0,) * count, "others": others})


def _load_weights(request: Request, plan: Plan, model: nn.Module, reporter: Reporter) -> LoadReport | None:
    record = plan.record
    if (weights := record.weights or request.imported) is None:
        return None
    # Imported weights differ from the network in no more than the classes, which were set from the data.
    report = load_weights(model, plan.expansion.graph, weights, record.partial or not record.weights)
    reporter.say(str(report))
    if record.partial:
        share = record.recipe.pretrained_rate
        reporter.say(f"the kept layers learn at {share:g} of the rate ({argument('pretrained_rate')})")
    return report


def make_criterion(request: Request, plan: Plan, device: torch.device) -> Criterion:
    recipe, task, train = plan.record.recipe, plan.task, plan.splits["train"]
    weights = None
    if recipe.class_weights != "none":
        given = recipe.class_weights
        values = task.balanced_weights(train.counts(), len(train)) if given == "balanced" else given
        weights = torch.tensor(values, dtype=torch.float32, device=device)
    name = task.losses[0] if recipe.loss == "auto" or recipe.loss == "custom" else recipe.loss
    custom = request.loss.to(device) if isinstance(request.loss, nn.Module) else request.loss
    return Criterion(name, recipe.label_smoothing, weights, custom)
