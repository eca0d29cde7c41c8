"""Diagrams. `content` folds the graph into boxes, `layout` and `painting` place them, and `formats` writes files."""

from archspec.diagram.drawing import draw, render

__all__ = ["draw", "render"]
