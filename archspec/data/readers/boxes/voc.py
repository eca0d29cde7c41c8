"""Pascal VOC XML, as the VOC data sets, Roboflow, CVAT and LabelImg lay it out."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from archspec.data.readers.boxes.annotation import (
    AnnotatedImages,
    Annotation,
    Corners,
    Object,
    at_line,
    polygon_corners,
    read_lines,
)
from archspec.data.readers.boxes.files import Files
from archspec.diagnostics import ArchspecError, quoted

_CLASS_LISTS = ("labelmap.txt", "classes.txt", "labels.txt", "predefined_classes.txt")


def voc_files(files: Files) -> list[Path]:
    def is_annotation(path: Path) -> bool:
        with path.open("rb") as stream:
            start = stream.read(512)
        return b"<annotation>" in start or b"<annotation " in start

    return [path for path in files.with_suffix(".xml") if is_annotation(path)]


def read_voc(paths: Sequence[Path], files: Files) -> AnnotatedImages:
    """An image beside annotated ones that has no file of its own has no objects, as LabelImg writes none for it."""
    annotations = {}
    for path in paths:
        root = _parse(path)
        # The `filename` in it is often stale, so the file's own name counts.
        suffix = PurePosixPath(root.findtext("filename", "").strip()).suffix or ".jpg"
        name = "/".join([*path.relative_to(files.root).parts[1:-1], path.stem + suffix])
        annotations[files.image_named(name, path, any_suffix=True)] = _annotation(root, path)
    objects = [each for annotation in annotations.values() for each in annotation.objects]
    found = AnnotatedImages(_class_names(files, objects))

    listed, folders = _listed_splits(files), {image.parent for image in annotations}
    for image in (image for image in files.images if image.parent in folders):
        if not listed:
            found.add(files.split(image.parent), image, annotations.get(image, Annotation()))
        elif image.stem in listed:
            found.add(listed[image.stem], image, annotations.get(image, Annotation()))
    if left := len(annotations.keys() - {image for images in found.splits.values() for image in images}):
        found.notes.append(f"left out {left} annotated images that no list in ImageSets/Main has")
    return found


def _class_names(files: Files, objects: Sequence[Object]) -> list[str]:
    """From a list of classes, or else those that occur. CVAT's lines are `name:colour:parts:actions`."""
    used = {each.label for each in objects}
    path = next((path for path in files.with_suffix(".txt") if path.name in _CLASS_LISTS), None)
    if path is None:
        return sorted(used)
    names = [line for line in read_lines(path) if not line.startswith("#")]
    if path.name == "labelmap.txt":
        names = [line.rsplit(":", 3)[0] for line in names]
    if unknown := next((each for each in objects if each.label not in names), None):
        raise ArchspecError(f"{unknown.place()}: unknown class {quoted(unknown.label)}: {path} does not list it")
    return [name for name in names if name in used or name.strip("_") != "background"]


def _listed_splits(files: Files) -> dict[str, str | None]:
    """The split of each image's stem, from ImageSets/Main. Of `trainval`, what `val` does not list is for training."""
    lists = {path.stem.lower(): path for path in files.with_suffix(".txt") if path.parent.name == "Main"}
    splits: dict[str, str | None] = {}
    for name in sorted(lists, key=lambda name: name != "trainval"):
        if "_" not in name:  # A list such as `cat_train` marks the images of one class.
            split = "train" if name == "trainval" else files.split(lists[name].with_suffix(""))
            splits |= {PurePosixPath(line.strip('"')).name: split for line in read_lines(lists[name])}
    return splits


def _parse(path: Path) -> Element:
    """Each element gets its line as an attribute."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    parser.StartElementHandler = lambda tag, _: builder.start(tag, {"line": str(parser.CurrentLineNumber)})
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, ValueError) as failure:
        raise ArchspecError(f"{path}:{parser.ErrorLineNumber}: this is not XML: {failure}") from None
    return builder.close()


def _annotation(root: Element, path: Path) -> Annotation:
    objects = []
    for element in root.findall("object"):
        place = at_line(path, int(element.attrib["line"]))
        label = element.findtext("name", "").strip()
        try:
            corners = _corners(element)
        except ValueError:
            raise ArchspecError(f"{place()}: an object needs a `bndbox` of xmin, ymin, xmax and ymax") from None
        if not label:
            raise ArchspecError(f"{place()}: an object needs a `name`")
        is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        objects.append(Object(corners, label, place, is_difficult))
    sides = [root.findtext(f"size/{side}", "").strip() for side in ("height", "width")]
    has_size = all(side.isdecimal() and int(side) for side in sides)
    return Annotation(objects, size=(int(sides[0]), int(sides[1])) if has_size else None)


def _corners(element: Element) -> Corners:
    if element.find("bndbox") is None:
        return polygon_corners(
            [float(each.text or "") for each in element.findall("polygon//*") if each.tag[0] in "xy"]
        )
    left, top, right, bottom = (
        float(element.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")
    )
    return left, top, right, bottom
