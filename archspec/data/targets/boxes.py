"""Detection's targets: each image's annotation, checked against that image and turned into `Boxes`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy
from PIL import Image

from archspec.data.arrays import Array
from archspec.data.boxes import Boxes, draw_boxes
from archspec.data.catalogue import Catalogue
from archspec.data.readers.boxes.annotation import Annotation, Object
from archspec.data.readers.boxes.datasets import table_annotation
from archspec.data.source import SampleSource
from archspec.data.targets.base import ReadTargets, TargetJob, Targets
from archspec.diagnostics import ArchspecError, argument, quoted, suggest
from archspec.recipe import Recipe

# Tools round coordinates, and VOC counts from 1. So a box may overhang by this share of a side, or by a pixel.
_OVERHANG = 0.01


class _Turn(NamedTuple):
    """The steps, in this order, that turn a stored image upright."""

    swaps: bool = False  # Its two axes.
    mirrors_x: bool = False
    mirrors_y: bool = False


# By EXIF orientation.
_TURNS = {
    2: _Turn(mirrors_x=True),
    3: _Turn(mirrors_x=True, mirrors_y=True),
    4: _Turn(mirrors_y=True),
    5: _Turn(swaps=True),
    6: _Turn(swaps=True, mirrors_x=True),
    7: _Turn(swaps=True, mirrors_x=True, mirrors_y=True),
    8: _Turn(swaps=True, mirrors_y=True),
}


class _Image(NamedTuple):
    name: str
    size: tuple[int, int]  # Its height and width when it is upright.
    turn: _Turn

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.turn.swaps else self.size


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
        image = _Image(images.source.name(row), (height, width), _TURNS.get(int(images.orientations[row]), _Turn()))
        boxes.append(_boxes_of(annotation, image, numbers, recipe.target_orientation))
    # Workers get the targets, and have no use for the annotations.
    return BoxTargets(source if source.fetcher else SampleSource(range(len(boxes)), source.place), boxes)


def _annotations(source: SampleSource, names: list[str]) -> list[Annotation]:
    if source.fetcher is None:
        return list(source)
    return [table_annotation(table, names, source.name(row)) for row, table in enumerate(source)]


def _boxes_of(annotation: Annotation, image: _Image, numbers: Mapping[str, int], orientation: str) -> Boxes:
    """Boxes are for the image as viewers show it, unless the recipe or the size in their file says otherwise."""
    objects = annotation.objects
    if objects and annotation.size not in (None, image.size, image.stored_size):
        stated, own = (_size_text(size) for size in (annotation.size or (), image.size))
        raise ArchspecError(f"{objects[0].place()} is for an image of {stated} pixels, and {image.name} has {own}")
    states_stored_size = annotation.size == image.stored_size != image.size
    if orientation == "stored" or (orientation == "auto" and states_stored_size):
        corners = _turned(_checked_corners(annotation, image, image.stored_size), image)
    else:
        corners = _checked_corners(annotation, image, image.size)
    box_areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    return Boxes(
        corners,
        numpy.array([numbers[each.label] for each in objects], numpy.int64),
        numpy.array([each.crowd for each in objects], bool),
        numpy.array([each.area or area for each, area in zip(objects, box_areas, strict=True)], numpy.float64),
        image.size,
    )


def _checked_corners(annotation: Annotation, image: _Image, size: tuple[int, int]) -> Array:
    """Give them in pixels, cut to an image of that height and width."""
    sides = numpy.array(size[::-1] * 2)
    corners = numpy.array([each.corners for each in annotation.objects], numpy.float64).reshape(-1, 4)
    if annotation.relative:
        corners *= sides
    slack = numpy.maximum(1, _OVERHANG * sides)
    is_inside = ((corners >= -slack) & (corners <= sides + slack)).all(1)
    is_ordered = (corners[:, 2:] >= corners[:, :2]).all(1)
    if (is_inside & is_ordered).all():
        return numpy.asarray(corners.clip(0, sides))

    row = int(numpy.argmin(is_inside & is_ordered))
    box = "{}: the box from ({:.6g}, {:.6g}) to ({:.6g}, {:.6g})".format(annotation.objects[row].place(), *corners[row])
    if is_inside[row]:
        raise ArchspecError(f"{box} has a negative width or height")
    hint = ""
    if annotation.relative:
        hint = "; YOLO's coordinates run from 0 to 1"
    elif image.turn.swaps:
        other = "stored" if size == image.size else "upright"
        hint = f"; it has an EXIF rotation, so try {argument('target_orientation', other)}"
    raise ArchspecError(f"{box} is outside {image.name}, of {_size_text(size)} pixels{hint}")


def _turned(corners: Array, image: _Image) -> Array:
    """From the stored image to the upright one."""
    height, width = image.size
    if image.turn.swaps:
        corners = corners[:, [1, 0, 3, 2]]
    if image.turn.mirrors_x:
        corners[:, [0, 2]] = width - corners[:, [2, 0]]
    if image.turn.mirrors_y:
        corners[:, [1, 3]] = height - corners[:, [3, 1]]
    return corners


def _size_text(size: Sequence[int]) -> str:
    return "x".join(map(str, reversed(size)))
