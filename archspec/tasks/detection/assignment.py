"""Task-aligned assignment (Feng et al. 2021, TOOD): which cells are trained to find which object.

Among the cells inside an object, those are chosen whose score for its class and whose box are both good already.
A cell that several objects choose goes to the one that it overlaps most. Only cells inside an object are looked at,
so the work grows with the objects' area.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from archspec.data.boxes import BoxBatch
from archspec.tasks.detection.decoding import Cells

_SCORE_POWER = 0.5
_OVERLAP_POWER = 6.0
_EPSILON = 1e-7


@dataclass(frozen=True)
class Assignment:
    """A row for each chosen cell."""

    objects: Tensor  # Its object's row in the batch.
    cells: Tensor
    quality: Tensor  # The score that it should give: its object's best IoU, times its own share of the best alignment.


def cells_inside(corners: Tensor, cells: Cells) -> Tensor:
    """A mask of objects x cells. An object that is thinner than the finest stride is widened, or it might have none."""
    middles = (corners[:, :2] + corners[:, 2:]) / 2
    reach = torch.maximum(corners[:, 2:] - corners[:, :2], cells.strides.amin(0)) / 2
    inside_x = (cells.centres[:, 0] - middles[:, :1]).abs() <= reach[:, :1]
    inside_y = (cells.centres[:, 1] - middles[:, 1:]).abs() <= reach[:, 1:]
    return inside_x & inside_y


def complete_iou(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Row by row (Zheng et al. 2020). torchvision's takes twice the operations, and makes a GPU wait for a mask."""
    # With x and y as rows, the operations run along the boxes.
    near, far = predicted.T.contiguous().chunk(2)
    wanted_near, wanted_far = wanted.T.contiguous().chunk(2)
    sides = (far - near).clamp_min(0.01)  # A box of no height would have no aspect ratio.
    far = near + sides
    wanted_sides = wanted_far - wanted_near

    shared = _area((far.clamp_max(wanted_far) - near.clamp_min(wanted_near)).clamp_min(0))
    iou = shared / (_area(sides) + _area(wanted_sides) - shared + _EPSILON)

    hull = far.clamp_min(wanted_far) - near.clamp_max(wanted_near)
    offset = (near + far - (wanted_near + wanted_far)) / 2
    distance = offset.square().sum(0) / (hull.square().sum(0) + _EPSILON)

    angle = torch.atan2(*sides.unbind()) - torch.atan2(*wanted_sides.unbind())
    aspect = 4 / math.pi**2 * angle.square()
    with torch.no_grad():
        aspect_weight = aspect / (1 - iou + aspect + _EPSILON)
    return iou - distance - aspect_weight * aspect


def _area(sides: Tensor) -> Tensor:
    width, height = sides.unbind()
    return width * height


@torch.no_grad()
def assign(cells: Cells, targets: BoxBatch, inside: Tensor, count: int) -> Assignment:
    """Each object gets up to `count` of the cells that `inside` allows it."""
    objects, places = inside.nonzero().unbind(1)
    images = targets.images[objects]
    overlap = complete_iou(cells.boxes(images, places), targets.corners[objects]).clamp_min(0)
    scores = cells.logits[images, places, targets.labels[objects]].sigmoid()
    alignment = scores**_SCORE_POWER * overlap**_OVERLAP_POWER

    chosen = _best_in_groups(alignment, objects, count)
    slots = images[chosen] * inside.shape[1] + places[chosen]
    chosen = chosen[_best_in_groups(overlap[chosen], slots, 1)]
    objects, places, overlap, alignment = objects[chosen], places[chosen], overlap[chosen], alignment[chosen]

    def object_maximum(values: Tensor) -> Tensor:
        return values.new_zeros(len(inside)).scatter_reduce(0, objects, values, "amax")[objects]

    quality = object_maximum(overlap) * alignment / object_maximum(alignment).clamp_min(1e-30)
    return Assignment(objects, places, quality)


def _best_in_groups(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The indexes of the `count` highest values of each group."""
    order = values.argsort(descending=True, stable=True)
    ordered_groups, regrouping = groups[order].sort(stable=True)
    ranks = torch.arange(order.shape[0], device=order.device) - torch.searchsorted(ordered_groups, ordered_groups)
    return order[regrouping][ranks < count]
