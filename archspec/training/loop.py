"""The optimizer, its schedule, and one epoch of steps.

Everything random in an epoch follows from the seed and the epoch's number, and the rate from the step's number. So
weights and optimizer are all the state that there is, and a resumed run repeats an unbroken one.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from archspec.backend.layout import may_see_only_padding
from archspec.data.augmentation import augment
from archspec.data.batches import Batches, Order
from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.language.spec.recipe import Recipe
from archspec.progress import Reporter
from archspec.training.processes import Processes
from archspec.training.scores import logits, training_loss

_STEPS_BETWEEN_CHECKS = 20  # Reading the loss makes a GPU wait.


def learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    warmup = round(recipe.warmup_epochs * steps_per_epoch)
    factor = min(1.0, (step + 1) / warmup) if warmup else 1.0
    if recipe.schedule == "cosine" and step >= warmup:
        factor = (1 + math.cos(math.pi * (step - warmup) / (recipe.epochs * steps_per_epoch - warmup))) / 2
    elif recipe.schedule == "step":
        done, drops = step // steps_per_epoch, recipe.step_epochs
        factor *= recipe.step_factor ** (done // drops if isinstance(drops, int) else sum(done >= at for at in drops))
    return recipe.learning_rate * factor


def count_steps(samples: int, batch_size: int, processes: int) -> int:
    """An epoch is cut into batches of nearly equal size, as a last one of a single sample would upset BatchNorm."""
    return max(1, min(math.ceil(samples / batch_size), samples // min(batch_size, 2 * processes)))


def _seed(*parts: int) -> int:
    return int(numpy.random.SeedSequence(parts).generate_state(1)[0])


class Learner:
    """A model with its optimizer. `pretrained` holds the `state_dict` keys that learn at the reduced rate."""

    def __init__(
        self, model: nn.Module, graph: Graph, recipe: Recipe, processes: Processes, pretrained: Collection[str] = ()
    ) -> None:
        self.model, self.graph, self.recipe, self.processes = model, graph, recipe, processes
        device = processes.device
        # CPUs gain from it as GPUs do. torch refuses it for a network with any 3-D convolution.
        ranks = [len(node.shape) for node in graph.nodes]
        self.channels_last = device.type in ("cuda", "cpu") and ranks[0] == max(ranks) == 3
        self.channels_last &= not any(map(may_see_only_padding, model.modules()))
        model.to(device)
        if self.channels_last:
            model.to(memory_format=torch.channels_last)
        self.frozen = {key.rpartition(".")[0] for key in pretrained if not recipe.pretrained_rate}
        self.optimizer = _optimizer(model, recipe, pretrained)
        self.half: torch.dtype | None = None
        if device.type == "cuda" and recipe.mixed_precision:
            self.half = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        self.scaler = torch.amp.GradScaler("cuda", enabled=self.half == torch.float16)
        self.parallel = processes.parallel(model)

    def state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:  # A run may move to a device that needs a scaler.
            self.scaler.load_state_dict(state["scaler"])

    def run_epoch(
        self, epoch: int, batches: Batches, preprocessing: Preprocessing, reporter: Reporter
    ) -> tuple[float, float, float]:
        """The first step's rate, and the mean loss and accuracy. A loss that is not finite ends the epoch early."""
        recipe, processes = self.recipe, self.processes
        shuffled = numpy.random.RandomState(_seed(recipe.seed, epoch)).permutation(len(batches))
        steps = numpy.array_split(shuffled, count_steps(len(batches), recipe.batch_size, processes.count))
        seed = _seed(recipe.seed, epoch, 1 + processes.rank)
        shares = [numpy.array_split(indexes, processes.count)[processes.rank] for indexes in steps]
        orders = [Order(share, recipe.crop_area, _seed(seed, step)) for step, share in enumerate(shares)]
        torch.manual_seed(seed)
        generator = torch.Generator().manual_seed(seed + 1)
        self.parallel.train()
        for path in self.frozen:  # Frozen weights are no use if BatchNorm's statistics drift under them.
            self.model.get_submodule(path).eval()

        first = (epoch - 1) * len(steps)
        totals = torch.zeros(2, device=processes.device)
        loaded = reporter.track(batches.load(orders), len(orders), f"epoch {epoch}/{recipe.epochs}")
        for step, (samples, labels) in enumerate(loaded):
            samples = samples.to(processes.device, non_blocking=True)
            samples = augment(samples / 255 if samples.dtype == torch.uint8 else samples, recipe, generator)
            # Gradients are averaged over the processes, whose shares of a batch can differ by a sample.
            weight = len(labels) * processes.count / len(steps[step])
            rate = learning_rate(recipe, first + step, len(steps))
            totals += self.step(preprocessing.normalize(samples), labels.to(processes.device), rate, weight)
            if step % _STEPS_BETWEEN_CHECKS == 0 and not processes.sum(totals).isfinite().all():
                break
        processes.share_buffers(self.model)
        loss, right = processes.sum(totals).tolist()
        return learning_rate(recipe, first, len(steps)), loss / len(batches), right / len(batches)

    def step(self, samples: Tensor, labels: Tensor, rate: float, weight: float = 1.0) -> Tensor:
        """One update. Gives the batch's summed loss and its number of right answers."""
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["share"]
        if self.channels_last:
            samples = samples.to(memory_format=torch.channels_last)
        with torch.autocast("cuda", self.half, enabled=self.half is not None):
            outputs = self.parallel(samples)
        loss = training_loss(self.graph, outputs, labels, self.recipe.label_smoothing)
        self.optimizer.zero_grad()
        self.scaler.scale(loss * weight).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        with torch.no_grad():
            return torch.stack([loss * len(labels), (logits(self.graph, outputs).argmax(1) == labels).sum()])


def _optimizer(model: nn.Module, recipe: Recipe, pretrained: Collection[str]) -> torch.optim.Optimizer:
    by_share: dict[float, list[nn.Parameter]] = {}
    for key, parameter in model.named_parameters():
        share = recipe.pretrained_rate if key in pretrained else 1.0
        if share:
            by_share.setdefault(share, []).append(parameter)
        else:
            parameter.requires_grad_(False)
    if not by_share:
        reason = "all were loaded, and `pretrained_rate: 0` freezes them" if pretrained else "it has none"
        raise ArchspecError(f"the network has no weights to train: {reason}")
    groups = [{"params": parameters, "share": share} for share, parameters in by_share.items()]
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimizer == "sgd":
        nesterov = recipe.nesterov and recipe.momentum > 0
        return torch.optim.SGD(groups, rate, momentum=recipe.momentum, weight_decay=decay, nesterov=nesterov)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, rate, betas=(recipe.momentum, 0.999), weight_decay=decay)
