"""Which format of boxes a file or a folder holds."""

from pathlib import Path

from archspec.data.readers.boxes import coco, voc, yolo
from archspec.data.readers.boxes.annotation import AnnotatedImages
from archspec.data.readers.boxes.files import Files
from archspec.data.readers.layout import FoundSplit, Layout
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError

FORMATS = "YOLO text files with or without a data.yaml, COCO JSON or Pascal VOC XML"


def find_boxes(path: Path) -> Layout | None:
    """Give None if there are no boxes. A folder that has them in several formats is read as the first of `FORMATS`."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return _find_in_folder(Files(path))
    if suffix in (".yaml", ".yml"):
        return _layout(path, yolo.read_described(path), "YOLO")
    if suffix == ".json" and coco.is_coco(path):
        folder = path.absolute().parent
        root = folder.parent if folder.name.lower() == "annotations" else folder
        return _layout(path, coco.read_coco([path.absolute()], Files(root), in_splits=False), "COCO")
    return None


def _find_in_folder(files: Files) -> Layout | None:
    root, descriptions = files.root, yolo.description_files(files)
    if len(descriptions) > 1:
        raise ArchspecError(f"{descriptions[0]} and {descriptions[1]} both describe data; name the one to read")
    if descriptions:
        return _layout(root, yolo.read_described(descriptions[0]), "YOLO")
    if yolo.has_labels(files):
        return _layout(root, yolo.read_folder(files), "YOLO")
    if paths := coco.coco_files(files):
        return _layout(root, coco.read_coco(paths, files), "COCO")
    if paths := voc.voc_files(files):
        return _layout(root, voc.read_voc(paths, files), "Pascal VOC")
    return None


def _layout(path: Path, found: AnnotatedImages, format: str) -> Layout:
    """Images of no named split are for training, unless others are."""
    splits, notes = dict(found.splits), list(found.notes)
    if (loose := splits.pop(None, None)) and "train" in splits:
        notes.append(f"ignored {len(loose):,} images that are in no split, such as {next(iter(loose))}")
    elif loose:
        splits["train"] = loose
    parts = {}
    for split, images in splits.items():
        place = f"the {split} split of {path}"
        if split == "test" and len(splits) > 1 and not any(each.objects for each in images.values()):
            notes.append("the test images have no labels, so they are left out")
        else:
            parts[str(split)] = FoundSplit(
                [SampleSource.of_files(images, place)], SampleSource(list(images.values()), place)
            )
    return Layout(parts, list(found.classes), "detection", f"it has boxes in {format}'s format", tuple(notes))
