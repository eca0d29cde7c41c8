"""PyTorch's convolutions, norms and pools as our ops. Each translation takes its function's arguments."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec.importers.pytorch.views import Builder, Translation, View
from archspec.importers.trace import UnsupportedError
from archspec.ops import OPS
from archspec.ops.base import Op
from archspec.ops.normalization import BatchNorm, GroupNorm, LayerNorm, Lrn
from archspec.ops.pooling import AvgPool, MaxPool
from archspec.ops.reshaping import ChannelShuffle, Pad, Upsample
from archspec.ops.weighted import Conv, ConvTranspose, Linear
from archspec.ops.windows import Sliding

Sizes = int | Sequence[int]


def _short(value: object) -> Any:
    """One number where every axis has the same."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        return value
    return value[0] if len(set(value)) == 1 else tuple(value)


def learned(**tensors: object) -> dict[str, Tensor]:
    if not all(tensor is None or isinstance(tensor, nn.Parameter) for tensor in tensors.values()):
        raise UnsupportedError("with weights that are computed or fixed")
    return {name: tensor for name, tensor in tensors.items() if isinstance(tensor, Tensor)}


def _affine(weight: object, bias: object) -> dict[str, Tensor]:
    if (weight is None) != (bias is None):
        raise UnsupportedError("with only one of weight and bias")
    return learned(weight=weight, bias=bias)


def _slide(builder: Builder, op: Sliding, input: View, fill: float, **tensors: Tensor) -> View:
    """Adds a window op, which takes in a pad before it where a word for its padding says the same."""
    source, fields = builder.materialize(input), op.model_dump()
    own_pad = source.calls == builder.calls  # Then the module has worked it out from the size, as TensorFlow does.
    if fields["stride"] == 1 and "ceil_mode" in fields:
        fields["ceil_mode"] = False
    takes_pad = fields["padding"] == 0 and not fields.get("ceil_mode") and source.fill == fill and (own_pad or fill)
    if takes_pad and isinstance(source.op, Pad) and source.op.mode == "constant":
        same, before = type(op)(**fields | {"padding": "same_tf" if own_pad else "same"}), source.inputs[0]
        margins = tuple((window.before, window.after) for window in same.windows(before.shape))
        if margins == source.op.margins(before.shape):
            op, source = same, before
    return View(builder.add(op, source, **tensors))


def _conv(
    builder: Builder,
    input: View,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    if isinstance(weight, Tensor) and bias is None and groups == input.shape[1] and _is_blur(weight):
        if _short(dilation) != 1 or isinstance(padding, str):
            raise UnsupportedError("as a dilated or `same` blur")
        return _blur(builder, input, weight.shape[-1], _short(stride), _short(padding))
    tensors = learned(weight=weight, bias=bias)
    geometry = {"stride": _short(stride), "padding": _short(padding), "dilation": _short(dilation)}
    op = Conv(out=len(weight), kernel=_short(weight.shape[2:]), groups=groups, bias=bias is not None, **geometry)
    return _slide(builder, op, input, 0.0, **tensors)


def _is_blur(weight: Tensor) -> bool:
    if isinstance(weight, nn.Parameter) or weight.is_meta or weight.dim() != 4 or weight.shape[1] != 1:
        return False
    size = weight.shape[-1]
    row = torch.tensor([math.comb(size - 1, tap) / 2 ** (size - 1) for tap in range(size)])
    return size > 1 and weight.shape[-2] == size and bool((weight.cpu() == torch.outer(row, row)).all())


def _blur(builder: Builder, input: View, size: int, stride: Any, padding: Any) -> View:
    """A binomial filter, as in anti-aliased networks, is a row of 2x2 means."""
    step = builder.materialize(input)
    if padding:
        amount = padding if isinstance(padding, int) else tuple((side, side) for side in padding)
        step = builder.add(Pad(amount=amount), step)
    for remaining in reversed(range(size - 1)):
        step = builder.add(AvgPool(kernel=2, stride=1 if remaining else stride), step)
    return View(step)


def _conv_transpose(
    builder: Builder,
    input: View,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> View:
    tensors = learned(weight=weight, bias=bias)
    sizes = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    geometry = {name: _short(value) for name, value in (sizes | {"kernel": weight.shape[2:]}).items()}
    op = ConvTranspose(out=weight.shape[1] * groups, groups=groups, bias=bias is not None, **geometry)
    return View(builder.add(op, builder.materialize(input), **tensors))


def _linear(builder: Builder, input: View, weight: Tensor, bias: Tensor | None = None) -> View:
    tensors = learned(weight=weight, bias=bias)
    source = builder.channels_at(input, -1)
    op: Op = Linear(out=len(weight), bias=bias is not None)
    if len(source.shape) > 1:
        op = Conv(out=len(weight), kernel=1, bias=bias is not None)
    return builder.channels_back(builder.add(op, source, **tensors), input, -1)


def _batch_norm(
    builder: Builder,
    input: View,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    if running_mean is None or running_var is None or training:
        raise UnsupportedError("without running statistics")
    tensors = _affine(weight, bias)
    op = BatchNorm(eps=eps, momentum=momentum, affine=bool(tensors))
    return View(
        builder.add(op, builder.materialize(input), running_mean=running_mean, running_var=running_var, **tensors)
    )


def _layer_norm(
    builder: Builder,
    input: View,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> View:
    if len(normalized_shape) != 1:
        raise UnsupportedError("over more than the channels")
    if weight is None:
        raise UnsupportedError("without a weight")
    op = LayerNorm(eps=eps, bias=bias is not None)
    step = builder.add(op, builder.channels_at(input, -1), **learned(weight=weight, bias=bias))
    return builder.channels_back(step, input, -1)


def _group_norm(
    builder: Builder,
    input: View,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> View:
    op = GroupNorm(groups=num_groups, eps=eps, affine=weight is not None)
    return View(builder.add(op, builder.materialize(input), **_affine(weight, bias)))


def _instance_norm(
    builder: Builder,
    input: View,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    if running_mean is not None:
        raise UnsupportedError("with running statistics")
    return _group_norm(builder, input, input.shape[1], weight, bias, eps)


def _lrn(builder: Builder, input: View, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> View:
    return View(builder.add(Lrn(size=size, alpha=alpha, beta=beta, k=k), builder.materialize(input)))


def _max_pool(
    builder: Builder,
    input: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> View:
    if return_indices:
        raise UnsupportedError("with return_indices")
    sizes = {"kernel": kernel_size, "stride": stride or kernel_size, "padding": padding, "dilation": dilation}
    op = MaxPool(ceil_mode=bool(ceil_mode), **{name: _short(value) for name, value in sizes.items()})
    return _slide(builder, op, input, -math.inf)


def _avg_pool(
    builder: Builder,
    input: View,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> View:
    if divisor_override:
        raise UnsupportedError("with divisor_override")
    sizes = {"kernel": _short(kernel_size), "stride": _short(stride or kernel_size), "padding": _short(padding)}
    op = AvgPool(ceil_mode=bool(ceil_mode), count_include_pad=bool(count_include_pad) or not sizes["padding"], **sizes)
    return _slide(builder, op, input, 0.0)


def _adaptive_pool(which: str) -> Translation:
    def translate(builder: Builder, input: View, output_size: Sizes, return_indices: bool = False) -> View:
        if return_indices:
            raise UnsupportedError("with return_indices")
        source = builder.materialize(input)
        if not isinstance(output_size, int):
            output_size = [size or own for size, own in zip(output_size, source.shape[1:], strict=True)]
        if _short(output_size) == 1:
            return View(builder.add(OPS[f"global_{which}_pool"](), source))
        return View(builder.add(OPS[f"adaptive_{which}_pool"].model_validate({"size": _short(output_size)}), source))

    return translate


def _pad(builder: Builder, input: View, pad: Sequence[int], mode: Any = "constant", value: float | None = None) -> View:
    source = builder.materialize(input)
    rank = len(source.shape) - 1
    if any(pad[2 * rank :]):
        raise UnsupportedError("on the channels")
    sides = [*pad, *[0] * 2 * rank][: 2 * rank]
    pairs = tuple(reversed(list(zip(sides[::2], sides[1::2], strict=True))))
    step = builder.add(Pad(amount=sides[0] if len(set(sides)) == 1 else pairs, mode=mode), source)
    step.fill = value or 0.0
    return View(step)


def _interpolate(
    builder: Builder,
    input: View,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Any = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> View:
    if antialias or mode == "nearest-exact":
        raise UnsupportedError("with antialias" if antialias else "with the mode nearest-exact")
    source = builder.materialize(input)
    op = Upsample(size=_short(size), scale=_short(scale_factor), mode=mode, align_corners=bool(align_corners))
    if recompute_scale_factor:
        op = Upsample(size=_short(op.infer(source.shape)[1:]), mode=mode, align_corners=op.align_corners)
    return View(builder.add(op, source))


def _channel_shuffle(builder: Builder, input: View, groups: int) -> View:
    step = builder.materialize(input)
    return View(builder.add(ChannelShuffle(groups=groups), step))


_BY_RANK: dict[str, Translation] = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_avg_pool": _adaptive_pool("avg"),
    "adaptive_max_pool": _adaptive_pool("max"),
}
LAYERS: dict[str, Translation] = {
    **{f"{name}{rank}d": translation for name, translation in _BY_RANK.items() for rank in (1, 2, 3)},
    "linear": _linear,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "local_response_norm": _lrn,
    "pad": _pad,
    "interpolate": _interpolate,
    "instance_norm": _instance_norm,
    "channel_shuffle": _channel_shuffle,
}
