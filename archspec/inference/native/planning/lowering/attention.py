"""Attention: two products whose filters are the keys and the values, with a softmax between them."""

import math
from collections.abc import Sequence

import torch

from archspec.inference.native.functions import if_less
from archspec.inference.native.kernels.product import matrix_product
from archspec.inference.native.planning.fusion import StepBuilder
from archspec.inference.native.planning.lowering.table import Use, lower
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import View, constant, new_map
from archspec.ops.attention import Attention, Operands


@lower.register
def _attention(op: Attention, use: Use) -> View:
    heads = Heads(use.builder, op, op.layout(*use.shapes))
    query, key, value = query_key_value([use.builder.channels_last(view) for view in use.inputs])
    powers, factors = heads.weights(query, key)
    mixed = heads.multiply(powers, heads.matrices(value))
    result = new_map(use.shape)
    use.builder.store(term_of(mixed) * factors, heads.rows(result))
    return result


def query_key_value(views: Sequence[View]) -> Sequence[View]:
    """A single map holds them in thirds."""
    if len(views) == 3:
        return views
    third = views[0].shape[-1] // 3
    return [views[0].narrow(-1, range(start, start + third)) for start in range(0, 3 * third, third)]


class Heads:
    """The products of one attention, which has other matrices for each sample and head."""

    def __init__(self, builder: StepBuilder, op: Attention, layout: Operands) -> None:
        self.builder, self.op, self.layout = builder, op, layout

    def rows(self, view: View) -> View:
        """As [sample, positions..., head, channel]."""
        return view.split(-1, self.op.heads)

    def matrices(self, view: View) -> View:
        """As [sample, axes apart..., head, token, channel]."""
        last, outer = len(view.shape) - 1, [0, *self.layout.apart]
        view = view.permute([*outer, *(axis for axis in range(1, last) if axis not in outer), last])
        tokens = len(outer)
        shape = (*view.shape[:tokens], math.prod(view.shape[tokens:-1]), view.shape[-1])
        return self.rows(self.builder.reshaped(view, shape)).permute([*range(tokens), tokens + 1, tokens, tokens + 2])

    def transposed(self, view: View, factor: float) -> View:
        """A copy as [sample, axes apart..., head, channel, token], times the factor."""
        matrices = self.matrices(view)
        last = len(matrices.shape) - 1
        return self.builder.store(term_of(matrices.permute([*range(last - 1), last, last - 1])) * factor)

    def multiply(self, rows: View, matrices: View) -> View:
        axes = [0, *self.layout.apart, len(rows.shape) - 2]
        return self.builder.run(matrix_product(self.builder.target, rows, matrices, axes))

    def weights(self, query: View, key: View) -> tuple[View, View]:
        """The softmax of the scores, as its powers and one over their sum."""
        scores = self.multiply(self.rows(query), self.transposed(key, self.layout.scale))
        visible = _without_the_future(scores, self.layout.over) if self.op.causal else term_of(scores)
        _, powers, total = self.builder.softmax_parts(visible, [-1])
        factors = self.builder.store(1 / total)
        return self.builder.store(powers), factors


def _without_the_future(scores: View, over: Sequence[int]) -> Term:
    """Minus infinity where a key comes after its query. Scores are [sample, positions..., head, key]."""
    sizes = [size if axis in over else 1 for axis, size in enumerate(scores.shape)]
    queries = torch.arange(math.prod(sizes), dtype=torch.float32, device="cpu").view(sizes)
    keys = torch.arange(scores.shape[-1], dtype=torch.float32, device="cpu").view(*[1] * (len(sizes) - 1), -1)
    return if_less(constant(queries), constant(keys), -math.inf, scores)
