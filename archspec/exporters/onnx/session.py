"""Runs an ONNX model in ONNX Runtime on the CPU, as a function of torch tensors."""

from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import Tensor

from archspec.exporters.refusals import refusals
from archspec.verification import Result, Runner


def open_session(
    model: onnx.ModelProto | Path, threads: int | None = None, inputs: Sequence[str] | None = None
) -> Runner:
    """Gives a tensor, or a dict of them for several outputs. `inputs` names the arguments, if it does not read all."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or torch.get_num_threads()
    options.log_severity_level = 4  # Failures arrive as exceptions.
    # Its threads would otherwise spin on after a call, and slow whatever torch does next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    source = model if isinstance(model, Path) else model.SerializeToString()
    with refusals("ONNX Runtime"):
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    wanted, outputs = ([one.name for one in values] for values in (session.get_inputs(), session.get_outputs()))
    with_ids = [one.name for one in session.get_inputs() if one.type == "tensor(int64)"]

    def run(*tensors: Tensor) -> Result:
        given = dict(zip(inputs or wanted, tensors, strict=True))
        given |= {name: given[name].long() for name in with_ids}  # A module takes whole floats too.
        arrays = session.run(None, {name: given[name].contiguous().numpy() for name in wanted})
        results = list(map(torch.from_numpy, arrays))
        return dict(zip(outputs, results, strict=True)) if len(results) > 1 else results[0]

    return run
