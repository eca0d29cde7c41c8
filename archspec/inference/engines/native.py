"""The `torch` engine: fused kernels out of torch's own ops. It needs no compiler, and takes inputs of any size."""

import functools

import torch
from torch import Tensor, fx

from archspec.inference.engines.cuda_graph import CudaGraphRunner
from archspec.inference.kernels.choice import choose_kernel
from archspec.inference.kernels.convolution import Convolution, Kernel
from archspec.inference.program import Program, shape_of
from archspec.inference.rewrites.clamp_first import clamp_first
from archspec.inference.rewrites.dense_buffer import dense_buffer
from archspec.inference.rewrites.fuse import fuse
from archspec.inference.rewrites.in_place import in_place
from archspec.inference.rewrites.precompute_affine import precompute_affine
from archspec.inference.rewrites.slice_batch import SlicedRunner, plan_stages
from archspec.verification.agreement import Runner


def build_native(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    example, program = inputs[0], program.copy()
    clamp_first(program)
    precompute_affine(program, example)
    dense_buffer(program)
    if not example.is_cpu:
        _choose_kernels(program, len(example))
        run = program.module().forward
        return CudaGraphRunner(run) if example.is_cuda else run
    stages = plan_stages(program, len(example))
    for stage in stages:
        _choose_kernels(stage.program, min(stage.samples, len(example)))
    _keep_freed_memory()
    return SlicedRunner(stages)


def _choose_kernels(program: Program, batch: int) -> None:
    def kernel_for(convolution: Convolution, source: fx.Node) -> Kernel:
        return choose_kernel(convolution, (batch, *shape_of(source)))

    fuse(program, kernel_for)
    in_place(program)


@functools.cache
def _keep_freed_memory() -> None:
    """Free one block of just under 32 MB, untouched.

    glibc keeps freed blocks up to the size of the largest that it has seen freed, to that limit (see mallopt(3)). Above
    it, every activation is mapped afresh, and its page faults can cost more than the convolution that fills it.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
