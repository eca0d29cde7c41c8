"""The ONNX nodes for each op, in eval mode. A translation takes the writer, the op, and the op's inputs."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from archspec.exporters.onnx import formulas, resizing, sequences, tokens, windows
from archspec.exporters.onnx.writer import END, Writer
from archspec.ops import OPS, normalization, reshaping, weighted
from archspec.ops.formula import Formula

Translation = Callable[..., str]


def _node(kind: str, *constants: Any, **attributes: Any) -> Translation:
    return lambda w, op, x: w(kind, x, *constants, **attributes)


def _unchanged(w: Writer, op: object, x: str) -> str:
    return x


def _global_pool(pool: str, reduction: str) -> Translation:
    """Runtimes pool at most three axes."""
    return lambda w, op, x: w(pool, x) if w.rank <= 3 else w(reduction, x, list(range(2, 2 + w.rank)))


def _rbf(w: Writer, op: weighted.Rbf, x: str) -> str:
    return w("Neg", w("ReduceSumSquare", w("Sub", w("Unsqueeze", x, [1]), w.weight("centres")), [2], keepdims=0))


def _affine(w: Writer) -> tuple[str, str]:
    """A norm's weight and bias, which ONNX needs even where the layer has none."""
    channels = w.shapes[0][0]
    weight = w.optional("weight") or w.weight("weight", torch.ones(channels))
    return weight, w.optional("bias") or w.weight("bias", torch.zeros(channels))


def _batch_norm(w: Writer, op: normalization.BatchNorm, x: str) -> str:
    statistics = w.weight("running_mean"), w.weight("running_var")
    return w("BatchNormalization", x, *_affine(w), *statistics, epsilon=op.eps, momentum=1.0 - op.momentum)


def _layer_norm(w: Writer, op: normalization.LayerNorm, x: str) -> str:
    x = w.channels_last(x, w.rank)
    x = w("LayerNormalization", x, w.weight("weight"), w.optional("bias"), epsilon=op.eps)
    return w.channels_first(x, w.rank)


def _group_norm(w: Writer, op: normalization.GroupNorm, x: str) -> str:
    """As torch writes it, which runtimes recognise. ONNX's own op changed its meaning between opsets."""
    if op.groups == w.shapes[0][0]:
        return w("InstanceNormalization", x, *_affine(w), epsilon=op.eps)
    groups = w("Reshape", x, [0, op.groups, -1])
    groups = w("InstanceNormalization", groups, [1.0] * op.groups, [0.0] * op.groups, epsilon=op.eps)
    return _scaled(w, w("Reshape", groups, w("Shape", x)))


def _scaled(w: Writer, x: str) -> str:
    for kind, name in (("Mul", "weight"), ("Add", "bias")):
        x = w(kind, x, w.per_channel(name)) if w.has(name) else x
    return x


def _scale(w: Writer, op: normalization.Scale, x: str) -> str:
    if op.learn:
        return _scaled(w, x)
    for kind, value in (("Mul", op.by), ("Add", op.shift)):
        if value is not None:
            x = w(kind, x, torch.tensor(value, dtype=torch.float32).view(-1, *[1] * w.rank).numpy())
    return x


def _lrn(w: Writer, op: normalization.Lrn, x: str) -> str:
    if op.size % 2 and w.rank == 2 and op.alpha > 0 and op.beta > 0:  # All that ONNX Runtime's own takes.
        return w("LRN", x, size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.k))
    squares = w("Reshape", w("Mul", x, x), [0, 0, -1])
    pads = [op.size // 2, 0, (op.size - 1) // 2, 0]
    means = w("AveragePool", w("Unsqueeze", squares, [1]), kernel_shape=[op.size, 1], pads=pads, count_include_pad=1)
    base = w("Add", w("Mul", w("Reshape", means, w("Shape", x)), float(op.alpha)), float(op.k))
    return w("Div", x, w("Pow", base, float(op.beta)))


def _channel_shuffle(w: Writer, op: reshaping.ChannelShuffle, x: str) -> str:
    order = torch.arange(w.shapes[0][0]).view(op.groups, -1).T.flatten()
    return w("Gather", x, order.tolist(), axis=1)


def _slice(w: Writer, op: reshaping.Slice, x: str) -> str:
    return w("Slice", x, [op.start], [END if op.stop is None else op.stop], [op.axis(w.shapes[0]) + 1])


def _crop(w: Writer, op: reshaping.Crop, x: str, like: str) -> str:
    axes = op.axes(w.shapes[0])
    span, dims = (axes[0], axes[-1] + 1), [axis + 1 for axis in axes]
    sizes = w.sizes(like, w.shapes[1], *span)
    spare = w("Sub", w.sizes(x, w.shapes[0], *span), sizes)
    starts = w("Div", w("Mul", spare, {"first": 0, "center": 1, "last": 2}[op.keep]), 2)
    steps = w("Clip", w("Add", spare, 1), 0, 1)  # A step of 0 fails, where the other tensor is the larger.
    return w("Slice", x, starts, w("Add", starts, sizes), dims, steps)


def _pad(w: Writer, op: reshaping.Pad, x: str) -> str:
    before, after = zip(*op.margins(w.shapes[0]), strict=True)
    return windows.pad_spatial(w, x, before + after, op.mode)


def _add(w: Writer, op: object, first: str, *others: str) -> str:
    """Runtimes fuse `Add` into the convolution before it, and not `Sum`."""
    if w.node.id in w.may_broadcast:  # A reshape fails at a size that the spec refuses, where `Add` may not.
        shape = w("Shape", first)
        others = tuple(w("Reshape", other, shape) for other in others)
    return functools.reduce(lambda left, right: w("Add", left, right), others, first)


def _formula(w: Writer, op: Formula, *inputs: str) -> str:
    return formulas.formula(w, op, inputs, lambda key, x: TRANSLATIONS[key](w, OPS[key](), x))


TRANSLATIONS: dict[str, Translation] = {
    "conv": windows.conv,
    "conv_transpose": windows.conv_transpose,
    "linear": lambda w, op, x: w("Gemm", x, w.weight("weight"), w.optional("bias"), transB=1),
    "rbf": _rbf,
    "max_pool": windows.max_pool,
    "avg_pool": windows.avg_pool,
    "stochastic_pool": windows.stochastic_pool,
    "adaptive_avg_pool": resizing.adaptive_pool,
    "adaptive_max_pool": resizing.adaptive_pool,
    "global_avg_pool": _global_pool("GlobalAveragePool", "ReduceMean"),
    "global_max_pool": _global_pool("GlobalMaxPool", "ReduceMax"),
    "channel_mean": _node("ReduceMean", [1]),
    "channel_max": _node("ReduceMax", [1]),
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "lrn": _lrn,
    "scale": _scale,
    "relu": _node("Relu"),
    "relu6": _node("Clip", 0.0, 6.0),
    "leaky_relu": lambda w, op, x: w("LeakyRelu", x, alpha=float(op.negative_slope)),
    "prelu": lambda w, op, x: w("PRelu", x, w.per_channel("weight")),
    "elu": lambda w, op, x: w("Elu", x, alpha=float(op.alpha)),
    "gelu": lambda w, op, x: w("Gelu", x, approximate=op.approximate),
    "silu": lambda w, op, x: w("Mul", x, w("Sigmoid", x)),
    "mish": _node("Mish"),
    "hardswish": _node("HardSwish"),
    "hardsigmoid": _node("HardSigmoid", alpha=1 / 6, beta=0.5),
    "sigmoid": _node("Sigmoid"),
    "tanh": _node("Tanh"),
    "softmax": _node("Softmax", axis=1),
    "log_softmax": _node("LogSoftmax", axis=1),
    "abs": _node("Abs"),
    "dropout": _unchanged,
    "drop_path": _unchanged,
    "identity": _unchanged,
    "flatten": _node("Flatten"),
    "reshape": lambda w, op, x: w("Reshape", x, [0, *w.node.shape]),
    "channel_shuffle": _channel_shuffle,
    "slice": _slice,
    "crop": _crop,
    "pad": _pad,
    "upsample": resizing.upsample,
    "concat": lambda w, op, *inputs: w("Concat", *inputs, axis=1),
    "add": _add,
    "multiply": lambda w, op, *inputs: functools.reduce(lambda left, right: w("Mul", left, right), inputs),
    "formula": _formula,
    "rearrange": tokens.rearrange,
    "attention": tokens.attention,
    "lstm": sequences.recurrent,
    "gru": sequences.recurrent,
    "rnn": sequences.recurrent,
    "embedding": sequences.embedding,
    "spectrogram": sequences.spectrogram,
    "grid_sample": resizing.grid_sample,
}
