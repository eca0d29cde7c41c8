"""A second, naive reading of the language, on real tensors with torch's functions. It shares no code with archspec.

It reads only what generator.py writes, makes weights as it meets them, and raises wherever torch does.
"""

import functools
import math
from collections import Counter
from typing import NamedTuple

import torch
from torch.nn import functional

MODIFIERS = ("name", "when", "from", "repeat", "for")
REFUSALS = (RuntimeError, ValueError, AssertionError, NotImplementedError, IndexError)


class Place(NamedTuple):
    path: str  # Under which weights are kept.
    variables: dict
    named: dict  # Layers by name, as (output, layer, place).

    def at(self, name, **variables):
        return Place(f"{self.path}.{name}".lstrip("."), {**self.variables, **variables}, self.named)

    def in_pass(self, index, count, **variables):
        return self.at(index, i=index, first=index == 0, last=index == count - 1, **variables)


def value_of(value, variables):
    return eval(value.replace("$", ""), dict(variables)) if isinstance(value, str) and "$" in value else value


def per_axis(value, x):
    return list(value) if isinstance(value, list) else [value] * (x.dim() - 2)


def ranked(name, x):
    return getattr(functional, f"{name}{x.dim() - 2}d")


def per_channel(values, x):
    return values.view(-1, *[1] * (x.dim() - 2))


def same_padded(x, padding, kernel, stride, dilation=1, value=0.0):
    amounts = []
    for size, taps, step, gap in zip(
        x.shape[2:], *(per_axis(each, x) for each in (kernel, stride, dilation)), strict=True
    ):
        extent = gap * (taps - 1) + 1
        total = extent - 1 if padding == "same" else max(0, (math.ceil(size / step) - 1) * step + extent - size)
        amounts = [total // 2, total - total // 2, *amounts]
    return functional.pad(x, amounts, value=value)


class Reference:
    """In eval mode, but for the heads, which all run."""

    def __init__(self, blocks, positive=False):
        self.blocks, self.positive = blocks, positive
        self.state, self.outputs, self.training_only = {}, {}, set()
        self.longest_period = 1  # Of the pattern in which a resize reads the first spatial axis.

    def run(self, layers, inputs):
        named = {name: (x, None, None) for name, x in inputs.items()}
        x = next(iter(inputs.values()))
        self.outputs["out"] = self.chain(layers, x, Place("", {}, {**named, "input": (x, None, None)}))
        return self.outputs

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

    def chain(self, layers, x, place):
        counts = Counter()
        for layer in layers:
            key = next((key for key in layer if key not in MODIFIERS), "ref")
            key = "group" if key == "layers" else key
            counts[key] += "name" not in layer
            inner = place.at(layer.get("name", key if counts[key] == 1 else f"{key}_{counts[key]}"))
            if value_of(layer.get("when", True), {**place.variables, "channels": x.shape[1]}):
                x = self.loop(layer, place.named[layer["from"]][0] if "from" in layer else x, inner)
            place.named[layer.get("name")] = (x, layer, inner)
        return x

    def loop(self, layer, x, place):
        if "repeat" not in layer and "for" not in layer:
            return self.body(layer, x, place)
        for inner in self.passes(layer, place):
            x = self.body(layer, x, inner)
        return x

    def passes(self, loop, place):
        items = loop["for"]["item"] if "for" in loop else [place.variables.get("item")] * loop["repeat"]
        return [place.in_pass(index, len(items), item=item) for index, item in enumerate(items)]

    def body(self, layer, x, place):
        key = next((key for key in layer if key not in MODIFIERS), None)
        if key is None:
            return x
        content = layer[key]
        if key in ("concat", "add", "multiply"):
            return self.join(key, content, x, place)
        if key in ("layers", "reuse", "head", "split", "dense_block"):
            return getattr(self, key)(content, x, place)
        fields = {name: value_of(value, {**place.variables, "channels": x.shape[1]}) for name, value in content.items()}
        if key in self.blocks:
            inner = Place(place.path, {"item": fields["item"], "in_channels": x.shape[1]}, {"input": (x, None, None)})
            return self.chain(self.blocks[key]["layers"], x, inner)
        if hasattr(self, f"op_{key}"):
            result = getattr(self, f"op_{key}")(x, place, **fields)
        else:
            result = getattr(functional, key)(x, **fields)
        if key in ("upsample", "adaptive_avg_pool"):
            lengths = [each.shape[2] - fields.get("align_corners", 0) for each in (x, result)]
            period = max(lengths) // max(1, math.gcd(*lengths))
            self.longest_period = max(self.longest_period, period)
        if result.numel() == 0:
            raise RuntimeError("nothing is left")
        return result

    layers = chain

    def reuse(self, name, x, place):
        _, layer, original = place.named[name]
        return self.loop(layer, x, original._replace(named=dict(original.named)))

    def head(self, content, x, place):
        self.outputs[place.path] = self.chain(content["layers"], x, place)
        if content["training_only"]:
            self.training_only.add(place.path)
        return x

    def join(self, key, content, x, place):
        if "layers" in content:
            parts = [self.chain(content["layers"], x, inner) for inner in self.passes(content, place)]
        else:
            branches = content.items() if isinstance(content, dict) else enumerate(content)
            parts = [self.chain(branch, x, place.at(name)) for name, branch in branches]
        # Here the language is stricter than torch, which would broadcast.
        if len({part.shape if key == "add" else part.dim() for part in parts}) > 1:
            raise RuntimeError("unequal branches")
        return (
            torch.cat(parts, 1)
            if key == "concat"
            else functools.reduce(torch.add if key == "add" else torch.mul, parts)
        )

    def split(self, content, x, place):
        results, outer = [], {name: place.named.get(name) for name in ("part", "previous")}
        for index, part in enumerate(x.unflatten(1, (content["parts"], -1)).unbind(1)):
            place.named.update(part=(part,), previous=results[-1:])
            results.append(self.chain(content["layers"], part, place.in_pass(index, content["parts"])))
        place.named.update(outer)
        return torch.cat(results, 1)

    def dense_block(self, content, x, place):
        for index in range(content["count"]):
            x = torch.cat([x, self.chain(content["layers"], x, place.in_pass(index, content["count"]))], 1)
        return x

    def op_conv(self, x, place, out, kernel, stride=1, padding=0, dilation=1, groups=1, bias=True):
        weight = self.tensor(place, "weight", out, x.shape[1] // groups, *per_axis(kernel, x))
        if isinstance(padding, str):
            x, padding = same_padded(x, padding, kernel, stride, dilation), 0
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
