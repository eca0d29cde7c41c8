"""Arithmetic on tensors: the terms, their parser, their shapes and costs, and the op."""

from archspec.ops.formula.op import Formula, Weight

__all__ = ["Formula", "Weight"]
