"""What a new run starts from: its weights, how its inputs and targets are scaled, and its loss."""

import copy
import functools
import os
from collections.abc import Callable
from dataclasses import replace

import numpy
import torch
from torch import Tensor, nn

from archspec.data.columns import Column
from archspec.data.description import choose_preprocessing
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, argument
from archspec.ops.base import show_shape
from archspec.progress import Reporter
from archspec.tasks import task_class
from archspec.tasks.base import CustomLoss
from archspec.tasks.losses import Criterion
from archspec.tasks.record import TaskRecord
from archspec.tasks.regression import Estimating, Regression, Statistics
from archspec.training.plan import Plan, Request
from archspec.training.scoring import inference_batch_size, run_network
from archspec.training.writer import Checkpoint
from archspec.weights import LoadReport, load_weights


def first_checkpoint(
    request: Request, plan: Plan, model: nn.Module, loader: Callable[[str, Preprocessing], Loader], reporter: Reporter
) -> Checkpoint:
    """`model` has fresh weights."""
    graph, task = plan.expansion.graph, plan.task
    report = _load_weights(request, plan, model, reporter)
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
        train = loader("train", preprocessing)
        column = plan.splits["train"].target
        kind = (column.pixels, column.deep) if isinstance(column, Column) else (False, False)
        task = task.scaled_for(Statistics(*map(numpy.asarray, train.target_statistics())), preprocessing, *kind)
        if report and (scale := _scale_of_weights(report, task, model, train)):
            stored = task.rescaled(scale.mean, scale.std)
            converted = stored.converted(state, task) if isinstance(stored, Regression) else None
            task, state = (task, converted) if converted else (stored, state)
    pretrained = sorted(report.loaded) if report and plan.record.partial else []
    return Checkpoint(state, {}, pretrained, preprocessing, [], task.record)


def _scale_of_weights(report: LoadReport, task: Estimating, model: nn.Module, train: Loader) -> TaskRecord | None:
    """Weights from elsewhere do not say. They give the targets' own units if that fits a batch better."""
    if report.task or report.fresh_output:
        return report.task if report.task and report.task.name == task.name else None
    batch, plain = next(train.in_order(inference_batch_size(task.network))), task.rescaled((), ())
    scores = run_network(model.eval(), task, train.preprocessing, [each.cpu() for each in batch.inputs])
    as_they_are, scaled = ((each.values(scores) - batch.targets.cpu()).abs().mean() for each in (plain, task))
    return plain.record if as_they_are < scaled else None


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
    graph = plan.expansion.graph
    weighted = [id for id in graph.needed_for([graph.outputs[0].node]) if graph.stored(graph.nodes[id])]
    last = graph.owner(graph.nodes[max(weighted, default=-1)])
    fresh = copy.deepcopy(model.get_submodule(last.path).state_dict()) if weighted else {}
    # Imported weights differ from the network in no more than the classes, which were set from the data.
    report = load_weights(model, graph, weights, record.partial or not record.weights)
    if report.task and task_class(report.task.name).reads_logits != plan.task.reads_logits:
        # A price's weights would start a classifier at a loss of thousands.
        if not record.partial:
            raise ArchspecError(
                f"{report.path} is for {report.task.name}, not {plan.task.name}; "
                f"to load all but its last layer, pass {argument('partial', True)}"
            )
        model.get_submodule(last.path).load_state_dict(fresh)
        loaded = report.loaded - {f"{last.path}.{name}" for name in fresh}
        kept = tuple(path for path in report.kept if path != last.path)
        report = replace(report, loaded=loaded, kept=kept, new=(*report.new, last.path), task=None, fresh_output=True)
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
    return Criterion(name, recipe.label_smoothing, weights, custom and functools.partial(_one_value, custom))


def _one_value(loss: CustomLoss, output: Tensor, target: Tensor) -> Tensor:
    if not isinstance(value := loss(output, target), Tensor) or value.numel() != 1:
        given = f"a tensor of {show_shape(tuple(value.shape))}" if isinstance(value, Tensor) else type(value).__name__
        raise ArchspecError(f"{argument('loss')} must give a batch's mean as a tensor of one value, not {given}")
    return value.reshape(())
