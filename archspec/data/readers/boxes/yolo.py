"""YOLO folders, with or without a `data.yaml`, as Ultralytics, Roboflow, CVAT and LabelImg lay them out.

An image's labels are in a text file of its name, beside it or under `labels` in place of `images`. Each line is a
class's number and a box's centre, width and height, or a polygon's points, all as shares of the image's sides.
"""

import codecs
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from archspec.data.names import split_named
from archspec.data.readers.boxes.annotation import (
    AnnotatedImages,
    Annotation,
    Object,
    at_line,
    polygon_corners,
    read_lines,
    read_text,
)
from archspec.data.readers.boxes.files import Files
from archspec.diagnostics import ArchspecError, quoted

_CLASS_LISTS = ("classes.txt", "_darknet.labels", "labels.txt")
_NUMBER = re.compile(rb"[-+\d.,e\0]+")  # Loosely, so that a damaged line gets an error of its own.
_IMAGE_FOLDERS = ("images", "jpegimages")
_MOST_CLASSES = 100_000  # Where no file lists them.


def description_files(files: Files) -> list[Path]:
    """The YAML files at the top that list classes, or only `data.yaml` if it is one of them."""
    paths = [path for path in files.with_suffix(".yaml", ".yml") if path.parent == files.root]
    paths = [path for path in paths if _describes_data(_read_description(path))]
    return [path for path in paths if path.stem == "data"] or paths


def _describes_data(content: Mapping[str, Any]) -> bool:
    """A model's YAML has an `nc` too."""
    return "names" in content or ("nc" in content and "train" in content)


def has_labels(files: Files) -> bool:
    """Whether the first label file that is not empty starts like one."""
    texts = {path.stem: path for path in files.with_suffix(".txt")}
    paths = (texts[image.stem] for image in files.images if image.stem in texts) if texts else ()
    first = next((words for path in paths if (words := path.read_bytes().removeprefix(codecs.BOM_UTF8).split())), [])
    return len(first) >= 5 and all(_NUMBER.fullmatch(word) for word in first[1:5])


def read_described(path: Path) -> AnnotatedImages:
    description = _read_description(path)
    folders = [path.parent / str(description.get("path") or "."), path.parent]
    splits: dict[str | None, list[Path]] = {}
    notes = []
    for key in ("train", "val", "valid", "validation", "test"):
        entries = description.get(key) or []
        entries = entries if isinstance(entries, list) else [entries]
        places = [_locate(str(entry), folders) for entry in entries]
        if None in places and key == "train":
            raise ArchspecError(f"{path} gives {quoted(str(description[key]))} for `{key}`, which does not exist")
        images = [image for place in places if place for image in _images_in(place, folders)]
        if None in places:  # Roboflow names all three splits, even those that it leaves empty.
            notes.append(f"{path} gives {quoted(str(description[key]))} for `{key}`, which does not exist")
        if images and images in splits.values():
            notes.append(f"`{key}` in {path} repeats another split, so it is left out")
        elif images:
            splits[split_named(key)] = images
    splits = splits or _by_folder(Files(path.parent))
    found = _read_labels(splits, _described_names(description, path), path, "kpt_shape" in description)
    found.notes += notes
    return found


def read_folder(files: Files) -> AnnotatedImages:
    lists = [path for path in files.with_suffix(*_CLASS_LISTS) if path.name in _CLASS_LISTS] + files.with_suffix(
        ".names"
    )
    names = [read_lines(path) for path in lists]
    if other := next((path for path, each in zip(lists, names, strict=True) if each != names[0]), None):
        raise ArchspecError(f"{lists[0]} and {other} list different classes, so a number could mean either")
    return _read_labels(_by_folder(files), names[0] if names else None, lists[0] if lists else files.root, False)


def _by_folder(files: Files) -> dict[str | None, list[Path]]:
    """Masks, plots and the like are left out: they are neither under `images` nor in a folder with labels."""
    labelled = {image.parent for image in files.images if any(path.is_file() for path in _label_paths(image))}
    splits: dict[str | None, list[Path]] = {}
    for image in files.images:
        folders = image.parent.relative_to(files.root).parts
        if image.parent in labelled or not labelled or any(name.lower() in _IMAGE_FOLDERS for name in folders):
            splits.setdefault(files.split(image.parent), []).append(image)
    return splits


def _read_description(path: Path) -> dict[str, Any]:
    """All values are read as text, so that a class called `no` or `01` stays that."""
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as failure:
        mark = failure.problem_mark if isinstance(failure, yaml.MarkedYAMLError) else None
        raise ArchspecError(f"{path}:{mark.line + 1 if mark else 1}: this is not YAML") from None
    entries = content.items() if isinstance(content, dict) else ()
    return {key.lower(): value for key, value in entries if value not in ("null", "~", "")}


def _described_names(description: Mapping[str, Any], path: Path) -> list[str]:
    names, count = description.get("names"), str(description.get("nc", ""))
    if names is None and count.isdecimal():
        return [str(number) for number in range(min(int(count), _MOST_CLASSES))]
    if isinstance(names, dict) and names.keys() == set(map(str, range(len(names)))):
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ArchspecError(f"`names` in {path} must be a list, or a mapping from 0, 1, 2 and so on")
    if count and count != str(len(names)):
        raise ArchspecError(f"{path} has {len(names)} `names`, but says `nc: {count}`")
    if twice := next((name for index, name in enumerate(names) if name in names[:index]), None):
        raise ArchspecError(f"{path} has two classes called {quoted(twice)}")
    return names


def _locate(entry: str, folders: Sequence[Path]) -> Path | None:
    """A path as it is written, or else its end. Tools write `../train/images`, `data/...` or their own folders."""
    parts = PurePosixPath(entry.replace("\\", "/")).parts
    endings = [parts, *(parts[start:] for start in range(1, len(parts) - 1))]
    if parts[:1] == ("..",):  # Roboflow means the folder inside, even if a neighbour has that name.
        endings.insert(0, parts[1:])
    candidates = (folder.joinpath(*ending) for ending in endings for folder in folders)
    return next((candidate for candidate in candidates if candidate.exists()), None)


def _images_in(place: Path, folders: Sequence[Path]) -> list[Path]:
    """Those in a folder, or those that a text file lists."""
    if place.is_dir():
        return Files(place).images
    images = []
    for line in read_lines(place):
        if (image := _locate(line, [place.parent, *folders])) is None:
            raise ArchspecError(f"{place} lists {quoted(line)}, which does not exist")
        images.append(image)
    return images


def _label_paths(image: Path) -> list[Path]:
    beside = image.with_suffix(".txt")
    parts = list(beside.parts)
    places = [index for index, part in enumerate(parts[:-1]) if part.lower() in _IMAGE_FOLDERS]
    if not places:
        return [beside, image.parent / "labels" / beside.name]
    parts[places[-1]] = "Labels" if parts[places[-1]] == "Images" else "labels"
    return [Path(*parts), beside]


def _read_labels(
    splits: Mapping[str | None, Sequence[Path]], names: Sequence[str] | None, origin: Path, has_keypoints: bool
) -> AnnotatedImages:
    """An image without a label file has no objects. Without `names`, the classes are called by their numbers."""
    found, highest = AnnotatedImages(names or ()), 0
    for split, images in splits.items():
        paths = [next((path for path in _label_paths(image) if path.is_file()), None) for image in images]
        is_needed = split in ("train", "validation") or len(splits) == 1
        if is_needed and not any(paths):
            raise ArchspecError(
                f"{images[0]} and the images with it have no labels, such as {_label_paths(images[0])[0]}"
            )
        for image, path in zip(images, paths, strict=True):
            objects = _read_objects(path, names, origin, has_keypoints) if path else []
            found.add(split, image, Annotation(objects, relative=True))
            highest = highest if names else max([highest, *(int(each.label) for each in objects)])
    found.classes = names or [str(number) for number in range(highest + 1)]
    return found


def _read_objects(path: Path, names: Sequence[str] | None, origin: Path, has_keypoints: bool) -> list[Object]:
    objects = []
    for line, text in enumerate(read_text(path).splitlines(), start=1):
        if not (words := text.split()):
            continue
        place = at_line(path, line)
        try:
            number, *values = map(float, words[:5] if has_keypoints else words)
        except ValueError:
            number, values = 0, []
        if len(values) == 4:
            x, y, width, height = values
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) >= 6 and len(values) % 2 == 0:
            corners = polygon_corners(values)
        else:
            raise ArchspecError(f"{place()}: a line is a class's number and then x, y, width, height, or a polygon")
        if not (number.is_integer() and 0 <= number < (len(names) if names else _MOST_CLASSES)):
            known = f"{origin} has the classes 0 to {len(names) - 1}" if names else "classes are numbered from 0"
            raise ArchspecError(f"{place()}: unknown class {quoted(words[0])}: {known}")
        objects.append(Object(corners, names[int(number)] if names else str(int(number)), place))
    return objects
