"""Writes a dense block into one buffer, so that each feature map is copied once rather than once per later layer.

    cat(a, b), cat(a, b, c), cat(a, b, c, d)  =  leading channels of one tensor that holds a, b, c and d

No channel is written twice and the buffer is made anew in each call, so every view stays valid. Refused for a lone
concatenation, and for one that does not begin with exactly the parts of the one before.
"""

from typing import Any

import torch
from torch import Tensor, fx, nn

from archspec.inference.program import Program, shape_of


class Allocate(nn.Module):
    """An empty tensor like its input, with more channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, x: Tensor) -> Tensor:
        layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
        shape = (x.shape[0], self.channels, *x.shape[2:])
        return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


class Append(nn.Module):
    """Writes parts into a buffer from channel `start` on, and gives a view of all that it then holds."""

    def __init__(self, start: int) -> None:
        super().__init__()
        self.start = start

    def forward(self, buffer: Tensor, *parts: Tensor) -> Tensor:
        start = self.start
        for part in parts:
            target = buffer.narrow(1, start, part.shape[1])
            if target.shape != part.shape:  # `copy_` would broadcast where `cat` refuses.
                raise RuntimeError(f"cannot concatenate sizes {list(buffer.shape[2:])} and {list(part.shape[2:])}")
            target.copy_(part)
            start += part.shape[1]
        return buffer.narrow(1, 0, start)


def dense_buffer(program: Program) -> None:
    for chain in _chains(program):
        first = _parts(chain[0])[0]
        buffer = program.insert(chain[0], Allocate(shape_of(chain[-1])[0]), [first], shape_of(chain[-1]))
        written = start = 0
        for node in chain:
            parts, channels = _parts(node), shape_of(node)[0]
            program.replace(node, Append(start), [buffer, *parts[written:]])
            written, start = len(parts), channels


def _parts(node: fx.Node) -> tuple[fx.Node, ...]:
    parts: Any = node.args[0]
    return tuple(parts)


def _chains(program: Program) -> list[list[fx.Node]]:
    """The runs of concatenations in which each adds one part to the one before."""
    chains: list[list[fx.Node]] = []
    open_ends: dict[tuple[fx.Node, ...], list[fx.Node]] = {}
    for node in program.nodes:
        if node.target is torch.cat and node.args[1:] == (1,):
            chain = open_ends.pop(_parts(node)[:-1], [])
            if not chain:
                chains.append(chain)
            chain.append(node)
            open_ends[_parts(node)] = chain
    return [chain for chain in chains if len(chain) > 1]
