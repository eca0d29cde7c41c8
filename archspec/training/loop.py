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
from archspec.training.acceleration import accelerated, choose_layout, choose_precision, in_layout
from archspec.training.optimizer import MovingAverage, learning_rate, make_optimizer, restore_optimizer
from archspec.training.processes import Processes
from archspec.training.scoring import Runner, Tally

_STEPS_BETWEEN_CHECKS = 20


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


def _tensors_of(model: nn.Module, prefix: str) -> dict[str, Tensor]:
    """Unlike `state_dict`, it lists a layer that has two names only once.

    `functional_call` would swap that layer's weights twice, and then fail to put its own back.
    """
    tensors: dict[str, Tensor] = {}
    for path, layer in model.named_modules(prefix=prefix):
        tensors.update(layer.named_parameters(path, recurse=False, remove_duplicate=False))
        tensors.update(layer.named_buffers(path, recurse=False, remove_duplicate=False))
    return tensors


class Learner:
    """A model with its optimizer. `pretrained` holds the `state_dict` keys that get the reduced learning rate."""

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        criterion: Criterion,
        recipe: Recipe,
        processes: Processes,
        pretrained: Collection[str] = (),
        epoch_length: int = 0,
    ) -> None:
        self.model, self.task, self.criterion, self.recipe, self.processes = model, task, criterion, recipe, processes
        self.layout = choose_layout(model.to(processes.device), task.graph, processes.device)
        self.half = choose_precision(task.graph, recipe, processes.device)
        self.stepped = accelerated(model, task.graph, recipe, processes, epoch_length * recipe.epochs)
        self.frozen = {key.rpartition(".")[0] for key in pretrained if not recipe.pretrained_rate}
        self.optimizer = make_optimizer(model, task.graph, recipe, pretrained)
        self.scaler = torch.amp.GradScaler(processes.device.type, enabled=self.half == torch.float16)
        self.average = MovingAverage(model, recipe.ema) if recipe.ema else None
        self.parallel = processes.parallel(self.stepped)
        self.forward = torch.compile(self.parallel) if recipe.compile else self.parallel

    @property
    def scored(self) -> nn.Module:
        """The model that is scored and kept."""
        return self.average.model if self.average else self.model

    def for_validation(self) -> Runner:
        """Runs the scored model in eval mode, through the native engine's plans if the steps have those."""
        if self.stepped is self.model:
            return self.scored.eval()
        engine, weights = self.stepped.eval(), _tensors_of(self.scored, prefix="model")
        return lambda *inputs: torch.func.functional_call(engine, weights, inputs, tie_weights=False)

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
        """Gives the first learning rate, and the tally of the samples. A loss that is not finite ends it early."""
        recipe, processes = self.recipe, self.processes
        steps = self.plan_steps(epoch, loader.epoch_length)
        shares = [numpy.array_split(indexes, processes.count)[processes.rank] for indexes in steps]
        seed = _seed(recipe.seed, epoch, 1 + processes.rank)
        torch.manual_seed(seed)
        self.parallel.train()
        for path in self.frozen:  # Frozen weights are no use if BatchNorm's statistics drift under them.
            self.model.get_submodule(path).eval()

        updates = math.ceil(len(steps) / recipe.accumulate)
        first_update, tally = (epoch - 1) * updates, Tally(self.task)
        batches = loader.training(shares, recipe, seed, epoch)
        for step, batch in enumerate(reporter.track(batches, len(steps), f"epoch {epoch}/{recipe.epochs}")):
            update, place = divmod(step, recipe.accumulate)
            accumulated = steps[step - place : step - place + recipe.accumulate]
            is_last = place + 1 == len(accumulated)
            # Gradients are averaged over the processes, whose shares of a batch can differ by a sample.
            weight = len(batch.inputs[0]) * processes.count / sum(map(len, accumulated))
            with nullcontext() if is_last or processes.count == 1 else self.parallel.no_sync():  # type: ignore[operator]
                self.backward(batch, weight, tally)
            if is_last:
                self.update(learning_rate(recipe, first_update + update, updates))
            if self.has_diverged(step, tally):
                break
        processes.share_buffers(self.model)
        if self.average:
            processes.share_buffers(self.average.model)
        return learning_rate(recipe, first_update, updates), tally

    def plan_steps(self, epoch: int, samples: int) -> list[NDArray[Any]]:
        """The indexes of each step's samples, for all processes together."""
        recipe, processes = self.recipe, self.processes
        shuffled = numpy.random.RandomState(_seed(recipe.seed, epoch)).permutation(samples)
        # torch.compile and cuDNN's tuner would start again for a second batch size.
        same_size = recipe.compile or processes.device.type == "cuda"
        return cut_into_batches(shuffled, count_steps(samples, recipe.batch_size, processes.count), same_size)

    def has_diverged(self, step: int, tally: Tally) -> bool:
        """Looks only on a CPU. Reading the loss would make another device wait, so there the epoch's end does."""
        if self.processes.device.type != "cpu" or step % _STEPS_BETWEEN_CHECKS:
            return False
        return not all(self.processes.gather(tally.is_finite()))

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
