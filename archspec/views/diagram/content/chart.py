"""A diagram with all its words settled and no geometry yet. Every format is written from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.views.diagram.content.boxes import Box

Outline = Literal["box", "stack", "add", "multiply", "concat", "pill", "port", "frame"]
WireStyle = Literal["plain", "training", "arc", "shared"]  # The last ties shared weights and carries no data.


class Chip(NamedTuple):
    """A minor op within a box, or the letter of a panel."""

    text: str
    color: str  # A key of the palette.
    node: int | None = None


@dataclass(eq=False)
class Face:
    """What one box looks like and says."""

    box: Box
    outline: Outline
    color: str
    title: str = ""
    path: str = ""
    caption: str = ""  # Its name, above the title.
    notes: list[str] = field(default_factory=list)
    tags: list[Chip] = field(default_factory=list)
    before: list[Chip] = field(default_factory=list)
    after: list[Chip] = field(default_factory=list)
    node: int | None = None  # The op that the title describes.
    shape: str = ""  # Written on the outgoing wire.
    training_only: bool = False
    shared: bool = False
    inside: "Chart | None" = None

    @property
    def is_block(self) -> bool:
        return self.node is None and not self.box.is_end


class Wire(NamedTuple):
    source: int
    target: int
    style: WireStyle


@dataclass
class Chart:
    faces: list[Face]
    wires: list[Wire]

    def walk(self) -> Iterator[Face]:
        for face in self.faces:
            yield face
            if face.inside:
                yield from face.inside.walk()


@dataclass
class Panel:
    """One distinct block, opened."""

    tag: str
    title: str
    notes: list[str]
    chart: Chart


@dataclass
class Figure:
    title: str
    notes: list[str]
    overview: Chart
    panels: list[Panel]
    color: str  # What the colours mean: kind, params, macs or change.

    def faces(self) -> Iterator[Face]:
        for chart in (self.overview, *(panel.chart for panel in self.panels)):
            yield from chart.walk()
