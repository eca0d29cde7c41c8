"""The writers. `svg.py` and `cairo.py` (PNG and PDF) take a `Picture`, `dot.py` a `Figure`, and `html/` a graph."""
