"""What a new run starts from: its weights, how its inputs and targets are scaled, and its loss."""

import copy
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from archspec.data.dataset import Dataset
from archspec.data.description import choose_preprocessing
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.record import MaskFormat
from archspec.diagnostics import ArchspecError, argument
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.ops.formula.op import STORED, Formula
from archspec.progress import Reporter
from archspec.tasks import task_class
from archspec.tasks.base import CustomLoss
from archspec.tasks.losses import Criterion
from archspec.tasks.record import TaskRecord
from archspec.tasks.regression import Estimating, Regression
from archspec.training.checkpoint import Checkpoint
from archspec.training.normalisation import CHOICES, parse_preprocessing
from archspec.training.scoring import inference_batch_size, run_network
from archspec.training.setup import Setup
from archspec.weights import LoadReport, WeightsFile, load_weights, open_weights


def initial_checkpoint(
    setup: Setup, model: nn.Module, loader: Callable[[str, Preprocessing], Loader], reporter: Reporter
) -> Checkpoint:
    """`model` has just been initialised. `loader` gives that of a split."""
    request, task = setup.request, setup.task
    file = open_weights(request.weights) if request.weights else request.imported
    report = _load_weights(setup, file, model, reporter) if file else None
    _check_stored_weights(setup.expansion.graph, model, file)
    preprocessing = _choose_preprocessing(setup, file, report, reporter)
    state = dict(model.state_dict())
    if isinstance(task, Estimating):
        train = loader("train", preprocessing)
        task = task.scaled_for(train)
        if report and (scale := _scale_of_weights(report, task, model, train)):
            stored = task.rescaled(scale.mean, scale.std)
            converted = stored.converted(state, task) if isinstance(stored, Regression) else None
            task, state = (task, converted) if converted else (stored, state)
    pretrained = sorted(report.loaded) if report and request.partial else []
    return Checkpoint(state, {}, pretrained, preprocessing, [], task.record)


def _load_weights(setup: Setup, file: WeightsFile, model: nn.Module, reporter: Reporter) -> LoadReport:
    request, graph = setup.request, setup.expansion.graph
    last = _last_layer(graph)
    fresh = copy.deepcopy(model.get_submodule(last).state_dict())
    # Imported weights differ from the network in no more than the classes, which were set from the data.
    report = load_weights(model, graph, file, partial=request.partial or file is request.imported)
    if report.task and task_class(report.task.name).reads_logits != setup.task.reads_logits:
        # The last layer that gave a price would start a classifier at a loss of thousands.
        if not request.partial:
            raise ArchspecError(
                f"{report.path} is for {report.task.name}, not {setup.task.name}; "
                f"to load all but its last layer, pass {argument('partial', True)}"
            )
        model.get_submodule(last).load_state_dict(fresh)
        loaded = report.loaded - {f"{last}.{name}" for name in fresh}
        kept = tuple(path for path in report.kept if path != last)
        report = replace(report, loaded=loaded, kept=kept, new=(*report.new, last), task=None, fresh_output=True)
    reporter.say(str(report))
    if setup.task.reads_logits and last in report.kept and (order := _class_order(file, setup.dataset)):
        _reorder_outputs(model.get_submodule(last), order, reporter)
    if request.partial:
        share = setup.record.recipe.pretrained_rate
        reporter.say(f"the pretrained layers get {share:g} times the learning rate ({argument('pretrained_rate')})")
    return report


def _check_stored_weights(graph: Graph, model: nn.Module, file: WeightsFile | None) -> None:
    """With zeros in place of an imported table, such as one of positions, the run would train another network."""
    state = model.state_dict()
    for node in graph.nodes:
        weights = node.op.own_weights if isinstance(node.op, Formula) and node.shares is None else ()
        for weight in weights:
            if weight.init == STORED and not state[f"{node.path}.{weight.name}"].any():
                lack = f"{file.path} does not fill it" if file else "no weights were given"
                raise ArchspecError(
                    f"the weight `{weight.name}` of `{node.path}` has `init: stored`, and {lack}; pass "
                    f"{argument('weights')} with a file that an import at this input size wrote, or change its `init`"
                )


def _class_order(file: WeightsFile, dataset: Dataset) -> list[int] | None:
    """The weights' index of each of the data's classes, if they are the same names or colours in another order."""
    pairs: list[tuple[Sequence[object], Sequence[object]]] = [(file.classes or (), dataset.classes)]
    if file.preprocessing and file.preprocessing.masks and dataset.masks:
        pairs.append((_colours(file.preprocessing.masks), _colours(dataset.masks)))
    for stored, own in pairs:
        if stored != own and set(stored) == set(own) and len(set(own)) == len(own) == len(stored):
            return [stored.index(each) for each in own]
    return None


def _colours(masks: MaskFormat) -> tuple[int, ...]:
    palette = dict(masks.palette)
    return tuple(palette.get(code, code) for code in masks.codes)


def _reorder_outputs(layer: nn.Module, order: list[int], reporter: Reporter) -> None:
    """Move each class's weights to its new index, in a layer that has a row for each."""
    is_plain_conv = isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d) and layer.groups == 1
    tensors = list(layer.state_dict().values())
    if not (is_plain_conv or isinstance(layer, nn.Linear)) or len(tensors[0]) != len(order):
        reporter.say("note: the data has the weights' classes in another order, which the last layer must learn anew")
        return
    for tensor in tensors:
        tensor.copy_(tensor[order])
    reporter.say("reordered the last layer's outputs, since the data has the weights' classes in another order")


def _last_layer(graph: Graph) -> str:
    """The path of the last layer with weights before the main output, or that of the whole network if it has none."""
    weighted = [id for id in graph.needed_for([graph.outputs[0].node]) if graph.stored(graph.nodes[id])]
    return graph.owner(graph.nodes[max(weighted)]).path if weighted else ""


def _choose_preprocessing(
    setup: Setup, file: WeightsFile | None, report: LoadReport | None, reporter: Reporter
) -> Preprocessing:
    """As the user says, or else as the weights expect, or else by the statistics of the training data."""
    graph, choice = setup.expansion.graph, setup.request.preprocessing
    if choice is None and file and file.preprocessing is None:
        choice = _choice_for(setup, file)
    given = None if choice is None else parse_preprocessing(choice, [node.shape[0] for node in graph.inputs])
    inherited = report.preprocessing if report and choice is None else given
    train, recipe = setup.splits["train"], setup.record.recipe
    preprocessing, notes = choose_preprocessing(setup.dataset, graph, recipe, inherited, train, given is not None)
    for note in notes:
        reporter.say(note)
    return preprocessing


def _choice_for(setup: Setup, file: WeightsFile) -> str:
    """The `--preprocessing` for weights that record none. Where it could be a wrong one, the user must say."""
    if file is setup.request.imported:
        if _gives_floats(setup):
            return "none"  # A module's own weights expect a Dataset's values as they are.
        means = [tensor for key, tensor in file.state.items() if key.endswith(".running_mean")]
        if not any(mean.any() for mean in means):
            return "data"  # Nothing shows that the module has seen any data.
    raise ArchspecError(
        f"{file.path} does not record how its inputs were normalised, and on another scale its weights are of little "
        f"use; say how with {argument('preprocessing')}, which takes {CHOICES}"
    )


def _gives_floats(setup: Setup) -> bool:
    if isinstance(setup.request.data, str | os.PathLike):
        return False
    return setup.splits["train"].holds_floats


def _scale_of_weights(report: LoadReport, task: Estimating, model: nn.Module, train: Loader) -> TaskRecord | None:
    """The scale on which loaded weights give their values, or None for that of the new targets.

    Weights from elsewhere do not record one. They are taken to give the targets' own units if that fits a batch better.
    """
    if report.task:
        return report.task if report.task.name == task.name else None
    if report.fresh_output:
        return None
    batch, plain = next(train.in_order(inference_batch_size(task.network, torch.device("cpu")))), task.rescaled((), ())
    scores = run_network(model.eval(), task, train.preprocessing, [each.cpu() for each in batch.inputs])
    as_they_are, scaled = ((each.values(scores) - batch.targets.cpu()).abs().mean() for each in (plain, task))
    return plain.record if as_they_are < scaled else None


def make_criterion(setup: Setup, device: torch.device) -> Criterion:
    recipe, task, train = setup.record.recipe, setup.task, setup.splits["train"]
    weights = None
    if recipe.class_weights != "none":
        given = recipe.class_weights
        values = task.balanced_weights(train.counts(), len(train)) if given == "balanced" else given
        weights = torch.tensor(values, dtype=torch.float32, device=device)
    name = task.losses[0] if recipe.loss == "auto" or recipe.loss == "custom" else recipe.loss
    function = setup.request.loss_function
    if isinstance(function, nn.Module):
        function = function.to(device)
    custom = None if function is None else functools.partial(_one_value, function)
    return Criterion(name, recipe.label_smoothing, weights, custom)


def _one_value(loss: CustomLoss, output: Tensor, target: Tensor) -> Tensor:
    value = loss(output, target)
    if not isinstance(value, Tensor) or value.numel() != 1:
        given = f"a tensor of {show_shape(tuple(value.shape))}" if isinstance(value, Tensor) else type(value).__name__
        raise ArchspecError(f"{argument('loss')} must give a batch's mean as a tensor of one value, not {given}")
    return value.reshape(())
