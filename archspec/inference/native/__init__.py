"""The native CPU engine: a `Program` goes in, and machine code for that one network comes out, through llvmlite.

1. `planning/` turns ops into `steps.py` and `terms.py` over `views.py` of buffers, groups the steps into stages that
   stay in the cache of the `target.py`, and gives the buffers their places.
2. `kernels/` holds each kind of step with the code that it emits through `ir.py`.
3. `plan.py` joins the two into a table of calls, and `jit.py` compiles the kernels.
4. `runtime.py` runs the table on several threads.

`functions.py` builds activations from terms, and `stability.py` says where Winograd's algorithm is too inexact.
`training/` adds the backward pass.
"""
