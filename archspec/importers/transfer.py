"""Carries a PyTorch model's weights over to a spec, and checks that the two then compute the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError, argument
from archspec.files import check_replaceable
from archspec.graph.graph import Graph
from archspec.importers.pytorch.check import Check
from archspec.importers.pytorch.libraries import library_model
from archspec.importers.pytorch.match_layers import pair
from archspec.importers.pytorch.mismatch import unpaired_message
from archspec.importers.pytorch.tracer import trace_model
from archspec.language.expand import Expansion
from archspec.weights import open_weights, save_weights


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
            yield f"the model has no training-only heads, so {listed(self.missing)} got fresh weights"


def write_weights(
    expansion: Expansion,
    source: str,
    path: Path,
    checkpoint: Path | None = None,
    transform_input: bool = True,
    force: bool = False,
) -> Carried:
    """Writes the weights of `timm:NAME` or `torchvision:NAME`, or a checkpoint's of that model, for a spec."""
    if not force and not _is_for(path, expansion):  # Before the download, since it could not come out the same.
        check_replaceable(path)
    graph, library = expansion.graph, library_model(source, True, checkpoint, transform_input)
    if (channels := library.input[0]) != (shape := graph.inputs[0].shape)[0]:
        fix = argument("input", ",".join(map(str, (channels, *shape[1:]))))
        raise ArchspecError(
            f"the weights are for {channels} input channels, but {graph.name} has {shape[0]}: add {fix}"
        )
    carried = carry_checked(library.model, graph, own_weights=True)
    fresh = build_module(graph, max_parameters=None).state_dict() if carried.missing else {}
    save_weights(path, fresh | carried.state, expansion, library.preprocessing_for(graph), library.classes, force=force)
    return replace(carried, assumed=library.notes, classes=library.classes)


def _is_for(path: Path, expansion: Expansion) -> bool:
    try:
        return open_weights(path).spec == expansion.text()
    except ArchspecError:
        return False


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


def listed(paths: Sequence[str]) -> str:
    return ", ".join(f"`{path}`" for path in paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


def _paired(model: nn.Module, graph: Graph) -> Check:
    trace = trace_model(model, {node.path: node.shape for node in graph.inputs}, training=bool(graph.training_only))
    return Check(model, trace, graph, pair(graph, trace))


def carried_by(check: Check, error: float | None = None) -> Carried:
    state = {key: tensor.of(tensor.source.detach()).reshape(shape) for key, tensor, shape in check.tensors()}
    used = {id(tensor.source) for _, tensor, _ in check.tensors()}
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
