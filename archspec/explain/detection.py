"""Grad-CAM for one detection: the evidence for the class of an image's likeliest box.

A box's score has a gradient only near its own cell, and the mean of that over a map mostly cancels. So each position is
weighted by its own gradient, as in ODAM (Zhao and Chan, 2023), which also keeps the heat on that one object.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from archspec.analysis.detector import find_detector
from archspec.diagnostics import ArchspecError
from archspec.explain.grad_cam import Evidence, guided_gradients, heat_map
from archspec.explain.trained_network import TrainedNetwork
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Op
from archspec.ops.formula.op import Formula
from archspec.ops.formula.terms import Apply, Name
from archspec.tasks.detection.decoding import Cells, in_one_row


def explain_detection(
    network: TrainedNetwork, inputs: Sequence[Tensor], layer: Node | None, target: int | None, name: str
) -> Evidence:
    """At `layer`, or else at the map that the box's level reads. With a `target`, it is that class's likeliest box."""
    graph, detector = network.graph, find_detector(network.graph)
    assert detector
    image = inputs[0].to(network.device).clone().requires_grad_()
    nodes = {f"level{number}": graph.nodes[level.node] for number, level in enumerate(detector.levels)}
    maps = {f"map{number}": layer or graph.nodes[node] for number, node in enumerate(detector.features)}
    is_fed = [each.id in graph.ancestors(node.id) for each, node in zip(maps.values(), nodes.values(), strict=True)]
    if layer and (not any(is_fed) or len(layer.shape) != 3):
        raise ArchspecError(f"Grad-CAM needs a map that leads to a box's score, and `{layer.path}` gives none")
    module = replace(network, graph=_without_detach(graph)).module_for(**nodes, **maps)

    def run() -> tuple[dict[str, Tensor], Cells]:
        outputs = module(image)
        scores = in_one_row([outputs[key] for key in nodes])
        return outputs, Cells.of(scores, detector, (image.shape[2], image.shape[3]))

    outputs, cells = run()
    levels = torch.arange(len(nodes)).repeat_interleave(torch.tensor([outputs[key][0, 0].numel() for key in nodes]))
    logits = cells.logits[0].detach().cpu().masked_fill(~torch.tensor(is_fed)[levels, None], -torch.inf)
    label = int(logits.amax(0).argmax()) if target is None else target
    cell = logits[:, label].argmax()
    features = outputs[f"map{int(levels[cell])}"]
    (gradient,) = torch.autograd.grad(cells.logits[0, cell, label], features)
    with guided_gradients(graph, module):
        (guided,) = torch.autograd.grad(run()[1].logits[0, cell, label], image)
    return Evidence(
        name,
        label,
        network.label(label),
        probability=float(logits[cell, label].sigmoid()),
        value=None,
        heat=heat_map((gradient * features.detach())[0].sum(0), image.shape[2:]),
        guided=guided[0].cpu(),
        pixels=network.pixels(image[0].detach().cpu()),
        box=tuple(cells.boxes(0, cell.to(network.device)).tolist()),
    )


def _without_detach(graph: Graph) -> Graph:
    """The head that needs no NMS passes no gradient back in training, but here it must."""
    detaching = {node.id: node.inputs[0] for node in graph.nodes if _only_detaches(node.op)}
    nodes = (replace(node, inputs=tuple(detaching.get(id, id) for id in node.inputs)) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _only_detaches(op: Op) -> bool:
    term = op.result if isinstance(op, Formula) and not op.let else None
    return isinstance(term, Apply) and term.function == "detach" and isinstance(term.arguments[0], Name)
