"""A network in eval mode with its weights: what the rewrites change, and the engines run."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, fx, nn

from archspec.backend.memory_efficient import make_memory_efficient
from archspec.backend.module import build_module, graph_of
from archspec.graph.graph import Graph, Node, Output
from archspec.ops.base import Op
from archspec.ops.joins import Input, Join

Weights = Mapping[str, Tensor]
Module = TypeVar("Module", bound=nn.Module)


class OwnWeights(Weights):
    """Once an engine holds a tensor in a layout of its own, only the way back is kept here, which halves the memory."""

    def __init__(self, tensors: Weights) -> None:
        self.held: dict[str, Tensor | Callable[[], Tensor]] = dict(tensors)

    def __getitem__(self, name: str) -> Tensor:
        held = self.held[name]
        return held if isinstance(held, Tensor) else held()

    def __iter__(self) -> Iterator[str]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)

    def __reduce__(self) -> tuple[object, ...]:
        return OwnWeights, (dict(self),)


class Replacement(NamedTuple):
    """Another way to compute a node."""

    op: Op
    inputs: tuple[int, ...]
    weights: Weights


@dataclass(frozen=True)
class Program:
    """Nothing changes a tensor in it, so copies share them. A rewrite must hold at every input size."""

    graph: Graph
    weights: Sequence[Weights]  # For each node, under the names that its op stores.
    layers: Mapping[int, nn.Module]  # Those that a user wrote, changed or hooked. They run in place of their node's op.
    in_bfloat16: bool = False  # Whether products may round their operands, though all that is stored is float32.
    direct: frozenset[str] = frozenset()  # The paths of the convolutions that must do without Winograd's algorithm.

    def op(self, id: int) -> Op | None:
        """None where a user's layer runs."""
        return None if id in self.layers else self.graph.nodes[id].op

    def only_reader(self, id: int) -> Node | None:
        """The one node that needs a result, if it is no output."""
        readers = self.graph.readers(id)
        is_private = len(readers) == 1 and all(output.node != id for output in self.graph.outputs)
        return self.graph.nodes[next(iter(readers))] if is_private else None

    def changed(self, changes: Mapping[int, Replacement]) -> "Program":
        nodes, weights = list(self.graph.nodes), list(self.weights)
        for id, (op, inputs, weights[id]) in sorted(changes.items()):
            nodes[id] = replace(
                nodes[id], op=op, inputs=inputs, shape=op.infer(*(nodes[each].shape for each in inputs))
            )
        program = replace(self, graph=replace(self.graph, nodes=tuple(nodes)), weights=weights)
        return program.part(range(len(self.graph.inputs)), self.graph.outputs)

    def part(self, inputs: Sequence[int], outputs: Sequence[Output]) -> "Program":
        """What it takes to compute `outputs` from the results of the nodes in `inputs`."""
        nodes, needed = self.graph.nodes, {output.node for output in outputs}
        for node in reversed(nodes):
            if node.id in needed and node.id not in inputs:
                needed.update(node.inputs)
        inner = sorted(needed.difference(inputs))
        ids = {old: new for new, old in enumerate([*inputs, *inner])}
        kept = [replace(nodes[id], id=ids[id], op=Input(), inputs=(), shares=None) for id in inputs]
        kept += [
            replace(nodes[id], id=ids[id], inputs=tuple(map(ids.__getitem__, nodes[id].inputs)), shares=None)
            for id in inner
        ]
        results = tuple(replace(output, node=ids[output.node]) for output in outputs)
        fixed = frozenset(ids[id] for id in self.graph.fixed_inputs if id in inputs)
        graph = replace(self.graph, nodes=tuple(kept), outputs=results, fixed_inputs=fixed)
        weights: list[Weights] = [{} if id in inputs else self.weights[id] for id in ids]
        layers = {ids[id]: self.layers[id] for id in inner if id in self.layers}
        return replace(self, graph=graph, weights=weights, layers=layers)

    def copied(self, dtype: torch.dtype, borrowed: Iterable[Tensor]) -> "Program":
        """With its weights in `dtype`, and copies in place of those that are `borrowed`."""
        theirs = {tensor.data_ptr() for tensor in borrowed}

        @functools.cache
        def own(tensor: Tensor) -> Tensor:
            return tensor.detach().to(
                dtype if tensor.is_floating_point() else tensor.dtype, copy=tensor.data_ptr() in theirs
            )

        weights = [OwnWeights({name: own(tensor) for name, tensor in each.items()}) for each in self.weights]
        layers = {
            id: layer.to(dtype).eval()
            for id, layer in zip(self.layers, copy_with_hooks(nn.ModuleList(self.layers.values())), strict=True)
        }
        return replace(self, weights=weights, layers=layers)


def copy_with_hooks(module: Module) -> Module:
    """A deep copy that calls the user's own hooks. Else a hook that is a method would tell a copy of its object."""
    hooks = (
        hook for each in module.modules() for hook in (*each._forward_hooks.values(), *each._forward_pre_hooks.values())
    )
    return copy.deepcopy(module, {id(hook): hook for hook in hooks})


def program_of(model: fx.GraphModule) -> Program | None:
    """It borrows the model's tensors and layers. None if the model has no graph, or no longer runs as that says."""
    if (graph := graph_of(model)) is None:
        return None
    fresh = build_module(graph, "meta", max_parameters=None)
    if (calls := _calls(model)) != _calls(fresh) and calls != _calls(make_memory_efficient(fresh)):
        return None
    ours, theirs = (dict(module.named_modules(remove_duplicate=False)) for module in (fresh, model))
    others = {name for name in ours if name.rpartition(".")[2].startswith("_")}  # The checks, joins and outputs.
    if not all(_is_as_built(theirs.get(name), ours[name]) for name in others):
        return None
    return _in_eval_mode(graph, theirs, ours)


def _in_eval_mode(graph: Graph, theirs: Mapping[str, nn.Module], ours: Mapping[str, nn.Module]) -> Program:
    """Without dropout and training-only heads. `theirs` are the model's layers, and `ours` fresh ones, by path."""
    paths = {node.id: graph.owner(node).path for node in graph.nodes if node.inputs and not isinstance(node.op, Join)}
    nodes, passed = [], list(range(len(graph.nodes)))
    weights: list[Weights] = [{} for _ in graph.nodes]
    layers = {}
    for node in graph.nodes:
        nodes.append(replace(node, inputs=tuple(passed[source] for source in node.inputs)))
        if node.id not in paths or node.id in graph.training_only:
            continue
        layer = theirs[paths[node.id]]
        if node.op.kind == "custom" or not _is_as_built(layer, ours[paths[node.id]]):
            layers[node.id] = layer
        elif node.op.kind == "regularization":
            passed[node.id] = nodes[-1].inputs[0]
        else:
            weights[node.id] = dict(layer.named_parameters()) | dict(layer.named_buffers())
    outputs = [replace(output, node=passed[output.node]) for output in graph.outputs if not output.training_only]
    return Program(replace(graph, nodes=tuple(nodes)), weights, layers).part(range(len(graph.inputs)), outputs)


def _calls(model: fx.GraphModule) -> list[object]:
    """Its code without the names of variables, which loading a pickle changes."""
    places: dict[fx.Node, Any] = {}
    calls: list[object] = []
    for node in model.graph.nodes:
        places[node] = node.target if node.op == "get_attr" else len(calls)
        if node.op != "get_attr":
            calls.append((node.target, fx.map_arg((node.args, node.kwargs), places.__getitem__)))
    return calls


def _is_as_built(layer: Any, fresh: Any) -> bool:
    """Whether only the values of its tensors differ from those of a new layer. Forward hooks count as a difference."""
    if isinstance(fresh, Tensor):
        return type(layer) is type(fresh) and layer.shape == fresh.shape
    if type(layer) is not type(fresh):
        return False
    if isinstance(fresh, nn.Module):
        ignored = {"training", "held", "momentum", "p"}  # No result in eval mode depends on them.
        ignored |= {"_flat_weights", "_flat_weight_refs"}  # A recurrent layer's lists of its parameters.
        names = (vars(layer).keys() | vars(fresh).keys()) - ignored
        names = {name for name in names if "state_dict" not in name and "backward" not in name}
        # What an older pickle lacks comes from its class.
        layer, fresh = ({name: getattr(each, name, None) for name in names} for each in (layer, fresh))
    if isinstance(fresh, dict):
        return layer.keys() == fresh.keys() and all(_is_as_built(layer[name], fresh[name]) for name in fresh)
    return bool(layer == fresh)
