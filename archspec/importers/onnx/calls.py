"""What an operator is given to run one node with: the node's inputs, its attributes and its weights.

A file describes one sample, often with a batch size of 1 written into it. Here every tensor holds a whole batch, folded
into its first axis as the outermost part: five samples of 7x1x16 are one tensor of 35x1x16. So an operator that leaves
the first axis alone runs as it is, and the others unfold it first.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy
import torch
from torch import Tensor, nn

from archspec.importers.onnx.constants import FEW_VALUES
from archspec.importers.onnx.interface import Interface
from archspec.importers.onnx.model import Array, OnnxModel, OnnxNode, is_float
from archspec.importers.pytorch.recorder import module_call
from archspec.importers.trace import ModuleCall, UnsupportedError
from archspec.ops.base import Shape

Item = TypeVar("Item")
WeightView = Callable[[Tensor], Tensor]

_WEIGHT_NAMES = ("weight", "weight", "bias", "running_mean", "running_var")  # By the place among a node's inputs.


class NodeState(nn.Module):
    """Holds a node's weights, and what else it keeps from its first run."""

    def __init__(self, has_learned_scalar: bool) -> None:
        super().__init__()
        self.has_learned_scalar = has_learned_scalar
        self.sources: dict[str, tuple[str, Shape]] = {}  # For each weight, its name and shape in the file.
        self.decision: Any = None


class GraphRun(Protocol):
    """One run of the whole graph."""

    model: OnnxModel
    interface: Interface
    batch: int
    is_first: bool  # The first run is on tensors without data, and makes the weights.
    is_recorded: bool
    training: bool

    def get(self, name: str) -> Any:
        """Gives a tensor of the batch, an array for what follows from constants and sizes, or None for no name."""


@dataclass
class NodeCall:
    node: OnnxNode
    inputs: Sequence[Any]
    state: NodeState
    run: GraphRun
    layer: ModuleCall  # The module that the trace shows round the node's main function.

    @property
    def x(self) -> Tensor:
        """The first input."""
        if not isinstance(self.inputs[0], Tensor):
            raise UnsupportedError("on a constant, with another input that is computed")
        return self.inputs[0]

    @property
    def file_batch(self) -> int:
        """The batch size that is written into the file's shapes."""
        return self.run.interface.batch or 1

    @property
    def is_dynamic(self) -> bool:
        """Whether the file takes more than one size."""
        return self.run.interface.is_dynamic

    @property
    def device(self) -> str:
        return "meta" if self.run.is_first else "cpu"

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.node.attributes:
            raise UnsupportedError(f"without its `{attribute}`")
        return self.node.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] is not None

    def is_trained(self, place: int) -> bool:
        """Tells whether an input is a constant, and no fixed table."""
        name = self.node.inputs[place]
        return name in self.run.model.constants and name not in self.run.model.fixed

    def array(self, place: int) -> Array:
        if not self.has(place) or isinstance(self.inputs[place], Tensor):
            raise UnsupportedError(f"whose input {place + 1} is not a constant")
        return numpy.asarray(self.inputs[place])

    def setting(self, place: int, attribute: str = "", default: Any = None) -> Any:
        """Gives a list or a number, which old opsets have as an attribute and new ones as an input."""
        if not self.has(place) or self.array(place).size == 0:
            return self.get(attribute, default)
        return _as_typed(self.array(place)).tolist()

    def decided_once(self, decide: Callable[[], Item]) -> Item:
        """Makes a choice at the size that is imported, and keeps it, so that other sizes take the same steps."""
        if self.run.is_first:
            self.state.decision = decide()
        decision: Item = self.state.decision
        return decision

    def weight(self, place: int, name: str = "", view: WeightView | None = None) -> Any:
        """Gives an input as a parameter, in the form that `view` gives it, or None if the input is left out."""
        if not self.has(place):
            return None
        return self.parameter(name or _WEIGHT_NAMES[place], self.node.inputs[place], self.array(place), view)

    def parameter(self, name: str, source: str, array: Array, view: WeightView | None = None) -> Tensor:
        """Gives the node's parameter `name`. The first run makes it from the file's tensor `source`."""
        state = self.state
        if name not in state.sources:
            state.sources[name] = source, array.shape
            values = torch.from_numpy(numpy.array(array, numpy.float32))
            values = (view(values) if view else values).contiguous()
            if name.startswith("running"):
                state.register_buffer(name, values)
            else:
                state.register_parameter(name, nn.Parameter(values))
            getattr(state, name).is_trained = True  # An initialisation read off it would keep a block's uses apart.
        elif state.sources[name][1] != array.shape:
            raise UnsupportedError("with a weight that it fits to the input's size")
        weight: Tensor = getattr(state, name)
        return weight.to("meta") if self.run.is_first else weight

    def fixed(self, array: Array) -> Tensor:
        """Gives values that are never trained. The trace gets a few as they were typed: 0.485, not 0.48500001."""
        if is_float(array):
            is_typed = self.run.is_recorded and array.size <= FEW_VALUES
            array = _as_typed(array) if is_typed else array.astype(numpy.float32)
        return torch.tensor(array, device=self.device)

    def number(self, array: Array) -> Any:
        number = _as_typed(array).item()
        return _exact_root(number) if self.node.op in ("Mul", "Div") else number

    def in_layer(self, function: Callable[..., Item], *arguments: Any, **options: Any) -> Item:
        """Calls the node's main function, which in a PyTorch model would be the work of a layer of its own."""
        with module_call(replace(self.layer)):
            return function(*arguments, **options)

    def shape(self, x: Tensor) -> list[int]:
        """Gives a tensor's shape as the file sees it."""
        return [x.shape[0] // self.run.batch, *x.shape[1:]]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Gives each sample a shape."""
        first, *others = shape or [1]
        return x.reshape(first * self.run.batch if first >= 0 else -1, *others)

    def unfolded(self, x: Tensor, rank: int = 0) -> Tensor:
        """Gives a tensor with the batch as an axis of its own, before at least `rank` others."""
        return x.reshape(self.run.batch, *[1] * (rank - x.dim()), *self.shape(x))

    def along(self, axes: Sequence[int], function: Callable[[Tensor, list[int]], Tensor]) -> Tensor:
        """Applies a function of the first input, and of those dimensions of it that are the file's `axes`."""
        dims = [axis % self.x.dim() for axis in axes]
        if 0 not in dims:
            return function(self.x, dims)
        result = function(self.unfolded(self.x), [dim + 1 for dim in dims])
        return result.flatten(0, 1) if result.dim() > 1 else result

    def broadcast(self, function: Callable[..., Tensor], operands: Sequence[Any], least_rank: int = 1) -> Tensor:
        """Applies a function whose operands, one for each input, broadcast against each other.

        The batch can stay folded only if the first axis broadcasts, which for a matrix product needs 3 axes.
        """
        is_batched = [isinstance(value, Tensor) for value in self.inputs]
        rank = max(operand.dim() for operand in operands if isinstance(operand, Tensor))
        pairs = list(zip(operands, is_batched, strict=True))
        batched_forms = {(operand.dim(), len(operand)) for operand, batched in pairs if batched}
        unbatched = [operand for operand, batched in pairs if not batched and isinstance(operand, Tensor)]
        are_alike = len(batched_forms) == 1 and batched_forms.pop()[0] == rank
        if are_alike and rank >= least_rank and all(each.dim() < rank or len(each) == 1 for each in unbatched):
            return function(*operands)
        unfolded = [self.unfolded(operand, rank) if batched else operand for operand, batched in pairs]
        return function(*unfolded).flatten(0, 1)


def _as_typed(array: Array) -> Array:
    """Gives floats as the shortest decimals that round to them."""
    return array.astype(str).astype(float) if is_float(array) else array


def _exact_root(number: float) -> float:
    """Attention's scale is a root of a head's width, which a file holds rounded, and often as two fourth roots."""
    if not 0.01 < number < 100:
        return number
    for power in (-2, 2, -4):
        width = round(number**power)
        if 2 <= width <= 1024 and math.isclose(width ** (1 / power), number, rel_tol=2e-7):
            return float(width ** (1 / power))
    return number
