"""Ends a detector's ONNX model with the decoding of its boxes, in the layout of Ultralytics' files.

The input is `images`. The one output, `output0`, is batch x (4 + classes) x cells: a box's centre, width and height in
pixels, and then each class's probability. A detector without NMS gives its best boxes instead, as batch x 300 x 6: x1,
y1, x2, y2, the score and the class.
"""

from collections.abc import Sequence

import numpy
import onnx

from archspec.analysis.detector import Detector
from archspec.data.preprocessing import Preprocessing
from archspec.exporters.onnx.writer import Writer
from archspec.tasks.detection.decoding import MOST_BOXES

INPUT, OUTPUT = "images", "output0"


def add_decoding(model: onnx.ModelProto, detector: Detector, preprocessing: Preprocessing | None) -> None:
    """`model` gives the levels' maps, and is changed in place."""
    proto, graph = model.graph, detector.graph
    writer = Writer(proto, graph, {}, [])
    writer.taken = {name for node in proto.node for name in (node.name, *node.output)}
    writer.taken |= {tensor.name for tensor in proto.initializer}
    writer.node = graph.nodes[detector.levels[-1].node]
    levels = [
        _decode_level(writer, level.name, stride, detector)
        for level, stride in zip(detector.levels, detector.strides, strict=True)
    ]
    near, far, scores = (writer("Concat", *parts, axis=2) for parts in zip(*levels, strict=True))
    if detector.nms_free:
        result = _best_boxes(writer, writer("Concat", near, far, axis=1), scores, detector.classes)
        shape: list[str | int] = ["batch", "boxes", 6]
    else:
        centres = writer("Mul", writer("Add", near, far), 0.5)
        result = writer("Concat", centres, writer("Sub", far, near), scores, axis=1)
        shape = ["batch", 4 + detector.classes, "cells"]
    proto.node.append(onnx.helper.make_node("Identity", [result], [OUTPUT], OUTPUT))
    del proto.output[:]
    proto.output.append(onnx.helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, shape))
    _take_plain_images(writer, preprocessing)


def tool_metadata(detector: Detector, classes: Sequence[str] | None) -> dict[str, str]:
    """What tools for Ultralytics' files read, as Python literals."""
    channels, *size = detector.graph.inputs[0].shape
    names = classes or [str(label) for label in range(detector.classes)]
    return {
        "task": "detect",
        "stride": str(round(max(map(max, detector.strides)))),
        "batch": "1",
        "channels": str(channels),
        "imgsz": str(size),
        "names": str(dict(enumerate(names))),
        "end2end": str(detector.nms_free),
    }


def _decode_level(writer: Writer, maps: str, stride: tuple[float, float], detector: Detector) -> tuple[str, str, str]:
    """The near and far corners, each batch x 2 x cells, and the probabilities."""
    bins = detector.bins
    sides, logits = writer.several(
        2, "Split", writer("Reshape", maps, [0, 0, -1]), [4 * bins, detector.classes], axis=1
    )
    if bins > 1:
        shares = writer("Softmax", writer("Reshape", sides, [0, 4, bins, -1]), axis=2)
        steps = numpy.arange(bins, dtype=numpy.float32)[:, None]
        sides = writer("ReduceSum", writer("Mul", shares, steps), [2], keepdims=0)
    before, after = writer.several(2, "Split", sides, [2, 2], axis=1)

    size = writer("Shape", maps, start=2)
    coordinates = []
    for axis, line in ((1, [1, -1]), (0, [-1, 1])):
        length = writer("Cast", writer("Gather", size, axis), to=onnx.TensorProto.FLOAT)
        plane = writer("Expand", writer("Reshape", writer("Range", 0.5, length, 1.0), line), size)
        coordinates.append(writer("Reshape", plane, [1, 1, -1]))
    centres, pixels = writer("Concat", *coordinates, axis=1), numpy.array(stride, numpy.float32)[:, None]
    near = writer("Mul", writer("Sub", centres, before), pixels)
    far = writer("Mul", writer("Add", centres, after), pixels)
    return near, far, writer("Sigmoid", logits)


def _best_boxes(writer: Writer, corners: str, scores: str, classes: int) -> str:
    flat = writer("Reshape", writer("Transpose", scores, perm=[0, 2, 1]), [0, -1])
    best, places = writer.several(2, "TopK", flat, writer("Min", writer("Shape", flat, start=1), [MOST_BOXES]))
    places = writer("Unsqueeze", places, [2])
    cells = writer("Tile", writer("Div", places, classes), [1, 1, 4])
    boxes = writer("GatherElements", writer("Transpose", corners, perm=[0, 2, 1]), cells, axis=1)
    labels = writer("Cast", writer("Mod", places, classes), to=onnx.TensorProto.FLOAT)
    return writer("Concat", boxes, writer("Unsqueeze", best, [2]), labels, axis=2)


def _take_plain_images(writer: Writer, preprocessing: Preprocessing | None) -> None:
    """Those tools feed pixels from 0 to 1, so any other normalisation goes into the model."""
    proto = writer.proto
    inner, proto.input[0].name = proto.input[0].name, INPUT
    later = list(proto.node)
    del proto.node[:]
    images = INPUT
    if preprocessing and (any(preprocessing.mean) or set(preprocessing.std) != {1}):
        mean, std = (
            numpy.array(each, numpy.float32)[:, None, None] for each in (preprocessing.mean, preprocessing.std)
        )
        images = writer("Div", writer("Sub", INPUT, mean), std)
    for node in later:
        node.input[:] = [images if name == inner else name for name in node.input]
    proto.node.extend(later)
