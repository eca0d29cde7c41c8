"""The way in: a graph and options give a file."""

import warnings
from bisect import bisect_left
from functools import cache
from pathlib import Path
from typing import Any

from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.diagram.content.chart import Figure
from archspec.diagram.content.figure import make_figure
from archspec.diagram.formats.svg import svg
from archspec.diagram.painting.figure import compose
from archspec.diagram.painting.scene import Picture
from archspec.diagram.view import View, choice, make_view
from archspec.files import write_bytes
from archspec.graph.graph import Graph

FORMATS = ("svg", "png", "pdf", "dot", "html")
_TALLEST = 690  # Points: about the height of the text on a page of A4.


def draw(graph: Graph, path: Path | str, **options: Any) -> None:
    """Write a diagram in the format that the suffix names. The options are those of `make_view`."""
    path = Path(path)
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise ArchspecError(f"cannot draw to {path}: the name must end in .svg, .png, .pdf, .dot or .html")
    write_bytes(path, render(graph, format, **options))


def render(graph: Graph, format: str = "svg", **options: Any) -> bytes:
    """A diagram's bytes: by default an overview, with each distinct block opened beside it."""
    format, view = choice("format", format, FORMATS), make_view(**options)
    if format == "html":
        from archspec.diagram.formats.page import page

        return page(graph, view).encode()
    figure = make_figure(graph, view)
    if format == "dot":
        from archspec.diagram.formats.dot import dot

        return dot(figure, view).encode()
    picture = _on_one_page(graph, figure, view) if view.width else compose(figure, view)
    if format == "svg":
        return svg(picture, figure.title).encode()
    from archspec.diagram.formats.printing import print_picture

    return print_picture(picture, format)


def _on_one_page(graph: Graph, figure: Figure, view: View) -> Picture:
    """A column has a height too. The fewest panels are left out that bring the figure within it, if any do."""
    blocks = figure.dispensable

    @cache
    def without(count: int) -> Picture:
        return compose(make_figure(graph, view, blocks[:count]) if count else figure, view)

    def fits(count: int) -> bool:
        return without(count).height * without(count).scale <= _TALLEST

    if fits(0):
        return without(0)
    if not fits(len(blocks)):
        less = f"{argument('bare', True)} or " * (not view.bare) + argument("block")
        hint = f"give it more {argument('width')}, or draw less with {less}"
        height = without(0).height * without(0).scale / 72 * 2.54
        warnings.warn(f"the diagram is {height:.0f}cm tall, which is more than a page: {hint}", stacklevel=3)
        return without(0)
    count = bisect_left(range(len(blocks)), True, 1, key=fits)
    names = ", ".join(map(quoted, reversed(blocks[:count])))
    warnings.warn(f"to fit a page, the diagram does not open {names}: {argument('block')} draws each", stacklevel=3)
    return without(count)
