"""Arithmetic on tensors, written as text.

`parser` turns the text into the tree of `terms`, whose functions are listed in `primitives`. `shapes` gives each term
its shape, and `costs` its MACs and memory. `lowering` spells out axes and broadcasting, once for torch, exported
Python, ONNX and the native engine. `op` is the op that holds a formula.
"""

from archspec.ops.formula.op import Formula, Weight

__all__ = ["Formula", "Weight"]
