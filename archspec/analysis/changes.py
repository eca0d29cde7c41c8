"""Folds the edits at single places into changes that are told once per block."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from archspec.graph.scope import Scope
from archspec.ops.fields import show

Status = Literal["added", "removed", "changed"]


class Detail(NamedTuple):
    """One field of one layer. An added or removed layer has only a `value`."""

    name: str
    value: object
    former: object = None


@dataclass(frozen=True)
class LocalChange:
    """One change at one place. Its scope is in the second graph, unless it was removed."""

    status: Status
    scope: Scope
    layer: str
    details: tuple[Detail, ...]
    params: int
    macs: int


@dataclass(frozen=True)
class Change:
    """The same edit in every call of a block and every pass of a loop."""

    status: Status
    block: str  # Empty for the network's own layers.
    path: str  # Within the block; `*` stands for several passes.
    layer: str
    detail: str
    paths: tuple[str, ...]
    params: int
    macs: int


def group_changes(edits: Iterable[LocalChange]) -> list[Change]:
    """One change for each place as it is written, in the order of its first edit."""
    by_place: defaultdict[tuple[object, ...], list[LocalChange]] = defaultdict(list)
    for edit in edits:
        block, parts = _place(edit.scope)
        names = [detail.name for detail in edit.details] if edit.status == "changed" else []
        by_place[edit.status, edit.layer, block, *("*" if part.isdigit() else part for part in parts), *names].append(
            edit
        )
    # Numbered neighbours, such as `act` and `act_2`, share a row if the same happened to each.
    by_effect: defaultdict[tuple[object, ...], list[LocalChange]] = defaultdict(list)
    for key, group in by_place.items():
        stems = ("*" if part.isdigit() else _stem(part) for part in _place(group[0].scope)[1])
        by_effect[*key[:3], describe([edit.details for edit in group]), *stems] += group
    return [_merge(group) for group in by_effect.values()]


def _place(scope: Scope) -> tuple[str, tuple[str, ...]]:
    """The user's block that a layer is written in, and its path there."""
    parts: list[str] = []
    for outer in scope.lineage():
        standard = any(child.position.source.standard for child in outer.children.values())
        if parts and outer.kind == "block" and not standard:
            return outer.label, tuple(parts)
        parts.insert(0, outer.name)
    return "", tuple(parts)


def _merge(edits: Sequence[LocalChange]) -> Change:
    first, paths = edits[0], tuple(edit.scope.path for edit in edits)
    block, path = _place(first.scope)[0], _pattern({_place(edit.scope)[1] for edit in edits})
    if len(edits) == 1:  # It may be one call of many that changed, so the whole path says more than the block.
        block, path = "", paths[0]
    costs = sum(edit.params for edit in edits), sum(edit.macs for edit in edits)
    return Change(first.status, block, path, first.layer, describe([edit.details for edit in edits]), paths, *costs)


def _pattern(paths: set[tuple[str, ...]]) -> str:
    """One text for several paths: with ranges of indexes where that is exact, or else with `*`."""
    choices = [set(parts) for parts in zip(*paths, strict=True)]
    every_combination = math.prod(map(len, choices)) == len(paths)
    texts = []
    for parts in choices:
        indexes = sorted(int(part) for part in parts if part.isdigit())
        if len(parts) == 1:
            texts.append(parts.pop())
        elif indexes and every_combination and indexes[-1] - indexes[0] + 1 == len(indexes):
            texts.append(f"{indexes[0]}-{indexes[-1]}")
        else:
            texts.append("*" if indexes else f"{_stem(parts.pop())}*")
    return ".".join(texts)


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def describe(cases: Sequence[Sequence[Detail]]) -> str:
    """The details of several layers as one text, such as `out 64..512 → 128..1024, groups 1 → 32`."""
    by_name: defaultdict[str, list[Detail]] = defaultdict(list)
    for detail in (detail for case in cases for detail in case):
        by_name[detail.name].append(detail)
    texts = []
    for name, details in by_name.items():
        former = "" if details[0].former is None else f"{_values([detail.former for detail in details])} → "
        texts.append(f"{name} {former}{_values([detail.value for detail in details])}")
    return ", ".join(texts)


def _values(values: list[object]) -> str:
    numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    if len(numbers) == len(values) and len(set(numbers)) > 1:
        return f"{min(numbers):g}..{max(numbers):g}"
    texts = list(dict.fromkeys(value if isinstance(value, str) else show(value) for value in values))
    return " or ".join(texts) if len(texts) < 3 else f"{texts[0]} and the like"
