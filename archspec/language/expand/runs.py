"""`$run` and `$runs`: how often a value has been evaluated in the whole network, and how often it will be."""

from collections.abc import Mapping
from typing import NamedTuple

from archspec.diagnostics import Position
from archspec.graph.scope import Scope


class Counted(NamedTuple):
    """An expression in one spec. A spec that runs as a layer counts its own runs."""

    network: str
    position: Position
    text: str


Totals = Mapping[Counted, int]


class Runs:
    """The totals are known only at the end, so a spec that reads them is expanded again with those that were found."""

    def __init__(self, totals: Totals) -> None:
        self.totals = totals
        self.layer: Scope | None = None  # The one that is being evaluated; in a `reuse`, its first run.
        self.layers: dict[Counted, dict[Scope | None, int]] = {}  # For each value, the layers that evaluated it.
        self.read: dict[Counted, int] = {}

    def run(self, value: Counted) -> int:
        layers = self.layers.setdefault(value, {})
        return layers.setdefault(self.layer, len(layers))

    def total(self, value: Counted) -> int:
        self.read[value] = self.totals.get(value, 0)
        return self.read[value] or self.run(value) + 2  # A first guess that keeps `$run / ($runs - 1)` below 1.

    def found(self) -> Totals:
        return {value: len(self.layers[value]) for value in self.read}

    def were_right(self) -> bool:
        return self.read == self.found()
