"""The containers that exported Python is built from. It holds copies of them, so they may rely only on
torch and on the layers that it also copies.

None has an attribute that `nn.Module` lacks, so any name that a spec accepts can be a layer's.
"""

import math

import torch
from torch import Tensor, nn

from archspec.backend.layers import start_values


def add(tensors: list[Tensor]) -> Tensor:
    """At an input size that leaves the branches unequal, `+` alone might broadcast one against another."""
    total = tensors[0]
    for other in tensors[1:]:
        if isinstance(other, Tensor) and other.shape[1:] != total.shape[1:]:
            raise ValueError(f"cannot add {list(total.shape)} and {list(other.shape)}: use another input size")
        total = total + other
    return total


def softmax(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Over several axes together."""
    return (x - x.logsumexp(dims, keepdim=True)).exp()


def trained(*shape: int, init: str | float = "pytorch") -> nn.Parameter:
    return nn.Parameter(start_values(torch.empty(shape), init))


def fixed(*shape: int, init: str | float = "pytorch") -> Tensor:
    """A weight that is stored and never trained."""
    return nn.Buffer(start_values(torch.empty(shape), init))


class Layers(nn.Module):
    """Holds layers under their names, or numbered from 0. A None is left out."""

    def __init__(self, /, *numbered: nn.Module | None, **named: nn.Module | None) -> None:
        super().__init__()
        for name, layer in [*enumerate(numbered), *named.items()]:
            if layer is not None:
                self.add_module(str(name), layer)


class Chain(Layers):
    """Runs its layers one after another."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.children():
            x = layer(x)
        return x


class Add(Layers):
    """Adds the results of its branches."""

    def forward(self, x: Tensor) -> Tensor:
        return add([branch(x) for branch in self.children()])


class Multiply(Layers):
    """Multiplies the results of its branches."""

    def forward(self, x: Tensor) -> Tensor:
        results: list[Tensor] = [branch(x) for branch in self.children()]
        return math.prod(results[1:], start=results[0])


class Concat(Layers):
    """Joins the results of its branches along the channels."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.children()], 1)


class DenseBlock(Layers):
    """Each layer reads the block's input and the results of all the layers before it, and so does what follows."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.children():
            x = torch.cat([x, layer(x)], 1)
        return x


class Split(Layers):
    """Cuts the channels into equal slices, runs a layer on each, and joins the results."""

    def forward(self, x: Tensor) -> Tensor:
        layers = list(self.children())
        parts = x.chunk(len(layers), 1)
        return torch.cat([layer(parts[i]) for i, layer in enumerate(layers)], 1)


class Cascade(Layers):
    """Cuts the channels into equal slices, runs a layer on each and on the result before it, and joins the results."""

    def forward(self, x: Tensor) -> Tensor:
        layers = list(self.children())
        parts = x.chunk(len(layers), 1)
        results: list[Tensor] = []
        for i, layer in enumerate(layers):
            results.append(layer(parts[i], results[-1] if results else None))
        return torch.cat(results, 1)
