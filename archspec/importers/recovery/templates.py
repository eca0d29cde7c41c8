"""Lays the uses of one module class over each other, so that one block can stand for them all.

    use 1: [conv, relu, conv]
    use 2: [conv, relu, conv, se]   ->   [conv, relu, conv, se (only in use 2)]

A layer that only some uses have is later written with a `when`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from archspec.analysis.alignment import align
from archspec.importers.recovery.fields import STANDARD_BLOCKS
from archspec.importers.recovery.tree import JOINS, SpecLayer, walk
from archspec.ops import OPS

_LONGEST_RESIDUAL = 12  # In a list of up to this many layers, every span is tried as the main branch of a sum.
_NEVER_OPTIONAL = {"bundle", "pick", "rearrange", "attention"}  # What follows these would be hard to read.

# A matched layer scores 1. These smaller scores decide between matches of equally many layers.
_BRANCH_SCORE = 0.1
_EQUAL_ARGUMENT_SCORE = 0.05
_EQUALLY_DEPTHWISE_SCORE = 0.25


@dataclass(frozen=True, eq=False)
class Slot:
    """One layer of a block as it is written, with the layer that stands there in each use that has it."""

    members: dict[SpecLayer, SpecLayer]  # By the module that is the use.
    children: tuple["Slot", ...]

    @classmethod
    def of(cls, layer: SpecLayer, use: SpecLayer) -> "Slot":
        return cls({use: layer}, tuple(cls.of(child, use) for child in layer.children))

    @property
    def layer(self) -> SpecLayer:
        """The first member, whose name and references all share."""
        return next(iter(self.members.values()))

    @property
    def is_referenced(self) -> bool:
        return any(member.referenced for member in self.members.values())

    def walk(self) -> Iterator["Slot"]:
        yield self
        for child in self.children:
            yield from child.walk()


class _Overlay(NamedTuple):
    """Some slots with the layers of a further use laid over them."""

    score: float
    slots: tuple[Slot, ...]


_NO_MATCH = _Overlay(0, ())


def find_templates(uses: Sequence[SpecLayer]) -> list[Slot]:
    """Gives one slot for each block that is needed. Uses that are too unlike get blocks of their own."""
    templates: list[Slot] = []
    # The fullest use comes first, so that the others only lack layers.
    for use in sorted(uses, key=_fullness, reverse=True):
        options = []
        for place, template in enumerate(templates):
            overlay = _overlay_list(template.children, use.children, use)
            merged = Slot(template.members | {use: use}, overlay.slots)
            if _has_distinct_names(merged) and _matches_most(merged, use):
                options.append((overlay.score, place, merged))
        if options:
            _, place, merged = max(options, key=lambda option: option[0])
            templates[place] = merged
        else:
            templates.append(Slot.of(use, use))
    return sorted(templates, key=lambda template: len(template.members), reverse=True)


def _fullness(use: SpecLayer) -> tuple[int, int]:
    layers = list(walk(use.children))
    joins = [layer for layer in layers if layer.key in JOINS]
    return len(joins), len(layers)


def _has_distinct_names(template: Slot) -> bool:
    """Names must differ within each list, and the name of what is referred to within the whole block."""
    _, *slots = template.walk()
    all_names = [slot.layer.name for slot in slots]
    if any(slot.is_referenced and all_names.count(slot.layer.name) > 1 for slot in slots):
        return False
    for parent in template.walk():
        names = [slot.layer.name for slot in parent.children if slot.layer.name]
        if len(set(names)) < len(names):
            return False
    return True


def _matches_most(template: Slot, use: SpecLayer) -> bool:
    """Tells whether a new use shares at least as many layers with the others as it makes optional."""
    matched = 0
    optional = []
    for parent in template.walk():
        if use not in parent.members or len(parent.members) == 1:
            continue
        if parent is not template and parent.layer.key != "branch":
            matched += 1
        others = parent.members.keys() - {use}
        optional += [slot.layer.key for slot in parent.children if slot.members.keys() in ({use}, others)]
    return matched > 0 and matched >= len(optional) and _NEVER_OPTIONAL.isdisjoint(optional)


def _overlay_list(slots: Sequence[Slot], layers: list[SpecLayer], use: SpecLayer) -> _Overlay:
    readings = [layers]
    lacks_sum = any(slot.layer.key == "add" for slot in slots) and not any(layer.key == "add" for layer in layers)
    if lacks_sum and len(layers) <= _LONGEST_RESIDUAL:
        readings += _as_residuals(layers)
    return _best_overlay(slots, readings, use)


def _as_residuals(layers: list[SpecLayer]) -> Iterator[list[SpecLayer]]:
    """Yields the list with each span as the only branch of a sum: a residual block that lacks its shortcut."""
    for start in range(len(layers)):
        for stop in range(start + 1, len(layers) + 1):
            span = layers[start:stop]
            referred_later = [target for layer in walk(layers[stop:]) for target in layer.references.values()]
            if set(span).isdisjoint(referred_later):
                branch = SpecLayer("branch", (), span[-1].gives, children=span)
                residual = SpecLayer("add", span[0].reads, span[-1].gives, children=[branch])
                yield [*layers[:start], residual, *layers[stop:]]


def _branch_orders(join: SpecLayer) -> list[list[SpecLayer]]:
    """Gives a join's branches in each order that means the same. An identity may stand anywhere in a sum."""
    orders = [join.children]
    *others, last = join.children
    if join.key == "add" and not last.children:
        orders += [[*others[:place], last, *others[place:]] for place in range(len(others))]
    return orders


def _best_overlay(slots: Sequence[Slot], readings: list[list[SpecLayer]], use: SpecLayer) -> _Overlay:
    overlays = [_common_subsequence(slots, layers, use) for layers in readings]
    return max(overlays, key=lambda overlay: overlay.score)


def _common_subsequence(slots: Sequence[Slot], layers: Sequence[SpecLayer], use: SpecLayer) -> _Overlay:
    """Matches slots and layers in their order. What is left on either side becomes optional."""
    match = cache(lambda slot, layer: _overlay_layer(slot, layer, use))
    merged: list[Slot] = []
    score = 0.0
    next_slot = next_layer = 0
    for slot_place, layer_place in align(slots, layers, lambda slot, layer: match(slot, layer).score):
        both = match(slots[slot_place], layers[layer_place])
        merged += slots[next_slot:slot_place]
        merged += [Slot.of(layer, use) for layer in layers[next_layer:layer_place]]
        merged += both.slots
        score += both.score
        next_slot, next_layer = slot_place + 1, layer_place + 1
    merged += slots[next_slot:]
    merged += [Slot.of(layer, use) for layer in layers[next_layer:]]
    return _Overlay(score, tuple(merged))


def _overlay_layer(slot: Slot, layer: SpecLayer, use: SpecLayer) -> _Overlay:
    if _outline(slot.layer) != _outline(layer):
        return _NO_MATCH
    if layer.key == "bundle":  # Its members keep their places.
        if len(slot.children) != len(layer.children):
            return _NO_MATCH
        members = [_overlay_layer(*pair, use) for pair in zip(slot.children, layer.children, strict=True)]
        inner = _Overlay(sum(member.score for member in members), tuple(member.slots[0] for member in members))
    elif layer.key in JOINS:
        inner = _best_overlay(slot.children, _branch_orders(layer), use)
    else:
        inner = _overlay_list(slot.children, layer.children, use)
    if layer.key == "dense_block" and len(inner.slots) > 1:
        return _NO_MATCH
    merged = Slot(slot.members | {use: layer}, inner.slots)
    return _Overlay(_likeness(slot.layer, layer) + inner.score, (merged,))


def _likeness(first: SpecLayer, second: SpecLayer) -> float:
    if second.key == "branch":
        return _BRANCH_SCORE
    equal = [name for name, value in second.arguments.items() if name != "out" and first.arguments.get(name) == value]
    score = 1 + len(equal) * _EQUAL_ARGUMENT_SCORE
    if _is_depthwise(first) == _is_depthwise(second):
        score += _EQUALLY_DEPTHWISE_SCORE
    return score


def _is_depthwise(layer: SpecLayer) -> bool:
    return layer.arguments.get("groups") == layer.passes[0].channels


def _outline(layer: SpecLayer) -> object:
    """Gives what two layers must share to be written as one."""
    key = layer.key
    if key == "branch":
        return key
    fields = set(layer.arguments) if key in OPS or key in STANDARD_BLOCKS else None
    if key in OPS and OPS[key].kind == "activation" and not OPS[key].model_fields:
        key = "activation"  # A param `$act` can stand for any of these.
    targets = {field: target.name for field, target in layer.references.items()}
    return key, layer.name, targets, fields, layer.structure
