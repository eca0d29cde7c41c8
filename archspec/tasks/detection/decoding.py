"""From the maps that `detect` gives to boxes.

Each position of each level is a cell. It predicts a logit for each class, and its distance to each side of a box, in
strides. With several bins, a distance is the mean of a distribution over 0, 1, 2 and so on (Li et al. 2020).
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from archspec.analysis.detector import Detector
from archspec.graph.sizes import resized

NMS_OVERLAP = 0.7  # Of two boxes of a class with a higher IoU, the weaker goes.
MOST_BOXES = 300  # For one image.
_MOST_CANDIDATES = 3000


@dataclass(frozen=True)
class Cells:
    """The cells of all levels in one row. Coordinates are x and y in the input's pixels."""

    sides: Tensor  # batch x cells x (4 x bins), for left, top, right and bottom.
    logits: Tensor  # batch x cells x classes
    centres: Tensor  # cells x 2
    strides: Tensor  # cells x 2

    @staticmethod
    def of(scores: Tensor, detector: Detector, size: tuple[int, int]) -> "Cells":
        """`scores` are what `in_one_row` makes of the maps for an input of that height and width."""
        sides, logits = scores.split([4 * detector.bins, detector.classes], 2)
        return Cells(sides, logits, *_grid(detector, size, scores.device))

    def boxes(self, images: Tensor | int, cells: Tensor) -> Tensor:
        """The corners that some cells predict."""
        return self.corners(self.sides[images, cells], cells)

    def corners(self, sides: Tensor, cells: Tensor) -> Tensor:
        """The corners for rows of `sides`, which belong to those cells."""
        bins = sides.shape[-1] // 4
        if bins > 1:
            steps = torch.arange(bins, dtype=sides.dtype, device=sides.device)
            shares = sides.unflatten(-1, (4, bins)).softmax(-1)
            sides = (shares * steps).sum(-1)
        centres, strides = self.centres[cells], self.strides[cells]
        return torch.cat([centres - sides[..., :2] * strides, centres + sides[..., 2:] * strides], -1)


@dataclass(frozen=True)
class Detections:
    """One image's, the likeliest first."""

    corners: Tensor
    scores: Tensor
    labels: Tensor


def in_one_row(maps: Sequence[Tensor]) -> Tensor:
    """The levels' maps as batch x cells x channels, in float32. The channels stay first in memory if they are."""
    if maps[0].is_contiguous():
        return torch.cat([level.flatten(2) for level in maps], 2).mT.float()
    return torch.cat([level.flatten(2).mT for level in maps], 1).float()


@functools.lru_cache(maxsize=64)
def _grid(detector: Detector, size: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    graph = resized(detector.graph, [(detector.graph.inputs[0].shape[0], *size)])
    centres, steps = [], []
    with torch.inference_mode(False):  # Training may be the next to ask.
        for level, stride in zip(detector.levels, detector.strides, strict=True):
            _, height, width = graph.nodes[level.node].shape
            rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            step = torch.tensor(stride, dtype=torch.float32).expand(height * width, 2)
            centres.append((torch.stack([columns.flatten(), rows.flatten()], 1) + 0.5) * step)
            steps.append(step)
        return torch.cat(centres).to(device), torch.cat(steps).to(device)


def detect_objects(cells: Cells, threshold: float, nms_free: bool) -> list[Detections]:
    """For each image, the boxes that score at least `threshold`. Only those are decoded."""
    least = math.log(threshold / (1 - threshold)) if 0 < threshold < 1 else math.copysign(math.inf, threshold - 0.5)
    best_logits = cells.logits.amax(2)
    detections = []
    for image, logits in enumerate(cells.logits):
        chosen = (best_logits[image] >= least).nonzero()[:, 0]
        if nms_free:  # A cell may give several classes, since no neighbour gives the second.
            rows, labels = (logits[chosen] >= least).nonzero().unbind(1)
            chosen = chosen[rows]
        else:
            labels = logits[chosen].argmax(1)
        scores = logits[chosen, labels].sigmoid()
        scores, order = scores.topk(min(len(scores), MOST_BOXES if nms_free else _MOST_CANDIDATES))
        corners, labels = cells.boxes(image, chosen[order]), labels[order]
        if not nms_free and len(scores) > 1:
            from torchvision.ops import batched_nms  # Here, because importing torchvision takes a second.

            # It keeps classes apart by shifting their boxes, which is safe only without negative coordinates.
            kept = batched_nms(corners - corners.min(), scores, labels, NMS_OVERLAP)[:MOST_BOXES]
            corners, scores, labels = corners[kept], scores[kept], labels[kept]
        detections.append(Detections(corners, scores, labels))
    return detections
