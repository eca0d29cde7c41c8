"""Weights files, and loading them into the network that they were saved from or into an edited one.

`file` reads and writes the format, and `checkpoints` reads other libraries' files. `loading` asks `sameness` whether
the network is the stored one. If not, layers pair by name (`matching`) or by place (`renaming`), and `channels` and
`positions` convert tensors for another input. Out comes a filled module and a `LoadReport`.
"""

from archspec.weights.file import WeightsFile, open_weights, save_weights
from archspec.weights.loading import load_weights
from archspec.weights.report import LoadReport

__all__ = ["LoadReport", "WeightsFile", "load_weights", "open_weights", "save_weights"]
