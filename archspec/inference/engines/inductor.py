"""The `inductor` engine: `torch.compile` on the rewritten graph, with the weights frozen into it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from archspec.inference.engines.in_torch import TorchRunner, captured, named, own_copy
from archspec.inference.program import Program
from archspec.verification import Runner


def build_inductor(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    """Compiles for the shapes of `inputs`; others run uncompiled. It takes a C++ compiler, or on CUDA Triton."""
    from torch._inductor import config

    module, shapes = TorchRunner(program), [x.shape for x in inputs]
    compiled = torch.compile(module, dynamic=False, mode="max-autotune-no-cudagraphs" if inputs[0].is_cuda else None)

    def run(*tensors: Tensor) -> Sequence[Tensor]:
        if [x.shape for x in tensors] != shapes:
            return module.forward(*tensors)
        # Freezing is read while the graph is traced. Other strides or modes than before would compile it again.
        with config.patch(freezing=True), torch.inference_mode(), torch.autocast(tensors[0].device.type, enabled=False):
            results: Sequence[Tensor] = compiled(*map(own_copy, tensors))
        return results

    return captured(program, named(program, run, copies=True), inputs)
