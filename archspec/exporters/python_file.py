"""`.py`: trainable source without weights."""

from pathlib import Path

import torch
from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.exporters.python import load_source, python_source
from archspec.graph.graph import Graph
from archspec.verification import Agreement, Reference, random_batch, random_copy, relative_error


@torch.no_grad()
def write_python(graph: Graph, model: nn.Module, path: Path) -> dict[str, Agreement]:
    path.write_text(python_source(graph), encoding="utf-8", newline="\n")
    with torch.device("cpu"):
        twin = load_source(path.read_text(encoding="utf-8")).float()
    ours, theirs = ({key: tensor.shape for key, tensor in one.state_dict().items()} for one in (twin, model))
    if differing := sorted(key for key, _ in ours.items() ^ theirs.items()):
        raise ArchspecError(f"Python is written from the spec, and this model differs from it at `{differing[0]}`")

    reference = Reference(module := random_copy(graph, model), random_batch(graph, 2))
    twin.load_state_dict(module.state_dict())
    results = twin.eval()(*reference.inputs)
    if isinstance(reference.expected, dict) and len(reference.expected) > len(graph.outputs):
        raise ArchspecError("Python is written from the spec, so it cannot have the model's further `outputs`")
    in_eval_mode = reference.judge(results)

    trained = []
    for module in (twin, module):
        torch.default_generator.manual_seed(0)  # The same dropout.
        trained.append(module.train()(*reference.inputs))
    in_training = Agreement(relative_error(*trained), reference.allowed, reference.doubt)
    return {"in eval mode": in_eval_mode, "in training mode": in_training}
