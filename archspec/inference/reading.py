"""Reads a compiled module into a `Program`: what it computes in eval mode, and nothing else."""

from typing import Any

import torch
from torch import Tensor, fx, nn

from archspec.backend import boundary, layers
from archspec.backend.layout import may_see_only_padding
from archspec.backend.memory_efficient import Recomputed
from archspec.inference.program import Program, layer_of, shape_of, source_of
from archspec.inference.rewrites.weights import plain_convolution
from archspec.verification.agreement import Result

_IDLE = (boundary.CheckInput, layers.DropPath, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.Identity)
_PADDED = (layers.PaddedConv1d, layers.PaddedConv2d, layers.PaddedConv3d)


def read_program(model: fx.GraphModule, inputs: tuple[Tensor, ...]) -> tuple[Program, Result]:
    """The program of a model in eval mode, which shares its layers, and the model's result for `inputs`."""
    program = Program(model.graph).copy()
    modules = dict(model.named_modules(remove_duplicate=False))
    for node in program.nodes:
        node.meta = {"layer": modules[node.target]} if node.target in modules else {}
        if node.op == "call_module" and isinstance(node.meta["layer"], Recomputed):
            _unpack(program, node)
    result = _ShapeRecorder(program).run(*inputs)
    # Last first, so that a training-only head goes as soon as nothing collects it.
    for node in reversed(program.nodes):
        if node.users:
            _simplify(program, node)
    return program, result


class _ShapeRecorder(fx.Interpreter):
    def __init__(self, program: Program) -> None:
        super().__init__(nn.Module(), graph=program.graph)
        self.extra_traceback = False
        self.layer: Any = None

    def fetch_attr(self, target: str) -> Any:
        return self.layer

    def run_node(self, n: fx.Node) -> Any:
        self.layer = n.meta.get("layer")
        value = super().run_node(n)
        if isinstance(value, Tensor):
            n.meta["shape"] = tuple(value.shape[1:])
        return value


def _unpack(program: Program, node: fx.Node) -> None:
    """Undo `make_memory_efficient`, which matters only in training."""
    chain: Any = node.args[0]
    sources: Any = node.args[1:]
    with program.graph.inserting_before(node):
        value = program.graph.call_function(torch.cat, (list(sources), 1)) if len(sources) > 1 else sources[0]
    for attribute in chain:
        value = program.insert(node, attribute.meta["layer"], [value], ())
    program.bypass(node, value)


def _simplify(program: Program, node: fx.Node) -> None:
    layer = layer_of(node)
    if type(layer) in _IDLE:
        program.bypass(node, source_of(node))
    elif type(layer) in _PADDED:
        _pad_first(program, node, layer.pad, plain_convolution(layer))
    elif type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and may_see_only_padding(layer):
        unpadded = plain_convolution(layer)
        vars(unpadded)["padding"] = (0, 0)
        pad = layers.WindowPadding(layer.padding, layer.kernel_size, layer.stride, layer.dilation)
        _pad_first(program, node, pad, unpadded)
    elif type(layer) is boundary.CollectOutputs:
        named: Any = zip(layer.names, node.args, strict=True)
        live = {name: source for name, source in named if name not in layer.training_only}
        if len(live) == 1:
            program.bypass(node, *live.values())
        else:
            program.replace(node, boundary.CollectOutputs(tuple(live)), list(live.values()))


def _pad_first(program: Program, node: fx.Node, pad: nn.Module, convolution: nn.Module) -> None:
    source = source_of(node)
    shape = pad(torch.empty(1, *shape_of(source), device="meta")).shape[1:]
    program.replace(node, convolution, [program.insert(node, pad, [source], shape)])
