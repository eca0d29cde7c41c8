"""Replaces the layers that make up a standard block by a call of that block.

[conv, batch_norm, relu]      ->   conv_bn
[linear, attention, linear]   ->   self_attention
[linear, gelu, linear]        ->   feed_forward
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from archspec.importers.recovery.fields import STANDARD_BLOCKS
from archspec.importers.recovery.tree import Pass, SpecLayer, Value
from archspec.importers.recovery.yaml_text import flow_text
from archspec.importers.trace import TracedOp
from archspec.ops.attention import Attention
from archspec.ops.weighted import Conv

_SHUFFLES = {"(c p q) h w -> c (h p) (w q)": "pixel_shuffle", "c (h p) (w q) -> (c p q) h w": "pixel_unshuffle"}


def with_standard_blocks(
    layers: list[SpecLayer], is_private: Callable[[TracedOp], bool], batch_norm: dict[str, Value]
) -> list[SpecLayer]:
    """A private tensor is read by one layer only. `conv_bn` can stand for a BatchNorm with the fields `batch_norm`."""
    result: list[SpecLayer] = []
    for layer in layers:
        result.append(layer)
        if layer.key == "batch_norm" and layer.arguments != batch_norm:
            continue
        for count, rule in _RULES:
            run = result[-count:]
            if len(run) == count and _is_chain(run, is_private) and (call := rule(*run)):
                result[-count:] = [call]
    return result


def _is_chain(run: Sequence[SpecLayer], is_private: Callable[[TracedOp], bool]) -> bool:
    if any(layer.referenced for layer in run):
        return False
    return all(after.reads == (before.gives,) and is_private(before.gives) for before, after in pairwise(run))


def _conv_bn(conv: SpecLayer, norm: SpecLayer) -> SpecLayer | None:
    op = conv.gives.op
    if conv.key != "conv" or norm.key != "batch_norm" or not isinstance(op, Conv):
        return None
    if op.padding_mode != "zeros" or op.standardize:
        return None
    fields = {name: value for name, value in conv.arguments.items() if name in STANDARD_BLOCKS["conv_bn"]}
    call = Pass(fields | {"act": "identity"}, conv.passes[0].channels)
    return replace(conv, key="conv_bn", passes=[call], gives=norm.gives)


def _conv_bn_act(conv_bn: SpecLayer, last: SpecLayer) -> SpecLayer | None:
    activation = _activation_text(last)
    if conv_bn.key != "conv_bn" or conv_bn.arguments["act"] != "identity" or not activation:
        return None
    call = replace(conv_bn.passes[0], arguments=conv_bn.arguments | {"act": activation})
    return replace(conv_bn, passes=[call], gives=last.gives)


def _self_attention(qkv: SpecLayer, attention: SpecLayer, last: SpecLayer) -> SpecLayer | None:
    op, channels = attention.gives.op, qkv.in_channels
    if attention.key != "attention" or not isinstance(op, Attention) or op.scale is not None:
        return None
    if not _is_pointwise(qkv) or qkv.arguments["out"] != 3 * channels or not _projects_to(last, channels):
        return None
    call = Pass(attention.arguments | {"bias": qkv.arguments["bias"]}, channels)
    return replace(qkv, key="self_attention", name="", passes=[call], gives=last.gives, weighted_layers=2)


def _feed_forward(first: SpecLayer, middle: SpecLayer, last: SpecLayer) -> SpecLayer | None:
    channels, activation = first.in_channels, _activation_text(middle)
    # On a map of one position, a pair of layers that narrows is a gate.
    widens = _was_linear(first) and first.out_channels > channels
    if not (_is_linear_on_tokens(first) or widens) or not first.arguments["bias"]:
        return None
    if not activation or not _projects_to(last, channels):
        return None
    hidden = first.arguments["out"]
    implied = frozenset(["hidden"] if hidden == 4 * channels else [])
    call = Pass({"hidden": hidden, "act": activation}, channels, implied)
    return replace(first, key="feed_forward", name="", passes=[call], gives=last.gives, weighted_layers=2)


# Each rule takes so many layers in a row, and gives the call that replaces them, or None.
_RULES: list[tuple[int, Callable[..., SpecLayer | None]]] = [
    (2, _conv_bn),
    (2, _conv_bn_act),
    (3, _self_attention),
    (3, _feed_forward),
]


def rename_to_standard_block(layer: SpecLayer) -> None:
    """Finds `pointwise` and the pixel shuffles. They come last, since their one op may be part of a larger block."""
    arguments, channels = layer.arguments, layer.passes[0].channels
    if _is_linear_on_tokens(layer):
        layer.key = "pointwise"
        layer.passes = [Pass({"out": arguments["out"], "bias": arguments["bias"]}, channels)]
    elif arguments.get("pattern") in _SHUFFLES and arguments.get("sizes.p") == arguments.get("sizes.q", 0):
        layer.key = _SHUFFLES[str(arguments["pattern"])]
        layer.passes = [Pass({"scale": arguments["sizes.p"]}, channels)]


def _activation_text(layer: SpecLayer) -> str:
    """Gives an activation as the value of a param, such as `relu` or `{leaky_relu: 0.1}`; for other layers nothing."""
    op = layer.gives.op
    if op is None or op.key != layer.key or op.kind != "activation" or layer.weighted_layers:
        return ""
    values = list(op.model_dump(exclude_defaults=True).values())
    return flow_text({op.key: values[0]}) if values else op.key


def _is_pointwise(layer: SpecLayer) -> bool:
    op = layer.gives.op
    return layer.key == "conv" and isinstance(op, Conv) and op == Conv(out=op.out, kernel=1, bias=op.bias)


def _was_linear(layer: SpecLayer) -> bool:
    """Tells whether a 1x1 convolution was an `nn.Linear` in the model, whose weight is a matrix."""
    return _is_pointwise(layer) and len(layer.gives.tensors["weight"].shape) == 2


def _is_linear_on_tokens(layer: SpecLayer) -> bool:
    """Tells whether it was a linear layer, and acts on a sequence or on a map of more than one position."""
    shape = layer.gives.shape
    return _was_linear(layer) and (len(shape) == 2 or math.prod(shape[1:]) > 1)


def _projects_to(layer: SpecLayer, channels: int) -> bool:
    return _is_pointwise(layer) and layer.arguments["out"] == channels and layer.arguments["bias"] is True
