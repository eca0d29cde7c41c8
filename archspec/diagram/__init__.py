"""Diagrams: a graph and the options of `archspec draw` go in, and an SVG, PDF, PNG, DOT or HTML file comes out.

`drawing.render` takes these steps:

1. `view.py` checks the options.
2. `content/` folds the graph into boxes and wires and gives them their words. The result is a `Figure`.
3. `layout/` measures the boxes with `graphics/`, places them, routes the wires, and composes a `Picture`.
4. `formats/` writes the picture as a file.

`style.py` holds the colours and type sizes, and `text.py` shortens, measures and breaks text.
"""

from archspec.diagram.drawing import draw, editor_page, render

__all__ = ["draw", "editor_page", "render"]
