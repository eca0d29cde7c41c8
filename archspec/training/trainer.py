"""One run, from the request to its result."""

import math
import shlex
import time
from collections.abc import Callable
from contextlib import closing

import torch

from archspec.backend.memory_efficient import make_memory_efficient
from archspec.backend.module import build_module
from archspec.data.batches import Batches
from archspec.data.fitting import are_pictures, choose_geometry, describe_fit
from archspec.data.images import Preprocessing
from archspec.data.samples import Dataset
from archspec.data.sources import read_dataset
from archspec.diagnostics import ArchspecError, require
from archspec.ops.base import Shape
from archspec.progress import Reporter
from archspec.training import runs
from archspec.training.lines import epoch_line, introduction
from archspec.training.loop import Learner
from archspec.training.overrides import override
from archspec.training.plan import Plan, Request, check_same_run, make_plan
from archspec.training.processes import Processes
from archspec.training.runs import Epoch, Result
from archspec.training.scores import Scores, measure
from archspec.training.writer import Checkpoint, RunWriter
from archspec.weights import load_weights, open_weights

_SECONDS_BETWEEN_DRAWINGS = 30  # Drawing the curves takes as long as a short epoch.


class DivergedError(ArchspecError):
    """The loss or the weights stopped being finite."""


def train(
    request: Request,
    processes: Processes,
    workers: int | None = None,
    read: Callable[[str, Shape], Dataset] = read_dataset,
) -> Result:
    """Train, or go on with, the run in `request.out`. `workers` are the processes that decode images."""
    reporter = Reporter(silent=not processes.leads)
    with closing(RunWriter(request.out)) as writer:
        earlier = processes.on_leader(lambda: writer.open(request.resume))
        expansion = request.load()
        override(expansion.recipe, (earlier.record.overrides if earlier else {}) | dict(request.overrides))
        require("matplotlib", "train")
        dataset = read(request.data, expansion.graph.inputs[0].shape)
        plan = make_plan(request, dataset, earlier.record if earlier else None)
        if not processes.agree((plan.expansion.text(), plan.record.data.classes, plan.record.data.fingerprints)):
            raise ArchspecError("the processes differ in their spec, recipe or data; give every machine the same")
        checkpoint = None
        if earlier:
            processes.on_leader(lambda: check_same_run(plan, earlier))
            if plan.record.recipe.epochs > earlier.record.recipe.epochs:
                reporter.say(
                    f"the run had {earlier.record.recipe.epochs} epochs; its schedule is stretched from here on"
                )
            elif result := processes.on_leader(earlier.result):
                reporter.say(f"{request.out} has already finished")
                return result
            checkpoint = processes.on_leader(writer.read_checkpoint)
        for note in plan.notes:
            reporter.say(note)
        return _Trainer(plan, writer, processes, reporter, checkpoint, processes.workers(workers)).run()


class _Trainer:
    def __init__(
        self,
        plan: Plan,
        writer: RunWriter,
        processes: Processes,
        reporter: Reporter,
        checkpoint: Checkpoint | None,
        workers: int,
    ) -> None:
        self.plan, self.writer, self.processes, self.reporter = plan, writer, processes, reporter
        self.graph, self.recipe = plan.expansion.graph, plan.record.recipe
        _check_batch_size(plan, processes)
        torch.manual_seed(self.recipe.seed)
        self.model = build_module(self.graph)
        self.drawn = time.monotonic()
        self.history = list(checkpoint.history) if checkpoint else []
        self.pretrained, inherited = self.start_weights(checkpoint)
        self.preprocessing = self.prepare_data(inherited, workers)
        if self.recipe.memory_efficient:
            make_memory_efficient(self.model)
        self.learner = Learner(self.model, self.graph, self.recipe, processes, frozenset(self.pretrained))
        if checkpoint:
            self.learner.restore(checkpoint.learner)

    def start_weights(self, checkpoint: Checkpoint | None) -> tuple[list[str], Preprocessing | None]:
        """Fill the model. Gives the keys that learn at the reduced rate, and the preprocessing that they expect."""
        record = self.plan.record
        if checkpoint:
            self.model.load_state_dict(checkpoint.model)
            return checkpoint.pretrained, checkpoint.preprocessing
        if record.weights is None:
            return [], None
        report = load_weights(self.model, self.graph, record.weights, record.partial)
        self.reporter.say(str(report))
        if record.partial:
            self.reporter.say(
                f"the kept layers learn at {self.recipe.pretrained_rate:g} of the rate (--pretrained-rate)"
            )
        return sorted(report.loaded) if record.partial else [], report.preprocessing

    def prepare_data(self, inherited: Preprocessing | None, workers: int) -> Preprocessing:
        plan = self.plan
        if inherited and bool(inherited.size) != are_pictures(plan.splits["train"]):
            inherited = None  # A mean of pixels says nothing about values on another scale.
        geometry = choose_geometry(plan.splits["train"], plan.shape, self.recipe.crop_area < 1, inherited)
        self.batches = {
            split: Batches(samples, plan.shape, geometry, workers) for split, samples in plan.splits.items()
        }
        for split, batches in self.batches.items():
            batches.prepare(f"reading the {split} split", self.reporter)
        if note := describe_fit(plan.splits["train"], plan.shape, geometry):
            self.reporter.say(note)
        if inherited:
            return geometry
        mean, std = self.batches["train"].statistics()
        return geometry.model_copy(update={"mean": mean, "std": std})

    def run(self) -> Result:
        plan, writer, on_leader = self.plan, self.writer, self.processes.on_leader
        self.reporter.say(introduction(plan, self.processes))
        on_leader(lambda: writer.begin(plan))
        try:
            on_leader(self.save)  # After a kill, this also writes what the last checkpoint was to be followed by.
            self.run_epochs()
        except (Exception, KeyboardInterrupt) as failure:
            if self.processes.leads and not self.history and not isinstance(failure, DivergedError):
                writer.discard()
            elif isinstance(failure, KeyboardInterrupt):
                self.reporter.say(f"to go on: archspec train --out {shlex.quote(str(writer.folder))} --resume")
            raise
        on_leader(self.draw)
        result = self.test()
        on_leader(lambda: writer.finish(result))
        return result

    def run_epochs(self) -> None:
        if self.history:
            self.reporter.say(f"resuming after epoch {len(self.history)}")
        for epoch in range(len(self.history) + 1, self.recipe.epochs + 1):
            self.history.append(self.run_epoch(epoch))
            self.processes.on_leader(self.save)
            self.reporter.say(epoch_line(self.history, self.recipe.epochs))

    def run_epoch(self, epoch: int) -> Epoch:
        start = time.perf_counter()
        rate, loss, top1 = self.learner.run_epoch(epoch, self.batches["train"], self.preprocessing, self.reporter)
        if not math.isfinite(loss):
            raise self.diverged(f"the loss became {_not_finite(loss)} in epoch {epoch}")
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            raise self.diverged(f"weights became NaN or infinite in epoch {epoch}")
        scores = self.measure("validation")
        if not math.isfinite(scores.loss):
            raise self.diverged(f"the validation loss became {_not_finite(scores.loss)} in epoch {epoch}")
        return Epoch(
            epoch=epoch,
            learning_rate=rate,
            train_loss=loss,
            train_top1=top1,
            validation_loss=scores.loss,
            validation_top1=scores.top1,
            validation_top5=scores.top5,
            seconds=round(time.perf_counter() - start, 3),
        )

    def diverged(self, what: str) -> DivergedError:
        self.processes.on_leader(self.draw)
        state = f"after epoch {len(self.history)}" if self.history else "from before it"
        advice = "try a lower --learning-rate, or --warmup-epochs, with another --out"
        return DivergedError(f"{what}; {self.writer.folder} keeps the state {state}; {advice}")

    def save(self) -> None:
        state, learner = dict(self.model.state_dict()), self.learner.state()
        self.writer.save(self.plan, Checkpoint(state, learner, self.pretrained, self.preprocessing, self.history))
        if time.monotonic() - self.drawn > _SECONDS_BETWEEN_DRAWINGS:
            self.draw()

    def draw(self) -> None:
        if self.history:
            self.writer.draw(self.plan, self.history)
            self.drawn = time.monotonic()

    def test(self) -> Result:
        """The test split is looked at once, after the best epoch has been chosen."""
        best = runs.best_epoch(self.history)
        result = Result(best_epoch=best.epoch, validation_top1=best.validation_top1)
        if "test" not in self.batches:
            return result
        path = runs.weights_path(self.writer.folder, "best")
        self.model.load_state_dict(self.processes.on_leader(lambda: open_weights(path).state))
        scores = self.measure("test")
        return result.model_copy(update={"test_top1": scores.top1, "test_top5": scores.top5})

    def measure(self, split: str) -> Scores:
        batch_size = math.ceil(self.recipe.batch_size / self.processes.count)
        batches = self.batches[split]
        return measure(self.model, self.graph, batches, self.preprocessing, self.processes, batch_size, self.reporter)


def _check_batch_size(plan: Plan, processes: Processes) -> None:
    graph = plan.expansion.graph
    lone = [node.path for node in graph.nodes if node.op.key == "batch_norm" and math.prod(node.shape[1:]) == 1]
    least = processes.count * (2 if lone else 1)
    reason = f"`{lone[0]}` needs two samples" if lone else "there must be a sample"
    reason += f" in each of {processes.count} processes" if processes.count > 1 else ""
    if plan.record.recipe.batch_size < least:
        raise ArchspecError(f"--batch-size must be at least {least}, since {reason}")
    if len(plan.splits["train"]) < least:
        raise ArchspecError(f"there are too few training samples, since {reason}")


def _not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else "infinite"
