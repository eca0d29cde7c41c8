"""The way in: a graph and options give a file."""

from pathlib import Path
from typing import Any

from archspec.analysis.differences import Marks
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.diagram.content.figure import make_figure
from archspec.diagram.formats.svg import svg
from archspec.diagram.painting.figure import compose
from archspec.files import write_bytes
from archspec.graph.graph import Graph

FORMATS = ("svg", "png", "pdf", "dot", "html")
_ACROSS = {"down": False, "right": True, "tb": False, "lr": True}  # Graphviz's words are understood too.
_COLORS = ("kind", "params", "macs")


def draw(graph: Graph, path: Path | str, **options: Any) -> None:
    """Write a diagram in the format that the suffix names. The options are those of `render`."""
    path = Path(path)
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise ArchspecError(f"cannot draw to {path}: the name must end in .svg, .png, .pdf, .dot or .html")
    write_bytes(path, render(graph, format, **options))


def render(
    graph: Graph,
    format: str = "svg",
    *,
    depth: int | None = None,
    block: str | None = None,
    direction: str = "down",
    color: str = "kind",
    marks: Marks | None = None,
) -> bytes:
    """A diagram's bytes.

    By default it is an overview with each distinct block opened beside it. `depth` instead opens every layer in place
    to that many levels of its path. `block` draws only the layer at a path, or a typical call of a block. `marks`
    colours the changes from another network.
    """
    across = _ACROSS[_choice("direction", direction, tuple(_ACROSS))]
    color = _choice("color", color, _COLORS)
    format = _choice("format", format, FORMATS)
    if depth is not None and (not isinstance(depth, int) or depth < 1):
        raise ArchspecError(f"depth must be a whole number of at least 1, not {depth}")

    if format == "html":
        from archspec.diagram.formats.page import page

        return page(graph, depth, block, across, color, marks).encode()
    figure = make_figure(graph, depth, block, color, marks)
    if format == "dot":
        from archspec.diagram.formats.dot import dot

        return dot(figure, across).encode()
    picture = compose(figure, across)
    if format == "svg":
        return svg(picture, figure.title).encode()
    from archspec.diagram.formats.printing import print_picture

    return print_picture(picture, format)


def _choice(option: str, value: str, known: tuple[str, ...]) -> str:
    if str(value).lower() not in known:
        raise ArchspecError(f"unknown {option} {quoted(str(value))}: {suggest(str(value), known, 'choices')}")
    return value.lower()
