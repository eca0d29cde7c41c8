"""Carries a PyTorch model's weights over to a spec, and checks that the two then compute the same."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch import Tensor, nn

from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.importers.notes import listed, reparametrized, unused_modules
from archspec.importers.pytorch.check import Check
from archspec.importers.pytorch.match_layers import match_layers
from archspec.importers.pytorch.mismatch import unmatched_message
from archspec.importers.pytorch.reparametrization import present_weights
from archspec.importers.pytorch.tracer import trace_model


@dataclass(frozen=True)
class Carried:
    state: dict[str, Tensor]  # The model's tensors under the spec's `state_dict` keys.
    missing: tuple[str, ...]  # The spec's training-only layers that the model lacks; `state` has no keys for them.
    dropped: tuple[str, ...]  # The model's modules whose weights the spec has no use for, such as training-only heads.
    error: float | None = None  # After a check, the largest difference of an output, relative to its size.
    assumed: tuple[str, ...] = ()
    classes: tuple[str, ...] | None = None

    @property
    def notes(self) -> Iterator[str]:
        yield from self.assumed
        if self.dropped:
            yield f"the spec has no place for the model's {listed(self.dropped)}, which inference does not use"
        if self.missing:
            yield f"the model has no training-only heads, so {listed(self.missing)} got a random initialisation"


def carry_weights(model: nn.Module, graph: Graph) -> Carried:
    """Matches the layers by their place in the graph. That their weights fit does not yet make the networks equal."""
    with present_weights(model):
        check = _matched(model, graph)
        if not check.matching.complete:
            raise ArchspecError(unmatched_message(graph, check.matching))
        return _carried(check)


def carry_checked(model: nn.Module, graph: Graph, own_weights: bool = False) -> Carried:
    """Matches the layers and compares the networks on random weights, and if asked on the model's own as well.

    Raises ArchspecError, naming the first layer that differs.
    """
    with present_weights(model) as computed:
        check = _matched(model, graph)
        error = check.with_random_weights()
        if own_weights:
            error = check.with_own_weights()
        return replace(_carried(check), error=error, assumed=tuple(reparametrized(computed)))


def _matched(model: nn.Module, graph: Graph) -> Check:
    trace = trace_model(model, {node.path: node.shape for node in graph.inputs}, training=bool(graph.training_only))
    return Check(model, trace, graph, match_layers(graph, trace))


def _carried(check: Check) -> Carried:
    missing = tuple(node.path for node in check.matching.missing)
    return Carried(check.state(), missing, tuple(unused_modules(check)))
