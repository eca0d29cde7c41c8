"""One run, from the request to its result."""

import math
import shlex
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import torch

from archspec.backend.memory_efficient import make_memory_efficient
from archspec.backend.module import build_module
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.data.sheet import draw_sheet, save_sheet
from archspec.diagnostics import ArchspecError, argument, in_command, require
from archspec.progress import SILENT, Reporter
from archspec.tasks import open_task
from archspec.tasks.base import Scores, Task
from archspec.training import runs
from archspec.training.acceleration import tuned_process
from archspec.training.checkpoint import Checkpoint
from archspec.training.initial_state import initial_checkpoint, make_criterion
from archspec.training.log import epoch_line, introduction
from archspec.training.loop import Learner
from archspec.training.processes import Processes, join_processes
from archspec.training.request import Request
from archspec.training.runs import Epoch, Result, Run
from archspec.training.scoring import Runner, measure
from archspec.training.setup import Reader, Setup, set_up
from archspec.training.writer import RunWriter
from archspec.weights import WeightsFile, open_weights

_SECONDS_BETWEEN_DRAWINGS = 120  # Drawing the curves takes as long as a short epoch.


class DivergedError(ArchspecError):
    """The loss or the weights stopped being finite."""


def train(request: Request, read: Reader = read_dataset) -> Run:
    """Trains, or continues, the run in `request.out`."""
    processes = join_processes(request.device)
    reporter = processes.reporter(request.verbose)
    require("matplotlib", "train")
    if request.tensorboard:
        require("tensorboard", "tensorboard")
    with closing(RunWriter(request.out, reporter)) as writer:
        earlier = processes.on_leader(lambda: writer.open(request.resume))
        setup = set_up(request, earlier, processes, reporter, read)
        if earlier and setup.record.recipe.epochs > earlier.record.recipe.epochs:
            reporter.say(f"the run had {earlier.record.recipe.epochs} epochs; its schedule is stretched from here on")
        elif earlier and processes.on_leader(earlier.result):
            reporter.say(f"{request.out} has already finished")
            return earlier
        checkpoint = processes.on_leader(writer.read_checkpoint) if earlier else None
        for note in setup.notes:
            reporter.say(note)
        is_inferred = setup.request.overrides.get("task", request.expansion.recipe.task) == "auto"
        reporter.say(introduction(setup.record, is_inferred, setup.task.noun))
        # The caller's random numbers go on as if nothing had happened.
        with torch.random.fork_rng(devices=[]), tuned_process(processes.device), ExitStack() as cleanup:
            _Trainer(setup, writer, processes, reporter, checkpoint, cleanup).run()
    return Run(request.out, setup.record)


def rehearse(request: Request, read: Reader = read_dataset) -> Setup:
    """Raises whatever `train` would raise before its first step, and writes nothing."""
    processes = join_processes(request.device)
    with closing(RunWriter(request.out, SILENT)) as writer:
        earlier = processes.on_leader(lambda: writer.open(request.resume))
        setup = set_up(request, earlier, processes, processes.reporter(request.verbose), read)
        if earlier is None:
            with torch.random.fork_rng(devices=[]), ExitStack() as cleanup:
                _Trainer(setup, writer, processes, SILENT, None, cleanup)
    return setup


def best_weights(run: Run, device: str | torch.device | None) -> tuple[WeightsFile, torch.device]:
    """For each process, a finished run's best weights and the device that it trained on."""
    processes = join_processes(device)
    return processes.on_leader(lambda: open_weights(run.weights_path())), processes.device


class _Trainer:
    def __init__(
        self,
        setup: Setup,
        writer: RunWriter,
        processes: Processes,
        reporter: Reporter,
        checkpoint: Checkpoint | None,
        cleanup: ExitStack,
    ) -> None:
        self.setup, self.writer, self.processes, self.reporter = setup, writer, processes, reporter
        self.request, self.record, self.recipe = setup.request, setup.record, setup.record.recipe
        self.loaders: dict[str, Loader] = {}
        self.cleanup = cleanup
        self.drawn = time.monotonic()

        torch.manual_seed(self.recipe.seed)
        self.model = build_module(setup.task.graph)
        start = checkpoint or initial_checkpoint(setup, self.model, self.loader, reporter)
        self.model.load_state_dict(start.model)
        if self.recipe.memory_efficient:
            make_memory_efficient(self.model)
        self.task = open_task(setup.expansion.graph, setup.record.data.classes, start.task)
        criterion = make_criterion(setup, processes.device)
        pretrained, epoch_length = frozenset(start.pretrained), self.loader("train", start.preprocessing).epoch_length
        self.learner = Learner(self.model, self.task, criterion, self.recipe, processes, pretrained, epoch_length)
        if checkpoint:
            self.learner.restore(checkpoint.learner)
        self.history = list(start.history)
        self.start = replace(start, model={}, learner={})  # Those tensors now live in the model and the learner.

    def loader(self, split: str, preprocessing: Preprocessing) -> Loader:
        if split not in self.loaders:
            samples, graph = self.setup.splits[split], self.setup.expansion.graph
            workers = self.processes.workers(self.request.workers)
            loader = Loader(samples, graph, preprocessing, self.processes.device, workers, self.reporter)
            self.loaders[split] = self.cleanup.enter_context(closing(loader))
        return self.loaders[split]

    def run(self) -> None:
        writer, processes, graph = self.writer, self.processes, self.setup.expansion.graph
        where = f"{processes.device.type} in {processes.count} processes" if processes.count > 1 else processes.device
        precision = str(self.learner.half or torch.float32).removeprefix("torch.")
        parameters = sum(map(graph.parameters, graph.nodes))
        self.reporter.say(f"training {graph.name}, {parameters:,} parameters, on {where}, in {precision}")
        processes.on_leader(lambda: writer.begin(self.setup))
        try:
            processes.on_leader(self.save)  # After a kill, this also writes what was to follow the last checkpoint.
            processes.on_leader(self.draw_samples)
            self.run_epochs()
        except (Exception, KeyboardInterrupt) as failure:
            self.wind_up(failure)
            raise
        processes.on_leader(self.draw)
        result = self.test()
        processes.on_leader(lambda: writer.finish(result))

    def wind_up(self, failure: BaseException) -> None:
        """Frees the folder if no epoch has ended, and else says how to continue."""
        if self.processes.leads and not self.history and not isinstance(failure, DivergedError):
            (self.writer.folder / runs.SHEET).unlink(missing_ok=True)
            self.writer.discard()
        elif isinstance(failure, KeyboardInterrupt) and in_command.get() and not self.record.membership:
            self.reporter.say(f"to continue: archspec train --out {shlex.quote(str(self.writer.folder))} --resume")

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
        learning_rate, tally = self.learner.run_epoch(epoch, loader, self.reporter)
        trained = tally.scores(self.processes)
        self.check_finite("loss", trained["loss"], epoch)
        if not torch.stack([tensor.isfinite().all() for tensor in self.model.state_dict().values()]).all():
            raise self.diverged(f"weights became NaN or infinite in epoch {epoch}")
        keys = [metric.key for metric in self.record.metrics]
        row = {f"train_{key}": trained[key] for key in ("loss", keys[0]) if key in trained}
        if "validation" in self.setup.splits:
            scores = self.measure("validation", self.learner.for_validation(), self.task)
            self.check_finite("validation loss", scores["loss"], epoch)
            row |= {f"validation_{key}": scores[key] for key in ("loss", *keys)}
        return Epoch(epoch=epoch, learning_rate=learning_rate, seconds=round(time.perf_counter() - start, 3), **row)

    def check_finite(self, name: str, value: float, epoch: int) -> None:
        if not math.isfinite(value):
            raise self.diverged(f"the {name} became {'NaN' if math.isnan(value) else 'infinite'} in epoch {epoch}")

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
        self.writer.save(self.setup, checkpoint, *self.task.as_stored(self.learner.scored.state_dict()))
        if time.monotonic() - self.drawn > _SECONDS_BETWEEN_DRAWINGS:
            self.draw()

    def draw_samples(self) -> None:
        """Shows what the network gets in training, after augmentation. A resumed run has the sheet already."""
        if not (path := self.writer.folder / runs.SHEET).exists():
            train = self.loader("train", self.start.preprocessing)
            save_sheet(path, draw_sheet(train, self.setup.dataset.classes, self.recipe), receipt=False)

    def draw(self) -> None:
        if self.history:
            self.writer.draw(self.record, self.history)
            self.drawn = time.monotonic()

    def test(self) -> Result:
        """The test split is looked at once, after the best epoch has been chosen."""
        best, tested = self.record.best_epoch(self.history), Scores()
        if "test" in self.setup.splits:
            file = self.processes.on_leader(lambda: open_weights(runs.weights_path(self.writer.folder, "best")))
            self.model.load_state_dict(file.state)
            tested = self.measure("test", self.model.eval(), open_task(self.task.network, file.classes, file.task))
        keys = [metric.key for metric in self.record.metrics]
        scores = {f"validation_{key}": getattr(best, f"validation_{key}", None) for key in keys}
        scores |= {f"test_{key}": tested.get(key) for key in keys}
        return Result.model_validate({"best_epoch": best.epoch, **scores})

    def measure(self, split: str, run: Runner, task: Task) -> Scores:
        """With the recipe's kind of loss, but neither smoothed nor weighted."""
        preprocessing, criterion = self.start.preprocessing, replace(self.learner.criterion, smoothing=0, weights=None)
        loader, size = self.loader(split, preprocessing), self.recipe.batch_size
        tally = measure(run, task, loader, preprocessing, self.processes, size, self.reporter, criterion)
        return tally.scores(self.processes)
