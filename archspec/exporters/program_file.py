"""`.pt2`: the module in eval mode with its weights, as a `torch.export` program for any batch size."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import torch
from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.verification import Agreement, Reference, plain_copy, random_batch, random_copy

_TRACED_BATCH = 3  # The comparisons use 1 and 2, so a size that was frozen shows.


def _capture(graph: Graph, module: nn.Module) -> torch.export.ExportedProgram:
    inputs = tuple(torch.zeros_like(x) for x in random_batch(graph, _TRACED_BATCH))
    batch = torch.export.Dim("batch")
    program = torch.export.export(module, inputs, dynamic_shapes=tuple({0: batch} for _ in inputs))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It would publish the paths of this machine.
    return program


@torch.no_grad()
def write_program(graph: Graph, model: nn.Module, path: Path) -> dict[str, Agreement]:
    own = Reference(module := plain_copy(model), random_batch(graph, 2))
    archive = io.BytesIO()  # torch's own writer reports a full disk as an internal error.
    with refusals("torch.export"):
        torch.export.save(_capture(graph, module), archive)
    path.write_bytes(archive.getbuffer())
    del archive

    with path.open("rb") as file:
        loaded = torch.export.load(file).module()
    comparisons = {
        "on the model's weights": own.judge(loaded(*own.inputs)),
        "on a batch of one": own.judge(loaded(*(x[:1] for x in own.inputs)), samples=1),
    }
    random = Reference(module := random_copy(graph, model), own.inputs)
    loaded.load_state_dict(module.state_dict())
    return {"on random weights": random.judge(loaded(*random.inputs)), **comparisons}


@contextmanager
def refusals(tool: str) -> Iterator[None]:
    """Turns an exporter's pages of advice to its own developers into one line."""
    try:
        with redirect_stderr(io.StringIO()):
            yield
    except (ArchspecError, OSError, MemoryError):
        raise
    except Exception as failure:  # They raise classes of their own, for many reasons.
        cause: BaseException = failure
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
        raise ArchspecError(f"{tool} cannot take this network: {reason}") from failure
