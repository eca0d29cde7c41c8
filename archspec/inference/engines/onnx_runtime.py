"""The `onnxruntime` engine: the rewritten graph, written for the example's size and run by ONNX Runtime on the CPU."""

import functools

import torch
from torch import Tensor

from archspec.diagnostics import ArchspecError, require
from archspec.graph.sizes import resized
from archspec.inference.engines.in_torch import build_torch
from archspec.inference.program import Program
from archspec.verification import Result, Runner


def build_onnx_runtime(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    """Other sizes go to the torch engine."""
    if not inputs[0].is_cpu or inputs[0].dtype != torch.float32:
        raise ArchspecError("it runs only float32 on the CPU")
    if program.layers:
        path = program.graph.nodes[min(program.layers)].path
        raise ArchspecError(f"`{path}` is written in Python, changed or hooked, which ONNX cannot hold")
    require("onnxruntime", "onnx")
    require("onnx", "onnx")
    from archspec.exporters.onnx import onnx_model, open_session

    sizes = [x.shape[1:] for x in inputs]
    graph = resized(program.graph, sizes)
    state = {f"{node.path}.{name}": tensor for node in graph.nodes for name, tensor in program.weights[node.id].items()}
    session = open_session(onnx_model(graph, state, dynamic=False), inputs=[node.path for node in graph.inputs])
    in_torch = functools.cache(lambda: build_torch(program, inputs))

    def run(*tensors: Tensor) -> Result:
        fits = [x.shape[1:] for x in tensors] == sizes and all(0 < len(x) == len(tensors[0]) for x in tensors)
        return session(*tensors) if fits else in_torch()(*tensors)

    return run
