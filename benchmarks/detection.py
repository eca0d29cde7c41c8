"""Detection beside Ultralytics, each with its own defaults, on scenes of pasted Fashion-MNIST garments.

    python -m benchmarks.detection FOLDER scenes        Only writes the scenes, as the YOLO folder FOLDER/scenes.
    python -m benchmarks.detection FOLDER map           The mAP of YOLOv8n from fresh weights. It takes minutes.
    python -m benchmarks.detection FOLDER epoch         The time of an epoch, with its validation.
    python -m benchmarks.detection FOLDER predict128    The time from files to boxes, with the weights that `map` left.
    python -m benchmarks.detection FOLDER predict640

FOLDER keeps the scenes and the runs. It needs the `peers` extra, and Debian's package dataset-fashion-mnist.
"""

import argparse
import contextlib
import functools
import gzip
import io
import json
import os
import tempfile
import time
from pathlib import Path

import numpy
import torch
from PIL import Image

import archspec
from benchmarks.training_speed import alone

FASHION = Path("/usr/share/datasets/fashion-mnist")
GARMENTS = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
SCENES = {"train": 960, "val": 120, "test": 480}
SIZE = 128
EPOCHS = 15
PREDICTED = 1000  # Files.


def read_garments(part):
    images = numpy.frombuffer(gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:], "u1")
    labels = numpy.frombuffer(gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:], "u1")
    return images.reshape(-1, 28, 28), labels


def make_scene(garments, labels, random, size):
    """One to five tinted garments on a dark, blotchy ground, and their lines of a YOLO label file."""
    ground = Image.fromarray(random.integers(0, 90, (4, 4, 3), dtype="u1"))
    scene = ground.resize((size, size), Image.Resampling.BICUBIC)
    taken, lines = numpy.zeros((size, size), bool), []
    for index in random.integers(len(garments), size=random.integers(1, 6)):
        side = round(random.uniform(0.16, 0.45) * size)
        garment = Image.fromarray(garments[index]).resize((side, side), Image.Resampling.BILINEAR)
        garment = garment.crop(garment.point(lambda value: value > 20).getbbox())
        width, height = garment.size
        left, top = random.integers(size - width), random.integers(size - height)
        place = taken[top : top + height, left : left + width]
        if place.mean() < 0.2:
            place[:] = True
            scene.paste(tuple(random.integers(140, 256, 3)), (left, top), garment)
            box = numpy.array([left + width / 2, top + height / 2, width, height]) / size
            lines.append(f"{labels[index]} {' '.join(f'{value:.6f}' for value in box)}\n")
    return scene, lines


def write_scenes(folder, counts, size):
    """A YOLO folder. Scenes that are not for training take their garments from Fashion-MNIST's test images."""
    if (folder / "data.yaml").exists():
        return folder / "data.yaml"
    random = numpy.random.default_rng(size)
    for split, count in counts.items():
        garments, labels = read_garments("train" if split == "train" else "t10k")
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            scene, lines = make_scene(garments, labels, random, size)
            scene.save(folder / "images" / split / f"{number:04}.jpg", quality=92)
            (folder / "labels" / split / f"{number:04}.txt").write_text("".join(lines))
    description = {split: f"images/{split}" for split in counts} | {"names": GARMENTS}
    (folder / "data.yaml").write_text(json.dumps(description))
    return folder / "data.yaml"


def ultralytics_model(source):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    import ultralytics

    ultralytics.settings.update({"sync": False})
    return ultralytics.YOLO(source)


def train_ultralytics(data, folder, epochs, clock):
    """Gives the clock's reading after each epoch."""
    model, readings, threads = ultralytics_model("yolov8n.yaml"), [], torch.get_num_threads()
    # It would leave one core idle.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
    model.add_callback("on_fit_epoch_end", lambda _: readings.append(clock()))
    place = {"project": str(folder.parent), "name": folder.name, "exist_ok": True}
    model.train(data=str(data), epochs=epochs, imgsz=SIZE, device="cpu", plots=False, **place)
    return readings[:epochs]


def train_archspec(data, folder, epochs, clock):
    readings, network = [], archspec.load("yolov8n", input=[3, SIZE, SIZE])
    network.train(data, folder, epochs=epochs, device="cpu", on_epoch=lambda _: readings.append(clock()))
    return readings


def coco_scores(folder, found):
    """pycocotools' mAP and mAP50 on the test scenes, for each scene's rows of x1, y1, x2, y2, score and class."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    objects, detections = [], []
    for image, (path, rows) in enumerate(zip(sorted(folder.glob("labels/test/*")), found, strict=True)):
        for label, *box in numpy.loadtxt(path, ndmin=2).tolist():
            x, y, width, height = numpy.multiply(box, SIZE)
            entry = {"id": len(objects) + 1, "image_id": image, "category_id": int(label), "iscrowd": 0}
            objects.append(entry | {"bbox": [x - width / 2, y - height / 2, width, height], "area": width * height})
        for x1, y1, x2, y2, score, label in rows:
            box = [x1, y1, x2 - x1, y2 - y1]
            detections.append({"image_id": image, "category_id": int(label), "score": score, "bbox": box})
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        images, categories = ([{"id": id} for id in range(count)] for count in (len(found), len(GARMENTS)))
        truth.dataset = {"images": images, "categories": categories, "annotations": objects}
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(detections), "bbox")
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return judge.stats[:2]


def compare_map(folder, clock):
    data = write_scenes(folder / "scenes", SCENES, SIZE)
    peer_weights, images = folder / "ultralytics/weights/best.pt", data.parent / "images/test"
    if not peer_weights.exists():
        train_ultralytics(data, folder / "ultralytics", EPOCHS, clock)
    if not (folder / "archspec").exists():
        train_archspec(data, folder / "archspec", EPOCHS, clock)
    peer = ultralytics_model(peer_weights)
    theirs = [result.boxes.data.tolist() for result in peer.predict(images, conf=0.001, stream=True, verbose=False)]
    results = archspec.open_model(folder / "archspec", device="cpu").predict(images, threshold=0.001)
    ours = [[[*box["box"], box["score"], box["index"]] for box in result["boxes"]] for result in results]
    for name, found in (("Ultralytics", theirs), ("archspec", ours)):
        print(
            "{:12} mAP {:.3f}  mAP50 {:.3f}  (pycocotools, on predict)".format(name, *coco_scores(data.parent, found))
        )
    own = peer.val(data=str(data), split="test", plots=False, project=str(folder), name="val", exist_ok=True).box
    print(f"{'Ultralytics':12} mAP {own.map:.3f}  mAP50 {own.map50:.3f}  (its own val, with several classes for a box)")


def compare_epochs(folder, clock):
    """The median of four epochs after the first, on a third of the scenes. Each side has a process of its own."""
    data = write_scenes(folder / "few", {"train": 320, "val": 40}, SIZE)
    with tempfile.TemporaryDirectory() as runs:
        theirs, ours = (
            numpy.median(numpy.diff(alone(train, data, Path(runs, train.__name__), 5, clock)))
            for train in (train_ultralytics, train_archspec)
        )
    print(f"an epoch: Ultralytics {theirs:.2f} s, archspec {ours:.2f} s, ratio {theirs / ours:.2f}")


def compare_prediction(folder, clock, size):
    """Both run Ultralytics' weights on a folder of JPEGs, twice: the first call includes all that is set up."""
    images = write_scenes(folder / f"predict{size}", {"test": PREDICTED}, size).parent / "images/test"
    checkpoint = folder / "ultralytics/weights/best.pt"
    with tempfile.TemporaryDirectory() as files:
        archspec.import_model(checkpoint, (3, size, size)).save(Path(files, "net.yaml"), Path(files, "net.safetensors"))
        model = archspec.open_model(Path(files, "net.safetensors"), device="cpu")
    peer, threads = ultralytics_model(checkpoint), torch.get_num_threads()
    peer.add_callback("on_predict_start", lambda _: torch.set_num_threads(threads))
    for call in ("first", "second"):
        start = clock()
        their_boxes = sum(len(each.boxes) for each in peer.predict(images, imgsz=size, stream=True, verbose=False))
        middle = clock()
        our_boxes = sum(len(each["boxes"]) for each in model.predict(images))
        theirs, ours = (1000 * seconds / PREDICTED for seconds in (middle - start, clock() - middle))
        print(
            f"{PREDICTED} files at {size}, {call} call: Ultralytics {theirs:.1f} ms each ({their_boxes} boxes), "
            f"archspec {ours:.1f} ms ({our_boxes} boxes), ratio {theirs / ours:.2f}"
        )


def main():
    parts = {"scenes": lambda folder, _: write_scenes(folder / "scenes", SCENES, SIZE)}
    parts |= {"map": compare_map, "epoch": compare_epochs}
    parts |= {f"predict{size}": functools.partial(compare_prediction, size=size) for size in (128, 640)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cpu-time", action="store_true", help="For a busy machine, with OMP_NUM_THREADS=1.")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.folder.absolute(), time.process_time if arguments.cpu_time else time.perf_counter)


if __name__ == "__main__":
    main()
