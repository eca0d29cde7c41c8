"""A detector from training to its export. pycocotools judges the scores, and plain torch the loss and the decoding."""

import copy
import dataclasses
import json
import subprocess
import sys

import numpy
import onnxruntime
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn import functional
from torchvision.ops import batched_nms, box_convert, box_iou, clip_boxes_to_image, complete_box_iou

import archspec
from archspec.data.boxes import BoxBatch, Boxes
from archspec.diagnostics import ArchspecError
from archspec.tasks import open_task
from archspec.tasks.losses import Criterion
from tests.detection.support import CLASSES, TINY, coco_content, scene, write, yolo_folder
from tests.support import invoke

QUICK = {"device": "cpu", "learning_rate": 0.01, "mosaic": 0.3, "random_scale": 0.2, "batch_size": 8}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return yolo_folder(tmp_path_factory.mktemp("data"), {"train": 64, "val": 6})


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["nms", "nms_free"])
def model(request, data, tmp_path_factory):
    network = archspec.loads(TINY, {"nms_free": request.param})
    return network.train(data, tmp_path_factory.mktemp("runs") / "run", epochs=14, **QUICK)


def test_it_finds_the_objects_in_their_own_pixels(model, tmp_path):
    image, objects = scene(1002, (288, 200))
    result = invoke("predict", model.run.folder, write(tmp_path / "a.png", image), "--json", "-o", tmp_path / "out")
    [prediction] = json.loads(result.stdout)
    for label, *corners in objects:
        best = next(box for box in prediction["boxes"] if box["name"] == CLASSES[label])
        assert box_iou(torch.tensor([best["box"]]), torch.tensor([corners])) > 0.5
    assert min(box["score"] for box in prediction["boxes"]) >= 0.25
    assert Image.open(tmp_path / "out/a-boxes.png").size == image.size
    assert model.predict(image, threshold=1)[0]["boxes"] == []


def test_scores_are_those_of_pycocotools(model, tmp_path):
    sizes = [(96, 64), (400, 300), (60, 150), (200, 200)]
    scenes = {f"{seed}.png": scene(seed, sizes[seed % 4]) for seed in range(500, 524)}
    content = coco_content(scenes)
    for entry in content["annotations"][::5]:
        entry["iscrowd"] = 1
    for entry in content["annotations"][1::3]:
        entry["area"] /= 2
    paths = [write(tmp_path / "data" / name, image) for name, (image, _) in scenes.items()]
    truth = COCO(write(tmp_path / "data/all.json", content))
    detections = [
        {"image_id": id, "category_id": 10 * (1 + CLASSES.index(box["name"])), "score": box["score"]}
        | {"bbox": [*box["box"][:2], *numpy.subtract(box["box"][2:], box["box"][:2])]}
        for id, result in enumerate(model.predict(paths, threshold=0.001), start=1)
        for box in result["boxes"]
    ]
    judge = COCOeval(truth, truth.loadRes(detections), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()

    result = invoke("evaluate", model.run.folder, "--data", tmp_path / "data", "--json", "-o", tmp_path / "curves.png")
    scores = json.loads(result.stdout)
    ours = [scores[key] for key in ("map", "map50", "map_small", "map_medium", "map_large")]
    assert ours == pytest.approx(judge.stats[[0, 1, 3, 4, 5]], abs=1e-4)
    assert min(ours) > 0.02
    by_class = judge.eval["precision"][..., 0, 2].mean((0, 1))
    assert [scores["average_precision"][name] for name in CLASSES] == pytest.approx(by_class, abs=1e-4)
    assert (tmp_path / "curves.png").stat().st_size


def test_a_class_that_the_weights_lack_is_located(model, tmp_path):
    yolo_folder(tmp_path, {"val": 2})
    write(tmp_path / "data.yaml", {"val": "images/val", "names": ["red", "green", "teal"]})
    with pytest.raises(ArchspecError, match=r"1.txt:2: unknown class `teal`"):
        model.evaluate(tmp_path)


@pytest.mark.parametrize("layer", [None, "level.1"])
def test_grad_cam_explains_the_likeliest_box_of_a_class(model, layer, tmp_path):
    image = scene(1002, (64, 64))[0]
    [evidence] = model.explain(image, target="green", layer=layer, out=tmp_path / "why.png")
    best = next(box for box in model.predict(image, threshold=0.01)[0]["boxes"] if box["name"] == "green")
    assert evidence.probability == pytest.approx(best["score"], abs=1e-4)
    assert numpy.clip(evidence.box, 0, 64) == pytest.approx(best["box"], abs=0.02)
    assert evidence.guided.any()
    if layer is None:
        x1, y1, x2, y2 = map(round, best["box"])
        assert evidence.heat[y1:y2, x1:x2].mean() > 2 * evidence.heat.mean()


def test_a_resumed_run_repeats_an_unbroken_one(data, tmp_path):
    def interrupt(row):
        raise KeyboardInterrupt

    network, options = archspec.loads(TINY), {"epochs": 2, "subset": 16, "device": "cpu"}
    whole = network.train(data, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        network.train(data, tmp_path / "broken", on_epoch=interrupt, **options)
    network.train(data, tmp_path / "broken", resume=True, **options)
    last = [archspec.open_weights(tmp_path / name / "last.safetensors").state for name in ("whole", "broken")]
    torch.testing.assert_close(*last, rtol=0, atol=0)
    assert (whole.run.record.recipe.mosaic, whole.classes) == (1, tuple(CLASSES))


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ("detect: 5", {}, "the data has 3 classes, but network detects 5"),
        ("{name: more, head: [relu]}, detect: 3", {}, "boxes cannot train the head `more`"),
        ("detect: 3", {"mixup": 0.2}, "`mixup` is not for detection"),
        ("relu", {"task": "detection"}, "must take one image and end in `detect"),
    ],
)
def test_what_cannot_be_trained(layers, options, message, data, tmp_path):
    network = archspec.loads(f"{{input: [3, 32, 32], layers: [conv: {{out: 4, kernel: 8, stride: 8}}, {layers}]}}")
    with pytest.raises(ArchspecError, match=message):
        network.train(data, tmp_path / "run", epochs=1, **options)


def plain_loss(maps, strides, samples):
    """TOOD's assignment and YOLOv8's loss, one image and one cell at a time."""
    total = weight = 0
    for image, boxes in enumerate(samples):
        cells = [
            (level[image, :, y, x], torch.tensor([x + 0.5, y + 0.5]) * stride, stride)
            for level, stride in zip(maps, strides, strict=True)
            for y, x in numpy.ndindex(level.shape[2:])
        ]
        distances = [values[:16].view(4, 4).softmax(1) @ torch.arange(4.0) * stride for values, _, stride in cells]
        predicted = torch.stack(
            [torch.cat([c - d[:2], c + d[2:]]) for (_, c, _), d in zip(cells, distances, strict=True)]
        )
        logits, wanted = torch.stack([values[16:] for values, _, _ in cells]), torch.tensor(boxes.corners).float()
        overlap, owners, counted = complete_box_iou(wanted, predicted), {}, torch.ones_like(logits)
        alignment = (logits.sigmoid().T[boxes.labels] ** 0.5 * overlap.clamp_min(0) ** 6).detach()
        for row, box in enumerate(wanted):
            inside = [at for at, (_, c, _) in enumerate(cells) if (box[:2] < c).all() and (c < box[2:]).all()]
            if boxes.crowd[row]:
                counted[inside, boxes.labels[row]] = 0
                continue
            for at in sorted(inside, key=lambda at: -alignment[row, at])[:10]:
                owners[at] = max(owners.get(at, row), row, key=lambda row: overlap[row, at])
        targets = torch.zeros_like(logits)
        for at, row in owners.items():
            own = [other for other in owners if owners[other] == row]
            quality = overlap[row, own].max().detach() * alignment[row, at] / alignment[row, own].max()
            targets[at, boxes.labels[row]], (values, centre, stride) = quality, cells[at]
            sides = (torch.cat([centre - wanted[row, :2], wanted[row, 2:] - centre]) / stride).clamp(max=2.9999)
            low = sides.long()
            below, above = (functional.cross_entropy(values[:16].view(4, 4), low + n, reduction="none") for n in (0, 1))
            distribution = (below * (low + 1 - sides) + above * (sides - low)).mean()
            total, weight = total + quality * (7.5 * (1 - overlap[row, at]) + 1.5 * distribution), weight + quality
        total = total + 0.5 * functional.binary_cross_entropy_with_logits(logits, targets, counted, reduction="sum")
    return total / max(weight, 1)


def test_the_loss_and_its_gradients():
    def boxes(*rows):
        table = numpy.array(rows, float).reshape(-1, 6)
        return Boxes(table[:, :4], table[:, 4].astype(int), table[:, 5] > 0, table[:, 0], (48, 64))

    samples = [boxes((3, 5, 41, 39, 0, 0), (13, 2, 50, 30, 2, 0), (33, 26, 63, 47, 1, 1)), boxes()]
    samples.append(boxes((30, 9, 45, 23, 1, 0)))
    torch.manual_seed(0)
    maps = [torch.randn(3, 19, *size, requires_grad=True) for size in ((6, 8), (3, 4))]
    task = open_task(archspec.loads(TINY, {"classes": 3}).graph)
    ours = task.training_loss({"0": maps[0], "1": maps[1]}, BoxBatch.of(samples), Criterion("task_aligned"))
    plain = plain_loss(maps, (8, 16), samples)
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=0)
    torch.testing.assert_close(torch.autograd.grad(ours, maps), torch.autograd.grad(plain, maps), rtol=1e-3, atol=1e-5)
    assert task.training_loss({"0": maps[0], "1": maps[1]}, BoxBatch.of([boxes()] * 3), Criterion("task_aligned")) > 0


def onnx_boxes(path, pixels):
    """Rows of x1, y1, x2, y2, score and class, as a script for Ultralytics' files would get them."""
    session = onnxruntime.InferenceSession(path)
    [[output]] = session.run(["output0"], {"images": pixels[None]})
    output, metadata = torch.from_numpy(output), session.get_modelmeta().custom_metadata_map
    assert (metadata["task"], metadata["names"], metadata["stride"]) == ("detect", str(dict(enumerate(CLASSES))), "16")
    if metadata["end2end"] == "True":
        return output[output[:, 4] > 0.05]
    scores, labels = output[4:].max(0)
    rows = torch.cat([box_convert(output[:4].T, "cxcywh", "xyxy"), scores[:, None], labels[:, None]], 1)[scores > 0.05]
    return rows[batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], 0.7)]


@pytest.mark.parametrize("mean", [0, 0.1])
def test_the_onnx_export_decodes(model, mean, tmp_path):
    steps = model.preprocessing.model_copy(update={"mean": (mean,) * 3, "std": (1 - mean,) * 3})
    model.network.save_weights(model.module, tmp_path / "net.safetensors", steps, model.classes)
    model, image = archspec.open_model(tmp_path / "net.safetensors", device="cpu"), scene(1002, (64, 32))[0]
    model.export(tmp_path / "net.onnx")
    rows = onnx_boxes(tmp_path / "net.onnx", numpy.asarray(image, "float32").transpose(2, 0, 1) / 255)
    rows[:, :4] = clip_boxes_to_image(rows[:, :4], (32, 64))
    [result] = model.predict(image, threshold=0.05)
    expected = torch.tensor([[*box["box"], box["score"], box["index"]] for box in result["boxes"]])
    torch.testing.assert_close(rows, expected, rtol=0, atol=0.02)

    again = archspec.import_model(tmp_path / "net.onnx")
    assert (again.imported.preprocessing, again.imported.task.name) == (steps, "detection")
    assert len(again.graph.nodes) == len(archspec.load(tmp_path / "net.onnx").outline.graph.nodes)


def test_predict_keeps_its_engine_until_the_weights_change(model, monkeypatch):
    model, image, asked = archspec.open_model(model.run.folder, device="cpu"), scene(1002)[0], []

    def for_samples(module, example, samples):
        asked.append((samples, *example.shape[2:]))
        return module if samples < 2 else copy.deepcopy(module)

    monkeypatch.setattr("archspec.training.scoring.for_samples", for_samples)
    assert all(model.predict(image)[0]["boxes"] for _ in range(3))
    with torch.no_grad():
        for name, tensor in model.module.named_parameters():
            tensor -= 100 * name.endswith("classifier.bias")
    assert model.predict(image)[0]["boxes"] == []
    assert asked == [(1, 48, 64), (2, 48, 64), (1, 48, 64)]


def test_the_loss_stays_on_the_device():
    boxes = Boxes(numpy.array([[3.0, 5, 41, 39]]), numpy.array([1]), numpy.array([False]), numpy.ones(1), (64, 64))
    task, batch = open_task(archspec.loads(TINY, {"classes": 3}).graph), BoxBatch.of([boxes])
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        columns = {name: getattr(batch, name) for name in ("images", "corners", "labels", "crowd")}
        moved = {name: torch.empty(each.shape, dtype=each.dtype, device="cuda") for name, each in columns.items()}
        maps = {"0": torch.empty(1, 19, 8, 8, device="cuda"), "1": torch.empty(1, 19, 4, 4, device="cuda")}
        assert task.training_loss(maps, dataclasses.replace(batch, **moved), Criterion("task_aligned")).is_cuda


@pytest.mark.slow
def test_two_processes_score_as_one_does(data, tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node",
        "2",
        "-m",
        "archspec",
    ]
    options = ["--set", "nms_free=true", "--data", data, "--out", tmp_path / "run", "--epochs", "2", "--device", "cpu"]
    subprocess.run([*launcher, "train", write(tmp_path / "tiny.yaml", TINY), *options], check=True)
    result = json.loads((tmp_path / "run/result.json").read_text())
    scores = archspec.open_model(tmp_path / "run", device="cpu").evaluate()
    assert scores["map"] == pytest.approx(result["validation_map"], abs=1e-4)
