"""Fast inference: a compiled module and an example go in, and an `OptimizedModel` with the same outputs comes out.

`model.optimize` takes these steps:

1. `program.py` pairs the module's graph with its weights, and `entry.py` keeps the checks of its inputs.
2. `rewrites/` make that program cheaper, as by folding each BatchNorm into its convolution.
3. One of the `engines/` makes it runnable. That for a CPU generates machine code, in `native/`.
4. The result is compared with the plain module. `timing.py` measures it wherever speeds are reported or compared.
"""

from archspec.inference.model import OptimizedModel, for_samples, optimize

__all__ = ["OptimizedModel", "for_samples", "optimize"]
