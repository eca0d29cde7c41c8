"""The built-in operations: one frozen pydantic class for each, in one file for each family.

An op takes its fields from a spec (`fields`), and answers all that can be known without torch: its output's shape, its
weights, its MACs and memory (`base`), and which positions an output depends on (`reach`). `registry` finds an op by
its key. How an op runs is in `backend/lowering.py`.
"""

from archspec.ops.registry import OPS, ORIGINAL_OPS, find_op

__all__ = ["OPS", "ORIGINAL_OPS", "find_op"]
