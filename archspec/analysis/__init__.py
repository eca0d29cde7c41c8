"""Costs, receptive fields, memory, advice and differences, all without torch."""

from archspec.analysis.analysis import Analysis, analyze
from archspec.analysis.layer import Layer
from archspec.analysis.memory import Memory

__all__ = ["Analysis", "Layer", "Memory", "analyze"]
