"""A diagram with all its words settled and no geometry yet. Every format is written from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.diagram.content.boxes import Box
from archspec.ops.formula.terms import Program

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
    is_optional: bool = False
    is_marked: bool = False


@dataclass(eq=False)
class Vertex:
    """What one box looks like and says."""

    box: Box
    outline: Outline
    color: str
    title: str = ""
    path: str = ""
    formula: Program | None = None  # Set in place of the title.
    caption: str = ""  # Its name, above the title.
    notes: list[str] = field(default_factory=list)
    tags: list[Chip] = field(default_factory=list)
    before: list[Chip] = field(default_factory=list)
    after: list[Chip] = field(default_factory=list)
    removed: list[Chip] = field(default_factory=list)  # What followed it in another network.
    node: int | None = None  # The op that the title describes.
    labels: dict[int, str] = field(default_factory=dict)  # Written on the wire of each tensor that it gives.
    lane_labels: dict[int, str] = field(default_factory=dict)  # The same, where its lane says the size.
    brief_labels: dict[int, str] = field(default_factory=dict)  # Only those that say something new.
    lanes: range = range(1)
    room: float | None = None  # In a narrow figure, the width at which its lines break.
    emphasis: Literal["", "marked", "quiet"] = ""
    is_optional: bool = False  # Only some uses of the panel have it.
    has_stride: bool = False  # Its title ends in one, as in /2.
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
    tensor: int = -1
    lane: int = 0
    operand: str = ""  # What its target calls it.


@dataclass
class Chart:
    vertices: list[Vertex]
    wires: list[Wire]
    lanes: list[str] = field(default_factory=list)  # The resolution of each, if it has lanes.
    parts: dict[str, list[int]] | None = None  # The vertices of each named part, if parts get headings.

    def walk(self) -> Iterator["Chart"]:
        """This chart and those in its frames."""
        yield self
        for vertex in self.vertices:
            if vertex.inside:
                yield from vertex.inside.walk()


@dataclass
class Panel:
    """One distinct block, opened."""

    tag: str  # Empty for an activation, which the boxes mention by its title.
    title: str
    arguments: str  # Those that tell it from other forms of the block.
    notes: list[str]
    chart: Chart
    is_marked: bool


@dataclass
class Figure:
    title: str
    notes: list[str]
    overview: Chart
    panels: list[Panel]

    def charts(self) -> Iterator[Chart]:
        for chart in (self.overview, *(panel.chart for panel in self.panels)):
            yield from chart.walk()
