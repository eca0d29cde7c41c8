"""A detector's loss: cross-entropy for the scores, and complete IoU and distribution focal loss for the boxes."""

import torch
from torch import Tensor
from torch.nn import functional

from archspec.data.boxes import BoxBatch
from archspec.tasks.detection.assignment import assign, cells_inside, complete_iou
from archspec.tasks.detection.decoding import Cells

# YOLOv8's weights of the three terms.
_SCORE_GAIN, _OVERLAP_GAIN, _DISTANCE_GAIN = 0.5, 7.5, 1.5


def detection_loss(cells: Cells, targets: BoxBatch, cells_per_object: int) -> Tensor:
    """The sum over the batch, divided by that of the scores which the chosen cells should give."""
    inside = cells_inside(targets.corners, cells)
    chosen = assign(cells, targets, inside & ~targets.crowd[:, None], cells_per_object)
    images, labels = targets.images[chosen.objects], targets.labels[chosen.objects]
    wanted = targets.corners[chosen.objects]

    # Binary cross-entropy is softplus(logit) - target * logit, and the target is 0 but for the chosen cells.
    logits = cells.logits.contiguous()  # torch has no vector code for rows as short as a few classes.
    background = functional.softplus(logits)
    if targets.has_crowd:  # No score is wrong for a crowd's own class inside it.
        counted = torch.ones_like(background, dtype=torch.bool)
        crowds, places = (inside & targets.crowd[:, None]).nonzero().unbind(1)
        counted[targets.images[crowds], places, targets.labels[crowds]] = False
        counted[images, chosen.cells, labels] = True
        background = background * counted
    score_loss = background.sum() - (chosen.quality * logits[images, chosen.cells, labels]).sum()

    sides = cells.sides[images, chosen.cells]
    overlap_loss = 1 - complete_iou(cells.corners(sides, chosen.cells), wanted)
    centres, strides = cells.centres[chosen.cells], cells.strides[chosen.cells].repeat(1, 2)
    distances = torch.cat([centres - wanted[:, :2], wanted[:, 2:] - centres], 1) / strides
    if sides.shape[1] > 4:
        distance_loss = distribution_loss(sides.unflatten(1, (4, sides.shape[1] // 4)), distances)
    else:  # With one bin it is the error, as a share of the input's size.
        distance_loss = (sides - distances).abs() * strides / max(targets.size)
    box_loss = (chosen.quality * (_OVERLAP_GAIN * overlap_loss + _DISTANCE_GAIN * distance_loss.mean(1))).sum()
    return (_SCORE_GAIN * score_loss + box_loss) / chosen.quality.sum().clamp_min(1)


def distribution_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy with the two bins round each distance: 2.25 is 0.75 of bin 2 and 0.25 of bin 3."""
    bins = logits.shape[-1]
    steps = torch.arange(bins, device=logits.device)
    shares = (1 - (distances.clamp(0, bins - 1)[..., None] - steps).abs()).clamp_min(0)
    return -(shares * logits.log_softmax(-1)).sum(-1)
