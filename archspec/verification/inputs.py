"""The inputs of a check: random batches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from archspec.graph.graph import Graph
from archspec.ops.base import Shape
from archspec.verification.precision import CPU


def random_inputs(
    shapes: Sequence[Shape], size: int, seed: int = 0, device: torch.device = CPU, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, ...]:
    """A batch of each shape. Each sample has its own channel means, since pooling would average noise away."""
    generator = torch.Generator().manual_seed(seed)

    def noise(*shape: int) -> Tensor:
        return torch.randn(size, *shape, generator=generator, dtype=dtype, device=CPU).to(device)

    return tuple(noise(*shape) + noise(shape[0], *[1] * (len(shape) - 1)) for shape in shapes)


def random_batch(
    graph: Graph, size: int, seed: int = 0, device: torch.device = CPU, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, ...]:
    """One tensor for each input. Those that hold ids are int64, and the others have `dtype`."""
    tensors = list(random_inputs([node.shape for node in graph.inputs], size, seed, device, dtype))
    generator = torch.Generator().manual_seed(seed)
    for id, count in graph.id_counts.items():
        tensors[id] = torch.randint(count, tensors[id].shape, generator=generator, device=CPU).to(device)
    return tuple(tensors)
