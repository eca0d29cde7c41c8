"""The `onnxruntime` engine: the rewritten graph, exported for one shape and run by ONNX Runtime on the CPU."""

import copy
import tempfile
import warnings
from pathlib import Path

import torch
from torch import Tensor

from archspec.backend.agreement import Result, Runner
from archspec.backend.export.onnx_layers import replace_layers
from archspec.diagnostics import ArchspecError, require
from archspec.optimization.program import Program


def build_onnx_runtime(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    if not inputs[0].is_cpu or inputs[0].dtype != torch.float32:
        raise ArchspecError("it runs only float32 on the CPU")
    onnxruntime = require("onnxruntime", "onnx")
    require("onnx", "onnx")
    module = replace_layers(copy.deepcopy(program.module()))  # The other engines share the layers.
    result = module(*(x[:1] for x in inputs))
    names = [f"input_{index}" for index in range(len(inputs))]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Failures arrive as exceptions.
    # Its threads would otherwise spin on after a call, and slow whatever torch does next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = str(Path(folder, "model.onnx"))
        # One shape is all that is needed, and for that the tracing exporter is much the quicker of torch's two.
        torch.onnx.export(module, inputs, path, input_names=names, dynamo=False)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    keys = list(result) if isinstance(result, dict) else None

    def run(*tensors: Tensor) -> Result:
        feed = {name: x.contiguous().numpy() for name, x in zip(names, tensors, strict=True)}
        outputs = [torch.from_numpy(array) for array in session.run(None, feed)]
        return outputs[0] if keys is None else dict(zip(keys, outputs, strict=True))

    return run
