"""Which task the targets and the network's output leave no doubt about. Where they leave any, the user is asked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from archspec.data.arrays import Array, is_whole
from archspec.data.decoding import decode
from archspec.data.names import CLASS_WORDS, TARGET_WORDS, words
from archspec.data.problems import naming
from archspec.data.readers.layout import Layout, Wanted
from archspec.data.source import SampleSource
from archspec.data.targets.labels import are_flags, as_table, is_one_hot
from archspec.data.targets.mask_files import MaskReading, decode_mask
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape, show_shape
from archspec.recipe import TaskName

DENSE_TASKS = ("segmentation", "restoration")

_SAY_WHICH = "set the recipe's `task`"
_FEW_CLASSES = 20
_LOW_LABEL = 50  # Classes that were picked from a larger set, such as 3, 7 and 40, stay below it.
_MANY_MASK_VALUES = 64


class Choice(NamedTuple):
    task: TaskName
    reason: str


def choose_task(name: str, sources: Sequence[SampleSource], layout: Layout, wanted: Wanted) -> Choice:
    """`sources` are each split's targets in the data set of that `name`."""
    if layout.task == "detection":
        return Choice(layout.task, layout.reason)
    known = None
    if wanted.task:
        known = Choice(wanted.task, "as the recipe says")
    elif layout.task:
        known = Choice(layout.task, layout.reason)
    have_positions = _have_positions(sources[0], wanted)
    if known is None:
        return _dense_task(sources[0], wanted) if have_positions else _flat_task(sources, layout, wanted)
    if have_positions != (known.task in DENSE_TASKS):
        kind = "a mask or an image" if have_positions else "a label or numbers"
        raise ArchspecError(f"{name} gives {kind} for each sample, which is not what {known.task} needs")
    return known


def _have_positions(source: SampleSource, wanted: Wanted) -> bool:
    """Whether the targets are masks, images or signals, and not labels or numbers."""
    first = source[0]
    if not isinstance(first, numpy.ndarray | numpy.generic):
        return True
    wants_positions = wanted.task in DENSE_TASKS if wanted.task else wanted.gives_map
    if first.size > 1 and wants_positions:
        return True
    if first.squeeze().ndim > 1 and not wanted.task:
        raise ArchspecError(
            f"{source.place} has targets of {show_shape(first.shape)}, "
            f"and the network gives {show_shape(wanted.output or ())}"
        )
    return False


def _flat_task(sources: Sequence[SampleSource], layout: Layout, wanted: Wanted) -> Choice:
    tables = [as_table(source) for source in sources]
    if tables[0].dtype.kind not in "biuf":
        return Choice("classification", "each target is a name")
    if not all(map(is_whole, tables)):
        return Choice("regression", "the targets are numbers with fractions")
    if tables[0].shape[1] > 1:
        if not all(map(are_flags, tables)):
            return Choice("regression", "each target is several numbers")
        if all(map(is_one_hot, tables)) and not wanted.ends_in_sigmoid:
            return Choice("classification", "each target is a one-hot row")
        return Choice("multilabel", "each target is a row of 0 and 1")

    values = numpy.unique(numpy.concatenate(tables))
    outputs = math.prod(wanted.output or ())
    if outputs == 1 and len(values) > 2:
        return Choice("regression", "the network gives one number, and the targets have more than two values")
    is_explained = len(values) == outputs or bool(layout.names)
    are_too_many = len(values) > max(outputs, _FEW_CLASSES, sum(map(len, tables)) // 3)
    if are_too_many or (not is_explained and _could_be_amounts(values, layout.columns)):
        raise ArchspecError(
            f"{sources[0].place} has {len(values):,} whole numbers, which could be classes or amounts; {_SAY_WHICH}"
        )
    return Choice("classification", f"each target is one of {len(values):,} whole numbers")


def _could_be_amounts(values: Array, titles: Sequence[str]) -> bool:
    """Classes count from 0 or 1, or are few and have a title such as `label`, or are few and low."""
    title = set(words(titles[0])) if titles else {"y"}
    names_classes = bool(title & {*CLASS_WORDS, "id"})
    says_nothing = bool(title & {*TARGET_WORDS, "y", "column"})
    are_few = len(values) <= _FEW_CLASSES
    if values[0] in (0, 1) and values[-1] <= 1.25 * len(values):
        return not (are_few or names_classes or says_nothing)
    are_low = len(values) <= 2 or values[-1] < _LOW_LABEL
    return not (are_few and (names_classes or (says_nothing and are_low)))


def _dense_task(source: SampleSource, wanted: Wanted) -> Choice:
    """Masks have few values, and images many."""
    output = wanted.output
    assert output is not None
    codes: set[int] = set()
    for row in source.some_rows(32):
        try:
            with naming(source.place):
                codes.update(numpy.unique(decode_mask(source[row], MaskReading(wanted.rank)).codes).tolist())
        except ArchspecError:  # If it is no image either, reading it as one will say so.
            _refuse_spoilt_masks(source[row], source.place, output[0])
            return Choice("restoration", "the targets have positions, and values that no mask has")
    if output[-1] > wanted.first_input[-1]:
        return Choice("restoration", "the network enlarges its input")
    if len(codes) > max(_MANY_MASK_VALUES, output[0] + 1):
        return Choice("restoration", "the targets have positions, and too many values for masks")
    if len(codes - {255}) > max(2, output[0]) and _is_image_for(source, output):
        raise ArchspecError(f"{source.place} has {len(codes)} values, and could hold masks or images; {_SAY_WHICH}")
    return Choice("segmentation", f"the targets have positions, and only {len(codes)} values")


def _refuse_spoilt_masks(item: object, place: str, channels: int) -> None:
    """Refuse an array that is no mask, but has no more values than there are classes."""
    if not isinstance(item, numpy.ndarray) or channels < 2 or not 1 < len(numpy.unique(item)) <= channels + 1:
        return
    fault = "a few fractions, as masks do after `ToTensor`; give whole numbers"
    if is_whole(item):
        fault = "masks in several channels that are not one-hot; give each position one class"
    raise ArchspecError(f"{place} holds {fault}, or {_SAY_WHICH}") from None


def _is_image_for(source: SampleSource, output: Shape) -> bool:
    if output[0] not in (1, 3):
        return False
    try:
        with naming(source.place):
            decode(source[0], output)
    except ArchspecError:
        return False
    return True
