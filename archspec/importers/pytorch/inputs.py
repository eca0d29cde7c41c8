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


def input_shapes(model: nn.Module, given: Inputs) -> dict[str, Shape]:
    """In the order in which `forward` takes them."""
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if isinstance(given, Mapping) and given:
        # Any other names are only labels, but one of `forward`'s own must reach that argument.
        keys = sorted(given, key=names.index) if given.keys() <= set(names) else list(given)
        for place, key in enumerate(keys):
            if key in names and names.index(key) != place:
                raise ArchspecError(f"`{key}` is argument {names.index(key) + 1} of forward; give those before it too")
        return {key: _shape(given[key]) for key in keys}
    if not isinstance(given, tuple | list) or not given or not isinstance(given[0], Tensor | tuple | list):
        return {"input": _shape(given)}
    labels = [legal_name(names[place]) if place < len(names) else f"input{place}" for place in range(len(given))]
    return dict(zip(labels if len(given) > 1 else ["input"], map(_shape, given), strict=True))


def _shape(input: Any) -> Shape:
    shape = input.shape[1:] if isinstance(input, Tensor) else input
    if not isinstance(shape, Sequence) or not 0 < len(shape) <= 4 or any(type(n) is not int or n < 1 for n in shape):
        raise ArchspecError(
            "an input is an example batch, or one sample's shape without the batch, such as [3, 32, 32]"
        )
    return tuple(shape)
