"""Folds a U-Net's levels, or a row of cells, into loops. They differ in their widths and in the skips that they read.

    - {name: enc1, block: 32}
    - max_pool: 2                     - name: down
    - {name: enc2, block: 64}    ->     for: {width: [32, 64]}
    - max_pool: 2                       layers: [{name: enc, block: $width}, max_pool: 2]

A later `from: enc2` then becomes `from: down.1.enc`.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from archspec.importers.recovery.fields import in_terms_of_channels, param_word
from archspec.importers.recovery.loops import Body, is_steady, repetitions
from archspec.importers.recovery.names import legal_name
from archspec.importers.recovery.tree import Pass, SpecLayer, Value, walk
from archspec.importers.trace import TracedOp
from archspec.ops.windows import Sliding

_LONGEST_LEVEL = 8
_MOST_LISTS = 4

Twins = tuple[SpecLayer, ...]  # The layers that stand at one place of each level.


def area(step: TracedOp) -> int:
    return math.prod(step.shape[1:])


def _enlarges(step: TracedOp) -> bool:
    """Tells whether a step makes a map larger, as a decoder does. To spread one value over a map is not that."""
    resizes = step.op is not None and step.op.key in ("upsample", "conv_transpose")
    return resizes and 1 < area(step.inputs[0]) < area(step)


def _shrinks(step: TracedOp) -> bool:
    return isinstance(step.op, Sliding) and 2 * area(step) < area(step.inputs[0])


def is_u_shaped(steps: Sequence[TracedOp]) -> bool:
    """Tells whether maps shrink, and are then enlarged at least twice without shrinking in between."""
    enlargements: dict[TracedOp, int] = {}  # The most on any path to each step.
    for step in steps:
        count = max((enlargements[source] for source in step.value_inputs), default=0)
        if count > 0 and _shrinks(step):
            return False
        enlargements[step] = count + 1 if _enlarges(step) else count
    return max(enlargements.values()) > 1 and any(map(_shrinks, steps))


def holds_level(steps: Collection[TracedOp]) -> bool:
    """Tells whether a module of a U-shaped network goes down and up again."""
    return any(map(_shrinks, steps)) and any(map(_enlarges, steps))


@dataclass
class _Differences:
    """What differs between some levels, by the layer of the first level and its field."""

    numbers: dict[tuple[SpecLayer, str], tuple[Value, ...]]
    skips: dict[tuple[SpecLayer, str], Twins]  # The targets of references that lead out of the levels.

    @property
    def list_count(self) -> int:
        return len({*self.numbers.values(), *self.skips.values()})


class _Option(NamedTuple):
    start: int
    levels: list[Body]
    differences: _Differences

    @property
    def places(self) -> range:
        return range(self.start, self.start + len(self.levels) * len(self.levels[0]))

    @property
    def rank(self) -> tuple[int, ...]:
        """The lowest is best: copies of one layer, then the most lines saved, then a start at a bundle."""
        size = len(self.levels[0])
        are_copies = size == 1 and self.differences.list_count == 0
        lines_saved = len(self.places) - size
        # A way up starts as late as it can, at its skip, and a way down as early.
        position = -self.start if self.differences.skips else self.start
        return not are_copies, -lines_saved, self.levels[0][0].key != "bundle", position


def fold_levels(layers: list[SpecLayer], u_shaped: bool) -> list[SpecLayer]:
    """`layers` is the network's own list, with its references and names."""
    has_cells = any(layer.key == "bundle" and not layer.structure for layer in layers)
    if not u_shaped and not has_cells:
        return layers
    chosen: list[_Option] = []
    # A layer whose weights another one reuses stays outside the loops, where its name is known.
    reused = {layer.references.get("reuse") for layer in walk(layers)}
    covered = {place for place, layer in enumerate(layers) if reused.intersection(walk([layer]))}
    for option in sorted(_options(layers), key=lambda option: option.rank):
        if covered.isdisjoint(option.places):
            chosen.append(option)
            covered.update(option.places)

    folder = _LevelFolder({layer.name for layer in walk(layers)}, u_shaped)
    result: list[SpecLayer] = []
    done = 0
    for option in sorted(chosen, key=lambda option: option.start):
        result += [*layers[done : option.start], folder.loop(option.levels, option.differences)]
        done = option.places.stop
    return result + layers[done:]


def _options(layers: list[SpecLayer]) -> list[_Option]:
    options = []
    for start in range(len(layers)):
        for size in range(1, _LONGEST_LEVEL + 1):
            levels = repetitions(layers, start, size, lambda levels, level: _differences([*levels, level]) is not None)
            if len(levels) > 1 and size * len(levels) > 3 and (differences := _differences(levels)):
                options.append(_Option(start, levels, differences))
    return options


def _twins(levels: list[Body]) -> list[Twins]:
    return list(zip(*map(walk, levels), strict=True))


def _outline(level: Body) -> list[object]:
    """Gives what two levels must share, which is all but their names, numbers and references that lead outside."""
    places = {layer: place for place, layer in enumerate(walk(level))}
    outline: list[object] = []
    for layer in places:
        targets = {field: places.get(target) for field, target in layer.references.items()}
        outline.append((layer.key, layer.structure, len(layer.passes), len(layer.children), targets))
    return outline


def _differences(levels: list[Body]) -> _Differences | None:
    """Gives None if the levels cannot be one loop."""
    if _outline(levels[-1]) != _outline(levels[0]):
        return None
    inside = set(walk(levels[0]))
    found = _Differences({}, {})
    for twins in _twins(levels):
        first = twins[0]
        if first.key == "head":
            return None
        for field, target in first.references.items():
            targets = tuple(twin.references[field] for twin in twins)
            if target not in inside and len(set(targets)) > 1:
                found.skips[first, field] = targets
        for field in _differing_fields(twins):
            numbers = _one_number_each(twins, field)
            if numbers is None:
                return None
            found.numbers[first, field] = numbers
    # A skip from within the loop would have to name a pass that is still running.
    everything = {layer for level in levels for layer in walk(level)}
    if found.list_count > _MOST_LISTS or any(everything.intersection(targets) for targets in found.skips.values()):
        return None
    return found


def _all_passes(twins: Twins) -> list[Pass]:
    return [one_pass for twin in twins for one_pass in twin.passes]


def _fields(twins: Twins) -> list[str]:
    return list(dict.fromkeys(field for one_pass in _all_passes(twins) for field in one_pass.arguments))


def _differing_fields(twins: Twins) -> list[str]:
    passes = _all_passes(twins)
    differing = []
    for field in _fields(twins):
        if all(field in one_pass.implied for one_pass in passes) or in_terms_of_channels(twins[0].key, field, passes):
            continue
        for same_pass in zip(*(twin.passes for twin in twins), strict=True):
            if not is_steady([one_pass.arguments.get(field) for one_pass in same_pass]):
                differing.append(field)
                break
    return differing


def _one_number_each(twins: Twins, field: str) -> tuple[Value, ...] | None:
    """Gives a field's value in each level, if it is a size that a list can hold."""
    numbers = []
    for twin in twins:
        [number, *others] = {one_pass.arguments.get(field) for one_pass in twin.passes}
        if others or type(number) is not int:
            return None
        numbers.append(number)
    # A level that strides among others that do not is another kind of level.
    return None if field == "stride" else tuple(numbers)


class _LevelFolder:
    """Makes the loops of one network in their order, so that each finds the final names of what it refers to."""

    def __init__(self, taken: set[str], u_shaped: bool) -> None:
        self.taken = taken
        self.u_shaped = u_shaped
        self.backwards: dict[Twins, str] = {}  # For a layer in all passes of a loop, last first, how to refer to it.

    def loop(self, levels: list[Body], differences: _Differences) -> SpecLayer:
        direction = "up" if differences.skips else "down"
        name = legal_name(direction if self.u_shaped else "stage", self.taken)
        self.taken.add(name)
        copies = self._copies(levels)
        variables: dict[tuple[Value, ...], str] = {}
        for (original, field), targets in differences.skips.items():
            text = self.backwards.get(targets) or _variable(variables, tuple(each.name for each in targets), "skip")
            copies[original].references[field] = replace(targets[0], name=text)
        for (original, field), numbers in differences.numbers.items():
            word = "width" if field == "out" else param_word(field)
            text = _variable(variables, numbers, word)
            for one_pass in copies[original].passes:
                one_pass.arguments[field] = text

        # Later layers still point at the originals, which now get the paths of their passes as names.
        for twins in zip(*levels, strict=True):
            inner_name = copies[twins[0]].name
            self.backwards[twins[::-1]] = f"{name}[-1 - $i].{inner_name}"
            for number, twin in enumerate(twins):
                twin.name = f"{name}.{number}.{inner_name}"

        passes = [Pass({word: values[number] for values, word in variables.items()}) for number in range(len(levels))]
        body = [copies[layer] for layer in levels[0]]
        return SpecLayer("layers", levels[0][0].reads, levels[-1][-1].gives, name, passes, body)

    def _copies(self, levels: list[Body]) -> dict[SpecLayer, SpecLayer]:
        """Gives the body of the loop, as a copy of each layer in the first level."""
        all_twins = _twins(levels)
        keys = {twins[0].key for twins in all_twins}
        copies = {twins[0]: self._copy(twins, keys) for twins in all_twins}
        for original, copy in copies.items():
            copy.children = [copies[child] for child in original.children]
            copy.references = {field: copies.get(target, target) for field, target in original.references.items()}
        return copies

    def _copy(self, twins: Twins, keys: set[str]) -> SpecLayer:
        """Gives one layer that stands for its twins, apart from its children, references and listed numbers."""
        names = [twin.name for twin in twins if twin.name]
        name = ""
        if names:
            stem = re.sub(r"_?\d+", "", names[0]) or "layer"
            if stem in keys:
                stem = "skip"  # It was named after its key, only so that something could refer to it.
            name = legal_name(stem, self.taken - set(names))
            self.taken.add(name)
        referenced = any(twin.referenced for twin in twins)
        return replace(twins[0], name=name, passes=_merged_passes(twins), referenced=referenced)


def _merged_passes(twins: Twins) -> list[Pass]:
    """The channels differ between levels, so what follows from them is written out here, and nothing else may."""
    all_passes = _all_passes(twins)
    implied = frozenset.intersection(*(one_pass.implied for one_pass in all_passes))
    merged = []
    for same_pass in zip(*(twin.passes for twin in twins), strict=True):
        arguments: dict[str, Value] = {}
        for field in _fields(twins):
            values = [one_pass.arguments[field] for one_pass in same_pass if field in one_pass.arguments]
            if values:
                arguments[field] = in_terms_of_channels(twins[0].key, field, all_passes) or values[0]
        merged.append(Pass(arguments, implied=implied))
    return merged


def _variable(variables: dict[tuple[Value, ...], str], values: tuple[Value, ...], word: str) -> str:
    """Gives the loop variable that runs through `values`, such as `$width`, and adds it if it is new."""
    if values not in variables:
        variables[values] = legal_name(word, {*variables.values(), "classes"})
    return f"${variables[values]}"
