"""Activations, joins and normalisations: terms, and reductions of terms."""

import functools
import operator
from collections.abc import Callable

from archspec.inference.native import functions
from archspec.inference.native.planning.fusion import Unsupported
from archspec.inference.native.planning.lowering.table import Use, lower
from archspec.inference.native.terms import Term, apply, term_of
from archspec.inference.native.views import new_map
from archspec.inference.rewrites.weights import affine_of
from archspec.ops import activations, joins, normalization, pooling

_MOST_NEIGHBOURS = 16  # Of a local response normalisation, each of which is an operand.


@lower.register
def _activation(op: activations.Activation, use: Use) -> Term:
    if op.key not in functions.FUNCTIONS:
        raise Unsupported
    return functions.FUNCTIONS[op.key](use.x, **op.model_dump())


@lower.register
def _prelu(op: activations.Prelu, use: Use) -> Term:
    return functions.leaky_relu(use.x, use.per_channel("weight"))


@lower.register
def _softmax(op: activations.Softmax | activations.LogSoftmax, use: Use) -> Term:
    shifted, powers, total = use.builder.softmax_parts(use.x, [-1])
    return powers * (1 / total) if isinstance(op, activations.Softmax) else shifted - functions.log(total)


@lower.register
def _join(op: joins.Add | joins.Multiply, use: Use) -> Term:
    return functools.reduce(operator.add if isinstance(op, joins.Add) else operator.mul, map(term_of, use.inputs))


@lower.register
def _affine(op: normalization.BatchNorm | normalization.Scale, use: Use) -> Term:
    affine = affine_of(op, use.weights, use.shape[-1])
    assert affine is not None
    scale = use.per_channel("scale", lambda: affine.scale)
    if not affine.cancels:
        return use.x * scale + use.per_channel("shift", lambda: affine.shift)
    return (use.x - use.per_channel("centre", lambda: affine.centre)) * scale + use.per_channel(
        "offset", lambda: affine.bias
    )


def _normalized(use: Use, eps: float, mean: Callable[[Term], Term]) -> Term:
    centred = use.x - mean(use.x)
    result = centred * (1 / apply("sqrt", mean(centred * centred) + eps))
    if "weight" in use.weights:
        result = result * use.per_channel("weight")
    return result + use.per_channel("bias") if "bias" in use.weights else result


@lower.register
def _layer_norm(op: normalization.LayerNorm, use: Use) -> Term:
    return _normalized(use, op.eps, lambda term: use.builder.mean(term, [-1]))


@lower.register
def _group_norm(op: normalization.GroupNorm, use: Use) -> Term:
    builder = use.builder

    def mean(term: Term) -> Term:
        of_channels = builder.store(builder.mean(term, range(1, len(use.shape) - 1)))
        if op.groups == use.shape[-1]:
            return term_of(of_channels)
        spread = new_map(of_channels.shape)
        builder.store(builder.mean(term_of(of_channels.split(-1, op.groups)), [-1]), spread.split(-1, op.groups))
        return term_of(spread)

    return _normalized(use, op.eps, mean)


@lower.register
def _lrn(op: normalization.Lrn, use: Use) -> Term:
    if op.size > _MOST_NEIGHBOURS:
        raise Unsupported
    channels, before = use.shape[-1], op.size // 2
    padded = new_map((*use.shape[:-1], channels + op.size - 1))
    use.builder.store(use.x * use.x, padded.narrow(-1, range(before, before + channels)))
    for margin in filter(None, (range(before), range(before + channels, padded.shape[-1]))):
        use.builder.store(term_of(0), padded.narrow(-1, margin))
    squares = (term_of(padded.narrow(-1, range(start, start + channels))) for start in range(op.size))
    factor = functions.power(functools.reduce(operator.add, squares) * (op.alpha / op.size) + op.k, -op.beta)
    if factor is None:
        raise Unsupported
    return use.x * factor


@lower.register
def _reduction(op: pooling.GlobalPool | pooling.ChannelPool, use: Use) -> Term:
    axes = range(1, len(use.shape) - 1) if isinstance(op, pooling.GlobalPool) else [-1]
    is_mean = isinstance(op, pooling.GlobalAvgPool | pooling.ChannelMean)
    return use.builder.mean(use.x, axes) if is_mean else use.builder.reduce("maximum", use.x, axes)
