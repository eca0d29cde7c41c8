"""The ops of the second reading of the language, with torch's and einops' functions."""

import math
import re

import einops
import numpy
import torch
from torch.nn import functional

from tests.properties.reference_formula import Arithmetic


def per_axis(value, x):
    return list(value) if isinstance(value, list) else [value] * (x.dim() - 2)


def ranked(name, x):
    return getattr(functional, f"{name}{x.dim() - 2}d")


def per_channel(values, x):
    return values.view(-1, *[1] * (x.dim() - 2))


def same_padded(x, padding, kernel, stride, dilation=1, value=0.0, mode="constant"):
    amounts = []
    for size, taps, step, gap in zip(
        x.shape[2:], *(per_axis(each, x) for each in (kernel, stride, dilation)), strict=True
    ):
        extent = gap * (taps - 1) + 1
        total = extent - 1 if padding != "same_tf" else max(0, (math.ceil(size / step) - 1) * step + extent - size)
        amounts = [total, 0, *amounts] if padding == "causal" else [total // 2, total - total // 2, *amounts]
    return functional.pad(x, amounts, mode, value)


class Ops:
    """Makes weights as it meets them."""

    def __init__(self, positive):
        self.positive, self.state = positive, {}
        self.einsum_macs = 0  # For one sample. torch's counter does not see them.

    def tensor(self, place, name, *shape):
        key = f"{place.path}.{name}"
        if key not in self.state:
            noise = torch.rand(shape, dtype=torch.float64)
            positive = self.positive or name == "running_var"
            self.state[key] = (noise + 0.5 if positive else 3 * noise - 1.5) / math.prod(shape[1:]) ** (
                1 if positive else 0.5
            )
        if self.state[key].shape != shape:
            raise RuntimeError("reused on other channels")
        return self.state[key]

    def op_conv(self, x, place, out, kernel, stride=1, padding=0, dilation=1, groups=1, bias=True, **options):
        weight = self.tensor(place, "weight", out, x.shape[1] // groups, *per_axis(kernel, x))
        if x.dim() > 5:  # Only a pointwise one is ever written here.
            y = functional.conv1d(x.flatten(2), weight.flatten(2), self.tensor(place, "bias", out) if bias else None)
            return y.unflatten(2, x.shape[2:])
        if options.get("standardize"):
            if (filters := weight.flatten(1)).shape[1] <= 1:
                raise ValueError("the language refuses filters that would all be 0")
            spread = (filters.var(1, correction=0, keepdim=True) + options["standardize"]).sqrt()
            weight = ((filters - filters.mean(1, keepdim=True)) / spread).view_as(weight)
        mode = options.get("padding_mode", "constant")
        if isinstance(padding, str):
            x, padding = same_padded(x, padding, kernel, stride, dilation, mode=mode), 0
        elif mode != "constant":
            x, padding = functional.pad(x, [each for each in reversed(per_axis(padding, x)) for _ in "ab"], mode), 0
        return ranked("conv", x)(
            x, weight, self.tensor(place, "bias", out) if bias else None, stride, padding, dilation, groups
        )

    def op_conv_transpose(self, x, place, out, kernel, groups, **fields):
        weight = self.tensor(place, "weight", x.shape[1], out // groups, *per_axis(kernel, x))
        return ranked("conv_transpose", x)(x, weight, self.tensor(place, "bias", out), groups=groups, **fields)

    def op_linear(self, x, place, out):
        return torch.addmm(self.tensor(place, "bias", out), x, self.tensor(place, "weight", out, x.shape[1]).T)

    def op_rbf(self, x, place, out):
        return -(x[:, None] - self.tensor(place, "centres", out, x.shape[1])).square().sum(2)

    def op_max_pool(self, x, place, kernel, stride, padding, dilation, ceil_mode=False):
        if isinstance(padding, str):
            x, padding = same_padded(x, padding, kernel, stride, dilation, -math.inf), 0
        return ranked("max_pool", x)(x, kernel, stride, padding, dilation, ceil_mode)

    def op_avg_pool(self, x, place, kernel, stride, padding, count_include_pad=True, ceil_mode=False):
        if not isinstance(padding, str):
            return ranked("avg_pool", x)(x, kernel, stride, padding, ceil_mode, count_include_pad)
        mean, share = (
            ranked("avg_pool", x)(same_padded(each, padding, kernel, stride), kernel, stride) for each in (x, x * 0 + 1)
        )
        return mean if count_include_pad else mean / share

    def op_stochastic_pool(self, x, place, kernel, stride, padding, ceil_mode=False):
        if not isinstance(padding, str):
            ranked("max_pool", x)(x, kernel, stride, padding, 1, ceil_mode)  # It takes what a max pool takes.
            # Zeros at the far end change no sum, and avoid the 3-D average pool's demand for a large input.
            shape = ranked("max_pool", x)(x, kernel, stride, padding, 1, ceil_mode).shape
            x = functional.pad(x, [amount for before in reversed(per_axis(padding, x)) for amount in (before, 8)])
        else:
            shape = self.op_max_pool(x, place, kernel, stride, padding, 1).shape
            x = same_padded(x, padding, kernel, stride)
        squares, total = (ranked("avg_pool", x)(x.relu() ** power, kernel, stride) for power in (2, 1))
        return (squares / total).nan_to_num()[tuple(map(slice, shape))]

    def op_adaptive_avg_pool(self, x, place, size):
        return ranked("adaptive_avg_pool", x)(x, size)

    def op_adaptive_max_pool(self, x, place, size):
        return ranked("adaptive_max_pool", x)(x, size)

    def op_global_avg_pool(self, x, place):
        return x.mean(list(range(2, x.dim())), keepdim=True)

    def op_global_max_pool(self, x, place):
        return x.amax(list(range(2, x.dim())), keepdim=True)

    def op_channel_mean(self, x, place):
        return x.mean(1, keepdim=True)

    def op_channel_max(self, x, place):
        return x.amax(1, keepdim=True)

    def affine(self, x, place):
        return self.tensor(place, "weight", x.shape[1]), self.tensor(place, "bias", x.shape[1])

    def op_batch_norm(self, x, place, eps, affine):
        mean, variance = (self.tensor(place, name, x.shape[1]) for name in ("running_mean", "running_var"))
        return functional.batch_norm(x, mean, variance, *(self.affine(x, place) if affine else ()), eps=eps)

    def op_layer_norm(self, x, place, eps, bias):
        weights = self.affine(x, place) if bias else [self.tensor(place, "weight", x.shape[1])]
        return functional.layer_norm(x.transpose(1, -1), x.shape[1:2], *weights, eps=eps).transpose(1, -1)

    def op_group_norm(self, x, place, groups, eps, affine):
        functional.group_norm(x[:1], groups)  # A network must take a single sample too.
        return functional.group_norm(x, groups, *(self.affine(x, place) if affine else ()), eps=eps)

    def op_lrn(self, x, place, **fields):
        return functional.local_response_norm(x, **fields)

    def op_scale(self, x, place, by, shift, learn=False, shared=False):
        if learn:
            by, shift = (per_channel(each, x) for each in self.affine(x[:, :1] if shared else x, place))
        return x * by + shift

    def op_prelu(self, x, place, num_parameters):
        return functional.prelu(x, self.tensor(place, "weight", num_parameters))

    def op_softmax(self, x, place):
        return x.softmax(1)

    def op_log_softmax(self, x, place):
        return x.log_softmax(1)

    def op_abs(self, x, place):
        return x.abs()

    def op_identity(self, x, place, **chances):
        return x

    op_dropout = op_drop_path = op_identity

    def op_flatten(self, x, place):
        return x.flatten(1)

    def op_reshape(self, x, place, shape):
        return x.reshape(len(x), *shape)

    def op_channel_shuffle(self, x, place, groups):
        return x[:, torch.arange(x.shape[1]).view(groups, -1).T.flatten()]

    def op_slice(self, x, place, start, stop, dim):
        return x.movedim(dim + 1, 0)[start:stop].movedim(0, dim + 1)

    def op_pad(self, x, place, amount, mode):
        # Cropping alone must leave something, or the result is nothing but padding.
        if not functional.pad(x, [min(each, 0) for pair in reversed(amount) for each in pair]).numel():
            raise ValueError("cropped away")
        return functional.pad(x, [each for pair in reversed(amount) for each in pair], mode)

    def op_upsample(self, x, place, mode="nearest", scale=None, size=None, like=None, align_corners=None):
        size = place.named[like][0].shape[2:] if like else size
        return functional.interpolate(x, size, scale, mode, align_corners)

    def op_crop(self, x, place, like, keep, dim=None):
        other = place.named[like][0]
        for axis in range(2, x.dim()) if dim is None else [dim + 1]:
            spare = x.shape[axis] - other.shape[axis]
            if spare < 0 or x.dim() != other.dim():
                raise ValueError("nothing to cut")
            x = x.narrow(axis, {"first": 0, "center": spare // 2, "last": spare}[keep], other.shape[axis])
        return x

    def op_rearrange(self, x, place, pattern, sizes=None, like=None):
        left, right = pattern.split("->")
        if like:
            sizes = dict(zip(re.findall(r"\w+", right)[1:], place.named[like][0].shape[2:], strict=True))
        return einops.rearrange(x, f"batch {left} -> batch {right}", **(sizes or {}))

    def op_attention(self, x, place, heads, scale=None, over=None, dropout=0, causal=False):
        members = x.values() if isinstance(x, dict) else x.unflatten(1, (3, -1)).unbind(1)
        query, key, value = (each.unflatten(1, (heads, -1)).movedim(2, -1) for each in members)
        # Now the axes are the batch, the heads, the positions and a head's channels.
        along = [axis + 1 for axis in sorted(over or range(1, query.dim() - 2))]
        last = list(range(-1 - len(along), -1))
        query, key, value = (each.movedim(along, last) for each in (query, key, value))
        sizes = query.shape[last[0] : -1]
        query, key, value = (each.flatten(last[0], -2) for each in (query, key, value))
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        if causal:
            scores = scores.where(torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
        return (scores.softmax(-1) @ value).unflatten(-2, sizes).movedim(last, along).movedim(-1, 2).flatten(1, 2)

    def recur(self, cell, gates, x, place, out, bias, bidirectional, over, last):
        """Step by step, with one of torch's cells."""
        dim = range(2, x.dim())[over - 1 if over > 0 else over]
        moved = x.movedim((dim, 1), (0, -1))
        shapes = {"weight_ih": (gates * out, x.shape[1]), "weight_hh": (gates * out, out)}
        shapes |= dict.fromkeys(["bias_ih", "bias_hh"] * bias, (gates * out,))
        results = []
        for ending in ["_l0", "_l0_reverse"][: 1 + bidirectional]:
            weights = [self.tensor(place, name + ending, *shape) for name, shape in shapes.items()]
            steps = moved.flatten(1, -2)
            state, states = steps.new_zeros(steps.shape[1], out), []
            state = (state, state) if gates == 4 else state
            for step in steps if ending == "_l0" else steps.flip(0):
                state = cell(step, state, *weights)
                states.append(state[0] if gates == 4 else state)
            results.append(states[-1] if last else torch.stack(states if ending == "_l0" else states[::-1]))
        y = torch.cat(results, -1).unflatten(-2, moved.shape[1:-1])
        return y.movedim(-1, 1) if last else y.movedim((0, -1), (dim, 1))

    def op_lstm(self, x, place, **fields):
        return self.recur(torch.lstm_cell, 4, x, place, **fields)

    def op_gru(self, x, place, **fields):
        return self.recur(torch.gru_cell, 3, x, place, **fields)

    def op_rnn(self, x, place, nonlinearity, **fields):
        return self.recur(getattr(torch, f"rnn_{nonlinearity}_cell"), 1, x, place, **fields)

    def op_embedding(self, x, place, count, out, padding=None):
        return functional.embedding(x.long(), self.tensor(place, "weight", count, out), padding).movedim(-1, 1)

    def op_grid_sample(self, x, place, mode, padding, align_corners):
        values, grid = x.values()
        return functional.grid_sample(values, grid.movedim(1, -1), mode, padding, align_corners)

    def op_spectrogram(self, x, place, size, hop, mels=None, rate=None):
        window = torch.hann_window(size, dtype=x.dtype)
        power = torch.view_as_real(torch.stft(x.flatten(0, 1), size, hop, window=window, return_complex=True))
        power = power.square().sum(-1)
        if mels:
            corners = 700 * numpy.expm1(numpy.linspace(0, math.log1p(rate / 1400), mels + 2))
            frequencies = numpy.fft.rfftfreq(size, 1 / rate)
            filters = [numpy.interp(frequencies, corners[band : band + 3], [0, 1, 0]) for band in range(mels)]
            power = torch.tensor(numpy.array(filters)) @ power
        return power.unflatten(0, x.shape[:2])

    def op_formula(self, x, place, result, let=None, weights=None):
        trained = {name: self.tensor(place, name, *weight["shape"])[None] for name, weight in (weights or {}).items()}
        arithmetic = Arithmetic({**(x if isinstance(x, dict) else {"x": x}), **trained}, place.variables)
        for name, text in (let or {}).items():
            arithmetic.names[name] = arithmetic.evaluate(text)
        y = arithmetic.evaluate(result).values
        self.einsum_macs += arithmetic.macs
        return y.expand(len(next(iter(arithmetic.names.values())).values), *y.shape[1:])
