"""Where everything goes: a `Figure` goes in, and one `Picture` of the whole page comes out.

`composition.compose` takes these steps:

1. `candidates.py` lays each chart out in several ways, with one of two placers. `column/` stacks boxes in rows, and
   suits any size. `lanes/` gives each resolution a lane. Both size their boxes and label their wires with `metrics.py`,
   dock wires with `geometry.py`, and give a `ChartLayout`, which `chart_layout.py` paints.
2. `floorplan.py` packs the overview and the panels, and the packing that makes the best page is chosen.
3. The heading and the legend are added.

`page_fit.py` calls it again with less content if a figure of a given width is taller than a page.

Graphviz's own layout is not used: it reorders branches, bends the trunk, and cannot continue in a second column.
"""
