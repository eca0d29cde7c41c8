"""Pairs the layers of two specs that name them differently, such as an imported ResNet and the bundled one.

`conv1.conv` becomes `stem.conv_bn.conv` because both stand at the same place in the graph, and hold the same shapes.
"""

from collections.abc import Hashable

import torch

from archspec.analysis.alignment import best_pairs
from archspec.backend.module import build_module
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Shape
from archspec.ops.joins import Add, Multiply
from archspec.verification import ReferenceRun, random_batch, random_copy, small
from archspec.weights.file import tensor_shapes
from archspec.weights.matching import MAX_TABLE, LayerPairs


def match_by_place(stored: Graph, graph: Graph) -> LayerPairs:
    """Aligns the layers with weights in the order of their use. Only pairs that leave no doubt are kept."""
    old, new = _in_order_of_use(stored), _in_order_of_use(graph)
    old_forms = [_form(stored, node) for node in old]
    new_forms = [_form(graph, node) for node in new]
    if old_forms == new_forms:
        return LayerPairs(list(zip(old, new, strict=True)))
    if not 0 < len(old) * len(new) <= MAX_TABLE:
        return LayerPairs()

    def score(i: int, j: int) -> int:
        """Layers of one op with other shapes may pair too, as two classifiers do, but equal shapes count for more."""
        if old_forms[i] == new_forms[j]:
            return 3
        return 1 if old[i].op.key == new[j].op.key else 0

    certain, possible = best_pairs([[score(i, j) for j in range(len(new))] for i in range(len(old))])
    doubtful = {j for _, j in possible} - {j for _, j in certain}
    return LayerPairs([(old[i], new[j]) for i, j in sorted(certain)], {new[j].id for j in doubtful})


def tensor_names(stored: Graph, old: Node, graph: Graph, new: Node) -> dict[str, str]:
    """The stored name of each of the new layer's tensors. A formula's author names its weights, so order may decide."""
    before, after = tensor_shapes(stored, old), tensor_shapes(graph, new)
    if before.keys() != after.keys() and len(before) == len(after) and old.op.key == new.op.key == "formula":
        only_before = [name for name in before if name not in after]
        only_after = [name for name in after if name not in before]
        renamed = dict(zip(only_after, only_before, strict=True))
        return {name: renamed.get(name, name) for name in after}
    return {name: name for name in after if name in before}


def squeezed(shape: Shape) -> Shape:
    """Axes of one item change no value's place: a class token of 192 is one of 192x1."""
    return tuple(size for size in shape if size != 1)


@torch.no_grad()
def computes_the_same(stored: Graph, graph: Graph, sources: dict[str, str]) -> bool:
    """Whether the two give equal outputs on random weights, when each key of `graph` takes its source's tensor."""
    same_inputs = [node.shape for node in stored.inputs] == [node.shape for node in graph.inputs]
    if not same_inputs or stored.training_only or graph.training_only:
        return False
    with torch.random.fork_rng(devices=[]):
        old = random_copy(stored, build_module(stored, "cpu", max_parameters=None)).double()
        new = build_module(graph, "cpu", max_parameters=None).double().eval()
    old_state = old.state_dict()
    new.load_state_dict({key: old_state[sources[key]].reshape(value.shape) for key, value in new.state_dict().items()})
    # The second sample is large, so that `relu6` shows beside `relu`.
    inputs = [x.double() if x.is_floating_point() else x for x in random_batch(small(stored), 2)]
    for x in filter(torch.is_floating_point, inputs):
        x[1] *= 30
    try:
        agreement = ReferenceRun(old, tuple(inputs)).check(new)
    except ValueError:  # The new network does not take the smaller size that the stored one does.
        return False
    return agreement.holds and not agreement.doubt


def _form(graph: Graph, node: Node) -> Hashable:
    return node.op.key, tuple(map(squeezed, tensor_shapes(graph, node).values()))


def _in_order_of_use(graph: Graph) -> list[Node]:
    """The layers with weights, depth first from the outputs. Operands that commute go by length, not as written."""
    depths: list[int] = []
    for node in graph.nodes:
        deepest = max((depths[id] for id in node.inputs), default=0)
        depths.append(deepest + 1 if tensor_shapes(graph, node) else deepest)

    ordered: list[Node] = []
    seen: set[int] = set()
    pending = [(output.node, False) for output in reversed(graph.outputs)]
    while pending:
        id, has_inputs_done = pending.pop()
        node = graph.nodes[id]
        if has_inputs_done:
            ordered.append(node)
        elif id not in seen:
            seen.add(id)
            commutes = isinstance(node.op, Add | Multiply)
            inputs = sorted(node.inputs, key=depths.__getitem__) if commutes else node.inputs
            pending += [(id, True), *((source, False) for source in reversed(inputs))]
    return [node for node in ordered if tensor_shapes(graph, node)]
