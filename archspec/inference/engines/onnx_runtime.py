"""The `onnxruntime` engine: the rewritten graph, exported for one shape and run by ONNX Runtime on the CPU.

Where a batch divides among the threads, each runs slices of its own, stays in its cache and waits for no other.
"""

import copy
import math
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError, require
from archspec.exporters.onnx_layers import replace_layers
from archspec.inference.program import Program, is_known, shape_of
from archspec.inference.rewrites.slice_batch import join_results
from archspec.verification.agreement import Result, Runner

# Values that a slice must compute to be worth a call of its own.
_LEAST_VALUES = 1_000_000


def build_onnx_runtime(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    if not inputs[0].is_cpu or inputs[0].dtype != torch.float32:
        raise ArchspecError("it runs only float32 on the CPU")
    module = replace_layers(copy.deepcopy(program.module()))  # The other engines share the layers.
    threads = torch.get_num_threads()
    samples = _samples_per_slice(program, module, len(inputs[0]), threads)
    if samples is None or len({len(x) for x in inputs}) > 1:  # A batch of one may be broadcast against the others.
        return _session(module, inputs, threads)
    run_slice = _session(module, tuple(x[:samples] for x in inputs), 1)

    def run(*tensors: Tensor) -> Result:
        with ThreadPoolExecutor(threads) as pool:
            return join_results(list(pool.map(run_slice, *(x.split(samples) for x in tensors))))

    return run


def _samples_per_slice(program: Program, module: nn.Module, batch: int, threads: int) -> int | None:
    """None if the batch should stay whole. A slice reads every weight, so it should compute at least as many values."""
    share = batch // threads
    values = sum(math.prod(shape_of(node)) for node in program.nodes)
    if batch % threads or share * values < _LEAST_VALUES or not all(map(is_known, program.nodes)):
        return None
    enough = max(_LEAST_VALUES, sum(weight.numel() for weight in module.parameters()))
    return next((count for count in range(1, share) if share % count == 0 and count * values >= enough), share)


def _session(module: nn.Module, inputs: tuple[Tensor, ...], threads: int) -> Runner:
    onnxruntime = require("onnxruntime", "onnx")
    require("onnx", "onnx")
    result = module(*(x[:1] for x in inputs))
    names = [f"input_{index}" for index in range(len(inputs))]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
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
