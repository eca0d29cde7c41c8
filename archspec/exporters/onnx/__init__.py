"""A graph as ONNX, for the export and for the `onnxruntime` engine. It needs the `onnx` extra."""

from archspec.diagnostics import require

require("onnx", "onnx")
require("onnxruntime", "onnx")

from archspec.exporters.onnx.model import onnx_model  # noqa: E402
from archspec.exporters.onnx.session import open_session  # noqa: E402

__all__ = ["onnx_model", "open_session"]
