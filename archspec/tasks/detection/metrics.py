"""COCO's average precision, from faster-coco-eval, which gives pycocotools' figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

from archspec.data.arrays import Array
from archspec.data.boxes import Boxes
from archspec.diagnostics import require

_SIZES = ("map_small", "map_medium", "map_large")  # Below 32x32 pixels, up to 96x96, and above.
_NO_OBJECTS = -1  # The library's precision where there is nothing to find.

_Entry = dict[str, Any]


@dataclass(frozen=True)
class ImageResult:
    """What was found in an image and what is there, both in its own pixels."""

    corners: NDArray[numpy.float64]
    scores: NDArray[numpy.float32]
    labels: NDArray[numpy.int64]
    truth: Boxes


@dataclass(frozen=True)
class Precision:
    """`table` is by 10 IoUs from 0.5 to 0.95, 101 recalls from 0 to 1, the class, and the size: any, then `_SIZES`."""

    table: NDArray[numpy.float64]

    @staticmethod
    def of(results: Sequence[ImageResult], classes: int, by_size: bool = True) -> "Precision":
        """Without `by_size`, the table has only the first size, and matching takes a quarter of the time."""
        library = require("faster_coco_eval", "train")
        truths: list[_Entry] = []
        detections: list[_Entry] = []
        for image, result in enumerate(results):
            truth = result.truth
            truths += _entries(image, truth.corners, truth.labels, truth.areas, "iscrowd", truth.crowd.astype(int))
            areas = (result.corners[:, 2:] - result.corners[:, :2]).prod(1)
            detections += _entries(image, result.corners, result.labels, areas, "score", result.scores)
        common = {
            "images": [{"id": image} for image in range(len(results))],
            "categories": [{"id": label} for label in range(classes)],
        }
        sides = [library.COCO(common | {"annotations": _numbered(entries)}) for entries in (truths, detections)]
        evaluation = library.COCOeval_faster(*sides, "bbox")
        evaluation.params.maxDets = [100]
        if not by_size:
            evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
        return Precision(numpy.asarray(evaluation.eval["precision"])[..., 0])

    def summary(self) -> dict[str, float]:
        return {"map": _mean(self.table[..., 0]) or 0.0, "map50": _mean(self.table[0, ..., 0]) or 0.0}

    def by_size(self) -> dict[str, float | None]:
        """None for a size that no object has."""
        return {name: _mean(self.table[..., index]) for index, name in enumerate(_SIZES, start=1)}

    def by_class(self, classes: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Each class's AP, its AP at an IoU of 0.5, and there its precision at each recall. None without objects."""
        tables = dict(zip(classes, numpy.moveaxis(self.table[..., 0], 2, 0), strict=True))
        curves = {name: table[0].round(4).tolist() for name, table in tables.items() if _mean(table) is not None}
        return {
            "average_precision": {name: _mean(table) for name, table in tables.items()},
            "average_precision50": {name: _mean(table[0]) for name, table in tables.items()},
            "precision_recall": curves,
        }


def _entries(image: int, corners: Array, labels: Array, areas: Array, key: str, values: Array) -> list[_Entry]:
    """COCO's annotations for one image, which have one further `key`."""
    boxes = numpy.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1)
    rows = zip(boxes.tolist(), labels.tolist(), areas.tolist(), values.tolist(), strict=True)
    return [
        {"image_id": image, "bbox": box, "category_id": label, "area": area, key: value}
        for box, label, area, value in rows
    ]


def _numbered(entries: list[_Entry]) -> list[_Entry]:
    """From 1, since the library takes 0 for "no match"."""
    for number, entry in enumerate(entries, start=1):
        entry["id"] = number
    return entries


def _mean(precisions: NDArray[numpy.float64]) -> float | None:
    known = precisions[precisions != _NO_OBJECTS]
    return float(known.mean()) if known.size else None
