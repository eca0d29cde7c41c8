"""A step and the part of its map that a task computes go in, and calls of kernels come out, with the kernels' code.

- Convolutions, linear layers and pools: `product.py`, `sparse.py`, `winograd.py` and `depthwise.py`, with their
  shared geometry in `sliding.py`.
- Other steps: `elementwise.py`, `reduction.py`, `resampling.py`, `shuffle.py` and `recurrence.py`.
- Training: `moments.py`, `totals.py` and `winograd_gradient.py`.

`kernel.py` has the loops, loads and stores that all share, and `arithmetic.py` the code for a step's epilogue.
`driver.py` is the code that takes threads through the calls.
"""
