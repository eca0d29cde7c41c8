"""The gradients of attention. Its weights P are computed again, so the forward pass keeps none of them.

dV = P' dO        dS = P * (dO V' - sum(P * dO V')) * scale        dQ = dS K        dK = dS' Q
"""

import math
from collections.abc import Sequence

from archspec.inference.native.planning.fusion import StepBuilder
from archspec.inference.native.planning.lowering.attention import Heads, query_key_value
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import Shape, View, new_map
from archspec.ops.attention import Attention


def attention_gradients(
    builder: StepBuilder, op: Attention, shapes: Sequence[Shape], inputs: Sequence[Term], gradient: Term
) -> list[Term]:
    """For attention over all positions. `shapes` are those of one sample of each input."""

    def tokens(view: View) -> View:
        return builder.reshaped(view, (view.shape[0], math.prod(view.shape[1:-1]), view.shape[-1]))

    along_tokens = op.model_copy(update={"over": None})  # The axes that `over` lists are now one.
    token_shapes = [(shape[0], math.prod(shape[1:])) for shape in shapes]
    heads = Heads(builder, along_tokens, along_tokens.layout(*token_shapes))
    query, key, value = query_key_value([tokens(builder.store(term)) for term in inputs])
    flowing = tokens(builder.store(gradient))

    powers, factors = heads.weights(query, key)
    weights = builder.store(term_of(powers) * factors)
    of_weights = term_of(heads.multiply(heads.rows(flowing), heads.transposed(value, heads.layout.scale)))
    of_scores = builder.store((of_weights - builder.reduce("add", of_weights * weights, [-1])) * weights)

    results = [new_map(term.shape) for term in inputs]
    slots = query_key_value([tokens(result) for result in results])
    products = (of_scores, key), (_by_key(of_scores), query), (_by_key(weights), flowing)
    for slot, (rows, factor) in zip(slots, products, strict=True):
        builder.store(heads.multiply(rows, heads.matrices(factor)), heads.rows(slot))
    return list(map(term_of, results))


def _by_key(scores: View) -> View:
    """From [sample, query, head, key] to [sample, key, head, query]."""
    return scores.permute([0, 3, 2, 1])
