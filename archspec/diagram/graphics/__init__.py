"""Painting: a vertex, a formula or a legend goes in, and rectangles, curves and text at fixed places come out.

`shapes.py` has those three primitives. `vertices.py` measures and paints one box, with `formula.py` for mathematics,
and `legend.py` paints the key to a figure.
"""
