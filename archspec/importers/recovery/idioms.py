"""Writes the layers that make up a standard block as a call of that block."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from archspec.importers.recovery.arguments import CONV_BN, activation_text
from archspec.importers.recovery.tree import Pass, SpecLayer, Value
from archspec.importers.trace import TracedOp
from archspec.ops.attention import Attention
from archspec.ops.weighted import Conv

_SHUFFLES = {"(c p q) h w -> c (h p) (w q)": "pixel_shuffle", "c (h p) (w q) -> (c p q) h w": "pixel_unshuffle"}

Call = tuple[str, Pass]


def with_standard_blocks(
    layers: list[SpecLayer], private: Callable[[TracedOp], bool], batch_norm: dict[str, Value]
) -> list[SpecLayer]:
    """A `private` tensor is read by one layer only. `conv_bn` can stand for a BatchNorm with the fields given."""
    result: list[SpecLayer] = []
    for layer in layers:
        result.append(layer)
        for count, recognize in ((2, _conv_bn), (2, _with_activation), (3, _self_attention), (3, _feed_forward)):
            run = result[-count:]
            chained = all(later.reads == (each.gives,) and private(each.gives) for each, later in pairwise(run))
            usual = layer.key != "batch_norm" or layer.arguments == batch_norm
            if (
                len(run) == count
                and chained
                and usual
                and not any(each.referenced for each in run)
                and (call := recognize(run))
            ):
                weights = sum(each.weights for each in run) if count == 3 else 1
                name = run[0].name if count == 2 else ""
                result[-count:] = [
                    replace(run[0], key=call[0], passes=[call[1]], gives=layer.gives, weights=weights, name=name)
                ]
    return result


def _conv_bn(run: Sequence[SpecLayer]) -> Call | None:
    conv, op = run[0], run[0].gives.op
    if (conv.key, run[1].key) != ("conv", "batch_norm") or not isinstance(op, Conv):
        return None
    fields = {name: value for name, value in conv.arguments.items() if name in ("out", "kernel", *CONV_BN)}
    plain = op.padding_mode == "zeros" and not op.standardize
    return ("conv_bn", Pass(fields | {"act": "identity"}, conv.passes[0].channels)) if plain else None


def _activation(layer: SpecLayer) -> str:
    op = layer.gives.op
    return activation_text(op) if op and op.key == layer.key and op.kind == "activation" and not layer.weights else ""


def _with_activation(run: Sequence[SpecLayer]) -> Call | None:
    if run[0].key != "conv_bn" or run[0].arguments["act"] != "identity" or not (act := _activation(run[1])):
        return None
    return "conv_bn", replace(run[0].passes[0], arguments=run[0].arguments | {"act": act})


def _is_pointwise(layer: SpecLayer) -> bool:
    op = layer.gives.op
    return layer.key == "conv" and isinstance(op, Conv) and op == Conv(out=op.out, kernel=1, bias=op.bias)


def _is_on_tokens(layer: SpecLayer) -> bool:
    """Whether it was a linear layer in the model, and acts on tokens or on more than one position."""
    shape = layer.gives.shape
    return _was_linear(layer) and (len(shape) == 2 or math.prod(shape[1:]) > 1)


def _was_linear(layer: SpecLayer) -> bool:
    return _is_pointwise(layer) and len(layer.gives.tensors["weight"].shape) == 2


def _returns_to_width(run: Sequence[SpecLayer]) -> bool:
    return _is_pointwise(run[-1]) and (run[-1].arguments["out"], run[-1].arguments["bias"]) == (
        run[0].reads[0].shape[0],
        True,
    )


def _self_attention(run: Sequence[SpecLayer]) -> Call | None:
    (first, middle, _), channels = run, run[0].reads[0].shape[0]
    op = middle.gives.op
    if middle.key != "attention" or not isinstance(op, Attention) or op.scale is not None:
        return None
    if not _is_pointwise(first) or first.arguments["out"] != 3 * channels or not _returns_to_width(run):
        return None
    return "self_attention", Pass(middle.arguments | {"bias": first.arguments["bias"]}, channels)


def _feed_forward(run: Sequence[SpecLayer]) -> Call | None:
    (first, middle, _), channels = run, run[0].reads[0].shape[0]
    # On a map of one position, only a gate narrows.
    is_hidden = _is_on_tokens(first) or (_was_linear(first) and first.gives.shape[0] > channels)
    if not (is_hidden and first.arguments["bias"] and _activation(middle) and _returns_to_width(run)):
        return None
    implied = frozenset({"hidden"} if first.arguments["out"] == 4 * channels else ())
    return "feed_forward", Pass({"hidden": first.arguments["out"], "act": _activation(middle)}, channels, implied)


def rename_single(layer: SpecLayer) -> None:
    """The blocks of one op, which are named last since that op may yet be part of another."""
    own = layer.passes[0]
    if _is_on_tokens(layer):
        layer.key, layer.passes = (
            "pointwise",
            [Pass({name: own.arguments[name] for name in ("out", "bias")}, own.channels)],
        )
    elif own.arguments.get("pattern") in _SHUFFLES and own.arguments.get("sizes.p") == own.arguments.get("sizes.q", 0):
        layer.key = _SHUFFLES[str(own.arguments["pattern"])]
        layer.passes = [Pass({"scale": own.arguments["sizes.p"]}, own.channels)]
