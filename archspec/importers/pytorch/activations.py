"""PyTorch's activations and dropouts as our ops. Each translation takes its function's arguments."""

import math
from typing import Any

from torch import Tensor

from archspec.importers.pytorch.layers import learned
from archspec.importers.pytorch.views import BATCH, Builder, Translation, View
from archspec.importers.trace import UnsupportedError
from archspec.ops import OPS
from archspec.ops.activations import Dropout, LogSoftmax, Prelu, Relu, Relu6, Softmax
from archspec.ops.base import Op


def pointwise(builder: Builder, op: Op, input: View, **tensors: Tensor) -> View:
    view = builder.elementwise(input)
    return View(builder.add(op, view.step, **tensors), view.order, view.calls)


def _activation(key: str) -> Translation:
    def translate(builder: Builder, input: View, *values: object, inplace: bool = False, **named: object) -> View:
        # A value beyond the op's fields is `inplace`, given by position.
        fields = dict(zip(OPS[key].model_fields, values, strict=False)) | named
        return pointwise(builder, OPS[key].model_validate(fields), input)

    return translate


def _clamp(builder: Builder, input: View, min: object = None, max: object = None) -> View:
    if isinstance(min, Tensor) or isinstance(max, Tensor) or min != 0 or max not in (None, 6):
        raise UnsupportedError("with limits other than those of relu and relu6")
    return pointwise(builder, Relu() if max is None else Relu6(), input)


def _hardtanh(builder: Builder, input: View, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> View:
    return _clamp(builder, input, min_val, max_val)


def _prelu(builder: Builder, input: View, weight: Tensor) -> View:
    tensors = learned(weight=weight)
    return View(builder.add(Prelu(num_parameters=weight.numel()), builder.materialize(input), **tensors))


def _softmax(op: Op) -> Translation:
    def translate(
        builder: Builder, input: View, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
    ) -> View:
        if dim is None:
            dim = 0 if len(input.shape) == 3 else 1  # What torch still assumes.
        return builder.channels_back(builder.add(op, builder.channels_at(input, dim)), input, dim)

    return translate


def _dropout(builder: Builder, input: View, p: float = 0.5, training: bool = True, inplace: bool = False) -> View:
    if not (training and p):
        return input
    if input.numbers.numel() > BATCH * math.prod(input.step.shape):  # Each copy of a value is dropped by itself.
        raise UnsupportedError("on a tensor whose values were repeated")
    return pointwise(builder, Dropout(p=p), input)


def _map_dropout(rank: int) -> Translation:
    def translate(builder: Builder, input: View, p: float = 0.5, training: bool = True, inplace: bool = False) -> View:
        if not (training and p):
            return input
        # torch takes other inputs as single samples, but for dropout2d on a flat one.
        if len(input.shape) != rank + 2 and (rank, len(input.shape)) != (2, 2):
            raise UnsupportedError(f"on a tensor of {len(input.shape)} dimensions")
        return View(builder.add(Dropout(p=p, whole_maps=len(input.shape) > 2), builder.materialize(input)))

    return translate


_SAME_NAME = "relu relu6 leaky_relu elu gelu silu mish hardswish hardsigmoid sigmoid tanh abs"
ACTIVATIONS: dict[str, Translation] = {
    **{key: _activation(key) for key in _SAME_NAME.split()},
    **{f"dropout{rank}d": _map_dropout(rank) for rank in (1, 2, 3)},
    "clamp": _clamp,
    "clip": _clamp,
    "hardtanh": _hardtanh,
    "prelu": _prelu,
    "softmax": _softmax(Softmax()),
    "log_softmax": _softmax(LogSoftmax()),
    "dropout": _dropout,
}
