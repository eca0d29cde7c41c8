"""One epoch of steps.

Everything random in an epoch follows from the seed and the epoch's number, and the learning rate from the step's
number. So weights and optimizer are all the state there is, and a resumed run repeats an unbroken one.
"""

import math
from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from archspec.data.loader import Batch, Loader
from archspec.progress import Reporter
from archspec.recipe import Recipe
from archspec.tasks.base import Task
from archspec.tasks.losses import Criterion
from archspec.training.acceleration import choose_layout, choose_precision, in_layout, use_faster_layers
from archspec.training.optimizer import MovingAverage, learning_rate, make_optimizer, restore_optimizer
from archspec.training.processes import Processes
from archspec.training.scoring import Tally

_STEPS_BETWEEN_CHECKS = {"cpu": 20}  # Elsewhere, reading the loss would make the device wait, so an epoch's end does.


def count_steps(samples: int, batch_size: int, processes: int) -> int:
    """An epoch is cut into batches of nearly equal size, as a last one of a single sample would upset BatchNorm."""
    return max(1, min(math.ceil(samples / batch_size), samples // min(batch_size, 2 * processes)))


def cut_into_batches(indexes: NDArray[Any], steps: int, same_size: bool) -> list[NDArray[Any]]:
    """Ten indexes make three batches of 4, 3 and 3. For the `same_size`, the first two are used again: 4, 4 and 4."""
    if same_size:
        indexes = numpy.resize(indexes, steps * math.ceil(len(indexes) / steps))
    return numpy.array_split(indexes, steps)


def _seed(*parts: int) -> int:
    return int(numpy.random.SeedSequence(parts).generate_state(1)[0])


class Learner:
    """A model with its optimizer. `pretrained` holds the `state_dict` keys that learn at the reduced rate."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        criterion: Criterion,
        recipe: Recipe,
        processes: Processes,
        pretrained: Collection[str] = (),
    ) -> None:
        self.model, self.task, self.criterion, self.recipe, self.processes = model, task, criterion, recipe, processes
        self.layout = choose_layout(model.to(processes.device), task.graph, processes.device)
        self.half = choose_precision(task.graph, recipe, processes.device)
        if not recipe.compile:
            use_faster_layers(model, task.graph, processes.device)
        self.frozen = {key.rpartition(".")[0] for key in pretrained if not recipe.pretrained_rate}
        self.optimizer = make_optimizer(model, task.graph, recipe, pretrained)
        self.scaler = torch.amp.GradScaler(processes.device.type, enabled=self.half == torch.float16)
        self.average = MovingAverage(model, recipe.ema) if recipe.ema else None
        self.parallel = processes.parallel(model)
        self.forward = torch.compile(self.parallel) if recipe.compile else self.parallel

    @property
    def scored(self) -> nn.Module:
        """The model that is scored and kept."""
        return self.average.model if self.average else self.model

    def state(self) -> dict[str, Any]:
        average = self.average and (self.average.model.state_dict(), self.average.updates)
        optimizer, scaler = self.optimizer.state_dict(), self.scaler.state_dict()
        return {"optimizer": optimizer, "scaler": scaler, "average": average, "half": self.half is not None}

    def restore(self, state: dict[str, Any]) -> None:
        restore_optimizer(self.optimizer, state["optimizer"])
        if state["scaler"]:  # A run may move to a device that needs a scaler.
            self.scaler.load_state_dict(state["scaler"])
        if self.average:
            weights, self.average.updates = state["average"]
            self.average.model.load_state_dict(weights)
        if self.processes.device.type == "cpu" and not state["half"]:  # What began in float32 stays in it.
            self.half = None

    def run_epoch(self, epoch: int, loader: Loader, reporter: Reporter) -> tuple[float, Tally]:
        """The first step's rate, and the training samples' tally. A loss that is not finite may end the epoch early."""
        recipe, processes = self.recipe, self.processes
        shuffled = numpy.random.RandomState(_seed(recipe.seed, epoch)).permutation(loader.epoch_length)
        # torch.compile and cuDNN's tuner would start again for a second batch size.
        same_size = recipe.compile or processes.device.type == "cuda"
        count = count_steps(loader.epoch_length, recipe.batch_size, processes.count)
        steps = cut_into_batches(shuffled, count, same_size)
        seed = _seed(recipe.seed, epoch, 1 + processes.rank)
        shares = [numpy.array_split(indexes, processes.count)[processes.rank] for indexes in steps]
        torch.manual_seed(seed)
        self.parallel.train()
        for path in self.frozen:  # Frozen weights are no use if BatchNorm's statistics drift under them.
            self.model.get_submodule(path).eval()

        updates, tally = math.ceil(len(steps) / recipe.accumulate), Tally(self.task)
        first, interval = (epoch - 1) * updates, _STEPS_BETWEEN_CHECKS.get(processes.device.type)
        batches = reporter.track(loader.training(shares, recipe, seed), len(steps), f"epoch {epoch}/{recipe.epochs}")
        for step, batch in enumerate(batches):
            update, place = divmod(step, recipe.accumulate)
            together = steps[step - place : step - place + recipe.accumulate]
            # Gradients are averaged over the processes, whose shares of a batch can differ by a sample.
            weight = len(batch.inputs[0]) * processes.count / sum(map(len, together))
            ends = place + 1 == len(together)
            with nullcontext() if ends or processes.count == 1 else self.parallel.no_sync():  # type: ignore[operator]
                self.backward(batch, weight, tally)
            if ends:
                self.update(learning_rate(recipe, first + update, updates))
            if interval and step % interval == 0 and not all(processes.gather(tally.is_finite())):
                break
        for model in {self.model: None, self.scored: None}:
            processes.share_buffers(model)
        return learning_rate(recipe, first, updates), tally

    def backward(self, batch: Batch, weight: float, tally: Tally) -> None:
        """Add a batch's gradients, times `weight`, to those that the next update takes."""
        with torch.autocast(self.processes.device.type, self.half) if self.half else nullcontext():
            outputs = self.forward(*(in_layout(each, self.layout) for each in batch.inputs))
        loss: Tensor = self.task.training_loss(outputs, batch.targets, self.criterion)
        targets = batch.targets
        if batch.others is not None:
            loss = batch.share * loss + (1 - batch.share) * self.task.training_loss(
                outputs, batch.others, self.criterion
            )
            targets = targets if batch.share >= 0.5 else batch.others
        self.scaler.scale(loss * weight).backward()
        with torch.no_grad():
            tally.add(self.task.read(outputs), targets, loss, brief=True)

    def update(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["share"]
        if self.recipe.clip_gradients:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_gradients)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.average:
            self.average.update()
