"""The `torch` engine: the rewritten program, layer by layer. It takes any device, precision and size."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from archspec.backend import boundary
from archspec.backend.layout import may_see_only_padding
from archspec.backend.lowering import lower
from archspec.graph.graph import Graph, Node
from archspec.inference.engines.cuda_graph import CudaGraphRunner
from archspec.inference.program import Program
from archspec.ops.joins import Join
from archspec.verification import Result, Runner

Function = Callable[..., Sequence[Tensor]]


class Piece(NamedTuple):
    """A function from the results of some nodes to those of others."""

    run: Function
    inputs: Sequence[int]
    results: Sequence[int]

    @staticmethod
    def of_layer(layer: nn.Module, node: Node) -> "Piece":
        return Piece(lambda *inputs: [layer(*inputs)], node.inputs, [node.id])


class Sequential:
    """Runs pieces in order, and lets go of each tensor after its last use."""

    def __init__(self, graph: Graph, pieces: Sequence[Piece]) -> None:
        self.pieces, self.outputs = pieces, [output.node for output in graph.outputs]
        last = {id: place for place, piece in enumerate(pieces) for id in piece.inputs if id not in self.outputs}
        self.spent = [[id for id in set(piece.inputs) if last.get(id) == place] for place, piece in enumerate(pieces)]

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        values = dict(enumerate(inputs))
        for piece, spent in zip(self.pieces, self.spent, strict=True):
            values.update(zip(piece.results, piece.run(*[values[id] for id in piece.inputs]), strict=True))
            for id in spent:
                del values[id]
        return [values[id] for id in self.outputs]


class TorchRunner(nn.Module):
    """Its results may be views of its inputs, in any layout."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        nodes = program.graph.nodes[len(program.graph.inputs) :]
        layers = {
            node.id: program.layers[node.id] if node.id in program.layers else _layer(program, node) for node in nodes
        }
        self.layers = nn.ModuleList(layers.values())
        weights = [tensor for each in program.weights for tensor in each.values()]
        # On Apple's GPUs, convolutions of a channel slice of such a tensor are wrong. A user's layer may call `view`.
        self.is_channels_last = not (
            program.layers
            or any(tensor.is_mps for tensor in weights)
            or any(map(may_see_only_padding, layers.values()))
        ) and any(isinstance(layer, nn.Conv2d) for layer in layers.values())
        for layer in layers.values() if self.is_channels_last else ():
            if isinstance(layer, nn.Conv2d):
                layer.weight = nn.Parameter(layer.weight.contiguous(memory_format=torch.channels_last), False)
        pieces = [Piece.of_layer(layers[node.id], node) for node in nodes]
        self.sequence = Sequential(program.graph, pieces)

    def forward(self, *inputs: Tensor) -> Sequence[Tensor]:
        if self.is_channels_last:
            inputs = tuple(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs)
        # A caller's autocast would lower the precision unasked.
        with torch.no_grad(), torch.autocast(inputs[0].device.type, enabled=False):
            return self.sequence(*inputs)


def _layer(program: Program, node: Node) -> nn.Module:
    if isinstance(node.op, Join):
        return boundary.Join(node.op.key)
    with torch.device("meta"):
        layer = lower(node.op, *program.graph.input_shapes(node)).build()
    for name, tensor in program.weights[node.id].items():
        setattr(layer, name, nn.Parameter(tensor, False) if isinstance(getattr(layer, name), nn.Parameter) else tensor)
    return layer.eval()


def named(program: Program, run: Function, copies: bool = False) -> Runner:
    """Gives the results as the module does. With `copies`, none is a view of anything else."""
    names, guards_inputs = [output.name for output in program.graph.outputs], bool(program.layers)

    def runner(*inputs: Tensor) -> Result:
        results = run(*(x.clone() for x in inputs)) if guards_inputs else run(*inputs)
        if copies:
            results = [own_copy(result) for result in results]
        return dict(zip(names, results, strict=True)) if len(names) > 1 else results[0]

    return runner


def own_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def build_torch(program: Program, inputs: tuple[Tensor, ...]) -> Runner:
    return captured(program, named(program, TorchRunner(program), copies=True), inputs)


def captured(program: Program, run: Runner, inputs: tuple[Tensor, ...]) -> Runner:
    """A replay runs no Python, so users' hooks and layers stay out of a CUDA graph."""
    return CudaGraphRunner(run, inputs[0].device) if inputs[0].is_cuda and not program.layers else run
