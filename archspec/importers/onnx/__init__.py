"""From an ONNX file to a spec: the graph runs as torch calls, and is imported as a PyTorch model is."""

import archspec.exporters.onnx  # noqa: F401 (it says which extra is missing)
from archspec.importers.onnx.importing import import_onnx, outline_onnx

__all__ = ["import_onnx", "outline_onnx"]
