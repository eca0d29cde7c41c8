"""Puts a file's weights into a module: all of them into the same network, or those that still apply into another."""

from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from torch import nn

from archspec.analysis.alignment import settings
from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError, SpecError, argument, quoted
from archspec.graph.graph import Graph, Node
from archspec.language.expand import load_text
from archspec.ops.base import show_shape
from archspec.ops.fields import show
from archspec.ops.weighted import Conv
from archspec.weights.channels import adapt_filters, adapt_preprocessing
from archspec.weights.file import WeightsFile, misfit, open_weights, tensor_shapes
from archspec.weights.matching import Matching, match_layers
from archspec.weights.report import LoadReport

_TRAINING_FIELDS = ("init", "bias_init", "momentum")  # They do not change what stored weights compute.


def load_weights(
    module: nn.Module, graph: Graph, weights: Path | str | WeightsFile, partial: bool = False
) -> LoadReport:
    """Fill a module that was compiled from `graph`. After an error, the module is as it was."""
    file = weights if isinstance(weights, WeightsFile) else open_weights(weights)
    state = module.state_dict()
    if reason := misfit(state, graph):
        raise ArchspecError(f"cannot load {file.path}: the module was not compiled from {graph.name}: {reason}")
    whose = f"{file.path} holds the weights of {quoted(file.graph.name)}"
    if (difference := _difference(file, graph)) is None:
        matching = Matching(list(zip(_owners(file.graph), _owners(graph), strict=True)))
    elif partial:
        matching = match_layers(file.graph, graph)
    else:
        hint = (
            f"if that was made with {argument('params')}, pass the same; "
            f"to load the layers that they share, pass {argument('partial', True)}"
        )
        raise ArchspecError(f"{whose}, which is another network than this {graph.name}: {difference}; {hint}")
    sources, report = _plan(file, graph, matching)
    if difference and not sources:
        reason = (
            "its unnamed layers may all have shifted; `name` those that are new" if report.uncertain else difference
        )
        raise ArchspecError(f"{whose}, of which no layer fits this {graph.name}: {reason}")
    state.update({key: file.state[source] for key, source in sources.items()})
    for key in (f"{path}.weight" for path in report.adapted):
        state[key] = adapt_filters(state[key], graph.inputs[0].shape[0])
    module.load_state_dict(state)
    return report


def _owners(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if tensor_shapes(graph, node)]


def _difference(file: WeightsFile, graph: Graph) -> str | None:
    """The first sign that `graph` computes something other than the stored network does.

    Equal keys and shapes are not enough: Res2Net's weights fit Skip2Net, and give nonsense there.
    """
    stored = file.graph
    if len(stored.inputs) == len(graph.inputs) == 1 and stored.inputs[0].shape != graph.inputs[0].shape:
        with suppress(SpecError):  # Fields may depend on `$size`, so compare at the same size if there is one.
            stored = load_text(file.spec, input=graph.inputs[0].shape, stored=True).graph
    (old_steps, old_outputs), (new_steps, new_outputs) = _steps(stored), _steps(graph)
    for (old, old_links), (new, new_links) in zip_longest(old_steps, new_steps, fillvalue=(None, ())):
        if old is None or new is None or old.op.key != new.op.key:
            return f"it has {_describe(old)} where this has {_describe(new)}"
        before, after = settings(stored, old), settings(graph, new)
        for name in before:
            if before[name] != after[name] and name not in _TRAINING_FIELDS:
                was, now = (show(getattr(node.op, name)) for node in (old, new))
                return f"`{new.path}` has {name} {was} there and {now} here"
        if old_links != new_links:
            return f"`{new.path}` is connected differently"
    if old_outputs != new_outputs:
        return "their outputs are other layers"
    for old, new in zip(_owners(file.graph), _owners(graph), strict=True):
        if old.path != new.path:
            return f"it has {_describe(old)} where this has {_describe(new)}"
        if change := _reshaping(file.graph, old, graph, new):
            return f"`{new.path}` changes shape, {change}"
    return None


def _steps(graph: Graph) -> tuple[list[tuple[Node, tuple[int, ...]]], list[int]]:
    """The nodes but for dropouts, each with the places of those that it reads or shares; and the outputs' places."""
    steps: list[tuple[Node, tuple[int, ...]]] = []
    places: list[int] = []
    for node in graph.nodes:
        if node.op.kind == "regularization":
            places.append(places[node.inputs[0]])
            continue
        places.append(len(steps))
        shared = () if node.shares is None else (node.shares,)
        steps.append((node, tuple(places[id] for id in (*node.inputs, *shared))))
    return steps, [places[output.node] for output in graph.outputs]


def _describe(node: Node | None) -> str:
    return "nothing" if node is None else f"the {node.op.key} `{node.path}`"


def _reshaping(stored: Graph, old: Node, graph: Graph, new: Node) -> str | None:
    """Why the tensors of `old` cannot serve `new`."""
    before, after = tensor_shapes(stored, old), tensor_shapes(graph, new)
    for name in before:
        if after.get(name, before[name]) != before[name]:
            return f"{show_shape(before[name])} -> {show_shape(after[name])}"
    return "other connections" if dict(old.op).get("connections") != dict(new.op).get("connections") else None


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


def _plan(file: WeightsFile, graph: Graph, matching: Matching) -> tuple[dict[str, str], LoadReport]:
    """The stored key for each key that is to be filled, and the report."""
    stored = file.graph
    partners = {
        new.id: old
        for old, new in matching.pairs
        if tensor_shapes(stored, old).keys() & tensor_shapes(graph, new).keys()
    }
    sources: dict[str, str] = {}
    kept: dict[str, str] = {}
    reshaped: dict[str, str] = {}
    adapted: dict[str, str] = {}
    added: list[str] = []
    uncertain: list[str] = []
    dropped: list[str] = []
    for node in _owners(graph):
        if (old := partners.get(node.id)) is None:
            (uncertain if node.id in matching.doubtful else added).append(node.path)
        elif (change := _reshaping(stored, old, graph, node)) and not _takes_other_channels(stored, old, graph, node):
            reshaped[node.path] = change
        else:
            if change:
                adapted[node.path] = f"{stored.inputs[0].shape[0]} -> {graph.inputs[0].shape[0]} input channels"
            before, after = tensor_shapes(stored, old), tensor_shapes(graph, node)
            kept[node.path] = old.path
            sources |= {f"{node.path}.{name}": f"{old.path}.{name}" for name in after if name in before}
            added += [f"{node.path}.{name}" for name in after if name not in before]
            dropped += [f"{old.path}.{name}" for name in before if name not in after]
    used = {old.id for old in partners.values()}
    dropped += [old.path for old in _owners(stored) if old.id not in used]
    scorers = _scorer(stored), _scorer(graph)
    same_classes = kept.get(scorers[1][0]) == scorers[0][0] and scorers[0][1] == scorers[1][1]
    return sources, LoadReport(
        path=file.path,
        loaded=frozenset(sources),
        kept=tuple(kept),
        new=tuple(added),
        dropped=tuple(dropped),
        reshaped=reshaped,
        uncertain=tuple(uncertain),
        moved={path: old for path, old in kept.items() if path != old},
        adapted=adapted,
        preprocessing=_preprocessing(file, graph, bool(adapted)),
        classes=file.classes if same_classes else None,
        task=file.task if same_classes else None,
        fresh_output=bool(scorers[1][0]) and scorers[1][0] not in kept,
    )


def _scorer(graph: Graph) -> tuple[str, int]:
    """The path of the last layer with weights before the main output, and the number of scores in that output."""
    output = graph.nodes[graph.outputs[0].node]
    needed = graph.needed_for([output.id])
    return next((node.path for node in reversed(_owners(graph)) if node.id in needed), ""), output.shape[0]


def _preprocessing(file: WeightsFile, graph: Graph, adapted: bool) -> Preprocessing | None:
    old, new = file.graph.inputs[0].shape, graph.inputs[0].shape
    if file.preprocessing is None or len(old) != len(new) or (old[0] != new[0] and not adapted):
        return None
    preprocessing = adapt_preprocessing(file.preprocessing, new[0])
    return preprocessing if preprocessing.size is None else preprocessing.for_size(new[1:])
