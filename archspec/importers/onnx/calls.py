"""What an operator is given to run one node with.

A file describes one sample, often with a batch size of 1 written into it. Here every tensor holds a whole batch, folded
into its first axis as the outermost part. So an operator that leaves that axis alone runs as it is, and the others
unfold it first.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from archspec.importers.onnx.reading import Array, Node
from archspec.importers.trace import UnsupportedError
from archspec.ops.base import Shape

_MOST_FIXED = 4  # So few values are constants, such as an input's means, and more are weights.


def _exact_root(number: float) -> float:
    """Attention's scale is a root of a head's width, which a file holds rounded, and often as two fourth roots."""
    for power in (-2, 2, -4) if 0.01 < number < 100 else ():
        if (width := round(number**power)) in range(2, 1025) and math.isclose(
            width ** (1 / power), number, rel_tol=2e-7
        ):
            return float(width ** (1 / power))
    return number


class Layer(nn.Module):
    """Holds a node's weights, and is the module at work while its function runs."""

    def forward(self, function: Callable[..., Tensor], *arguments: Any, **options: Any) -> Tensor:
        return function(*arguments, **options)


@dataclass
class State:
    """What a node keeps from its first run."""

    layer: nn.Module
    # By their places among its inputs: their names, and their shapes in the file.
    weights: dict[int, tuple[str, Shape]]
    plan: Any = None
    is_learned: bool = False  # Whether even a single number that it reads is a weight.


@dataclass
class Call:
    node: Node
    inputs: Sequence[Any]  # A tensor, an array for what follows from constants and sizes, or None.
    state: State
    batch: int
    file_batch: int  # The batch size that is written into the file's shapes.
    opset: int
    is_dynamic: bool  # Whether the file takes more than one size.
    is_first: bool  # The first run is on tensors without data, and makes the weights.
    training: bool

    @property
    def x(self) -> Tensor:
        if not isinstance(self.inputs[0], Tensor):
            raise UnsupportedError("on a constant, with another input that is computed")
        return self.inputs[0]

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.node.attributes:
            raise UnsupportedError(f"without its `{attribute}`")
        return self.node.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] is not None

    def array(self, place: int) -> Array:
        if not self.has(place) or isinstance(self.inputs[place], Tensor):
            raise UnsupportedError(f"whose input {place + 1} is not a constant")
        return numpy.asarray(self.inputs[place])

    def setting(self, place: int, attribute: str = "", default: Any = None) -> Any:
        """A list or a number, which old opsets have as an attribute and new ones as an input."""
        if not self.has(place) or not self.array(place).size:
            return self.get(attribute, default)
        array = self.array(place)
        # The shortest decimals that give the same float32.
        return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()

    def weight(self, place: int, name: str = "", view: Callable[[Tensor], Tensor] = lambda values: values) -> Any:
        """An input as a parameter of the node's layer, in the form that `view` gives it. None if it is left out."""
        if not self.has(place):
            return None
        name = name or ("weight", "weight", "bias", "running_mean", "running_var")[place]
        layer, weights = self.state.layer, self.state.weights
        if place not in weights:
            weights[place] = name, self.array(place).shape
            values = view(torch.from_numpy(numpy.array(self.array(place), numpy.float32))).contiguous()
            setattr(layer, name, values if name.startswith("running") else nn.Parameter(values))
            getattr(layer, name).is_trained = True  # Start values would keep the uses of a block apart.
        elif weights[place][1] != self.array(place).shape:
            raise UnsupportedError("with a weight that it fits to the input's size")
        return getattr(layer, name).to("meta") if self.is_first else getattr(layer, name)

    def operand(self, place: int) -> Any:
        """An input of arithmetic: a tensor, a weight, a few fixed values or a number."""
        value = self.inputs[place]
        if value is None or isinstance(value, Tensor):
            return value
        if value.size > _MOST_FIXED or self.state.is_learned:
            return self.weight(
                place, "bias" if self.node.op in ("Add", "Sub", "Gemm") else "weight" if place < 2 else f"weight{place}"
            )
        numbers = numpy.array(self.setting(place))
        if value.size == 1:
            return _exact_root(numbers.item()) if self.node.op in ("Mul", "Div") else numbers.item()
        return self.fixed(numbers)

    def fixed(self, numbers: Array) -> Tensor:
        """The trace gets them in float64, so that the spec says 0.485 and not float32's nearest value."""
        x = next(each for each in self.inputs if isinstance(each, Tensor))
        dtype = torch.float64 if x.is_meta and not self.is_first else x.dtype
        return torch.tensor(numbers, dtype=dtype, device="meta" if self.is_first else "cpu")

    def in_layer(self, function: Callable[..., Tensor], *arguments: Any, **options: Any) -> Tensor:
        result: Tensor = self.state.layer(function, *arguments, **options)
        return result

    def shape(self, x: Tensor) -> list[int]:
        """As the file sees it."""
        return [x.shape[0] // self.batch, *x.shape[1:]]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        first, *others = shape or [1]
        return x.reshape(first * self.batch if first >= 0 else -1, *others)

    def unfolded(self, x: Tensor, rank: int = 0) -> Tensor:
        """With the batch as an axis of its own, before at least `rank` others."""
        return x.reshape(self.batch, *[1] * (rank - x.dim()), *self.shape(x))

    def along(self, axes: Sequence[int], function: Callable[[Tensor, list[int]], Tensor]) -> Tensor:
        """Applies a function of the first input and of its dimensions that are the file's `axes`."""
        dims = [axis % self.x.dim() for axis in axes]
        if 0 not in dims:
            return function(self.x, dims)
        result = function(self.unfolded(self.x), [dim + 1 for dim in dims])
        return result.flatten(0, 1) if result.dim() > 1 else result

    def broadcast(self, function: Callable[..., Tensor], operands: Sequence[Any], least_rank: int = 1) -> Tensor:
        """Applies a function whose operands broadcast along all but their last `least_rank - 1` axes."""
        values = [each for each in self.inputs if isinstance(each, Tensor)]
        tensors = [each for each in operands if isinstance(each, Tensor)]
        rank = max(each.dim() for each in tensors)
        fixed = (each for each in tensors if not any(each is value for value in values))
        alike = {(each.dim(), each.shape[0]) for each in values} == {(rank, values[0].shape[0])}
        if alike and rank >= least_rank and all(each.dim() < rank or len(each) == 1 for each in fixed):
            return function(*operands)
        spread = (self.unfolded(each, rank) if any(each is value for value in values) else each for each in operands)
        return function(*spread).flatten(0, 1)
