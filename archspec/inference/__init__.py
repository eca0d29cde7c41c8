"""The tuned inference path: rewrites of a compiled module's graph, and the engines that run the result."""

from archspec.inference.model import OptimizedModel, optimize

__all__ = ["OptimizedModel", "optimize"]
