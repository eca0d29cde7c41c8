"""Weights files, and loading them into the network that they were saved from or into an edited one."""

from archspec.weights.file import WeightsFile, open_weights, save_weights
from archspec.weights.loading import load_weights
from archspec.weights.report import LoadReport

__all__ = ["LoadReport", "WeightsFile", "load_weights", "open_weights", "save_weights"]
