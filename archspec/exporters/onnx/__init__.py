"""A graph and its weights as ONNX, for the export and for the `onnxruntime` engine. It needs the `onnx` extra.

`model` walks the graph, and `table` has the translation of each op, with the longer ones in `windows`, `resizing`,
`tokens`, `sequences` and `formulas`. They add nodes through the `writer`. `session` runs the result.
"""

from archspec.diagnostics import require

require("onnx", "onnx")
require("onnxruntime", "onnx")

from archspec.exporters.onnx.model import onnx_model  # noqa: E402
from archspec.exporters.onnx.session import open_session  # noqa: E402

__all__ = ["onnx_model", "open_session"]
