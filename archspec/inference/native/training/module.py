"""The module that a training loop calls: native segments, with the model's own layers between them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec.backend import boundary
from archspec.backend.module import graph_of
from archspec.graph.graph import Graph, Node
from archspec.graph.sizes import resized
from archspec.inference.engines.in_torch import Piece, Sequential, own_copy
from archspec.inference.native.planning.lowering.table import rectified
from archspec.inference.native.runtime import openmp
from archspec.inference.native.stability import direct_convolutions
from archspec.inference.native.training.groups import has_kernels, has_kernels_in_bfloat16
from archspec.inference.native.training.passes import ChunkPlans
from archspec.inference.native.training.segment import Memory, TrainingSegment
from archspec.inference.native.training.storage import NodeSets, Placement
from archspec.inference.native.views import BFLOAT, FLOAT
from archspec.inference.timing import plain_work
from archspec.ops.joins import Join
from archspec.ops.weighted import Conv
from archspec.verification import Result

_LEAST_TILED = 1500  # Positions in a batch. With fewer, transforming the weights costs what Winograd's algorithm saves.
_LEAST_STEP_WORK = 5e6  # For each node in a step. With less, the calls from Python cost what the kernels save.
_LEAST_RUN_WORK = 5e8  # For each node in a run. With less, so does planning.


def repays(graph: Graph, batch_size: int, samples: int) -> bool:
    """Whether a run over that many `samples` is quicker with it."""
    if openmp() is None or batch_size < torch.get_num_threads():
        return False
    work = plain_work(graph) / len(graph.nodes)
    return batch_size * work >= _LEAST_STEP_WORK and samples * work >= _LEAST_RUN_WORK


class NativeTraining(nn.Module):
    """Gives `model`'s outputs and gradients on the CPU, with or without autocast. It holds no weights of its own.

    It plans for the size and the precision of the first training batch, and for any number of samples. Other batches go
    to the model. In eval mode, it still gives the outputs that are only for training.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._planned: tuple[list[torch.Size], bool] | None = None

    def forward(self, *inputs: Tensor) -> Result:
        sizes, in_bfloat16 = [x.shape[1:] for x in inputs], torch.is_autocast_enabled("cpu")
        if self.training and self._planned is None:
            graph = graph_of(self.model)
            assert graph is not None
            self._planned, self._graph = (sizes, in_bfloat16), resized(graph, sizes)
            self._run = self._plan(self._graph, len(inputs[0]), in_bfloat16)
        if (sizes, in_bfloat16) != self._planned:
            result: Result = self.model(*inputs)
            return result
        names = [output.name for output in self._graph.outputs]
        with_ids = self._graph.id_counts
        results = self._run(*(x.float() if id in with_ids else x for id, x in enumerate(inputs)))
        return dict(zip(names, results, strict=True)) if len(names) > 1 else results[0]

    def _plan(self, graph: Graph, batch: int, in_bfloat16: bool) -> Sequential:
        nodes = graph.nodes[len(graph.inputs) :]
        layers = {node.id: self._layer(graph, node) for node in nodes}
        sets, samples = _node_sets(graph, layers, batch), batch // torch.get_num_threads()

        def is_native(node: Node) -> bool:
            return has_kernels(graph, node, samples) and (not in_bfloat16 or has_kernels_in_bfloat16(graph, node))

        self._chunk_plans, passing = ChunkPlans(batch), Memory()
        pieces = []
        for are_native, run in itertools.groupby(nodes, is_native):
            members = list(run)
            if are_native and any(node.op.kind in ("convolution", "normalization", "pooling") for node in members):
                own_layers = {node.id: layers[node.id] for node in members}
                pieces.append(self._segment(graph, own_layers, sets, passing))
            else:
                pieces += [_in_torch(layers[node.id], node) for node in members]
        return Sequential(graph, pieces)

    def _segment(self, graph: Graph, layers: dict[int, Any], sets: NodeSets, passing: Memory) -> Piece:
        @functools.cache
        def segment(item: int) -> TrainingSegment:
            return TrainingSegment(Placement(graph, list(layers), sets, item), layers, self._chunk_plans, passing)

        def run(*inputs: Tensor) -> Sequence[Tensor]:
            """As in torch, what arrives in float32 is not rounded, since its mean may be far from 0."""
            in_bfloat16 = all(x.dtype == torch.bfloat16 for x in inputs)
            return segment(BFLOAT if in_bfloat16 else FLOAT)(*inputs)

        placement = segment(FLOAT).placement
        return Piece(run, placement.input_ids, placement.output_ids)

    def _layer(self, graph: Graph, node: Node) -> Any:
        if isinstance(node.op, Join):
            return boundary.Join(node.op.key)
        return self.model.get_submodule(graph.owner(node).path)


def _in_torch(layer: nn.Module, node: Node) -> Piece:
    """A user's op gets a plain copy: it may call `view`, or change an input that a segment still needs."""
    if node.op.kind == "custom":
        return Piece(lambda *inputs: [layer(*map(own_copy, inputs))], node.inputs, [node.id])
    return Piece.of_layer(layer, node)


def _node_sets(graph: Graph, layers: dict[int, Any], batch: int) -> NodeSets:
    trained = {id for id, layer in layers.items() if any(each.requires_grad for each in layer.parameters())}
    learning = set(trained)
    for node in graph.nodes:
        if not learning.isdisjoint(node.inputs):
            learning.add(node.id)
    unsafe = direct_convolutions(graph)
    direct = {node.id for node in graph.nodes if node.path in unsafe or not _repays_tiling(graph, node, batch)}
    return NodeSets(trained, learning, direct, rectified(graph))


def _repays_tiling(graph: Graph, node: Node, batch: int) -> bool:
    if not isinstance(node.op, Conv) or node.op.groups > 1:
        return False
    windows = node.op.windows(graph.input_shapes(node)[0])
    has_tiles = all(window.stride == 1 for window in windows) and any(window.kernel > 1 for window in windows)
    return has_tiles and batch * math.prod(node.shape[1:]) >= _LEAST_TILED
