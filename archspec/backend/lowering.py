"""The torch layer for each op, as a recipe that can be either built or printed as Python."""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import Any

from torch import nn

from archspec.backend import layers, sequences, tokens, variants
from archspec.backend.formula import FormulaLayer
from archspec.ops import (
    activations,
    attention,
    custom,
    embedding,
    formula,
    normalization,
    pooling,
    rearranging,
    recurrent,
    reshaping,
    spectrogram,
    weighted,
)
from archspec.ops.base import Op, Shape, per_axis
from archspec.ops.windows import Window


class Construction:
    """A call that makes a layer. Its arguments are plain values or further constructions."""

    def __init__(self, function: Callable[..., nn.Module], /, *arguments: Any, **options: Any) -> None:
        self.function, self.arguments, self.options = function, arguments, options

    def build(self) -> nn.Module:
        def built(value: Any) -> Any:
            return value.build() if isinstance(value, Construction) else value

        return self.function(*map(built, self.arguments), **{key: built(value) for key, value in self.options.items()})


# The ops whose fields are exactly their layer's arguments.
_DIRECT: dict[str, Callable[..., nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "hardswish": nn.Hardswish,
    "hardsigmoid": nn.Hardsigmoid,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "abs": layers.Abs,
    "drop_path": layers.DropPath,
    "lrn": nn.LocalResponseNorm,
    "identity": nn.Identity,
    "flatten": nn.Flatten,
    "channel_mean": layers.ChannelMean,
    "channel_max": layers.ChannelMax,
    "channel_shuffle": layers.ChannelShuffle,
    "grid_sample": layers.GridSample,
}


@singledispatch
def lower(op: Op, input: Shape, *others: Shape) -> Construction:
    """The layer that runs `op` on samples of these shapes. Joins have none."""
    return Construction(_DIRECT[op.key], **op.model_dump(exclude_defaults=True))


@lower.register
def _softmax(op: activations.Softmax | activations.LogSoftmax, input: Shape, *others: Shape) -> Construction:
    return Construction(nn.Softmax if isinstance(op, activations.Softmax) else nn.LogSoftmax, dim=1)


def _ranked(name: str, input: Shape, module: object = nn) -> Callable[..., nn.Module]:
    """`Conv` gives `Conv2d` for an input with two spatial dimensions."""
    rank = max(1, len(input) - 1)
    layer: Callable[..., nn.Module] = getattr(module, f"{name}{rank}d") if rank <= 3 else getattr(variants, f"{name}Nd")
    return layer


def _short(values: tuple[int, ...]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else values


def _window_options(windows: tuple[Window, ...], padded: bool) -> dict[str, Any]:
    kernel, stride, dilation, before, _ = map(_short, zip(*windows, strict=True))
    options = {"kernel_size": kernel, "stride": stride}
    if padded and before != 0:
        options["padding"] = before
    return options if dilation == 1 else {**options, "dilation": dilation}


def _is_even(padding: object, windows: tuple[Window, ...]) -> bool:
    """Whether the padding is the same at both ends, for every input size."""
    if padding == "same_tf" and any(window.stride > 1 and window.extent > 1 for window in windows):
        return False
    return all(window.before == window.after for window in windows)


def _window_padding(padding: object, windows: tuple[Window, ...], mode: str = "zeros") -> Construction:
    kernel, stride, dilation, before, _ = zip(*windows, strict=True)
    amount = padding if padding in ("same", "same_tf", "causal") else before
    filling = () if mode == "zeros" else (mode,)
    return Construction(layers.WindowPadding, amount, kernel, stride, dilation, *filling)


def _initialized(layer: Construction, weight: str | float, bias: float | None = None) -> Construction:
    values = {"weight": {"pytorch": None, "zeros": 0.0}.get(str(weight), weight), "bias": bias}
    given = {name: value for name, value in values.items() if value is not None}
    return Construction(layers.initialized, layer, **given) if given else layer


@lower.register
def _conv(op: weighted.Conv, input: Shape, *others: Shape) -> Construction:
    windows = op.windows(input)
    options = op.model_dump(include={"groups", "bias"}, exclude_defaults=True)
    pad, even = _window_padding(op.padding, windows, op.padding_mode), _is_even(op.padding, windows)
    if op.connections:
        layer = Construction(layers.ConnectedConv, op.connections, pad, **options)
    elif len(input) > 4:
        layer = Construction(variants.TokenConvNd, input[0], op.out, len(input) - 1, **options)
    else:
        options |= op.model_dump(include={"padding_mode"}, exclude_defaults=True) if even else {"pad": pad}
        function = _ranked("Conv", input) if even else _ranked("PaddedConv", input, layers)
        if len(input) == 2 and op.is_pointwise(input):
            function = variants.TokenConv
        if op.standardize:
            function, options["eps"] = _ranked("StandardizedConv", input, variants), op.weight_eps
        layer = Construction(function, input[0], op.out, **_window_options(windows, even), **options)
    return _initialized(layer, op.init, op.bias_init if op.bias else None)


@lower.register
def _conv_transpose(op: weighted.ConvTranspose, input: Shape, *others: Shape) -> Construction:
    options = _window_options(op.windows(input), True)
    options |= op.model_dump(include={"output_padding", "groups", "bias"}, exclude_defaults=True)
    return _initialized(Construction(_ranked("ConvTranspose", input), input[0], op.out, **options), op.init)


@lower.register
def _linear(op: weighted.Linear, input: Shape, *others: Shape) -> Construction:
    layer = Construction(nn.Linear, input[0], op.out, **op.model_dump(include={"bias"}, exclude_defaults=True))
    return _initialized(layer, op.init, op.bias_init if op.bias else None)


@lower.register
def _rbf(op: weighted.Rbf, input: Shape, *others: Shape) -> Construction:
    return Construction(layers.Rbf, input[0], op.out)


@lower.register
def _pool(op: pooling.MaxPool | pooling.AvgPool, input: Shape, *others: Shape) -> Construction:
    windows = op.windows(input)
    is_max = isinstance(op, pooling.MaxPool)
    pool = _ranked("MaxPool" if is_max else "AvgPool", input)
    counting = op.model_dump(include={"count_include_pad"}, exclude_defaults=True)
    # torch refuses padding beyond half the undilated kernel, and a 3-D average over less than a kernel.
    refused = any(window.before > window.kernel // 2 for window in windows) or (not is_max and len(input) == 4)
    if not op.pads_to_same or (_is_even(op.padding, windows) and not refused):
        rounding = {"ceil_mode": True} if op.rounds_up else {}
        return Construction(pool, **_window_options(windows, True), **rounding, **counting)
    filling = {"value": -math.inf} if is_max else {"count_pad": not counting}
    unpadded = Construction(pool, **_window_options(windows, False))
    return Construction(layers.PaddedPool, unpadded, _window_padding(op.padding, windows), **filling)


@lower.register
def _stochastic_pool(op: pooling.StochasticPool, input: Shape, *others: Shape) -> Construction:
    return Construction(layers.StochasticPool, _window_padding(op.padding, op.windows(input)), ceil_mode=op.rounds_up)


@lower.register
def _adaptive_pool(op: pooling.AdaptivePool | pooling.GlobalPool, input: Shape, *others: Shape) -> Construction:
    is_max = isinstance(op, pooling.AdaptiveMaxPool | pooling.GlobalMaxPool)
    name = "AdaptiveMaxPool" if is_max else "AdaptiveAvgPool"
    if len(input) > 4:
        return Construction(variants.GlobalPoolNd, Construction(_ranked(name, input[:2]), 1))
    size = op.infer(input)[1:]
    pool = Construction(_ranked(name, input), _short(size))
    return pool if size in ((1,), (1, 1)) else Construction(variants.PortablePool, pool, size)


@lower.register
def _dropout(op: activations.Dropout, input: Shape, *others: Shape) -> Construction:
    layer = _ranked("Dropout", input) if op.whole_maps and len(input) > 1 else nn.Dropout
    return Construction(layer, **op.model_dump(include={"p"}, exclude_defaults=True))


@lower.register
def _batch_norm(op: normalization.BatchNorm, input: Shape, *others: Shape) -> Construction:
    layer = Construction(
        _ranked("BatchNorm", input), input[0], **op.model_dump(exclude={"init"}, exclude_defaults=True)
    )
    return _initialized(layer, op.init) if op.affine and op.init != 1 else layer


@lower.register
def _layer_norm(op: normalization.LayerNorm, input: Shape, *others: Shape) -> Construction:
    layer = nn.LayerNorm if len(input) == 1 else layers.ChannelLayerNorm
    return Construction(layer, input[0], **op.model_dump(exclude_defaults=True))


@lower.register
def _group_norm(op: normalization.GroupNorm, input: Shape, *others: Shape) -> Construction:
    return Construction(nn.GroupNorm, op.groups, input[0], **op.model_dump(exclude={"groups"}, exclude_defaults=True))


@lower.register
def _scale(op: normalization.Scale, input: Shape, *others: Shape) -> Construction:
    given = op.model_dump(include={"by", "shift"}, exclude_defaults=True)
    if not op.learn:
        return Construction(layers.Scale, **given)
    return Construction(layers.LearnedScale, 1 if op.shared else input[0], **given)


@lower.register
def _reshape(op: reshaping.Reshape, input: Shape, *others: Shape) -> Construction:
    return Construction(layers.Reshape, op.infer(input))


@lower.register
def _slice(op: reshaping.Slice, input: Shape, *others: Shape) -> Construction:
    axis = op.axis(input)
    return Construction(layers.Slice, op.start, op.stop, **({"dim": axis + 1} if axis else {}))


@lower.register
def _crop(op: reshaping.Crop, input: Shape, *others: Shape) -> Construction:
    dims = tuple(axis + 1 for axis in op.axes(input))
    return Construction(layers.Crop, dims, **op.model_dump(include={"keep"}, exclude_defaults=True))


@lower.register
def _pad(op: reshaping.Pad, input: Shape, *others: Shape) -> Construction:
    names = {
        "constant": "ZeroPad",
        "reflect": "ReflectionPad",
        "replicate": "ReplicationPad",
        "circular": "CircularPad",
    }
    amounts = tuple(amount for margin in reversed(op.margins(input)) for amount in margin)
    return Construction(_ranked(names[op.mode], input), _short(amounts))


@lower.register
def _upsample(op: reshaping.Upsample, input: Shape, *others: Shape) -> Construction:
    mode = op.model_dump(include={"mode", "align_corners"}, exclude_defaults=True)
    if op.scale is not None:
        return Construction(nn.Upsample, scale_factor=op.scale, **mode)
    if op.size is not None:
        return Construction(nn.Upsample, size=_short(per_axis(op.size, input, "size")), **mode)
    return Construction(layers.UpsampleLike, **mode)


@lower.register
def _formula(op: formula.Formula, input: Shape, *others: Shape) -> Construction:
    return Construction(FormulaLayer, op, input, *others)


@lower.register
def _rearrange(op: rearranging.Rearrange, input: Shape, *others: Shape) -> Construction:
    plan = op.plan(input, *others)
    return Construction(tokens.Rearrange, plan.left, plan.right, dict(op.sizes), tuple(map(tuple, plan.solved)))


@lower.register
def _attention(op: attention.Attention, input: Shape, *others: Shape) -> Construction:
    apart = op.layout(input, *others).apart
    options = op.model_dump(exclude={"over"}, exclude_defaults=True)
    return Construction(tokens.Attention, **options, **({"apart": apart} if apart else {}))


_RECURRENT = {"lstm": sequences.Lstm, "gru": sequences.Gru, "rnn": sequences.Rnn}


@lower.register
def _recurrent(op: recurrent.Recurrent, input: Shape, *others: Shape) -> Construction:
    options = op.model_dump(exclude={"out", "over"}, exclude_defaults=True)
    if op.axis(input) != len(input) - 1:
        options["dim"] = op.axis(input) + 1
    return Construction(_RECURRENT[op.key], input[0], op.out, **options)


@lower.register
def _embedding(op: embedding.Embedding, input: Shape, *others: Shape) -> Construction:
    options = {} if op.padding is None else {"padding_idx": op.padding}
    return Construction(sequences.Embedding, op.count, op.out, **options)


@lower.register
def _spectrogram(op: spectrogram.Spectrogram, input: Shape, *others: Shape) -> Construction:
    options = {"mels": op.mels, "rate": op.rate} if op.mels else {}
    return Construction(sequences.Spectrogram, op.size, op.stride, **options)


@lower.register
def _custom(op: custom.Custom, input: Shape, *others: Shape) -> Construction:
    return Construction(op.layer, **op.arguments(input))
