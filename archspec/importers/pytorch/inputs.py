"""The names and shapes of a model's inputs, from what the user gives for them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from archspec.diagnostics import ArchspecError
from archspec.importers.recovery import legal_name
from archspec.ops.base import Shape

Input = Sequence[int] | Tensor  # One sample's shape, or an example batch.
Inputs = Input | Sequence[Input] | Mapping[str, Input]

_MOST_AXES = 4


def input_shapes(model: nn.Module, given: Inputs) -> dict[str, Shape]:
    """In the order in which `forward` takes them."""
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if isinstance(given, Mapping) and given:
        return {key: _shape(given[key]) for key in _in_order(list(given), names)}
    is_several = isinstance(given, tuple | list) and bool(given) and isinstance(given[0], Tensor | tuple | list)
    shapes = [_shape(each) for each in given] if is_several else [_shape(given)]
    if len(shapes) == 1:
        return {"input": shapes[0]}
    labels = [*map(legal_name, names), *(f"input{place}" for place in range(len(names), len(shapes)))]
    return dict(zip(labels, shapes, strict=False))


def _in_order(keys: list[str], names: list[str]) -> list[str]:
    """Any other keys are only labels, but one of `forward`'s own names must reach that argument."""
    if set(keys) <= set(names):
        keys = sorted(keys, key=names.index)
    for place, key in enumerate(keys):
        if key in names and names.index(key) != place:
            raise ArchspecError(f"`{key}` is argument {names.index(key) + 1} of forward; give those before it too")
    return keys


def _shape(input: Any) -> Shape:
    shape = input.shape[1:] if isinstance(input, Tensor) else input
    is_shape = isinstance(shape, Sequence) and all(type(size) is int and size > 0 for size in shape)
    if not is_shape or not 0 < len(shape) <= _MOST_AXES:
        raise ArchspecError(
            "an input is an example batch, or one sample's shape without the batch, such as [3, 32, 32]"
        )
    return tuple(shape)
