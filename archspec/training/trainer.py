"""One run, from the request to its result."""

import math
import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

import torch

from archspec.backend.memory_efficient import make_memory_efficient
from archspec.backend.module import build_module
from archspec.data.dataset import Dataset
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.diagnostics import ArchspecError, argument, in_command, require
from archspec.progress import SILENT, Reporter
from archspec.tasks import open_task
from archspec.tasks.base import Scores, Task
from archspec.training import runs
from archspec.training.lines import epoch_line, introduction
from archspec.training.loop import Learner
from archspec.training.overrides import override
from archspec.training.plan import Plan, Request, check_same_run, make_plan
from archspec.training.processes import Processes
from archspec.training.runs import Epoch, Result
from archspec.training.scoring import measure
from archspec.training.start import first_checkpoint, make_criterion
from archspec.training.tuning import tuned_process
from archspec.training.writer import Checkpoint, RunWriter
from archspec.weights import open_weights

_SECONDS_BETWEEN_DRAWINGS = 30  # Drawing the curves takes as long as a short epoch.


class DivergedError(ArchspecError):
    """The loss or the weights stopped being finite."""


def train(
    request: Request, processes: Processes, reporter: Reporter = SILENT, read: Callable[..., Dataset] = read_dataset
) -> Result:
    """Train, or go on with, the run in `request.out`."""
    with closing(RunWriter(request.out, reporter)) as writer, ExitStack() as cleanup:
        earlier = processes.on_leader(lambda: writer.open(request.resume))
        recipe = override(request.expansion.recipe, request.all_overrides(earlier))
        require("matplotlib", "train")
        if request.tensorboard:
            require("tensorboard", "tensorboard")
        if earlier:
            request = _completed(request, earlier.record)
        task = earlier.record.task if earlier and recipe.task == "auto" else None
        dataset = read(request.data, request.expansion.graph, recipe, request.validation, reporter, task)
        plan = make_plan(request, dataset, earlier, processes)
        if not processes.agree((plan.expansion.text(), plan.record.data.classes, plan.record.data.fingerprints)):
            raise ArchspecError("the processes differ in their spec, recipe or data; give every machine the same")
        checkpoint = None
        if earlier:
            processes.on_leader(lambda: check_same_run(plan, earlier))
            if recipe.epochs > (epochs := earlier.record.recipe.epochs):
                reporter.say(f"the run had {epochs} epochs; its schedule is stretched from here on")
            elif result := processes.on_leader(earlier.result):
                reporter.say(f"{request.out} has already finished")
                return result
            checkpoint = processes.on_leader(writer.read_checkpoint)
        for note in plan.notes:
            reporter.say(note)
        reporter.say(introduction(plan.record, recipe.task == "auto", plan.task.noun))
        cleanup.enter_context(tuned_process(processes.device))
        return _Trainer(request, plan, writer, processes, reporter, checkpoint, cleanup).run()


def _completed(request: Request, record: runs.RunRecord) -> Request:
    """With the data of the run that is resumed, unless other is given."""
    data = record.data_source() if request.data is None else request.data
    return replace(
        request, data=data, validation=record.validation if request.validation is None else request.validation
    )


class _Trainer:
    def __init__(
        self,
        request: Request,
        plan: Plan,
        writer: RunWriter,
        processes: Processes,
        reporter: Reporter,
        checkpoint: Checkpoint | None,
        cleanup: ExitStack,
    ) -> None:
        self.request, self.plan, self.writer, self.processes, self.reporter = request, plan, writer, processes, reporter
        self.record, self.recipe, self.loaders = plan.record, plan.record.recipe, dict[str, Loader]()
        self.cleanup, self.drawn = cleanup, time.monotonic()
        _check_batch_size(plan, processes)
        torch.manual_seed(self.recipe.seed)
        self.model = build_module(plan.task.graph)
        self.start = checkpoint or first_checkpoint(request, plan, self.model, self.loader, reporter)
        self.history = list(self.start.history)
        self.task = open_task(plan.expansion.graph, plan.record.data.classes, self.start.task)
        self.model.load_state_dict(self.start.model)
        if self.recipe.memory_efficient:
            make_memory_efficient(self.model)
        criterion = make_criterion(request, plan, processes.device)
        self.learner = Learner(
            self.model, self.task, criterion, self.recipe, processes, frozenset(self.start.pretrained)
        )
        if checkpoint:
            self.learner.restore(checkpoint.learner)
        self.start = replace(self.start, model={}, learner={})

    def loader(self, split: str, preprocessing: Preprocessing) -> Loader:
        if split not in self.loaders:
            device, workers = self.processes.device, self.processes.workers(self.request.workers)
            loader = Loader(
                self.plan.splits[split], self.plan.expansion.graph, preprocessing, device, workers, self.reporter
            )
            self.loaders[split] = self.cleanup.enter_context(closing(loader))
        return self.loaders[split]

    def run(self) -> Result:
        writer, processes, graph = self.writer, self.processes, self.plan.expansion.graph
        where = f"{processes.device.type} in {processes.count} processes" if processes.count > 1 else processes.device
        precision = str(self.learner.half or torch.float32).removeprefix("torch.")
        parameters = sum(map(graph.parameters, graph.nodes))
        self.reporter.say(f"training {graph.name}, {parameters:,} parameters, on {where}, in {precision}")
        processes.on_leader(lambda: writer.begin(self.plan))
        try:
            processes.on_leader(self.save)  # After a kill, this also writes what was to follow the last checkpoint.
            self.run_epochs()
        except (Exception, KeyboardInterrupt) as failure:
            if processes.leads and not self.history and not isinstance(failure, DivergedError):
                writer.discard()
            elif isinstance(failure, KeyboardInterrupt) and in_command.get():
                self.reporter.say(f"to go on: archspec train --out {shlex.quote(str(writer.folder))} --resume")
            raise
        processes.on_leader(self.draw)
        result = self.test()
        processes.on_leader(lambda: writer.finish(result))
        return result

    def run_epochs(self) -> None:
        history, patience = self.history, self.recipe.patience
        if history:
            self.reporter.say(f"resuming after epoch {len(history)}")
        while len(history) < self.recipe.epochs:
            if patience and history and len(history) - self.record.best_epoch(history).epoch >= patience:
                self.reporter.say(f"stopping early: the last {patience} epochs were no better (`patience`)")
                return
            history.append(self.run_epoch(len(history) + 1))
            self.processes.on_leader(self.save)
            self.reporter.say(epoch_line(self.record, history))
            if self.request.tensorboard and self.processes.leads:
                self.writer.log(history)
            if self.request.on_epoch and self.processes.leads:
                self.request.on_epoch(history[-1].row())

    def run_epoch(self, epoch: int) -> Epoch:
        loader, start = self.loader("train", self.start.preprocessing), time.perf_counter()
        rate, tally = self.learner.run_epoch(epoch, loader, self.reporter)
        trained = tally.scores(self.processes)
        if not math.isfinite(trained["loss"]):
            raise self.diverged(f"the loss became {_not_finite(trained['loss'])} in epoch {epoch}")
        if not torch.stack([tensor.isfinite().all() for tensor in self.model.state_dict().values()]).all():
            raise self.diverged(f"weights became NaN or infinite in epoch {epoch}")
        scores = self.measure("validation", self.learner.scored, self.task)
        if not math.isfinite(scores["loss"]):
            raise self.diverged(f"the validation loss became {_not_finite(scores['loss'])} in epoch {epoch}")
        keys = ["loss", *(metric.key for metric in self.record.metrics)]
        row = {f"train_{key}": trained[key] for key in keys[:2]} | {f"validation_{key}": scores[key] for key in keys}
        return Epoch(epoch=epoch, learning_rate=rate, seconds=round(time.perf_counter() - start, 3), **row)

    def diverged(self, what: str) -> DivergedError:
        self.processes.on_leader(self.draw)
        state = f"after epoch {len(self.history)}" if self.history else "from before it"
        advice = f"try a lower {argument('learning_rate')}, or {argument('warmup_epochs')}"
        return DivergedError(
            f"{what}; {self.writer.folder} keeps the state {state}; {advice}, with another {argument('out')}"
        )

    def save(self) -> None:
        state, learner = dict(self.model.state_dict()), self.learner.state()
        checkpoint = replace(self.start, model=state, learner=learner, history=self.history)
        self.writer.save(self.plan, checkpoint, *self.task.as_stored(self.learner.scored.state_dict()))
        if time.monotonic() - self.drawn > _SECONDS_BETWEEN_DRAWINGS:
            self.draw()

    def draw(self) -> None:
        if self.history:
            self.writer.draw(self.plan, self.history)
            self.drawn = time.monotonic()

    def test(self) -> Result:
        """The test split is looked at once, after the best epoch has been chosen."""
        best, tested = self.record.best_epoch(self.history), Scores()
        if "test" in self.plan.splits:
            file = self.processes.on_leader(lambda: open_weights(runs.weights_path(self.writer.folder, "best")))
            self.model.load_state_dict(file.state)
            tested = self.measure("test", self.model, open_task(self.task.network, file.classes, file.task))
        keys = [metric.key for metric in self.record.metrics]
        scores = {f"validation_{key}": getattr(best, f"validation_{key}", None) for key in keys}
        scores |= {f"test_{key}": tested.get(key) for key in keys}
        return Result.model_validate({"best_epoch": best.epoch, **scores})

    def measure(self, split: str, model: torch.nn.Module, task: Task) -> Scores:
        """With the recipe's kind of loss, but neither smoothed nor weighted."""
        preprocessing, criterion = self.start.preprocessing, replace(self.learner.criterion, smoothing=0, weights=None)
        loader, size = self.loader(split, preprocessing), self.recipe.batch_size
        tally = measure(model.eval(), task, loader, preprocessing, self.processes, size, self.reporter, criterion)
        return tally.scores(self.processes)


def _check_batch_size(plan: Plan, processes: Processes) -> None:
    graph = plan.expansion.graph
    lone = [
        node.path
        for node in graph.nodes
        if math.prod(node.shape[1:]) == 1 and any(each.role == "variance" for each in graph.stored(node).values())
    ]
    least = processes.count * (2 if lone else 1)
    reason = f"`{lone[0]}` needs two samples" if lone else "there must be a sample"
    reason += f" in each of {processes.count} processes" if processes.count > 1 else ""
    if plan.record.recipe.batch_size < least:
        raise ArchspecError(f"{argument('batch_size')} must be at least {least}, since {reason}")
    if len(plan.splits["train"]) < least:
        raise ArchspecError(f"there are too few training samples, since {reason}")


def _not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else "infinite"
