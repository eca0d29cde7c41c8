"""Trades a little time for much of the memory of training: cheap layers run again in the backward pass.

A convolution keeps its input for the backward pass. Where that input is a concatenation, normalisation and activation
of tensors that are kept anyway, it is dropped and made again when needed (Pleiss et al., 2017). No convolution reruns.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils.checkpoint import checkpoint

from archspec.backend.layers import ChannelLayerNorm, LearnedScale, Scale

_NORMALIZATIONS = (nn.modules.batchnorm._BatchNorm, nn.GroupNorm, ChannelLayerNorm, LearnedScale, Scale)
_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.Hardswish)
_READERS = (nn.modules.conv._ConvNd, nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)


class Recomputed(nn.Module):
    """Runs a chain of layers on the concatenation of some tensors, and keeps only those tensors for the backward pass.

    The layers are arguments rather than children, so that they stay at their own paths.
    """

    def forward(self, chain: Sequence[nn.Module], *parts: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return _run(chain, *parts)
        passes = [chain]

        def run_once_for_real(*tensors: Tensor) -> Tensor:
            return _run(passes.pop() if passes else [_stand_in(*pair) for pair in modes], *tensors)

        modes = [(layer, layer.training) for layer in chain]
        # A compiled graph updates the statistics once by itself.
        function = (lambda *tensors: _run(chain, *tensors)) if torch.compiler.is_compiling() else run_once_for_real
        result: Tensor = checkpoint(function, *parts, use_reentrant=False, preserve_rng_state=False)
        return result


def _run(chain: Sequence[nn.Module], *parts: Tensor) -> Tensor:
    x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
    for layer in chain:
        x = layer(x)
    return x


def _stand_in(layer: nn.Module, training: bool) -> nn.Module:
    """The layer in the mode of the forward pass, with copies of its statistics, so that they are not updated twice."""
    double = copy.copy(layer)
    double.training = training
    double._buffers = {name: None if buffer is None else buffer.clone() for name, buffer in layer._buffers.items()}
    return double


def make_memory_efficient(model: fx.GraphModule) -> fx.GraphModule:
    """Change a compiled module in place, and return it. Its keys, results, gradients and statistics stay the same."""
    graph = model.graph
    model.add_module("_recomputed", Recomputed())
    for node in list(graph.nodes):
        if not isinstance(_layer(model, node), _READERS):
            continue
        chain = [node]
        while len((source := chain[0].all_input_nodes[0]).users) == 1:
            if not isinstance(_layer(model, source), _NORMALIZATIONS + _ACTIVATIONS):
                break
            chain.insert(0, source)
        if not any(isinstance(_layer(model, link), _NORMALIZATIONS) for link in chain):
            continue
        joins = source.target is torch.cat and len(source.users) == 1
        parts: Any = source.args[0] if joins else [source]
        with graph.inserting_before(node):
            layers = [graph.create_node("get_attr", link.target, name="layer") for link in chain]
            node.replace_all_uses_with(graph.call_module("_recomputed", (layers, *parts)))
        for link in reversed([source, *chain] if joins else chain):
            graph.erase_node(link)
    model.recompile()
    return model


def _layer(model: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return model.get_submodule(str(node.target)) if node.op == "call_module" else None
