"""PyTorch's activations with fields, and its dropouts, as our ops. Each translation takes its function's arguments."""

from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder, Translation
from archspec.importers.pytorch.parameters import model_tensors
from archspec.importers.pytorch.pooling import on_maps
from archspec.importers.pytorch.views import View, flat
from archspec.importers.trace import ModelTensor, UnsupportedError
from archspec.ops import OPS
from archspec.ops.activations import Dropout, DropPath, Prelu
from archspec.ops.base import Op
from archspec.ops.normalization import Scale


def _each_value(builder: Builder, op: Op, input: View, **tensors: ModelTensor) -> View:
    view = builder.along(input, 1) if input.dims[:-1] == ((input.batch,),) else input
    return view.holding(builder.add(op, view.step, tensors=tensors))


def _activation(key: str) -> Translation:
    def translate(builder: Builder, input: View, *values: object, inplace: bool = False, **named: object) -> View:
        # A value beyond the op's fields is `inplace`, given by position.
        fields = dict(zip(OPS[key].model_fields, values, strict=False)) | named
        return _each_value(builder, OPS[key].model_validate(fields), input)

    return translate


def _selu(builder: Builder, input: View, inplace: bool = False) -> View:
    view = _each_value(builder, OPS["elu"].model_validate({"alpha": 1.6732632423543772}), input)
    return _each_value(builder, Scale(by=1.0507009873554805), view)


def _prelu(builder: Builder, input: View, weight: Value) -> View:
    view = builder.along(input, 1) if weight.shape[0] > 1 else input
    return _each_value(builder, Prelu(num_parameters=weight.shape[0]), view, **model_tensors(weight=weight))


def _dropout(builder: Builder, input: View, p: float = 0.5, training: bool = True, inplace: bool = False) -> View:
    if not (training and p):
        return input
    if not set(flat(input.dims)) <= {input.batch, *input.axes}:  # Each copy of a value is dropped by itself.
        input = View.of(builder.exactly(input))
    return _each_value(builder, Dropout(p=p), input)


def _map_dropout(rank: int) -> Translation:
    def translate(builder: Builder, input: View, p: float = 0.5, training: bool = True, inplace: bool = False) -> View:
        if not (training and p):
            return input
        # torch takes other inputs as single samples, but for dropout2d on a flat one.
        if len(input.shape) != rank + 2 and (rank, len(input.shape)) != (2, 2):
            raise UnsupportedError(f"on a tensor of {len(input.shape)} dimensions")
        return on_maps(builder, Dropout(p=p, whole_maps=len(input.shape) > 2), input)

    return translate


def _drop_path(builder: Builder, input: View, op: DropPath, module: object) -> View:
    if op.p and input.dims[0] != (input.batch,):
        raise UnsupportedError("on a tensor whose first dimension is not the batch")
    return _each_value(builder, op, input)


ACTIVATIONS: dict[str, Translation] = {
    **{key: _activation(key) for key in ("leaky_relu", "elu", "gelu")},
    **{f"dropout{rank}d": _map_dropout(rank) for rank in (1, 2, 3)},
    "selu": _selu,
    "prelu": _prelu,
    "dropout": _dropout,
    "drop_path module": _drop_path,
}
