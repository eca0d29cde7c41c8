"""The entry functions, which take a graph and options and give a file."""

from pathlib import Path
from typing import Any

from archspec.diagnostics import ArchspecError
from archspec.diagram.content.figure import make_figure
from archspec.diagram.formats.svg import svg
from archspec.diagram.layout.page_fit import fit_to_page
from archspec.diagram.view import choice, make_view
from archspec.files import write_bytes
from archspec.graph.graph import Graph

FORMATS = ("svg", "png", "pdf", "dot", "html")


def draw(graph: Graph, path: Path | str, force: bool = False, **options: Any) -> None:
    """Write a diagram in the format that the suffix names. The options are those of `make_view`."""
    path = Path(path)
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise ArchspecError(f"cannot draw to {path}: the name must end in .svg, .png, .pdf, .dot or .html")
    write_bytes(path, render(graph, format, **options), force)


def editor_page(graph: Graph) -> str:
    """The HTML page for an editor's side panel, which follows the cursor and sends clicks to the editor."""
    from archspec.diagram.formats.html.page import page

    return page(graph, make_view(), for_editor=True)


def render(graph: Graph, format: str = "svg", **options: Any) -> bytes:
    """A diagram's bytes: by default an overview, with each distinct block opened beside it."""
    format, view = choice("format", format, FORMATS), make_view(**options)
    if format == "html":
        from archspec.diagram.formats.html.page import page

        return page(graph, view).encode()
    if format == "dot":
        from archspec.diagram.formats.dot import dot

        return dot(make_figure(graph, view), view).encode()
    figure, picture, _ = fit_to_page(graph, view)
    if format == "svg":
        return svg(picture, figure.title).encode()
    from archspec.diagram.formats.cairo import print_picture

    return print_picture(picture, format)
