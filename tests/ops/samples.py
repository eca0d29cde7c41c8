"""For each op: fields to try, and the torch function that must give the same values.

A judge takes the input, the op's layer (for its weights) and the number of spatial dimensions.
"""

import math

import einops
import numpy
import torch
from torch.nn import functional


def ranked(name, rank):
    return getattr(functional, f"{name}{rank}d")


def padded(x, before, after, value=0.0):
    return functional.pad(x, [before, after] * (x.dim() - 2), value=value)


def per_channel(values, x):
    return values.view(-1, *[1] * (x.dim() - 2))


def conv(before=0, after=0, **options):
    return lambda x, layer, rank: ranked("conv", rank)(padded(x, before, after), layer.weight, layer.bias, **options)


def connected(x, layer, rank):
    first = ranked("conv", rank)(x[:, [3, 0]], layer.weight[None, :2])
    second = ranked("conv", rank)(x[:, [1]], layer.weight[None, 2:])
    return torch.cat([first, second], 1) + per_channel(layer.bias, x)


def pool(name, *arguments, **options):
    return lambda x, layer, rank: ranked(name, rank)(x, *arguments, **options)


def expected_draw(**options):
    def judge(x, layer, rank):
        average = ranked("avg_pool", rank)
        return (average(x.relu() ** 2, **options) / average(x.relu(), **options)).nan_to_num()

    return judge


def plain(function, *arguments, **options):
    return lambda x, layer, rank: function(x, *arguments, **options)


def batch_norm(eps):
    return lambda x, layer, rank: functional.batch_norm(
        x, layer.running_mean, layer.running_var, layer.weight, layer.bias, eps=eps
    )


def layer_norm(x, layer, rank):
    normal = (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, correction=0) + 0.1).sqrt()
    return normal * per_channel(layer.weight, x) + (0 if layer.bias is None else per_channel(layer.bias, x))


def transposed(**options):
    return lambda x, layer, rank: ranked("conv_transpose", rank)(x, layer.weight, layer.bias, **options)


def pad(mode):
    return lambda x, layer, rank: functional.pad(x, [2, 2] * rank, mode)


def bordered(before, after, mode, **options):
    def judge(x, layer, rank):
        return ranked("conv", rank)(
            functional.pad(x, [before, after] * rank, mode), layer.weight, layer.bias, **options
        )

    return judge


def standardized(eps, before, after):
    def judge(x, layer, rank):
        variance, mean = torch.var_mean(layer.weight, list(range(1, rank + 2)), correction=0, keepdim=True)
        return ranked("conv", rank)(
            padded(x, before, after), (layer.weight - mean) / (variance + eps).sqrt(), layer.bias
        )

    return judge


def attended(query, key, value, heads=1, scale=None):
    """Plain attention between all positions."""
    q, k, v = (part.flatten(2).unflatten(1, (heads, -1)) for part in (query, key, value))
    weights = (q.mT @ k * (scale or q.shape[2] ** -0.5)).softmax(-1)
    return (v @ weights.mT).reshape(len(query), -1, *query.shape[2:])


def along_last(x, layer, rank):
    rows = x.movedim(1, -2).flatten(0, -3)
    return attended(rows, rows, rows).unflatten(0, (len(x), *x.shape[2:-1])).movedim(-2, 1)


def recurrent(kind, dim=-1, last=False, **options):
    def judge(x, layer, rank):
        theirs = kind(4, 3, batch_first=True, **options).to(x.dtype)
        theirs.load_state_dict(layer.state_dict())
        moved = x.transpose(dim, -1).movedim(1, -1)
        steps = theirs(moved.flatten(0, -3))[0].unflatten(0, moved.shape[:-2])
        if last:
            return torch.cat([steps[..., -1, :3], steps[..., 0, 3:]], -1).movedim(-1, 1)
        return steps.movedim(-1, 1).transpose(dim, -1)

    return judge


def spectrum(size, hop, mels=None, rate=None):
    def judge(x, layer, rank):
        window = torch.hann_window(size, dtype=x.dtype)
        power = torch.stft(x.flatten(0, 1), size, hop, window=window, return_complex=True).abs() ** 2
        if mels:
            corners = 700 * numpy.expm1(numpy.linspace(0, math.log1p(rate / 1400), mels + 2))
            frequencies = numpy.fft.rfftfreq(size, 1 / rate)
            filters = [numpy.interp(frequencies, corners[band : band + 3], [0, 1, 0]) for band in range(mels)]
            power = torch.tensor(numpy.array(filters), dtype=x.dtype) @ power
        return power.unflatten(0, x.shape[:2])

    return judge


def sampled(**options):
    return lambda x, layer, rank: functional.grid_sample(x, 1.2 * x[:, :rank].tanh().movedim(1, -1), **options)


def causal(x, layer, rank):
    tokens = x.flatten(2).mT
    return functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True).mT.reshape(x.shape)


def looked_up(x, layer, rank):
    vectors = layer.weight[: x.shape[-1]].T
    return vectors.reshape(len(vectors), *[1] * rank, -1).expand(len(x), *[-1] * (rank + 2))


def positions(x, dim):
    return torch.arange(x.shape[dim], dtype=x.dtype).view(-1, *[1] * (-1 - dim))


# What the op of a sample reads, where that is not the input itself.
BEFORE = {
    "embedding": "formula: 'position(x, -1)'",
    "grid_sample": "bundle: {map: identity, grid: [formula: '1.2 * tanh(x[:max(1, len($size))])']}",
    "attention": "concat: [identity, identity, identity]",
    "crop": "concat: [identity, identity], formula: 'concat([x, -x[..., :3]], -1)'",
}


def lengthened(x):
    x = torch.cat([x, x], 1)
    return torch.cat([x, -x[..., :3]], -1)


# Inputs have 4 channels and the size 8 along each spatial dimension.
SAMPLES = {
    "conv": [
        ("{out: 6, kernel: 3}", conv()),
        ("{out: 6, kernel: 3, stride: 2, padding: 1, groups: 2, bias: false}", conv(1, 1, stride=2, groups=2)),
        ("{out: 2, kernel: 3, dilation: 2, padding: same}", conv(2, 2, dilation=2)),
        ("{out: 2, kernel: 4, stride: 3, padding: same}", conv(1, 2, stride=3)),
        ("{out: 2, kernel: 3, stride: 2, padding: same_tf}", conv(0, 1, stride=2)),
        ("{out: 3, kernel: 1}", conv()),
        ("{out: 2, kernel: 3, stride: 2, dilation: 2, padding: causal}", conv(4, 0, stride=2, dilation=2)),
        ("{out: 2, kernel: 3, padding: causal, padding_mode: replicate}", bordered(2, 0, "replicate")),
        ("{out: 2, kernel: 3, padding: 1, padding_mode: reflect}", bordered(1, 1, "reflect")),
        ("{out: 2, kernel: 2, padding: same, padding_mode: replicate}", bordered(0, 1, "replicate")),
        ("{out: 2, kernel: 3, stride: 2, padding: 2, padding_mode: circular}", bordered(2, 2, "circular", stride=2)),
        ("{out: 2, kernel: 3, padding: 1, standardize: true}", standardized(1e-6, 1, 1)),
        ("{out: 2, kernel: 2, padding: same, standardize: 0.01}", standardized(0.01, 0, 1)),
        ("{out: 2, kernel: 3, connections: [[3, 0], [1]]}", connected),
    ],
    "conv_transpose": [
        ("{out: 3, kernel: 2, stride: 2}", transposed(stride=2)),
        (
            "{out: 2, kernel: 3, stride: 2, padding: 1, output_padding: 1, dilation: 2, groups: 2}",
            transposed(stride=2, padding=1, output_padding=1, dilation=2, groups=2),
        ),
    ],
    "linear": [("5", lambda x, layer, rank: x @ layer.weight.T + layer.bias)],
    "rbf": [("5", lambda x, layer, rank: -(torch.cdist(x, layer.centres) ** 2))],
    "max_pool": [
        ("2", pool("max_pool", 2)),
        ("{kernel: 3, stride: 2, ceil_mode: true}", pool("max_pool", 3, 2, ceil_mode=True)),
        ("{kernel: 2, stride: 3, padding: 1, ceil_mode: true}", pool("max_pool", 2, 3, 1, ceil_mode=True)),
        (
            "{kernel: 2, stride: 1, dilation: 3, padding: same}",
            lambda x, layer, rank: ranked("max_pool", rank)(padded(x, 1, 2, -math.inf), 2, 1, dilation=3),
        ),
    ],
    "avg_pool": [
        ("{kernel: 3, stride: 2, padding: 1, ceil_mode: true}", pool("avg_pool", 3, 2, 1, ceil_mode=True)),
        ("{kernel: 3, stride: 1, padding: same}", pool("avg_pool", 3, 1, 1)),
        (
            "{kernel: 3, stride: 2, padding: same_tf, count_include_pad: false}",
            pool("avg_pool", 3, 2, ceil_mode=True, count_include_pad=False),
        ),
    ],
    "stochastic_pool": [
        ("2", expected_draw(kernel_size=2)),
        ("{kernel: 3, stride: 2, ceil_mode: true}", expected_draw(kernel_size=3, stride=2, ceil_mode=True)),
        (
            "{kernel: 2, stride: 3, padding: 1, ceil_mode: true}",
            expected_draw(kernel_size=2, stride=3, padding=1, ceil_mode=True),
        ),
    ],
    "adaptive_avg_pool": [("3", pool("adaptive_avg_pool", 3))],
    "adaptive_max_pool": [("3", pool("adaptive_max_pool", 3))],
    "global_avg_pool": [("{}", lambda x, layer, rank: x.mean(list(range(2, x.dim())), keepdim=True))],
    "global_max_pool": [("{}", lambda x, layer, rank: x.amax(list(range(2, x.dim())), keepdim=True))],
    "channel_mean": [("{}", plain(torch.mean, 1, keepdim=True))],
    "channel_max": [("{}", lambda x, layer, rank: x.max(1, keepdim=True).values)],
    "batch_norm": [("{}", batch_norm(1e-5)), ("{eps: 0.1, affine: false}", batch_norm(0.1))],
    "layer_norm": [("0.1", layer_norm), ("{eps: 0.1, bias: false}", layer_norm)],
    "group_norm": [
        ("2", lambda x, layer, rank: functional.group_norm(x, 2, layer.weight, layer.bias)),
        ("{groups: 2, affine: false}", plain(functional.group_norm, 2)),
    ],
    "lrn": [("{size: 3, alpha: 0.5, k: 2}", plain(functional.local_response_norm, 3, alpha=0.5, k=2))],
    "scale": [
        ("{by: 0.1, shift: -1}", lambda x, layer, rank: x * 0.1 - 1),
        ("{shift: [1, 2, 3, 4]}", lambda x, layer, rank: x + per_channel(torch.arange(1, 5), x)),
        ("{by: 2, learn: true}", lambda x, layer, rank: x * per_channel(layer.weight, x)),
        ("{by: 2, shift: 1, learn: true, shared: true}", lambda x, layer, rank: x * layer.weight[0] + layer.bias[0]),
        ("{shift: 0, learn: true}", lambda x, layer, rank: x + per_channel(layer.bias, x)),
    ],
    **{
        key: [("{}", plain(getattr(functional, key)))]
        for key in ("relu", "relu6", "silu", "mish", "hardswish", "hardsigmoid", "sigmoid", "tanh")
    },
    "leaky_relu": [("{}", plain(functional.leaky_relu)), ("0.2", plain(functional.leaky_relu, 0.2))],
    "prelu": [(fields, lambda x, layer, rank: functional.prelu(x, layer.weight)) for fields in ("{}", "$channels")],
    "elu": [("0.5", plain(functional.elu, 0.5))],
    "gelu": [("{}", plain(functional.gelu)), ("tanh", plain(functional.gelu, approximate="tanh"))],
    "softmax": [("{}", plain(torch.softmax, 1))],
    "log_softmax": [("{}", plain(torch.log_softmax, 1))],
    "abs": [("{}", plain(torch.abs))],
    "dropout": [("0.3", plain(torch.clone)), ("{whole_maps: true}", plain(torch.clone))],
    "drop_path": [("0.3", plain(torch.clone))],
    "identity": [("{}", plain(torch.clone))],
    "flatten": [("{}", plain(torch.flatten, 1))],
    "reshape": [("[2, -1]", lambda x, layer, rank: x.view(len(x), 2, -1))],
    "channel_shuffle": [("2", lambda x, layer, rank: x[:, [0, 2, 1, 3]])],
    "slice": [
        ("{start: 1, stop: -1}", lambda x, layer, rank: x[:, 1:-1]),
        ("{start: -3, stop: 99, dim: -1}", lambda x, layer, rank: x[..., -3:]),
    ],
    "crop": [
        ("{like: input}", lambda x, layer, rank: lengthened(x)[..., 1:9]),
        ("{like: input, keep: last, dim: -1}", lambda x, layer, rank: lengthened(x)[..., 3:]),
    ],
    "formula": [
        ("x * tanh(softplus(x))", plain(functional.mish)),
        (
            "'where(x > 0, x * sin(position(x, -1)), x <= -0.5) + (x != 0) * detach(x)'",
            lambda x, layer, rank: torch.where(x > 0, x * positions(x, -1).sin(), x <= -0.5) + x,
        ),
        ("'cumsum(x, -1) + flip(x, 0)'", lambda x, layer, rank: x.cumsum(-1) + x.flip(1)),
        (
            "{weights: {table: {shape: [$channels], trainable: false}}, result: x * table}",
            lambda x, layer, rank: x * per_channel(layer.table, x),
        ),
        (
            "{weights: {gain: {shape: [$channels]}}, let: {centred: 'x - mean(x, channels)'}, result: gain * centred}",
            lambda x, layer, rank: per_channel(layer.gain, x) * (x - x.mean(1, keepdim=True)),
        ),
        (
            """{weights: {m: {shape: [3, 4]}}, result: 'einsum("d c, c ... -> d ...", m, x)'}""",
            lambda x, layer, rank: (x.movedim(1, -1) @ layer.m.T).movedim(-1, 1),
        ),
    ],
    "rearrange": [
        (
            "{pattern: (g c) ... -> (c g) ..., sizes: {g: 2}}",
            plain(einops.rearrange, "b (g c) ... -> b (c g) ...", g=2),
        ),
        ("c ... -> (...) c", plain(einops.rearrange, "b c ... -> b (...) c")),
    ],
    "attention": [
        ("2", lambda x, layer, rank: attended(x, x, x, 2)),
        ("{scale: 0.1, dropout: 0.2}", lambda x, layer, rank: attended(x, x, x, scale=0.1)),
        ("{over: -1}", along_last),
        ("{causal: true}", causal),
    ],
    "lstm": [
        ("3", recurrent(torch.nn.LSTM)),
        ("{out: 3, bidirectional: true, last: true}", recurrent(torch.nn.LSTM, last=True, bidirectional=True)),
    ],
    "gru": [
        ("{out: 3, bidirectional: true, over: 1}", recurrent(torch.nn.GRU, 2, bidirectional=True)),
        ("{out: 3, bias: false, last: true}", recurrent(torch.nn.GRU, last=True, bias=False)),
    ],
    "rnn": [
        ("3", recurrent(torch.nn.RNN)),
        ("{out: 3, nonlinearity: relu}", recurrent(torch.nn.RNN, nonlinearity="relu")),
    ],
    "embedding": [("{count: 99, out: 3}", looked_up), ("{count: 99, out: 3, padding: 0}", looked_up)],
    "spectrogram": [
        ("{size: 6, hop: 2}", spectrum(6, 2)),
        ("{size: 9, mels: 3, rate: 8000}", spectrum(9, 4, 3, 8000)),
    ],
    "grid_sample": [
        ("{}", sampled(align_corners=False)),
        ("{padding: border, align_corners: true}", sampled(padding_mode="border", align_corners=True)),
        (
            "{mode: nearest, padding: reflection}",
            sampled(mode="nearest", padding_mode="reflection", align_corners=False),
        ),
    ],
    "pad": [
        *((f"{{amount: 2, mode: {mode}}}", pad(mode)) for mode in ("constant", "reflect", "replicate", "circular")),
        ("-1", lambda x, layer, rank: padded(x, -1, -1)),
    ],
    "upsample": [
        ("2", plain(functional.interpolate, scale_factor=2)),
        ("1.3", plain(functional.interpolate, scale_factor=1.3)),
        ("{size: 5, mode: area}", plain(functional.interpolate, size=5, mode="area")),
    ],
}
