"""The function that reads each task's targets."""

from collections.abc import Callable

from archspec.data.targets.base import ReadTargets, TargetJob
from archspec.data.targets.boxes import read_boxes
from archspec.data.targets.images import read_images
from archspec.data.targets.labels import read_flags, read_labels, read_numbers
from archspec.data.targets.masks import read_masks
from archspec.recipe import TaskName

READERS: dict[TaskName, Callable[[TargetJob], ReadTargets]] = {
    "classification": read_labels,
    "multilabel": read_flags,
    "regression": read_numbers,
    "segmentation": read_masks,
    "restoration": read_images,
    "detection": read_boxes,
}
