"""The losses, for scores with channels in axis 1 and any number of positions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from archspec.recipe import LossName

_FOCAL_GAMMA = 2
_WITH_DICE = ("dice", "dice_cross_entropy")


@dataclass(frozen=True, eq=False)
class Criterion:
    """A recipe's loss. `weights` has one for each class, on the device; `custom` takes the place of all else."""

    name: LossName
    smoothing: float = 0.0
    weights: Tensor | None = None
    custom: Callable[[Tensor, Tensor], Tensor] | None = None

    def exclusive(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Give the loss of logits under a softmax. Negative labels are ignored."""
        loss = logits.new_zeros(())
        if self.name != "dice":
            losses = functional.cross_entropy(
                logits, labels, self.weights, reduction="none", label_smoothing=self.smoothing
            )
            if self.name == "focal":
                right = (-functional.cross_entropy(logits, labels, reduction="none")).exp()
                losses = losses * (1 - right) ** _FOCAL_GAMMA
            # torch's own mean is NaN where every label is ignored.
            loss = losses.sum() / self._label_weights(labels).sum().clamp_min(1e-12)
        if self.name in _WITH_DICE:
            loss = loss + self._dice(logits.softmax(1) * (labels >= 0)[:, None], _one_hot(labels, logits))
        return loss

    def one_against_rest(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Give the loss for one label at each position, and a sigmoid for each class."""
        loss, truth = logits.new_zeros(()), _one_hot(labels, logits)
        if self.name != "dice":
            weights = self._label_weights(labels)
            losses = self._binary(logits, truth * (1 - self.smoothing) + self.smoothing / logits.shape[1], None)
            loss = (losses.mean(1) * weights).sum() / weights.sum().clamp_min(1e-12)
        if self.name in _WITH_DICE:
            loss = loss + self._dice(logits.sigmoid() * (labels >= 0)[:, None], truth)
        return loss

    def independent(self, logits: Tensor, truth: Tensor) -> Tensor:
        """Give the loss for several labels a sample. The weights are those of each label's positives."""
        loss = logits.new_zeros(())
        if self.name != "dice":
            loss = self._binary(logits, truth * (1 - self.smoothing) + self.smoothing / 2, self.weights).mean()
        if self.name in _WITH_DICE:
            loss = loss + self._dice(logits.sigmoid(), truth)
        return loss

    def distance(self, values: Tensor, targets: Tensor) -> Tensor:
        function = {"mse": functional.mse_loss, "l1": functional.l1_loss, "huber": functional.huber_loss}
        loss: Tensor = function[self.name](values, targets)  # type: ignore[operator]
        return loss

    def _label_weights(self, labels: Tensor) -> Tensor:
        return (labels >= 0).float() if self.weights is None else self.weights[labels.clamp_min(0)] * (labels >= 0)

    def _binary(self, logits: Tensor, truth: Tensor, positives: Tensor | None) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none", pos_weight=positives)
        return losses * (logits.sigmoid() - truth).abs() ** _FOCAL_GAMMA if self.name == "focal" else losses

    def _dice(self, probabilities: Tensor, truth: Tensor) -> Tensor:
        """Give one minus each class's soft Dice over the batch. The added 1 suits a class that the batch lacks."""
        axes = [0, *range(2, truth.dim())]
        losses = 1 - (2 * (probabilities * truth).sum(axes) + 1) / ((probabilities + truth).sum(axes) + 1)
        return losses.mean() if self.weights is None else (losses * self.weights).sum() / self.weights.sum()


def _one_hot(labels: Tensor, like: Tensor) -> Tensor:
    classes = torch.arange(like.shape[1], device=like.device).view(-1, *[1] * (like.dim() - 2))
    return (labels[:, None] == classes).to(like.dtype)
