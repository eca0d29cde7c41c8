"""Detection's targets: each image's annotation, checked against that image and turned into `Boxes`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy
from PIL import Image

from archspec.data.arrays import Array
from archspec.data.boxes import Boxes, draw_boxes
from archspec.data.catalogue import Catalogue
from archspec.data.readers.boxes.annotation import Annotation, Object
from archspec.data.readers.boxes.datasets import table_annotation
from archspec.data.source import SampleSource
from archspec.data.targets.base import ReadTargets, TargetJob, Targets
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.recipe import Recipe

# Tools round coordinates, and VOC counts from 1. So a box may overhang by this share of a side, or by a pixel.
_OVERHANG = 0.01
# For each EXIF orientation, what turns the stored image upright: whether its axes swap, then x and y are mirrored.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True, eq=False)
class BoxTargets(Targets):
    boxes: Sequence[Boxes]

    def fingerprint_values(self, rows: Array) -> Array:
        every = Boxes.joined([self.boxes[row] for row in rows])
        counts = [len(self.boxes[row]) for row in rows]
        return numpy.concatenate([counts, every.corners.ravel(), every.labels, every.crowd])

    def counts(self, rows: Array, classes: int) -> Array:
        every = Boxes.joined([self.boxes[row] for row in rows])
        return numpy.bincount(every.labels[~every.crowd], minlength=classes)

    def relabelled(self, indexes: Array, classes: int) -> "BoxTargets":
        return BoxTargets(self.source, [dataclasses.replace(each, labels=indexes[each.labels]) for each in self.boxes])

    def draw(self, tile: Image.Image, target: Boxes, classes: Sequence[str], scale: float) -> str:
        names = [classes[label] for label in target.labels]
        captions = [f"{name} (ignored)" if crowd else name for name, crowd in zip(names, target.crowd, strict=True)]
        draw_boxes(tile, target.corners * scale, target.labels.tolist(), captions)
        return "1 object" if len(target) == 1 else f"{len(target) or 'no'} objects"


def read_boxes(job: TargetJob) -> ReadTargets:
    """Data that is scored gets the classes of the weights, by name, or by number if either side has no names."""
    annotations = [_annotations(source, list(job.layout.names)) for source in job.sources]
    objects = [each for split in annotations for annotation in split for each in annotation.objects]
    if not objects and not job.wanted.classes:
        raise ArchspecError(f"{job.sources[0].place} has no boxes")
    own = list(job.layout.names) or _numbered_classes(objects)
    classes = list(job.wanted.classes) or own
    by_number = not set(own) <= set(classes) and (_are_numbers(own) or _are_numbers(classes))
    numbers = _class_numbers(objects, own[: len(classes)] if by_number else classes)
    splits = [
        _split_targets(source, split, inputs[0], numbers, job.recipe)
        for source, split, inputs in zip(job.sources, annotations, job.inputs, strict=True)
    ]
    notes = ("the data or the weights do not name their classes, so they are matched by number",) if by_number else ()
    return ReadTargets(splits, tuple(classes), notes=notes)


def _numbered_classes(objects: Sequence[Object]) -> list[str]:
    return list(map(str, range(1 + max((int(each.label) for each in objects), default=0))))


def _are_numbers(names: Sequence[str]) -> bool:
    return all(map(str.isdecimal, names))


def _class_numbers(objects: Sequence[Object], names: Sequence[str]) -> dict[str, int]:
    numbers = {name: number for number, name in enumerate(names)}
    for each in objects:
        if each.label not in numbers:
            hint = suggest(each.label, names, "classes of the weights")
            raise ArchspecError(f"{each.place()}: unknown class {quoted(each.label)}; {hint}")
    return numbers


def _split_targets(
    source: SampleSource,
    annotations: Sequence[Annotation],
    images: Catalogue,
    numbers: Mapping[str, int],
    recipe: Recipe,
) -> BoxTargets:
    boxes = []
    for row, annotation in enumerate(annotations):
        height, width = images.sizes[row].tolist()
        turn = _turn(annotation, (height, width), int(images.orientations[row]), recipe.target_orientation)
        boxes.append(_checked(annotation, (height, width), turn, numbers, images.source.name(row)))
    # Workers get the targets, and have no use for the annotations.
    return BoxTargets(source if source.fetcher else SampleSource(range(len(boxes)), source.place), boxes)


def _annotations(source: SampleSource, names: list[str]) -> list[Annotation]:
    if source.fetcher is None:
        return list(source)
    return [table_annotation(table, names, source.name(row)) for row, table in enumerate(source)]


def _turn(annotation: Annotation, size: tuple[int, int], orientation: int, choice: str) -> tuple[bool, bool, bool]:
    """Boxes are for the image as viewers show it, unless the recipe or the size in their file says otherwise."""
    turn = _TURNS.get(orientation)
    states_stored_size = size[0] != size[1] and annotation.size == size[::-1]
    if turn and (choice == "stored" or (choice == "auto" and turn[0] and states_stored_size)):
        return turn
    return False, False, False


def _checked(
    annotation: Annotation, size: tuple[int, int], turn: tuple[bool, bool, bool], numbers: Mapping[str, int], image: str
) -> Boxes:
    """In the pixels of the upright image, which has that `size`."""
    objects, (swaps, mirrors_x, mirrors_y) = annotation.objects, turn
    height, width = size[::-1] if swaps else size
    if objects and annotation.size and sorted(annotation.size) != sorted(size):
        stated = f"{annotation.size[1]}x{annotation.size[0]}"
        raise ArchspecError(
            f"{objects[0].place()} is for an image of {stated} pixels, and {image} has {width}x{height}"
        )
    sides = numpy.array([width, height, width, height])
    corners = numpy.array([each.corners for each in objects], numpy.float64).reshape(-1, 4)
    if annotation.relative:
        corners *= sides
    slack = numpy.maximum(1, _OVERHANG * sides)
    is_inside = ((corners >= -slack) & (corners <= sides + slack)).all(1)
    is_ordered = (corners[:, 2:] >= corners[:, :2]).all(1)
    for row in numpy.flatnonzero(~(is_inside & is_ordered))[:1]:
        raise _misplaced(
            objects[row], corners[row], is_inside[row], annotation.relative, f"{image}, of {width}x{height}"
        )
    corners = corners.clip(0, sides)

    if swaps:
        corners = corners[:, [1, 0, 3, 2]]
    if mirrors_x:
        corners[:, [0, 2]] = size[1] - corners[:, [2, 0]]
    if mirrors_y:
        corners[:, [1, 3]] = size[0] - corners[:, [3, 1]]
    box_areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    return Boxes(
        corners,
        numpy.array([numbers[each.label] for each in objects], numpy.int64),
        numpy.array([each.crowd for each in objects], bool),
        numpy.array([each.area or area for each, area in zip(objects, box_areas, strict=True)], numpy.float64),
        size,
    )


def _misplaced(box: Object, corners: Array, is_inside: bool, relative: bool, image: str) -> ArchspecError:
    span = "the box from ({:.6g}, {:.6g}) to ({:.6g}, {:.6g})".format(*corners)
    if is_inside:
        return ArchspecError(f"{box.place()}: {span} has a negative width or height")
    hint = "; YOLO's coordinates run from 0 to 1" if relative else ""
    return ArchspecError(f"{box.place()}: {span} is outside {image} pixels{hint}")
