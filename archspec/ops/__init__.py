"""One frozen pydantic class per op, one file per family."""

from archspec.ops.registry import OPS, ORIGINAL_OPS, find_op

__all__ = ["OPS", "ORIGINAL_OPS", "find_op"]
