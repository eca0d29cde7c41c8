"""The task of a network that ends in `detect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray
from torch import Tensor

from archspec.analysis.detector import find_detector
from archspec.data.boxes import BoxBatch, draw_boxes
from archspec.data.outputs import SampleFiles, shown
from archspec.data.preprocessing import ImagePlacement, Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Output
from archspec.ops.base import Shape
from archspec.tasks.base import Outputs, PredictionOptions, Scores, Task
from archspec.tasks.detection.decoding import Cells, detect_objects, in_one_row
from archspec.tasks.detection.loss import detection_loss
from archspec.tasks.detection.metrics import ImageResult, Precision
from archspec.tasks.losses import Criterion
from archspec.tasks.record import TaskRecord

_CELLS_PER_OBJECT = 10  # But only one for a head that must do without NMS.
_PREDICTION_THRESHOLD = 0.25
_SCORING_THRESHOLD = 0.001


class Detection(Task):
    """Its scores are batch x cells x channels, for all levels together."""

    name = "detection"
    losses = ("task_aligned",)
    writes_files = True

    def __init__(self, graph: Graph, classes: Sequence[str], record: TaskRecord) -> None:
        detector = find_detector(graph)
        if detector is None or len(graph.inputs) > 1 or len(graph.inputs[0].shape) != 3:
            raise ArchspecError(f"for detection, {graph.name} must take one image and end in `detect: $classes`")
        self.detector = detector
        super().__init__(graph, classes, record)

    def count_classes(self, channels: int) -> int:
        return self.detector.classes

    def check_output(self, index: int) -> None:
        output, detector = self.network.outputs[index], self.detector
        if output not in (*detector.levels, *detector.one_to_many):
            raise ArchspecError(f"boxes cannot train the head `{output.name}`; remove it, or give it `loss_weight: 0`")
        if len(self.classes) != detector.classes:
            raise ArchspecError(
                f"the data has {len(self.classes)} classes, but {self.network.name} detects {detector.classes}; "
                "write `detect: $classes`, with `classes` among the params, which is then set from the data"
            )

    def read(self, outputs: Outputs, index: int = 0) -> Tensor:
        return _read_levels(outputs, self.detector.levels)

    def training_loss(self, outputs: Outputs, targets: Any, criterion: Criterion) -> Tensor:
        """Without NMS, a second head learns from many cells for each object, and so trains the layers before both."""
        detector, loss = self.detector, self.loss(self.read(outputs), targets, criterion)
        if detector.nms_free:
            cells = Cells.of(_read_levels(outputs, detector.one_to_many), detector, targets.size)
            loss = loss + _cells_loss(cells, targets, criterion, _CELLS_PER_OBJECT)
        for output in self.network.outputs:
            if not output.loss_weight:  # DistributedDataParallel waits for every gradient.
                loss = loss + 0 * _read_levels(outputs, [output]).mean()
        return loss

    def loss(self, scores: Tensor, targets: Any, criterion: Criterion, index: int = 0) -> Tensor:
        count = 1 if self.detector.nms_free else _CELLS_PER_OBJECT
        return _cells_loss(Cells.of(scores, self.detector, targets.size), targets, criterion, count)

    def tally(self, scores: Tensor, targets: Any, brief: bool = False) -> list[ImageResult]:
        """Training batches are not scored, since NMS would take as long as the step."""
        if brief:
            return []
        cells = Cells.of(scores.cpu(), self.detector, targets.size)
        found = detect_objects(cells, _SCORING_THRESHOLD, self.detector.nms_free)
        return [
            ImageResult(
                _in_own_pixels(each.corners, place, truth.size), each.scores.numpy(), each.labels.numpy(), truth
            )
            for each, place, truth in zip(found, targets.placements, targets.originals, strict=True)
        ]

    def metrics(self, rows: Sequence[ImageResult]) -> Scores:
        return Precision.of(rows, len(self.classes), by_size=False).summary() if rows else {}

    def details(self, rows: Sequence[ImageResult]) -> Scores:
        precision = Precision.of(rows, len(self.classes))
        return precision.by_size() | precision.by_class(self.classes)

    def prediction(self, scores: Tensor, size: Shape, options: PredictionOptions) -> Scores:
        preprocessing = options.preprocessing
        threshold = _PREDICTION_THRESHOLD if options.threshold is None else options.threshold
        cells = Cells.of(scores, self.detector, preprocessing.padded_size(size))
        [found] = detect_objects(cells, threshold, self.detector.nms_free)
        corners = _in_own_pixels(found.corners, preprocessing.placement(size), size)
        boxes = [
            {"index": label, "name": self.classes[label], "score": score, "box": box}
            for label, score, box in zip(found.labels.tolist(), found.scores.tolist(), corners.tolist(), strict=True)
        ]
        return {"width": size[1], "height": size[0], "boxes": boxes}

    def write_prediction(self, files: SampleFiles, result: Scores, preprocessing: Preprocessing) -> list[Path]:
        assert files.source is not None
        image, boxes = shown(files.source, (result["height"], result["width"])).copy(), result["boxes"]
        captions = [f"{box['name']} {box['score']:.2f}" for box in boxes]
        draw_boxes(image, [box["box"] for box in boxes], [box["index"] for box in boxes], captions)
        return [files.image("boxes", image)]


def _read_levels(outputs: Outputs, levels: Sequence[Output]) -> Tensor:
    return in_one_row([outputs] if isinstance(outputs, Tensor) else [outputs[level.name] for level in levels])


def _cells_loss(cells: Cells, targets: BoxBatch, criterion: Criterion, cells_per_object: int) -> Tensor:
    if criterion.custom:
        return criterion.custom(cells, targets)  # type: ignore[arg-type]
    return detection_loss(cells, targets, cells_per_object)


def _in_own_pixels(corners: Tensor, place: ImagePlacement, size: Shape) -> NDArray[numpy.float64]:
    """Undoes the letterbox, and cuts boxes to the image. One whose sides have crossed has no width."""
    height, width = size
    scale = (width / place.width, height / place.height)
    own = ((corners.numpy() - numpy.array((place.left, place.top) * 2)) * (scale * 2)).clip(0, (width, height) * 2)
    own[:, 2:] = numpy.maximum(own[:, 2:], own[:, :2])
    return numpy.asarray(own.round(2), numpy.float64)
