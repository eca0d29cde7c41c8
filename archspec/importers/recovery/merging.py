"""Lays the uses of one module class over each other, so that one block can stand for them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from archspec.analysis.alignment import align
from archspec.importers.recovery.arguments import STANDARD
from archspec.importers.recovery.tree import JOINS, SpecLayer, walk
from archspec.ops import OPS

_LONGEST_RESIDUAL = 12  # Layers in a list, up to which every span is tried as the main branch of a sum.
_ESSENTIAL = {"bundle", "pick", "rearrange", "attention"}  # What follows these is hard to read if they are optional.


@dataclass(frozen=True, eq=False)
class Slot:
    """One layer of a block as written, with what stands there in each use that has it."""

    members: dict[SpecLayer, SpecLayer]  # By the module that is the use.
    children: tuple["Slot", ...]

    @classmethod
    def of(cls, layer: SpecLayer, use: SpecLayer) -> "Slot":
        return cls({use: layer}, tuple(cls.of(child, use) for child in layer.children))

    @property
    def layer(self) -> SpecLayer:
        """The first member, whose key, name and references all share."""
        return next(iter(self.members.values()))

    def walk(self) -> Iterator["Slot"]:
        yield self
        for child in self.children:
            yield from child.walk()


class _Merged(NamedTuple):
    score: float  # About the number of layers that were matched.
    slots: tuple[Slot, ...]


def templates(uses: Sequence[SpecLayer]) -> list[Slot]:
    """One slot for each block that is needed. Uses that are too unlike get blocks of their own."""
    found: list[Slot] = []
    # The fullest first, so that the others only lack layers.
    for use in sorted(uses, key=lambda use: (-_count(use, JOINS), -len(list(walk(use.children))))):
        options = [(_sequence(template.children, use.children, use), template) for template in found]
        options = [(merged, template) for merged, template in options if _worthwhile(merged.slots, template, use)]
        if options:
            merged, template = max(options, key=lambda option: option[0].score)
            found[found.index(template)] = Slot(template.members | {use: use}, merged.slots)
        else:
            found.append(Slot.of(use, use))
    return sorted(found, key=lambda template: -len(template.members))


def _count(use: SpecLayer, keys: Sequence[str]) -> int:
    return sum(layer.key in keys for layer in walk(use.children))


def _worthwhile(slots: tuple[Slot, ...], template: Slot, use: SpecLayer) -> bool:
    """Whether a merge keeps names apart, and matches more layers than it makes optional."""
    lists = [slots, *(inner.children for slot in slots for inner in slot.walk())]
    everything = [slot for siblings in lists for slot in siblings]
    names = [slot.layer.name for slot in everything]
    if any(names.count(slot.layer.name) > 1 for slot in everything if _is_referenced(slot)):
        return False
    if any(len(named := [slot.layer.name for slot in each if slot.layer.name]) > len(set(named)) for each in lists):
        return False
    layers = [slot for slot in everything if slot.layer.key != "branch"]
    matched = sum(use in slot.members and len(slot.members) > 1 for slot in layers)
    whole = Slot(template.members | {use: use}, slots)
    # The layers that get a `when` now: those that only this use has, and those that only it lacks.
    optional = [
        slot.layer.key
        for outer in whole.walk()
        if use in outer.members and len(outer.members) > 1
        for slot in outer.children
        if slot.members.keys() in ({use}, outer.members.keys() - {use})
    ]
    return 0 < matched >= len(optional) and _ESSENTIAL.isdisjoint(optional)


def _is_referenced(slot: Slot) -> bool:
    return any(member.referenced for member in slot.members.values())


def _sequence(slots: Sequence[Slot], layers: list[SpecLayer], use: SpecLayer) -> _Merged:
    options = [layers]
    lacks_sum = any(slot.layer.key == "add" for slot in slots) and not any(layer.key == "add" for layer in layers)
    if lacks_sum and len(layers) <= _LONGEST_RESIDUAL:
        options += _as_residuals(layers)
    return max((_align(slots, option, use) for option in options), key=lambda merged: merged.score)


def _as_residuals(layers: list[SpecLayer]) -> Iterator[list[SpecLayer]]:
    """The list with some span as the only branch of a sum, which is how a residual block looks without its shortcut."""
    for start in range(len(layers)):
        for stop in range(start + 1, len(layers) + 1):
            span = layers[start:stop]
            later = (target for layer in walk(layers[stop:]) for target in layer.references.values())
            if not any(target in span for target in later):
                branch = SpecLayer("branch", (), span[-1].gives, children=span)
                yield [
                    *layers[:start],
                    SpecLayer("add", span[0].reads, span[-1].gives, children=[branch]),
                    *layers[stop:],
                ]


def _align(slots: Sequence[Slot], layers: Sequence[SpecLayer], use: SpecLayer) -> _Merged:
    """The best common subsequence. What is left on either side becomes optional."""
    match = cache(lambda slot, layer: _match(slot, layer, use) or _Merged(0, ()))
    score, done, place = 0.0, 0, 0
    merged: list[Slot] = []
    for row, column in align(slots, layers, lambda slot, layer: match(slot, layer).score):
        both = match(slots[row], layers[column])
        merged += [*slots[done:row], *(Slot.of(layer, use) for layer in layers[place:column]), *both.slots]
        score, done, place = score + both.score, row + 1, column + 1
    return _Merged(score, (*merged, *slots[done:], *(Slot.of(layer, use) for layer in layers[place:])))


def _match(slot: Slot, layer: SpecLayer, use: SpecLayer) -> _Merged | None:
    if _form(slot.layer) != _form(layer):
        return None
    if layer.key == "bundle":  # Its members keep their places.
        if len(slot.children) != len(layer.children):
            return None
        pairs = [_match(*pair, use) or _Merged(0, ()) for pair in zip(slot.children, layer.children, strict=True)]
        inner = _Merged(sum(pair.score for pair in pairs), tuple(pair.slots[0] for pair in pairs))
    elif layer.key in JOINS:
        inner = max((_align(slot.children, each, use) for each in _orders(layer)), key=lambda merged: merged.score)
    else:
        inner = _sequence(slot.children, layer.children, use)
    if layer.key == "dense_block" and len(inner.slots) > 1:
        return None
    alike = sum(slot.layer.arguments.get(name) == value for name, value in layer.arguments.items() if name != "out")
    depthwise = (_is_depthwise(slot.layer) == _is_depthwise(layer)) / 4
    own = 0.1 if layer.key == "branch" else 1 + alike / 20 + depthwise
    return _Merged(own + inner.score, (Slot(slot.members | {use: layer}, inner.slots),))


def _is_depthwise(layer: SpecLayer) -> bool:
    return layer.arguments.get("groups") == layer.passes[0].channels


def _orders(join: SpecLayer) -> Iterator[list[SpecLayer]]:
    """A join's branches in each order that means the same: an identity may stand anywhere in a sum."""
    yield join.children
    *others, last = join.children
    if join.key == "add" and not last.children:
        yield from ([*others[:place], last, *others[place:]] for place in range(len(others)))


def is_plain_activation(key: str) -> bool:
    return key in OPS and OPS[key].kind == "activation" and not OPS[key].model_fields


def _form(layer: SpecLayer) -> object:
    """What two layers must share to be written as one."""
    if layer.key == "branch":
        return layer.key
    references = {field: target.name for field, target in layer.references.items()}
    fields = set(layer.arguments) if layer.key in (*OPS, *STANDARD) else None
    return "activation" if is_plain_activation(layer.key) else layer.key, layer.name, references, fields, layer.form
