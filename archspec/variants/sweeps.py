"""From several specs and several values for their params to each variant that they make."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from archspec.diagnostics import ArchspecError, SpecError, argument, quoted
from archspec.language.expand import Expansion
from archspec.variants.variant import Variant

MAX_COMBINATIONS = 1000

Sweep = Mapping[str, Iterable[object]]
Axes = Mapping[str, list[object]]  # A sweep that has been checked.


def sweep_axes(sweep: Sweep | None) -> Axes:
    axes = {}
    for name, values in (sweep or {}).items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ArchspecError(f"{argument('sweep')} needs a list of values for {quoted(name)}")
        axes[name] = list(itertools.islice(values, MAX_COMBINATIONS + 1))
    count = math.prod(map(len, axes.values()))
    if not 0 < count <= MAX_COMBINATIONS:
        raise ArchspecError(f"these values make {count:,} combinations; a sweep has from 1 to {MAX_COMBINATIONS:,}")
    return axes


def combinations(axes: Axes) -> list[dict[str, object]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def sweep_variants(
    bases: Sequence[Variant], params: Mapping[str, object], axes: Axes
) -> tuple[list[Variant], list[str]]:
    """Each base with `params` and each combination of the swept values, and notes on the params that some lack.

    So a baseline without the swept param appears once. A name that no spec has stays, to be refused on loading.
    """
    for name in axes.keys() & params.keys():
        raise ArchspecError(f"{quoted(name)} is given by both {argument('params')} and {argument('sweep')}")
    found: list[Variant] = []
    notes = []
    for base, lacking in zip(bases, _lacking(bases, [*params, *axes]), strict=True):
        if lacking:
            notes.append(f"{base.title} has no param {' or '.join(lacking)} to set")
        fixed = replace(base, params={name: value for name, value in params.items() if name not in lacking})
        own_axes = {name: values for name, values in axes.items() if name not in lacking}
        found += map(fixed.with_values, combinations(own_axes))
    return found, list(dict.fromkeys(notes))


def _lacking(bases: Sequence[Variant], names: Sequence[str]) -> list[list[str]]:
    """For each base, the names that are params of another base but not of it."""
    if len(bases) == 1 or not names:
        return [[] for _ in bases]
    declared = [base.declared() for base in bases]
    known = set[str]().union(*declared)
    return [[name for name in names if name in known - own] for own in declared]


def load_variants(variants: Sequence[Variant]) -> list[tuple[str, Expansion]]:
    """Each variant's network, under its spec's name or, where two specs have one name, under their files'."""
    loaded = [(variant.title, _load(variant)) for variant in variants]
    sources = {(title, expansion.graph.name) for title, expansion in loaded}
    uses = Counter(name for _, name in sources)
    return [(title if uses[each.graph.name] > 1 else each.graph.name, each) for title, each in loaded]


def _load(variant: Variant) -> Expansion:
    try:
        return variant.load()
    except SpecError as failure:
        if not variant.swept:
            raise
        first, *rest = failure.diagnostics
        note = f"{variant.title} fails with {variant.label}"
        raise SpecError(replace(first, notes=(*first.notes, note)), *rest) from None
