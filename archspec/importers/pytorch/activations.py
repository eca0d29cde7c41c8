"""Translates the activations that have fields, and dropout."""

from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder, Translation
from archspec.importers.pytorch.drop_path import KNOWN_DROP_PATH
from archspec.importers.pytorch.parameters import model_tensors
from archspec.importers.pytorch.views import TracedView
from archspec.importers.trace import ModelTensor, UnsupportedError
from archspec.ops import OPS
from archspec.ops.activations import Dropout, DropPath, LogSoftmax, Prelu
from archspec.ops.base import Op
from archspec.ops.normalization import Scale


def _each_value(builder: Builder, op: Op, input: TracedView, **tensors: ModelTensor) -> TracedView:
    view = builder.along(input, 1) if input.is_flat else input
    return view.holding(builder.add(op, view.step, tensors=tensors))


def _with_one_field(key: str) -> Translation:
    """For an op whose only field is the operator's second argument."""
    [field] = OPS[key].model_fields
    return lambda builder, input, value: _each_value(builder, OPS[key].model_validate({field: value}), input)


def _elu(builder: Builder, input: TracedView, alpha: float, scale: float, input_scale: float) -> TracedView:
    """`selu` is an `elu` with a scale."""
    if input_scale != 1:
        raise UnsupportedError("with an input scale")
    view = _each_value(builder, OPS["elu"].model_validate({"alpha": alpha}), input)
    return view if scale == 1 else _each_value(builder, Scale(by=scale), view)


def _prelu(builder: Builder, input: TracedView, weight: Value) -> TracedView:
    count = weight.shape[0] if weight.shape else 1
    view = builder.along(input, 1) if count > 1 else input
    return _each_value(builder, Prelu(num_parameters=count), view, **model_tensors(weight=weight))


def _log_softmax(builder: Builder, input: TracedView, dim: int, *_: object) -> TracedView:
    view = builder.along(input, dim)
    return view.holding(builder.add(LogSoftmax(), view.step))


def _dropout(builder: Builder, input: TracedView, p: float, train: bool) -> TracedView:
    if input.has_repeats:  # Each copy of a value is dropped by itself.
        input = TracedView.of(builder.exactly(input))
    return _each_value(builder, Dropout(p=p), input)


def _map_dropout(builder: Builder, input: TracedView, p: float, train: bool) -> TracedView:
    return TracedView.of(builder.add(Dropout(p=p, whole_maps=len(input.shape) > 2), builder.exactly(input)))


def _drop_path(builder: Builder, input: TracedView, op: DropPath) -> TracedView:
    if op.p and not input.is_batch_first:
        raise UnsupportedError("on a tensor whose first dimension is not the batch")
    return _each_value(builder, op, input)


ACTIVATIONS: dict[str, Translation] = {
    **{key: _with_one_field(key) for key in ("leaky_relu", "gelu")},
    "elu": _elu,
    "prelu": _prelu,
    "log_softmax": _log_softmax,
    "dropout": _dropout,
    "feature_dropout": _map_dropout,
    KNOWN_DROP_PATH: _drop_path,
}
