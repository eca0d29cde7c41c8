"""The tuned inference path: rewrites of a compiled module's graph, and the engines that run the result."""

from archspec.inference.model import OptimizedModel, for_samples, optimize

__all__ = ["OptimizedModel", "for_samples", "optimize"]
