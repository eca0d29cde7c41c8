"""Scenes of coloured rectangles, written as each tool would, and a detector small enough to learn them in seconds."""

import json

import numpy
from PIL import Image, ImageDraw

CLASSES = ["red", "green", "blue"]
COLOURS = [(230, 30, 30), (30, 230, 30), (30, 30, 230)]

TINY = """
input: [3, 64, 64]
params: {classes: 80, nms_free: false}
layers:
  - {name: level, for: {width: [8, 16, 16, 16]}, conv_bn: {out: $width, kernel: 3, stride: 2}}
  - bundle: [from: level.2, from: level.3]
  - detect: {classes: $classes, bins: 1 if $nms_free else 4, nms_free: $nms_free}
"""


def scene(seed, size=(96, 64)):
    """An image of that width and height, and its objects as (class, x1, y1, x2, y2): one in each half, or none."""
    random, (width, height) = numpy.random.default_rng(seed), size
    image, objects = Image.fromarray(random.integers(0, 40, (height, width, 3), dtype=numpy.uint8)), []
    for half in range(2 if seed % 7 != 6 else 0):
        left, top = half * width // 2 + random.integers(width // 8), random.integers(height // 3)
        right, bottom = left + random.integers(width // 5, width // 3), top + random.integers(height // 4, height // 2)
        label = (seed + half) % 3
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), COLOURS[label])
        objects.append((label, *map(int, (left, top, right, bottom))))
    return image, objects


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return path


def yolo_text(image, objects):
    width, height = image.size
    return "".join(
        f"{label} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} {(x2 - x1) / width} {(y2 - y1) / height}\n"
        for label, x1, y1, x2, y2 in objects
    )


def voc_text(image, objects):
    lines = ["<annotation>", "<filename>stale.png</filename>"]
    lines.append(f"<size><width>{image.width}</width><height>{image.height}</height></size>")
    for label, *corners in objects:
        box = "".join(f"<{key}>{at}</{key}>" for key, at in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
        lines.append(f"<object><name>{CLASSES[label]}</name><difficult>0</difficult><bndbox>{box}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def coco_content(scenes):
    """`scenes` are by file name. The categories' ids are 10, 20 and 30."""
    images, annotations = [], []
    for id, (name, (image, objects)) in enumerate(scenes.items(), start=1):
        images.append({"id": id, "file_name": name, "width": image.width, "height": image.height})
        for label, x1, y1, x2, y2 in objects:
            entry = {"id": len(annotations) + 1, "image_id": id, "category_id": 10 * (label + 1), "iscrowd": 0}
            annotations.append(entry | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)})
    categories = [{"id": 10 * (label + 1), "name": name} for label, name in enumerate(CLASSES)]
    return {"images": images, "annotations": annotations, "categories": categories}


def yolo_folder(root, counts, size=(96, 64)):
    seed = 0
    for split, count in counts.items():
        for seed in range(seed, seed + count):  # noqa: B020
            image, objects = scene(seed, size)
            write(root / "images" / split / f"{seed}.png", image)
            write(root / "labels" / split / f"{seed}.txt", yolo_text(image, objects))
        seed += 1
    write(root / "data.yaml", {"names": CLASSES, **{split: f"images/{split}" for split in counts}})
    return root
