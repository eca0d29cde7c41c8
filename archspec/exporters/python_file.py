"""`.py`: trainable source without weights."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.exporters.python import load_source, python_source
from archspec.files import signed
from archspec.graph.graph import Graph
from archspec.verification import Agreement, Reference, random_batch, random_copy, relative_error, small


def write_python(graph: Graph, model: nn.Module, path: Path, metadata: Mapping[str, str]) -> dict[str, Agreement]:
    path.write_text(signed(python_source(graph)), encoding="utf-8", newline="\n")
    with torch.device("cpu"):
        twin = load_source(path.read_text(encoding="utf-8")).float()
    module = random_copy(graph, model)
    reference = Reference(module, random_batch(small(graph), 2))
    if isinstance(reference.expected, dict) and reference.expected.keys() - {one.name for one in graph.outputs}:
        raise ArchspecError("Python is written from the spec, so it cannot have the model's further `outputs`")
    twin.load_state_dict(module.state_dict())
    in_eval_mode = reference.check(twin.eval())

    trained = []
    for one in (twin, module):
        torch.default_generator.manual_seed(0)  # The same dropout.
        trained.append(one.train()(*reference.inputs))
    in_training = Agreement(relative_error(*trained), reference.allowed, reference.doubt)
    return {"in eval mode": in_eval_mode, "in training mode": in_training}
