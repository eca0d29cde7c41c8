"""Text, tables and plots: an analysis, a difference or a comparison goes in, and what a command prints comes out.

- `analyze`: `rows.py` folds the layers to a depth, `summary.py` sets them for people, and `records.py` for programs.
- `table`: `stages.py` tells a network as stages, and `architecture.py` sets several side by side.
- `diff` and `compare`: `differences.py`, `comparison.py` and `ablation.py`.
- `schema` and `new`: `schema.py` and `starter.py`.

All tables end in `tabular.py`, which writes text, Markdown, HTML, CSV, and with `latex.py` LaTeX. All plots start from
`figures.py`.
"""
