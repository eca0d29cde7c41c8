"""A diagram with all its words settled and no geometry yet. Every format is written from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.diagram.content.boxes import Box

Outline = Literal["box", "stack", "add", "multiply", "concat", "pill", "port", "frame"]
WireStyle = Literal[
    "plain",
    "training",
    "skip",  # It passes layers that lead to the same join.
    "arc",  # A skip in a dense block.
    "shared",  # It ties shared weights, and carries no data.
]


class Chip(NamedTuple):
    """A minor op within a box, or the letter of a panel."""

    text: str
    color: str  # A key of the palette.
    node: int | None = None


@dataclass(eq=False)
class Vertex:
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
    removed: list[Chip] = field(default_factory=list)  # What followed it in another network.
    node: int | None = None  # The op that the title describes.
    label: str = ""  # Written on the outgoing wire: its shape, or the name of a join.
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
    vertices: list[Vertex]
    wires: list[Wire]

    def walk(self) -> Iterator["Chart"]:
        """This chart and those in its frames."""
        yield self
        for vertex in self.vertices:
            if vertex.inside:
                yield from vertex.inside.walk()


@dataclass
class Panel:
    """One distinct block, opened."""

    tag: str
    title: str
    arguments: str  # Those that tell it from other forms of the block.
    notes: list[str]
    chart: Chart


@dataclass
class Figure:
    title: str
    notes: list[str]
    overview: Chart
    panels: list[Panel]
    color: str  # What the colours mean: kind, params, macs or change.

    def charts(self) -> Iterator[Chart]:
        for chart in (self.overview, *(panel.chart for panel in self.panels)):
            yield from chart.walk()
