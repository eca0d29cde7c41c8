"""Carries a PyTorch model's weights over to a spec, and checks that the two then compute the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.importers.pytorch.checking import Check
from archspec.importers.pytorch.differences import unpaired_message
from archspec.importers.pytorch.pairing import pair
from archspec.importers.pytorch.tracing import trace_model


@dataclass(frozen=True)
class Carried:
    state: dict[str, Tensor]  # The model's tensors, not copied, under the spec's `state_dict` keys.
    missing: tuple[str, ...]  # The spec's training-only layers that the model lacks; `state` has no keys for them.
    dropped: tuple[str, ...]  # The model's modules whose weights the spec has no use for, such as training-only heads.
    error: float | None = None  # After a check, the largest difference of an output, relative to its size.

    @property
    def notes(self) -> Iterator[str]:
        if self.dropped:
            yield f"the spec has no place for the model's {_listed(self.dropped)}, which inference does not use"
        if self.missing:
            yield f"the model has no training-only heads, so {_listed(self.missing)} got fresh weights"


def carry_weights(model: nn.Module, graph: Graph) -> Carried:
    """Pairs the layers by their place in the graph. That their weights fit does not yet make the networks equal."""
    check = _paired(model, graph)
    if not check.pairing.complete:
        raise ArchspecError(unpaired_message(graph, check.pairing))
    return carried_by(check)


def carry_checked(model: nn.Module, graph: Graph, own_weights: bool = False) -> Carried:
    """Pairs the layers and compares the networks on random weights, and if asked on the model's own as well.

    Raises ArchspecError, naming the first layer that differs.
    """
    check = _paired(model, graph)
    error = check.with_random_weights()
    return carried_by(check, check.with_own_weights() if own_weights else error)


def complete_state(carried: Carried, graph: Graph) -> dict[str, Tensor]:
    """A whole `state_dict`, with start values for the layers that the model lacks."""
    if not carried.missing:
        return carried.state
    return build_module(graph, max_parameters=None).state_dict() | carried.state


def _listed(paths: Sequence[str]) -> str:
    return ", ".join(f"`{path}`" for path in paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


def _paired(model: nn.Module, graph: Graph) -> Check:
    trace = trace_model(model, {node.path: node.shape for node in graph.inputs}, training=bool(graph.training_only))
    return Check(model, trace, graph, pair(graph, trace))


def carried_by(check: Check, error: float | None = None) -> Carried:
    state = {key: tensor.detach().reshape(shape) for key, tensor, shape in check.tensors()}
    used = {id(tensor) for _, tensor, _ in check.tensors()}
    return Carried(state, tuple(node.path for node in check.pairing.missing), _unused(check.model, used, ""), error)


def _unused(module: nn.Module, used: set[int], path: str) -> tuple[str, ...]:
    """The outermost modules, or else single parameters, of which nothing is used."""
    weights = {id(parameter) for parameter in module.parameters()}
    if weights <= used:
        return ()
    if path and not weights & used:
        return (path.removesuffix("."),)
    own = (path + name for name, parameter in module.named_parameters(recurse=False) if id(parameter) not in used)
    return (*own, *(name for key, child in module.named_children() for name in _unused(child, used, f"{path}{key}.")))
