"""Turns a PyTorch model into a trace, a flat list of our ops, and checks that a spec computes what the model does.

`tracer.py` runs the first three steps, in eval and training mode and at two input sizes.

1. `recorder.py` runs the model without data, and gives the ATen operators that it calls (`aten_graph.py`).
   `decompositions.py` writes rare operators as common ones.
2. `translation.py` turns each operator into steps, by the tables in `layers.py`, `pooling.py`, `activations.py`,
   `arithmetic.py`, `shape_ops.py` and `sequences.py`, and by `reductions.py`, `matmul.py` and `attention.py`. These
   work on `views.py`, through `builder.py`. `weight_terms.py` writes what is made of parameters and tables alone.
3. `simplify.py` and `fuse_formulas.py` merge steps, so that one layer of ours is one step.
4. Once a spec is written, `match_layers.py` matches its layers with the model's, and `check.py` runs both in float64.
"""
