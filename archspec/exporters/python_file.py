"""`.py`: trainable source without weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import torch
from torch import fx, nn

from archspec.backend.module import SkippingInitialisation
from archspec.diagnostics import ArchspecError
from archspec.exporters.python import load_source, python_source
from archspec.files import signed
from archspec.graph.graph import Graph
from archspec.verification import Agreement, Specimen, random_batch, random_copy, relative_error, small

_QUICK_IN_TRAINING = 2**23  # Values in all layers. A larger network is compared in training mode at a second size.


def write_python(
    graph: Graph, model: nn.Module, path: Path, metadata: Mapping[str, str], random: Specimen | None = None
) -> dict[str, Agreement]:
    """`random` is the model with random weights, if the caller has that already. It is left in training mode."""
    path.write_text(signed(python_source(graph)), encoding="utf-8", newline="\n")
    with torch.device("cpu"), SkippingInitialisation():
        twin = load_source(path.read_text(encoding="utf-8")).float()
    module, reference = random or Specimen.of(graph, random_copy(graph, cast(fx.GraphModule, model)))
    if isinstance(reference.expected, dict) and reference.expected.keys() - {one.name for one in graph.outputs}:
        raise ArchspecError("Python is written from the spec, so it cannot have the model's further `outputs`")
    twin.load_state_dict(module.state_dict())
    in_eval_mode = reference.check(twin.eval(), samples=2)

    inputs = random_batch(small(graph, _QUICK_IN_TRAINING), 2)
    trained = []
    for one in (twin, module):
        torch.default_generator.manual_seed(0)  # The same dropout.
        trained.append(one.train()(*inputs))
    in_training = Agreement(relative_error(*trained), reference.allowed, reference.doubt)
    return {"in eval mode": in_eval_mode, "in training mode": in_training}
