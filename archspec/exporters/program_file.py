"""`.pt2`: the module in eval mode with its weights, as a `torch.export` program for any batch and input size."""

import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as shapes_config

from archspec.diagnostics import ArchspecError
from archspec.exporters.recurrent_calls import StandIns, restore_calls
from archspec.exporters.refusals import refusals
from archspec.graph.graph import Graph, Node
from archspec.ops.custom import Custom
from archspec.verification import (
    Agreement,
    ReferenceRun,
    Runner,
    other_sizes,
    plain_copy,
    random_batch,
    random_copy,
    relative_error,
    small,
)

_TRACED_BATCH = 3  # The checks use 1 and 2, so a size that was frozen shows.


def write_program(graph: Graph, model: nn.Module, path: Path, metadata: Mapping[str, str]) -> dict[str, Agreement]:
    module, trial = plain_copy(model), small(graph)
    archive = io.BytesIO()  # torch's own writer reports a full disk as an internal error.
    with refusals("torch.export"):
        torch.export.save(_program(graph, module), archive, extra_files=dict(metadata))
    path.write_bytes(archive.getvalue())
    del archive
    with path.open("rb") as file:
        loaded = torch.export.load(file).module()

    own = ReferenceRun(module, random_batch(trial, 2))
    sample = random_batch(graph, 1)
    checks = {"on a batch of one": Agreement(relative_error(loaded(*sample), module(*sample)), own.allowed, own.doubt)}
    agreement = _check_if_taken(own, loaded)
    if agreement is None:  # The other checks then take a small program of their own.
        loaded = _capture(trial, module, any_size=False).module()
        agreement = own.check(loaded)
    checks["on the model's weights"] = agreement

    module = random_copy(graph, model)
    loaded.load_state_dict(module.state_dict())
    checks = {"on random weights": ReferenceRun(module, own.inputs).check(loaded), **checks}
    for other in other_sizes(trial)[:1]:
        if agreement := _check_if_taken(ReferenceRun(module, random_batch(other, 2)), loaded):
            checks["at another size"] = agreement
    return checks


def _check_if_taken(reference: ReferenceRun, program: Runner) -> Agreement | None:
    """None if the program's guards refuse the size, as they do wherever torch could not trace it for all."""
    try:
        return reference.check(program)
    except (AssertionError, RuntimeError) as failure:
        if str(failure).startswith(("Guard failed", "Expected input at")):
            return None
        raise ArchspecError(f"the program from torch.export fails at another size: {failure}") from failure


def _program(graph: Graph, module: nn.Module) -> ExportedProgram:
    """For as many sizes as torch can trace it for."""
    if other_sizes(graph):
        # With this setting a map may shrink to a size of 1, but a view of a transposed tensor can fail to trace.
        with suppress(ArchspecError), shapes_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
            return _capture(graph, module, any_size=True)
        with suppress(ArchspecError):
            return _capture(graph, module, any_size=True)
    return _capture(graph, module, any_size=False)


def _capture(graph: Graph, module: nn.Module, any_size: bool) -> ExportedProgram:
    batch = Dim("batch")

    def dynamic_axes(input: Node) -> dict[int, object]:
        is_free = any_size and input.id not in graph.fixed_inputs
        return {0: batch} | {axis + 1: Dim.AUTO for axis in graph.spatial_axes(input) if is_free}

    inputs = random_batch(graph, _TRACED_BATCH)
    with refusals("torch.export"), StandIns():
        try:
            program = torch.export.export(module, inputs, dynamic_shapes=tuple(map(dynamic_axes, graph.inputs)))
        except torch._dynamo.exc.UserError as failure:
            own = {f"`{node.op.key}`" for node in graph.nodes if isinstance(node.op, Custom)}
            if not own or failure.error_type is not torch._dynamo.exc.UserErrorType.CONSTRAINT_VIOLATION:
                raise
            hint = "torch.export reads `len(x)` as a constant, so write `x.shape[0]`"
            raise ArchspecError(f"the op {' or '.join(sorted(own))} fixes the batch size: {hint}") from None
    restore_calls(program)
    program.example_inputs = None  # They would be stored, and can outweigh the weights.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It would publish the paths of this machine.
    return program
