"""A diagram with all its words settled and no geometry yet. Every format is written from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from archspec.diagram.content.boxes import Box
from archspec.diagram.style import ROOMY, Spacing
from archspec.ops.formula.terms import Program

Outline = Literal["box", "stack", "add", "multiply", "concat", "pill", "port", "frame"]
WireStyle = Literal[
    "plain",
    "training",  # It leads to what runs only in training.
    "skip",  # It passes layers that lead to the same join.
    "arc",  # A skip in a dense block.
    "shared",  # It ties shared weights, and carries no data.
]


class Chip(NamedTuple):
    """A small label within a box: a minor op, or the letter of a panel."""

    text: str
    color: str  # A key of the palette.
    node: int | None = None
    is_optional: bool = False
    is_marked: bool = False
    is_tag: bool = False


def tag(text: str) -> Chip:
    """The chip that refers to a panel."""
    return Chip(text, "tag", is_tag=True)


class WireLabel(NamedTuple):
    """What stands on the wire of a tensor. The layout chooses one of these, any of which may be empty."""

    names: str = ""  # Those of a circle, and those that its readers have for it.
    full: str = ""  # Its names and its shape.
    brief: str = ""  # The same, but with the shape only if the box before it does not imply it.
    in_lane: str = ""  # Without the size that its lane gives.
    off_lane: str = ""  # For a box that stands in another lane than its result.


@dataclass(eq=False)
class Vertex:
    """What one box looks like and says. From top to bottom: caption, before, title, after, notes, removed."""

    box: Box
    outline: Outline
    color: str  # A key of the palette.
    title: str = ""
    path: str = ""
    node: int | None = None  # The op that the title describes.
    op_kind: str = ""  # That op's kind.
    formula: Program | None = None  # It is typeset in place of the title.
    caption: str = ""  # The box's name in the spec.
    notes: list[str] = field(default_factory=list)
    tags: list[Chip] = field(default_factory=list)  # The letters of the panels that open it.
    before: list[Chip] = field(default_factory=list)  # The minor ops that run before its op.
    after: list[Chip] = field(default_factory=list)
    stripes: list[Chip] = field(default_factory=list)  # In a compact figure, what follows it, as the legend explains.
    removed: list[Chip] = field(default_factory=list)  # The layers that followed it in another network.
    labels: dict[int, WireLabel] = field(default_factory=dict)  # For each tensor that it gives.
    lanes: range = range(1)
    line_width: float | None = None  # In a narrow figure, the width at which its lines break.
    spacing: Spacing = ROOMY
    emphasis: Literal["normal", "marked", "quiet"] = "normal"
    is_optional: bool = False  # Only some uses of the panel have it.
    has_stride: bool = False  # Its title ends in one, as in /2.
    training_only: bool = False
    shared: bool = False  # Another box uses the same weights.
    inside: "Chart | None" = None  # What a frame holds.

    @property
    def is_block(self) -> bool:
        return self.node is None and not self.box.is_end

    @property
    def is_circle(self) -> bool:
        return self.outline in ("add", "multiply")

    @property
    def is_quiet(self) -> bool:
        return self.emphasis == "quiet"

    @property
    def is_marked(self) -> bool:
        return self.emphasis == "marked"

    @property
    def minor_ops(self) -> list[Chip]:
        return self.before + self.after

    @property
    def shape_labels(self) -> list[str]:
        """The full labels of the tensors that it gives."""
        return [label.full for label in self.labels.values() if label.full]


class Wire(NamedTuple):
    source: int  # An index into the chart's vertices, as `target` is.
    target: int
    style: WireStyle
    tensor: int = -1
    lane: int = 0
    operand: str = ""  # What its target calls it, such as `q` for attention.


@dataclass
class Chart:
    vertices: list[Vertex]
    wires: list[Wire]
    lanes: list[str] = field(default_factory=list)  # The resolution of each lane, if it has lanes.
    sections: dict[str, list[int]] | None = None  # The vertices under each heading, unless headings are unwanted.
    spacing: Spacing = ROOMY
    has_stem_row: bool = False  # Its first lane holds the stem, after which the rest starts again from the left.

    @property
    def data_wires(self) -> list[Wire]:
        return [wire for wire in self.wires if wire.style != "shared"]

    def walk(self) -> Iterator["Chart"]:
        """This chart and those in its frames."""
        yield self
        for vertex in self.vertices:
            if vertex.inside:
                yield from vertex.inside.walk()


@dataclass
class Panel:
    """One form of a block, opened."""

    tag: str  # Its letter. An activation has none, since the boxes mention it by its title.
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
    remarks: list[str] = field(default_factory=list)  # What the legend must say even in a bare figure.

    def charts(self) -> Iterator[Chart]:
        yield from self.overview.walk()
        for panel in self.panels:
            yield from panel.chart.walk()
