"""Gives each convolution, with the residual add and the activation behind it, to one kernel.

    activation(convolution(x) + residual)

Of two convolutions that are added, the later one adds the other's result. Fusion ends at a tensor with a second
reader. The sum overwrites the residual only if that is spent and is not the convolution's own input.
"""

import dataclasses
from collections.abc import Callable

from torch import fx

from archspec.inference.kernels.convolution import Convolution, Kernel
from archspec.inference.program import Program, is_sum, layer_of, only_reader, shape_of, source_of
from archspec.inference.rewrites.in_place import ACTIVATIONS, is_spent, overwriting
from archspec.inference.rewrites.weights import convolution_of


def fuse(program: Program, kernel_for: Callable[[Convolution, fx.Node], Kernel]) -> None:
    """`kernel_for` makes the kernel of a convolution, given the node that it reads."""
    fused = [_absorb_readers(program, node) for node in program.nodes if convolution_of(node) is not None]
    # A convolution moves down to its add, so which tensors are spent is known only when all have moved.
    for node, convolution in fused:
        source, *residual = node.all_input_nodes
        is_free = bool(residual) and is_spent(residual[0], node)
        node.meta["layer"] = kernel_for(dataclasses.replace(convolution, overwrites_residual=is_free), source)


def _absorb_readers(program: Program, node: fx.Node) -> tuple[fx.Node, Convolution]:
    """Put one node in place of the convolution and what fuses with it. Its layer is left for `fuse` to replace."""
    layer, inputs, last = layer_of(node), [source_of(node)], node
    if (reader := only_reader(node)) is not None and is_sum(reader):
        (residual,) = (term for term in reader.all_input_nodes if term is not node)
        if residual < node or convolution_of(residual) is None or only_reader(residual) is None:
            inputs, last = [*inputs, residual], reader
    position, activation = last, None
    if (reader := only_reader(last)) is not None and type(layer_of(reader)) in ACTIVATIONS:
        activation, last = overwriting(layer_of(reader)), reader
    fused = program.insert(position, layer, inputs, shape_of(last))
    program.bypass(last, fused)
    geometry = layer.stride, layer.padding, layer.dilation, layer.groups
    return fused, Convolution(layer.weight, layer.bias, *geometry, activation)
