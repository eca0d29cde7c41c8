"""From several specs and several values for their params to each variant that they make."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from archspec.api.network import File, Network, load, loads
from archspec.diagnostics import ArchspecError, SpecError, argument, quoted
from archspec.language.spec.loader import InputOverride, load_spec
from archspec.language.spec.report import Report
from archspec.language.spec.sources import open_spec
from archspec.ops.base import Shape
from archspec.ops.fields import show

MAX_COMBINATIONS = 1000
INPUT = "input"  # In a sweep it stands for the input's shape, or for the length of its longest side.

Spec = File | Network
Sweep = Mapping[str, Iterable[object]]


@dataclass(frozen=True)
class Variant:
    """A spec with its overrides."""

    spec: Spec
    params: Mapping[str, object] = field(default_factory=dict)
    input: InputOverride | None = None
    patches: Sequence[File] = ()
    swept: Mapping[str, object] = field(default_factory=dict)  # The overrides that tell it from its siblings.

    @property
    def label(self) -> str:
        return " ".join(f"{name}={as_text(value)}" for name, value in self.swept.items())

    def load(self) -> Network:
        if not isinstance(self.spec, Network):
            return load(self.spec, self.params, self.input, self.patches)
        if not (self.params or self.input or self.patches):
            return self.spec
        return loads(self.spec.text(), self.params, self.input, self.patches)

    def with_values(self, values: Mapping[str, object], loaded: Network | None = None) -> "Variant":
        """Its network, if that is `loaded` already, saves a second load."""
        params = {**self.params, **{name: value for name, value in values.items() if name != INPUT}}
        input = _resized(_sizes(values[INPUT]), loaded or self.load()) if INPUT in values else self.input
        return replace(self, params=params, input=input, swept={**self.swept, **values})

    def declared(self) -> set[str]:
        if isinstance(self.spec, Network):
            return set(replace(self, params={}, input=None).load().spec.params)
        file, report = open_spec(self.spec), Report()
        with report.raising(file.source):
            return set(load_spec(file, {}, None, report, self.patches).params)


def _sizes(value: object) -> Shape:
    if not re.fullmatch(r"[\[(]?\d{1,9}( *[x,] *\d{1,9})*[\])]?", text := as_text(value)):
        raise ArchspecError(f"{quoted(text)} is no input size; write it like 224, 224x160 or 3x224x160")
    return tuple(map(int, re.findall(r"\d+", text)))


def _resized(sizes: Shape, network: Network) -> InputOverride:
    """`64` is the length of the longest side, `64x48` a size, and `3x64x48` a whole shape.

    Other maps with as many axes as the first input, such as the levels of a pyramid, keep their proportion to it.
    """
    inputs = network.graph.inputs
    sides = inputs[0].shape[1:]
    if not sides or len(sizes) not in (1, len(sides)):
        return sizes if len(inputs) == 1 else {node.path: node.shape for node in inputs} | {inputs[0].path: sizes}
    if len(sizes) == 1:
        factors = [sizes[0] / max(sides)] * len(sides)
    else:
        factors = [new / old for new, old in zip(sizes, sides, strict=True)]

    def resized(shape: Shape) -> Shape:
        if len(shape[1:]) != len(sides):
            return shape
        return shape[0], *(math.ceil(round(side * factor, 6)) for side, factor in zip(shape[1:], factors, strict=True))

    return {node.path: resized(node.shape) for node in inputs} if len(inputs) > 1 else resized(inputs[0].shape)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else show(tuple(value) if isinstance(value, list) else value)


def variants(
    specs: Sequence[Spec],
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    sweep: Sweep | None = None,
    patches: Sequence[File] = (),
) -> tuple[list[Variant], list[str]]:
    """Each spec with each combination of the swept values, and notes on the params that only some of them have.

    So a baseline without the swept param appears once. A name that no spec has stays, to be refused on loading.
    """
    params, axes = params or {}, sweep_axes(sweep or {})
    if twice := [name for name in axes if name in params]:
        raise ArchspecError(f"{quoted(twice[0])} is given by both {argument('params')} and {argument('sweep')}")
    bases = [Variant(spec, {}, input, patches) for spec in specs]
    declared = [base.declared() if len(bases) > 1 and (params or axes) else set() for base in bases]
    found, notes = [], []
    for base, own in zip(bases, declared, strict=True):
        lacking = [name for name in (*params, *axes) if name not in own and any(name in other for other in declared)]
        if lacking:
            notes.append(f"{_source(base)} has no param {' or '.join(lacking)} to set")
        fixed = replace(base, params={name: value for name, value in params.items() if name not in lacking})
        names = [name for name in axes if name not in lacking]
        combinations = itertools.product(*(axes[name] for name in names))
        found += [fixed.with_values(dict(zip(names, values, strict=True))) for values in combinations]
    return found, notes


def sweep_axes(sweep: Sweep) -> dict[str, list[object]]:
    for name, values in sweep.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ArchspecError(f"{argument('sweep')} needs a list of values for {quoted(name)}")
    axes = {name: list(itertools.islice(values, MAX_COMBINATIONS + 1)) for name, values in sweep.items()}
    if not 0 < (count := math.prod(map(len, axes.values()))) <= MAX_COMBINATIONS:
        raise ArchspecError(f"these values make {count:,} combinations; a sweep has from 1 to {MAX_COMBINATIONS:,}")
    return axes


def named_networks(found: Sequence[Variant]) -> list[tuple[str, Network]]:
    """Each variant's network, under its spec's name or, where two specs have one name, their files'."""
    networks = []
    for variant in found:
        try:
            networks.append(variant.load())
        except SpecError as failure:
            if not variant.swept:
                raise
            first, *rest = failure.diagnostics
            note = f"{_source(variant)} fails with {variant.label}"
            raise SpecError(replace(first, notes=(*first.notes, note)), *rest) from None
    pairs = list(zip(found, networks, strict=True))
    uses = Counter(name for _, name in {(_source(variant), network.name) for variant, network in pairs})
    return [
        (f"{_source(variant) if uses[network.name] > 1 else network.name} {variant.label}".strip(), network)
        for variant, network in pairs
    ]


def _source(variant: Variant) -> str:
    return variant.spec.name if isinstance(variant.spec, Network) else str(variant.spec)
