"""COCO JSON, as the COCO data set, Roboflow, CVAT and Label Studio lay it out."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from archspec.data.readers.boxes.annotation import AnnotatedImages, Annotation, Object, polygon_corners, read_text
from archspec.data.readers.boxes.files import Files
from archspec.diagnostics import ArchspecError, quoted

_KEYS = (b'"images"', b'"annotations"', b'"categories"')
_WITHOUT_OBJECTS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def coco_files(files: Files) -> list[Path]:
    candidates = [path for path in files.with_suffix(".json") if not path.name.startswith(_WITHOUT_OBJECTS)]
    return [path for path in candidates if is_coco(path)]


def is_coco(path: Path) -> bool:
    content = path.read_bytes()
    return all(key in content for key in _KEYS)


def read_coco(paths: Sequence[Path], files: Files, in_splits: bool = True) -> AnnotatedImages:
    """Classes are known by name, since each file numbers them in its own way."""
    found, classes = AnnotatedImages(()), dict[str, None]()
    for path in paths:
        try:
            content = json.loads(read_text(path))
            names = _class_names(content)
            objects = _objects_by_image(content, names, path)
            split = files.split(path.with_suffix("")) if in_splits else None
            for image in content["images"]:
                file = files.image_named(image["file_name"], path)
                if file in found.splits.get(split, ()):
                    raise ArchspecError(f"{path} annotates {file} a second time; name the one JSON file to read")
                size = (int(image["height"]), int(image["width"])) if image.get("width") else None
                found.add(split, file, Annotation(objects[image["id"]], size=size))
        except json.JSONDecodeError as failure:
            raise ArchspecError(f"{path}:{failure.lineno}: this is not JSON: {failure.msg}") from None
        except (LookupError, TypeError, ValueError, AttributeError) as failure:
            reason = f"an entry lacks {failure}" if isinstance(failure, KeyError) else "an entry has a wrong type"
            raise ArchspecError(f"{path} is not in COCO's format: {reason}") from None
        classes |= dict.fromkeys(names.values())
    found.classes = list(classes)
    return found


def _class_names(content: Mapping[str, Any]) -> dict[object, str]:
    """By category id. Roboflow adds a category without objects above all others, which is no class."""
    used = {entry.get("category_id") for entry in content["annotations"]}
    categories = sorted(content["categories"], key=lambda category: category["id"])
    first, others = categories[:1], categories[1:]
    if others and first[0]["id"] not in used and all(each.get("supercategory") == first[0]["name"] for each in others):
        categories = others
    return {category["id"]: str(category["name"]) for category in categories}


def _objects_by_image(
    content: Mapping[str, Any], names: Mapping[object, str], path: Path
) -> dict[object, list[Object]]:
    objects, images = defaultdict(list), {image["id"] for image in content["images"]}
    for index, entry in enumerate(content["annotations"]):
        place = partial(_place, path, index)
        if entry["category_id"] not in names:
            raise ArchspecError(
                f"{place()}: unknown class {quoted(str(entry['category_id']))}: no category has that id"
            )
        if entry["image_id"] not in images:
            raise ArchspecError(f"{place()}: no image has the id {quoted(str(entry['image_id']))}")
        objects[entry["image_id"]].append(coco_object(entry, names[entry["category_id"]], place))
    return objects


def coco_object(entry: Mapping[str, Any], label: str, place: Callable[[], str]) -> Object:
    """From its `bbox`, or else from its polygons."""
    outline = entry.get("segmentation")
    if len(box := entry.get("bbox") or ()) == 4:
        left, top, width, height = map(float, box)
        corners = (left, top, left + width, top + height)
    elif not box and outline and isinstance(outline, list):
        corners = polygon_corners([float(value) for polygon in outline for value in polygon])
    else:
        raise ArchspecError(f"{place()}: an annotation needs a `bbox` of x, y, width and height, or polygons")
    return Object(corners, label, place, bool(entry.get("iscrowd")), entry.get("area") or None)


def _place(path: Path, index: int) -> str:
    """The line at which an annotation starts, and its number for a file that has only one line."""
    text, decoder = read_text(path), json.JSONDecoder()
    start = position = [*re.finditer(r'"annotations"\s*:\s*\[', text)][-1].end()
    for _ in range(index + 1):
        gap = _BETWEEN_ITEMS.match(text, position)
        start = gap.end() if gap else position
        _, position = decoder.raw_decode(text, start)
    line = text.count("\n", 0, start) + 1
    return f"{path}:{line} (annotations[{index}])"
