"""`.pt2`: the module in eval mode with its weights, as a `torch.export` program for any batch size."""

import io
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.exporters.refusals import refusals
from archspec.graph.graph import Graph
from archspec.ops.custom import Custom
from archspec.verification import Agreement, Reference, plain_copy, random_batch, random_copy, relative_error, small

_TRACED_BATCH = 3  # The checks use 1 and 2, so a size that was frozen shows.


def _capture(graph: Graph, module: nn.Module) -> torch.export.ExportedProgram:
    inputs = random_batch(graph, _TRACED_BATCH)
    batch = torch.export.Dim("batch")
    with refusals("torch.export"):
        try:
            program = torch.export.export(module, inputs, dynamic_shapes=tuple({0: batch} for _ in inputs))
        except torch._dynamo.exc.UserError as failure:
            own = {f"`{node.op.key}`" for node in graph.nodes if isinstance(node.op, Custom)}
            if not own or failure.error_type is not torch._dynamo.exc.UserErrorType.CONSTRAINT_VIOLATION:
                raise
            hint = "torch.export reads `len(x)` as a constant, so write `x.shape[0]`"
            raise ArchspecError(f"the op {' or '.join(sorted(own))} fixes the batch size: {hint}") from None
    program.example_inputs = None  # They would be stored, and can outweigh the weights.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It would publish the paths of this machine.
    return program


def write_program(graph: Graph, model: nn.Module, path: Path, metadata: Mapping[str, str]) -> dict[str, Agreement]:
    module, trial = plain_copy(model), small(graph)
    archive = io.BytesIO()  # torch's own writer reports a full disk as an internal error.
    with refusals("torch.export"):
        torch.export.save(_capture(graph, module), archive, extra_files=dict(metadata))
    path.write_bytes(archive.getvalue())
    del archive
    with path.open("rb") as file:
        loaded = torch.export.load(file).module()

    own = Reference(module, random_batch(trial, 2))
    sample = random_batch(graph, 1)
    checks = {"on a batch of one": Agreement(relative_error(loaded(*sample), module(*sample)), own.allowed, own.doubt)}
    if trial is not graph:  # A program is for one size, so the other checks take a small one of their own.
        loaded = _capture(trial, module).module()
    checks["on the model's weights"] = own.check(loaded)
    module = random_copy(graph, model)
    loaded.load_state_dict(module.state_dict())
    return {"on random weights": Reference(module, own.inputs).check(loaded), **checks}
