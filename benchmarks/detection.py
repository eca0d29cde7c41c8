"""Detection beside Ultralytics, each with its own defaults, on scenes of pasted Fashion-MNIST garments.

    python -m benchmarks.detection FOLDER map        The mAP of YOLOv8n from fresh weights. It takes minutes.
    python -m benchmarks.detection FOLDER epoch      The time of an epoch, with its validation.
    python -m benchmarks.detection FOLDER predict    The time from files to boxes, with the weights that `map` left.

FOLDER keeps the scenes and the runs. It needs the `peers` extra, and Debian's package dataset-fashion-mnist.
"""

import gzip
import json
from pathlib import Path

import numpy
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")
GARMENTS = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
SCENES = {"train": 960, "val": 120, "test": 480}
SIZE = 128
EPOCHS = 15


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
