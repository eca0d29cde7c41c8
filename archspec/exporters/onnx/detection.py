"""Ends a detector's ONNX model with the decoding of its boxes, in the layout of Ultralytics' files.

The input is `images`. The one output, `output0`, is batch x (4 + classes) x cells: a box's centre, width and height in
pixels, and then each class's probability. A detector without NMS gives its best boxes instead, as batch x 300 x 6: x1,
y1, x2, y2, the score and the class.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy
import onnx
import torch
from torch import Tensor, nn

from archspec.analysis.detector import Detector
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError
from archspec.exporters.onnx.session import open_session
from archspec.exporters.onnx.writer import Writer
from archspec.graph.onnx_digest import DECODING
from archspec.tasks.detection.decoding import MOST_BOXES, Cells, in_one_row
from archspec.verification import Agreement, ReferenceRun

INPUT, OUTPUT = "images", "output0"


def add_decoding(path: Path, detector: Detector, module: nn.Module, images: Tensor) -> Agreement:
    """Rewrites a file that gives the levels' maps, and compares it with the module on a batch of `images`."""
    model = onnx.load(path, format="protobuf")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    stored = Preprocessing.model_validate_json(metadata["preprocessing"]) if "preprocessing" in metadata else None
    graph, channels = model.graph, detector.graph.inputs[0].shape[0]
    mean, std = torch.tensor([stored.mean, stored.std] if stored else [[0.0] * channels, [1.0] * channels])[
        ..., None, None
    ]
    for port in (*graph.input, *graph.output):  # An import takes the decoding off again.
        graph.value_info.append(port)
        graph.value_info[-1].doc_string = DECODING

    writer = Writer(graph, detector.graph, {}, [])
    writer.node = replace(detector.graph.inputs[0], path=DECODING.rstrip("/"))
    _take_plain_images(writer, mean, std)
    _decode(writer, detector)
    # Where the batch's axis has a name, Ultralytics runs a file at 640 pixels, whatever `imgsz` says.
    for port in (*graph.input, *graph.output, *graph.value_info):
        port.type.tensor_type.shape.dim[0].Clear()
    onnx.helper.set_model_props(model, metadata | _tool_metadata(detector, metadata, stored))
    path.write_bytes(model.SerializeToString())

    def decoded(pixels: Tensor) -> Tensor:
        return _decoded_in_torch(module((pixels - mean) / std), detector, (pixels.shape[2], pixels.shape[3]))

    def in_file(pixels: Tensor) -> Tensor:
        result = session(pixels)
        assert isinstance(result, Tensor)
        return result[..., 4] if detector.nms_free else result

    session = open_session(path)
    return ReferenceRun(decoded, (images * std + mean,)).check(in_file)


def _take_plain_images(writer: Writer, mean: Tensor, std: Tensor) -> None:
    """Those tools feed pixels from 0 to 1, so any other normalisation goes into the model."""
    graph = writer.proto
    inner, graph.input[0].name = graph.input[0].name, INPUT
    later = list(graph.node)
    del graph.node[:]
    images = INPUT
    if mean.any() or (std != 1).any():
        images = writer("Div", writer("Sub", INPUT, mean.numpy()), std.numpy())
    if inner != INPUT:
        graph.node.append(onnx.helper.make_node("Identity", [images], [inner], f"{DECODING}input"))
    elif images != INPUT:
        raise ArchspecError(f"a detector's ONNX input is always `{INPUT}`, so give the spec's input another name")
    graph.node.extend(later)


def _decode(writer: Writer, detector: Detector) -> None:
    graph = writer.proto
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
    graph.node.append(onnx.helper.make_node("Identity", [result], [OUTPUT], f"{DECODING}output"))
    del graph.output[:]
    graph.output.append(onnx.helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, shape))


def _decoded_in_torch(outputs: Tensor | Mapping[str, Tensor], detector: Detector, size: tuple[int, int]) -> Tensor:
    """Without NMS only the scores, since boxes of equal score may come in any order."""
    maps = [outputs] if isinstance(outputs, Tensor) else [outputs[level.name] for level in detector.levels]
    cells = Cells.of(in_one_row(maps), detector, size)
    scores = cells.logits.sigmoid()
    if detector.nms_free:
        return scores.flatten(1).topk(min(MOST_BOXES, scores[0].numel())).values
    near, far = cells.corners(cells.sides, torch.arange(len(cells.centres))).chunk(2, 2)
    return torch.cat([(near + far) / 2, far - near, scores], 2).mT


def _tool_metadata(detector: Detector, own: Mapping[str, str], stored: Preprocessing | None) -> dict[str, str]:
    """What tools for Ultralytics' files read, as Python literals. Our own values of those keys move aside."""
    channels, *size = detector.graph.inputs[0].shape
    names = json.loads(own["classes"]) if "classes" in own else map(str, range(detector.classes))
    metadata = {
        f"{DECODING}task": own.get("task", '{"name": "detection"}'),
        "task": "detect",
        "stride": str(round(max(map(max, detector.strides)))),
        "batch": "1",
        "channels": str(channels),
        "imgsz": str(size),
        "names": str(dict(enumerate(names))),
        "end2end": str(detector.nms_free),
    }
    if stored:
        plain = stored.model_copy(update={"mean": (0.0,) * channels, "std": (1.0,) * channels})
        metadata |= {f"{DECODING}preprocessing": own["preprocessing"], "preprocessing": plain.model_dump_json()}
    return metadata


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
