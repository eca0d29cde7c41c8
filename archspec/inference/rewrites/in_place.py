"""Lets an activation overwrite its input, and says when any tensor may be overwritten.

Refused for a tensor that is read later, and for one that may share memory with another: an input of the network, a
slice, or anything that a view was taken of.
"""

import copy
import operator

import torch
from torch import fx, nn

from archspec.inference.kernels.convolution import Kernel
from archspec.inference.program import Program, layer_of, only_reader, source_of
from archspec.inference.rewrites.precompute_affine import MultiplyAdd
from archspec.inference.rewrites.weights import CONVOLUTIONS

ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.Hardsigmoid)
_MAKE_NEW_TENSORS = (*CONVOLUTIONS, nn.Linear, nn.MaxPool2d, nn.AvgPool2d, MultiplyAdd)


def in_place(program: Program) -> None:
    for node in program.nodes:
        if type(layer_of(node)) in ACTIVATIONS and only_reader(source_of(node)) is node and is_new(source_of(node)):
            program.replace(node, overwriting(layer_of(node)), [source_of(node)])


def overwriting(activation: nn.Module) -> nn.Module:
    changed = copy.copy(activation)
    vars(changed)["inplace"] = True
    return changed


def is_new(node: fx.Node) -> bool:
    """Whether the node's result shares memory with nothing that is still read."""
    layer = layer_of(node)
    if type(layer) in ACTIVATIONS:
        return not layer.inplace
    is_join = node.target in (operator.add, operator.mul, torch.cat)
    return is_join or type(layer) in _MAKE_NEW_TENSORS or isinstance(layer, Kernel)


def is_spent(node: fx.Node, last_reader: fx.Node) -> bool:
    """Whether nothing can see the node's result once `last_reader` has run."""
    others = (reader for reader in node.users if reader is not last_reader)
    return is_new(node) and all(reader < last_reader and is_new(reader) for reader in others)
