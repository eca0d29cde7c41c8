"""The tasks whose output scores classes: classification, multilabel and segmentation."""

import math
from pathlib import Path

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.outputs import SampleFiles, write_mask, write_overlay
from archspec.data.preprocessing import Preprocessing
from archspec.data.tiles import resized_scores
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape
from archspec.tasks.base import PredictionOptions, Rows, Scores, Task
from archspec.tasks.losses import Criterion

_MOST_RESIZED_VALUES = 2**26  # At once, since a large photograph times many classes would fill the memory.


class _Scoring(Task):
    losses = ("cross_entropy", "focal", "dice", "dice_cross_entropy")
    reads_logits = True

    def logits(self, scores: Tensor) -> Tensor:
        """Give a logit for each class."""
        return scores

    def probabilities(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def ranked(self, scores: Tensor, top: int) -> list[Scores]:
        values, indexes = self.probabilities(scores)[0].sort(descending=True, stable=True)
        pairs = zip(indexes[:top].tolist(), values[:top].tolist(), strict=True)
        return [{"index": index, "name": self.classes[index], "probability": value} for index, value in pairs]


class _OneOfSeveral(_Scoring):
    """One class is right. A single logit scores the second of two, and a final sigmoid each class against the rest."""

    def count_classes(self, channels: int) -> int:
        return max(2, channels)

    def check_output(self, index: int) -> None:
        super().check_output(index)
        channels = self.network.nodes[self.network.outputs[index].node].shape[0]
        if channels == 1 and self.kinds[index] in ("softmax", "log_probabilities"):
            raise ArchspecError(
                f"{self.network.name} ends in a softmax over one value, which is constant; use `sigmoid`"
            )
        if len(self.classes) == 1:  # Weights of format 1 could name only the positive class.
            self.classes = (f"not {self.classes[0]}", *self.classes)

    def logits(self, scores: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores

    def _against_rest(self, scores: Tensor, index: int = 0) -> bool:
        return scores.shape[1] > 1 and self.kinds[index] == "sigmoid"

    def probabilities(self, scores: Tensor) -> Tensor:
        return scores.sigmoid() if self._against_rest(scores) else self.logits(scores).softmax(1)

    def loss(self, scores: Tensor, targets: Tensor, criterion: Criterion, index: int = 0) -> Tensor:
        if criterion.custom:  # One logit gets the targets that torch's binary losses take.
            return criterion.custom(scores, targets[:, None].float() if scores.shape[1] == 1 else targets)
        if self._against_rest(scores, index):
            return criterion.one_against_rest(scores, targets)
        return criterion.exclusive(self.logits(scores), targets)


class Classification(_OneOfSeveral):
    name = "classification"

    def tally(self, scores: Tensor, targets: Tensor, brief: bool = False) -> Tensor:
        logits = self.logits(scores)
        predicted = logits.argmax(1)
        among_five = predicted == targets
        if not brief:
            among_five |= (logits.topk(min(5, logits.shape[1])).indices == targets[:, None]).any(1)
        return torch.stack([targets, predicted, among_five], 1)

    def metrics(self, rows: Rows) -> Scores:
        labels, predicted, among_five = rows.T
        counts, right = numpy.bincount(labels), numpy.bincount(labels, labels == predicted)
        recalls = right[counts > 0] / counts[counts > 0]
        return {"top1": (labels == predicted).mean(), "top5": among_five.mean(), "balanced_accuracy": recalls.mean()}

    def details(self, rows: Rows) -> Scores:
        count = len(self.classes)
        confusion = numpy.bincount(rows[:, 0] * count + rows[:, 1], minlength=count**2).reshape(count, count)
        return {"classes": list(self.classes), "confusion": confusion.tolist()}

    def prediction(self, scores: Tensor, size: Shape, options: PredictionOptions) -> Scores:
        return {"classes": self.ranked(scores, options.top or 5)}


class Multilabel(_Scoring):
    name = "multilabel"
    noun = "labels"

    def check_output(self, index: int) -> None:
        super().check_output(index)
        if self.kinds[index] in ("softmax", "log_probabilities"):
            raise ArchspecError(
                f"{self.network.name} ends in a softmax, which allows one label a sample; "
                "for multilabel, remove it or use `sigmoid`"
            )

    def balanced_weights(self, counts: Rows, samples: int) -> Rows:
        return numpy.asarray(numpy.maximum(samples - counts, 1) / numpy.maximum(counts, 1))

    def loss(self, scores: Tensor, targets: Tensor, criterion: Criterion, index: int = 0) -> Tensor:
        return (criterion.custom or criterion.independent)(scores, targets)

    def tally(self, scores: Tensor, targets: Tensor, brief: bool = False) -> Tensor:
        return torch.stack([scores, targets], 1)

    def metrics(self, rows: Rows) -> Scores:
        chosen, truth = rows[:, 0] > 0, rows[:, 1] > 0.5
        both, sizes = 2 * (chosen & truth).sum(0), chosen.sum(0) + truth.sum(0)
        return {
            "map": _mean(self._precisions(rows)),
            "f1": _mean(_ratios(both, sizes)),
            "micro_f1": both.sum() / max(1, sizes.sum()),
        }

    def details(self, rows: Rows) -> Scores:
        precisions = dict(zip(self.classes, self._precisions(rows), strict=True))
        return {"classes": list(self.classes), "average_precision": precisions}

    def _precisions(self, rows: Rows) -> list[float | None]:
        return [_average_precision(logits, truth > 0.5) for logits, truth in rows.T]

    def prediction(self, scores: Tensor, size: Shape, options: PredictionOptions) -> Scores:
        chosen = int((scores > 0).sum())
        ranked = self.ranked(scores, max(chosen, options.top or 20))
        return {"labels": [row["name"] for row in ranked[:chosen]], "classes": ranked}


class Segmentation(_OneOfSeveral):
    name = "segmentation"
    dense = True
    writes_files = True

    def loss(self, scores: Tensor, targets: Tensor, criterion: Criterion, index: int = 0) -> Tensor:
        size = tuple(map(max, scores.shape[2:], self.network.inputs[0].shape[1:]))
        if math.prod(targets.shape[1:]) > math.prod(size):  # Some of a large mask's pixels will do.
            targets = functional.interpolate(targets[:, None].float(), size, mode="nearest-exact")[:, 0].long()
        return super().loss(resized_scores(scores, targets.shape[1:]), targets, criterion, index)

    def mask(self, scores: Tensor, size: Shape) -> Tensor:
        """Give the likeliest class at each position of `size`."""
        step = max(1, _MOST_RESIZED_VALUES // (len(scores) * math.prod(size)))
        parts = (resized_scores(part, size).max(1) for part in self.logits(scores).split(step, 1))
        best, mask = next(parts)
        for number, (values, indexes) in enumerate(parts, start=1):
            best, mask = torch.maximum(best, values), torch.where(values > best, indexes + number * step, mask)
        return mask

    def tally(self, scores: Tensor, targets: Tensor, brief: bool = False) -> Tensor:
        predicted, truth = self.mask(scores, targets.shape[1:]).flatten(1), targets.flatten(1)
        known, empty = truth >= 0, truth.new_zeros(len(truth), len(self.classes))
        right = empty.scatter_add(1, predicted, (predicted == truth).long())
        predicted_pixels = empty.scatter_add(1, predicted, known.long())
        true_pixels = empty.scatter_add(1, truth.clamp_min(0), known.long())
        return torch.stack([right, predicted_pixels, true_pixels], 1)

    def metrics(self, rows: Rows) -> Scores:
        both, predicted, truth = rows.sum(0)
        return {
            "miou": _mean(_ratios(both, predicted + truth - both)),
            "dice": _mean(_ratios(2 * both, predicted + truth)),
            "pixel_accuracy": both.sum() / max(1, truth.sum()),
        }

    def details(self, rows: Rows) -> Scores:
        both, predicted, truth = rows.sum(0)
        overlaps = _ratios(both, predicted + truth - both)
        return {"classes": list(self.classes), "iou": dict(zip(self.classes, overlaps, strict=True))}

    def prediction(self, scores: Tensor, size: Shape, options: PredictionOptions) -> Scores:
        mask = self.mask(scores, size)[0].cpu()
        shares = (torch.bincount(mask.flatten(), minlength=len(self.classes)) / mask.numel()).tolist()
        compact = mask.numpy().astype(numpy.min_scalar_type(len(self.classes) - 1))
        return {"shares": dict(zip(self.classes, shares, strict=True)), "mask": compact}

    def write_prediction(self, files: SampleFiles, result: Scores, preprocessing: Preprocessing) -> list[Path]:
        mask = result["mask"]
        paths = [write_mask(files, mask, self.classes, preprocessing.masks)]
        if mask.ndim == 2:
            paths.append(write_overlay(files, mask, self.classes))
        return paths


def _ratios(parts: Rows, wholes: Rows) -> list[float | None]:
    """Divide for each class. One that is neither there nor predicted gets None."""
    return [float(part / whole) if whole else None for part, whole in zip(parts, wholes, strict=True)]


def _mean(values: list[float | None]) -> float:
    known = [value for value in values if value is not None]
    return float(numpy.mean(known)) if known else 0.0


def _average_precision(logits: Rows, truth: Rows) -> float | None:
    """Give the mean precision at each positive sample's score, which treats equal scores alike."""
    every, positives = numpy.sort(-logits), numpy.sort(-logits[truth])
    precisions = positives.searchsorted(positives, "right") / every.searchsorted(positives, "right")
    return float(precisions.mean()) if len(positives) else None
