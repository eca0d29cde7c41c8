"""The module that a training loop calls: native segments, with the model's own layers between them."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn

from archspec.backend import boundary
from archspec.backend.module import graph_of
from archspec.graph.graph import Graph, Node
from archspec.graph.sizes import resized
from archspec.inference.engines.in_torch import Piece, Sequential
from archspec.inference.native.planning.lowering.table import rectified
from archspec.inference.native.runtime import openmp
from archspec.inference.native.stability import direct_convolutions
from archspec.inference.native.training.groups import has_kernels
from archspec.inference.native.training.passes import ChunkPlans
from archspec.inference.native.training.segment import Memory, TrainingSegment
from archspec.inference.native.training.storage import Placement
from archspec.inference.timing import plain_work
from archspec.ops.joins import Join
from archspec.ops.weighted import Conv
from archspec.verification import Result

_LEAST_TILED = 1500  # Positions in a batch. With fewer, transforming the weights costs what Winograd's algorithm saves.
_LEAST_STEP_WORK = 5e6  # For each node in a step. With less, the calls from Python cost what the kernels save.
_LEAST_RUN_WORK = 5e8  # For each node in a run. With less, so does planning.


def repays(graph: Graph, batch_size: int, samples: int) -> bool:
    """Whether a run over that many `samples` is quicker with it. A user's op may change its input, so none may run."""
    if (
        openmp() is None
        or batch_size < torch.get_num_threads()
        or any(node.op.kind == "custom" for node in graph.nodes)
    ):
        return False
    work = plain_work(graph) / len(graph.nodes)
    return batch_size * work >= _LEAST_STEP_WORK and samples * work >= _LEAST_RUN_WORK


class NativeTraining(nn.Module):
    """Gives `model`'s outputs and gradients in float32 on the CPU. It holds no weights of its own.

    It plans for the size of the first training batch, and for any number of samples. Other sizes go to the model.
    In eval mode, it still gives the outputs that are only for training.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self._sizes: list[torch.Size] = []

    def forward(self, *inputs: Tensor) -> Result:
        sizes = [x.shape[1:] for x in inputs]
        if self.training and not self._sizes:
            graph = graph_of(self.model)
            assert graph is not None
            self._sizes, self._graph = sizes, resized(graph, sizes)
            self._run = self._plan(self._graph, len(inputs[0]))
        if sizes != self._sizes:
            result: Result = self.model(*inputs)
            return result
        names = [output.name for output in self._graph.outputs]
        with_ids = self._graph.id_counts
        results = self._run(*(x.float() if id in with_ids else x for id, x in enumerate(inputs)))
        return dict(zip(names, results, strict=True)) if len(names) > 1 else results[0]

    def _plan(self, graph: Graph, batch: int) -> Sequential:
        nodes = graph.nodes[len(graph.inputs) :]
        layers = {node.id: self._layer(graph, node) for node in nodes}
        trained = {id for id, layer in layers.items() if any(each.requires_grad for each in layer.parameters())}
        learning = set(trained)
        for node in nodes:
            if not learning.isdisjoint(node.inputs):
                learning.add(node.id)
        unsafe = direct_convolutions(graph)
        direct = {node.id for node in nodes if node.path in unsafe or not _repays_tiling(graph, node, batch)}

        with_zeros = rectified(graph)

        self._chunk_plans, passing = ChunkPlans(batch), Memory()
        pieces = []
        samples = batch // torch.get_num_threads()
        for is_native, run in itertools.groupby(nodes, lambda node: has_kernels(graph, node, samples)):
            members = list(run)
            if is_native and any(node.op.kind in ("convolution", "normalization", "pooling") for node in members):
                placement = Placement(graph, [node.id for node in members], learning, trained, direct, with_zeros)
                own_layers = {node.id: layers[node.id] for node in members}
                segment = TrainingSegment(placement, own_layers, self._chunk_plans, passing)
                pieces.append(Piece(segment, placement.input_ids, placement.output_ids))
            else:
                pieces += [Piece.of_layer(layers[node.id], node) for node in members]
        return Sequential(graph, pieces)

    def _layer(self, graph: Graph, node: Node) -> Any:
        if isinstance(node.op, Join):
            return boundary.Join(node.op.key)
        return self.model.get_submodule(graph.owner(node).path)


def _repays_tiling(graph: Graph, node: Node, batch: int) -> bool:
    if not isinstance(node.op, Conv) or node.op.groups > 1:
        return False
    windows = node.op.windows(graph.input_shapes(node)[0])
    has_tiles = all(window.stride == 1 for window in windows) and any(window.kernel > 1 for window in windows)
    return has_tiles and batch * math.prod(node.shape[1:]) >= _LEAST_TILED
