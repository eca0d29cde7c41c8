"""What a diagram shows: a graph goes in, and a `Figure` with all its words and no geometry comes out.

`figure.make_figure` takes these steps:

1. `topology.py` says which tensors enter and leave a range of nodes, and `resolutions.py` what resolution each has.
2. `hierarchy.py` decides which scopes are closed, framed or spread out, and gives a list of boxes. On the way,
   `minor_ops.py` merges norms and activations into their layers, and `runs.py` folds repeats.
3. `boxes.py` connects such a list into a `Flow`, to which `lanes.py` gives lanes if it keeps several resolutions.
4. `forms.py` groups the closed boxes into forms, each of which gets a panel.
5. `vertices.py` and `wires.py` turn each flow into a `Chart`. The words come from `titles.py` for ops, `names.py` for
   scopes and `notation.py` for sizes, and `highlights.py` marks changes, costs and what was asked for.

`compact.py` makes a figure smaller where it must fit a page.
"""
