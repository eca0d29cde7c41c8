"""A torch Dataset of (image, target), with targets as torchvision's detectors take them or as `CocoDetection` gives."""

from collections.abc import Mapping
from typing import Any

import numpy
import torch
from torch.utils.data import Subset

from archspec.data.arrays import Array
from archspec.data.readers.boxes.annotation import Annotation, Object
from archspec.data.readers.boxes.coco import coco_object
from archspec.diagnostics import ArchspecError

_COLUMNS = 7  # x1, y1, x2, y2, the class, whether it is a crowd, and the area or 0.
_FORM = "a mapping with `boxes`, as rows of x1, y1, x2, y2 in pixels, and `labels`"


def gives_boxes(dataset: Any) -> bool:
    sample = dataset[0] if len(dataset) else ()
    target = sample[1] if isinstance(sample, tuple | list) and len(sample) == 2 else None
    return (isinstance(target, Mapping) and "boxes" in target) or hasattr(_innermost(dataset), "coco")


def _innermost(dataset: Any) -> Any:
    return _innermost(dataset.dataset) if isinstance(dataset, Subset) else dataset


class BoxTables:
    """The same samples, each with its objects as the rows of one array, which is a target like any other."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, inner = dataset, _innermost(dataset)
        categories = inner.coco.cats if hasattr(inner, "coco") else {}
        self._numbers = {id: number for number, id in enumerate(sorted(categories))}
        self.classes = [categories[id]["name"] for id in sorted(categories)] or getattr(inner, "classes", None)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[Any, Array]:
        sample = self.dataset[row]
        try:
            image, target = sample
            table = _mapping_table(target) if isinstance(target, Mapping) else _coco_table(target)
            if self._numbers:
                table[:, 4] = [self._numbers[id] for id in table[:, 4]]
        except (LookupError, TypeError, ValueError, AttributeError):
            name = type(self.dataset).__name__
            raise ArchspecError(f"{name}, sample {row}: a detector needs an image and {_FORM}") from None
        return image, table


def _mapping_table(target: Mapping[str, Any]) -> Array:
    if "image_id" in target and "boxes" not in target:  # torchvision's wrapper gives this for no objects.
        return numpy.zeros((0, _COLUMNS))
    boxes, labels = target["boxes"], target["labels"]
    if hasattr(boxes, "format"):  # torchvision's BoundingBoxes.
        from torchvision.transforms.v2.functional import convert_bounding_box_format

        boxes = convert_bounding_box_format(boxes, new_format="XYXY")
    table = numpy.zeros((len(labels), _COLUMNS))
    table[:, :4] = torch.as_tensor(boxes).reshape(len(labels), 4).numpy()
    table[:, 4] = numpy.asarray(labels)
    table[:, 5] = numpy.asarray(target.get("iscrowd", 0))
    return table


def _coco_table(entries: Any) -> Array:
    rows = []
    for entry in entries:
        each = coco_object(entry, "", str)
        rows.append([*each.corners, entry["category_id"], each.crowd, each.area or 0])
    return numpy.array(rows, numpy.float64).reshape(-1, _COLUMNS)


def table_annotation(table: Array, names: list[str], place: str) -> Annotation:
    """Without `names`, classes are called by their numbers."""
    objects = []
    for *corners, number, crowd, area in table.tolist():
        if not float(number).is_integer() or number < 0 or (names and number >= len(names)):
            raise ArchspecError(f"{place}: unknown class {number:g}")
        label = names[int(number)] if names else str(int(number))
        objects.append(Object(tuple(corners), label, place.__str__, bool(crowd), area or None))
    return Annotation(objects)
