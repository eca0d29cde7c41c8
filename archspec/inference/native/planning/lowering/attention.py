"""Attention: two products whose filters are the keys and the values, with a softmax between them."""

import math
from collections.abc import Sequence

import torch

from archspec.inference.native.functions import if_less
from archspec.inference.native.kernels.product import POINT, Product
from archspec.inference.native.planning.fusion import StepBuilder
from archspec.inference.native.planning.lowering.table import Use, lower
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import View, constant, divide_up, new_map
from archspec.ops.attention import Attention


@lower.register
def _attention(op: Attention, use: Use) -> View:
    builder, layout = use.builder, op.layout(*use.shapes)
    views = [builder.channels_last(view) for view in use.inputs]
    if len(views) == 1:
        third = layout.query[0]
        views = [views[0].narrow(-1, range(start, start + third)) for start in range(0, 3 * third, third)]
    query, key, value = views

    def by_head(view: View) -> View:
        """As [sample, axes apart..., head, token, channel]."""
        last, outer = len(view.shape) - 1, [0, *layout.apart]
        view = view.permute([*outer, *(axis for axis in range(1, last) if axis not in outer), last])
        shape = (*view.shape[: len(outer)], math.prod(view.shape[len(outer) : -1]), view.shape[-1])
        tokens = len(outer)
        return (
            builder.reshaped(view, shape).split(-1, op.heads).permute([*range(tokens), tokens + 1, tokens, tokens + 2])
        )

    keys = by_head(key)
    last = len(keys.shape) - 1
    keys = builder.store(term_of(keys.permute([*range(last - 1), last, last - 1])) * layout.scale)
    outer = [0, *layout.apart, len(query.shape) - 1]
    scores = multiply(builder, query.split(-1, op.heads), keys, outer)
    visible = _without_the_future(scores, layout.over) if op.causal else term_of(scores)
    _, powers, total = builder.softmax_parts(visible, [-1])
    factors = builder.store(1 / total)
    mixed = multiply(builder, builder.store(powers), by_head(value), outer)
    result = new_map(use.shape)
    builder.store(term_of(mixed) * factors, result.split(-1, op.heads))
    return result


def _without_the_future(scores: View, over: Sequence[int]) -> Term:
    """Minus infinity where a key comes after its query. Scores are [sample, positions..., head, key]."""
    sizes = [size if axis in over else 1 for axis, size in enumerate(scores.shape)]
    queries = torch.arange(math.prod(sizes), dtype=torch.float32, device="cpu").view(sizes)
    keys = torch.arange(scores.shape[-1], dtype=torch.float32, device="cpu").view(*[1] * (len(sizes) - 1), -1)
    return if_less(constant(queries), constant(keys), -math.inf, scores)


def multiply(builder: StepBuilder, rows: View, matrices: View, axes: list[int]) -> View:
    """Each position's channels times a matrix. The leading axes of `matrices` are these `axes` of the rows."""
    *leading, input, lane = matrices.strides
    lanes, rank, (inputs, outputs) = builder.target.lanes, len(rows.shape) - 2, matrices.shape[-2:]
    shape = (1, divide_up(outputs, lanes), *[1] * (rank - 1), inputs, 1, lanes)
    filters = matrices._replace(shape=shape, strides=(0, lanes * lane, *[0] * (rank - 1), input, 0, lane))
    moves = tuple(dict(zip(axes, leading, strict=True)).get(axis, 0) for axis in range(rank + 1))
    step = Product(builder.target, (*rows.shape[:-1], outputs), rows, [POINT] * rank, filters, moves=moves)
    return builder.run(step)
