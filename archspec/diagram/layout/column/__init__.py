"""The placer for any chart: boxes stand in rows, one below another, as in Sugiyama's method.

`placer.ColumnPlacer` measures the boxes. Then `rows.py` puts them in rows, `stacks.py` gives each its x, `wires.py`
gives each row its y and leads the wires between the rows, and `breaks.py` cuts a long column into several. All of that
flows down, and the placer transposes the result for a chart that flows to the right.
"""
