"""The leaf that holds a module's graph, and refuses the input sizes that the spec would."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from archspec.backend.boundary import CheckInput
from archspec.graph.graph import Graph, Node
from archspec.graph.ids import ids_become_floats
from archspec.graph.record import from_record, to_record
from archspec.graph.sizes import resized


class HeldGraph:
    """Copies share it, and a pickle keeps plain data, which is read on first use."""

    def __init__(self, graph: Graph | dict[str, Any]) -> None:
        self.given = graph
        self.accepted: set[tuple[torch.Size, ...]] = set()

    @cached_property
    def graph(self) -> Graph:
        return self.given if isinstance(self.given, Graph) else from_record(self.given)

    def __deepcopy__(self, memo: object) -> "HeldGraph":
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return HeldGraph, (to_record(self.given) if isinstance(self.given, Graph) else self.given,)


def check_options(graph: Graph, input: Node) -> dict[str, bool]:
    """The arguments of an input's `CheckInput`, after its name and shape."""
    options = {"fixed": input.id in graph.fixed_inputs}
    if input.id in graph.id_sequences and not options["fixed"]:
        options["any_length"] = True
    if ids_become_floats(graph, input):
        options["as_floats"] = True
    return options


class CheckSizes(CheckInput):
    """The check of the last input, which is also given the others."""

    def __init__(self, graph: Graph) -> None:
        last = graph.inputs[-1]
        super().__init__(last.path, last.shape, **check_options(graph, last))
        self.held = HeldGraph(graph)

    def forward(self, x: Tensor, *earlier: Tensor) -> Tensor:
        x = super().forward(x)
        if isinstance(x, torch.fx.Proxy) or torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            return x
        shapes = tuple(each.shape[1:] for each in (*earlier, x))
        if all(type(size) is int for shape in shapes for size in shape) and shapes not in self.held.accepted:
            resized(self.held.graph, shapes)
            self.held.accepted.add(shapes)
        return x
