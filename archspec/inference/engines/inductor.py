"""The `inductor` engine: `torch.compile` on the rewritten graph, with the weights frozen into it."""

import copy

import torch
from torch import Tensor

from archspec.inference.engines.cuda_graph import CudaGraphRunner
from archspec.inference.kernels.convolution import channels_last
from archspec.inference.program import Program
from archspec.verification.agreement import Result, Runner


def build_inductor(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    """Compiles for the shapes of `inputs`. On the CPU that takes a C++ compiler, and on CUDA Triton."""
    from torch._inductor import config

    module = copy.deepcopy(program.module())
    for parameter in module.parameters():
        parameter.data = channels_last(parameter.data)
    on_cuda = inputs[0].is_cuda
    compiled = torch.compile(module, dynamic=False, mode="max-autotune-no-cudagraphs" if on_cuda else None)

    def run_compiled(*tensors: Tensor) -> Result:
        # Other strides than the example's would compile it again.
        layouts = (torch.channels_last if x.ndim == 4 else torch.contiguous_format for x in tensors)
        result: Result = compiled(*(x.clone(memory_format=to) for x, to in zip(tensors, layouts, strict=True)))
        return result

    run: Runner = CudaGraphRunner(run_compiled) if on_cuda else run_compiled
    # Freezing is read while the graph is traced, before `torch.compile`'s own options apply.
    with config.patch(freezing=True):
        run(*inputs)
    return run
