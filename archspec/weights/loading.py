"""Puts a file's weights into a module: all of them into the same network, or those that still apply into another."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, argument, quoted
from archspec.graph.graph import Graph, Node
from archspec.ops.weighted import Conv
from archspec.weights.channels import adapt_filters, adapt_preprocessing
from archspec.weights.file import WeightsFile, layers_with_weights, misfit, open_weights, tensor_shapes
from archspec.weights.matching import LayerPairs, match_layers
from archspec.weights.positions import position_tables
from archspec.weights.renaming import computes_the_same, match_by_place, squeezed, tensor_names
from archspec.weights.report import LoadReport
from archspec.weights.sameness import at_the_size_of, first_difference, shape_change

_MOST_LAYERS = 0.75  # The share of a file's layers that must fit by place, for it to be this network renamed.


def load_weights(
    module: nn.Module, graph: Graph, weights: Path | str | WeightsFile, partial: bool = False
) -> LoadReport:
    """Fill a module that was compiled from `graph`. After an error, the module is as it was."""
    file = weights if isinstance(weights, WeightsFile) else open_weights(weights)
    state = module.state_dict()
    if reason := misfit(state, graph):
        raise ArchspecError(f"cannot load {file.path}: the module was not compiled from {graph.name}: {reason}")
    transfer = _choose_transfer(file, graph, partial)
    for key, source in transfer.sources.items():
        tensor = file.state[source]
        if convert := transfer.conversions.get(key):
            tensor = convert(tensor)
        state[key] = tensor.reshape(state[key].shape)
    module.load_state_dict(state)
    return _report(file, graph, transfer)


@dataclass
class _Transfer:
    """What goes from a file into a network. The lists of layers are those of `LoadReport`."""

    sources: dict[str, str] = field(default_factory=dict)  # The stored key for each key that is filled.
    conversions: dict[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)  # By the key that is filled.
    kept: dict[str, str] = field(default_factory=dict)  # With the stored path.
    adapted: dict[str, str] = field(default_factory=dict)
    reshaped: dict[str, str] = field(default_factory=dict)
    new: list[str] = field(default_factory=list)
    uncertain: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    adapts_channels: bool = False

    @property
    def is_whole(self) -> bool:
        return not (self.adapted or self.reshaped or self.new or self.uncertain or self.dropped)


def _choose_transfer(file: WeightsFile, graph: Graph, partial: bool) -> _Transfer:
    """Layers pair in order in the same network, by name in an edited one, and by place where the names differ."""
    stored_layers = layers_with_weights(file.graph)
    difference = first_difference(file, graph)
    if difference is None:
        return _transfer(
            file.graph, graph, LayerPairs(list(zip(stored_layers, layers_with_weights(graph), strict=True)))
        )

    transfer = _transfer(file.graph, graph, match_layers(file.graph, graph))
    paths = {node.path for node in graph.nodes}
    is_renamed = 2 * sum(node.path in paths for node in stored_layers) < len(stored_layers)
    if is_renamed:
        by_place = _transfer(file.graph, graph, match_by_place(file.graph, graph))
        if by_place.is_whole and computes_the_same(at_the_size_of(file, graph), graph, by_place.sources):
            return by_place
        names_fail = 2 * len(transfer.kept) < len(by_place.kept) and not transfer.uncertain
        if names_fail and len(by_place.kept) >= _MOST_LAYERS * len(stored_layers):
            transfer = by_place

    whose = f"{file.path} holds the weights of {quoted(file.graph.name)}"
    if not partial:
        hint = (
            f"if that was made with {argument('params')}, pass the same; "
            f"to load the layers that they share, pass {argument('partial', True)}"
        )
        raise ArchspecError(f"{whose}, which is another network than this {graph.name}: {difference}; {hint}")
    if not transfer.sources:
        shifted = "its unnamed layers may all have shifted; `name` those that are new"
        reason = shifted if transfer.uncertain else difference
        raise ArchspecError(f"{whose}, of which no layer fits this {graph.name}: {reason}")
    return transfer


def _transfer(stored: Graph, graph: Graph, matching: LayerPairs) -> _Transfer:
    transfer = _Transfer()
    partners = {new.id: old for old, new in matching.pairs if tensor_names(stored, old, graph, new)}
    for node in layers_with_weights(graph):
        if node.id in partners:
            _transfer_layer(transfer, stored, partners[node.id], graph, node)
        elif node.id in matching.doubtful:
            transfer.uncertain.append(node.path)
        else:
            transfer.new.append(node.path)
    used = {old.id for old in partners.values()}
    transfer.dropped += [old.path for old in layers_with_weights(stored) if old.id not in used]
    return transfer


def _transfer_layer(transfer: _Transfer, stored: Graph, old: Node, graph: Graph, new: Node) -> None:
    """A layer's tensors go together or not at all, except a formula's, each of which is a weight of its own."""
    before, after = tensor_shapes(stored, old), tensor_shapes(graph, new)
    names = tensor_names(stored, old, graph, new)
    change = shape_change(stored, old, graph, new)
    tables = position_tables(stored, old, graph, new)
    if new.op.key == "formula":
        fitting = [name for name in names if name in tables or squeezed(before[names[name]]) == squeezed(after[name])]
        names = {name: names[name] for name in fitting}
        for name, table in tables.items():
            transfer.conversions[f"{new.path}.{name}"] = table.apply
            transfer.adapted[new.path] = f"{name} resampled from {table}"
    elif change and _takes_other_channels(stored, old, graph, new):
        channels = graph.inputs[0].shape[0]
        transfer.conversions[f"{new.path}.weight"] = functools.partial(adapt_filters, channels=channels)
        transfer.adapted[new.path] = f"{stored.inputs[0].shape[0]} -> {channels} input channels"
        transfer.adapts_channels = True
    elif change:
        names = {}
    if not names:
        transfer.reshaped[new.path] = change or ""
        return
    transfer.kept[new.path] = old.path
    transfer.sources |= {f"{new.path}.{name}": f"{old.path}.{source}" for name, source in names.items()}
    transfer.new += [f"{new.path}.{name}" for name in after if name not in names]
    transfer.dropped += [f"{old.path}.{name}" for name in before if name not in names.values()]


def _is_stem(graph: Graph, node: Node) -> bool:
    """Whether it is a plain convolution of the first input's own channels, with a filter for each."""
    weight = tensor_shapes(graph, node).get("weight", ())
    if not isinstance(node.op, Conv) or node.op.connections:
        return False
    before = graph.ancestors(node.id)
    is_first = not any(graph.nodes[id].op.kind in ("convolution", "linear") for id in before)
    return is_first and {weight[1]} == {graph.nodes[id].shape[0] for id in (0, *before)}


def _takes_other_channels(stored: Graph, old: Node, graph: Graph, new: Node) -> bool:
    if stored.inputs[0].shape[0] == graph.inputs[0].shape[0] or not (_is_stem(stored, old) and _is_stem(graph, new)):
        return False
    before, after = tensor_shapes(stored, old)["weight"], tensor_shapes(graph, new)["weight"]
    return (before[0], before[2:]) == (after[0], after[2:])


def _report(file: WeightsFile, graph: Graph, transfer: _Transfer) -> LoadReport:
    old_scorer, old_scores = _scorer(file.graph)
    scorer, scores = _scorer(graph)
    same_classes = transfer.kept.get(scorer) == old_scorer and scores == old_scores
    return LoadReport(
        path=file.path,
        loaded=frozenset(transfer.sources),
        kept=tuple(transfer.kept),
        new=tuple(transfer.new),
        dropped=tuple(transfer.dropped),
        reshaped=transfer.reshaped,
        uncertain=tuple(transfer.uncertain),
        moved={path: old for path, old in transfer.kept.items() if path != old},
        adapted=transfer.adapted,
        preprocessing=_preprocessing(file, graph, transfer.adapts_channels),
        classes=file.classes if same_classes else None,
        task=file.task if same_classes else None,
        fresh_output=bool(scorer) and scorer not in transfer.kept,
    )


def _scorer(graph: Graph) -> tuple[str, int]:
    """The path of the last layer with weights before the main output, and the number of scores in that output."""
    output = graph.nodes[graph.outputs[0].node]
    needed = graph.needed_for([output.id])
    return next((node.path for node in reversed(layers_with_weights(graph)) if node.id in needed), ""), output.shape[0]


def _preprocessing(file: WeightsFile, graph: Graph, adapted: bool) -> Preprocessing | None:
    old, new = file.graph.inputs[0].shape, graph.inputs[0].shape
    if file.preprocessing is None or len(old) != len(new) or (old[0] != new[0] and not adapted):
        return None
    preprocessing = adapt_preprocessing(file.preprocessing, new[0])
    return preprocessing if preprocessing.size is None else preprocessing.for_size(new[1:])
