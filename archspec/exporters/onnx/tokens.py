"""`rearrange` and `attention`."""

import functools
import math
from collections.abc import Callable
from typing import Any

from archspec.exporters.onnx.writer import Writer
from archspec.ops.attention import Attention
from archspec.ops.rearranging import Groups, Rearrange


def rearrange(w: Writer, op: Rearrange, *inputs: str) -> str:
    plan = op.plan(*w.shapes)
    others = [op.plan(*graph.input_shapes(graph.nodes[w.node.id])).sizes for graph in w.variants]
    varying = {
        each.name: each
        for each in plan.solved
        if any(each.axis or sizes[each.name] != plan.sizes[each.name] for sizes in others)
    }

    @functools.cache
    def product(names: tuple[str, ...]) -> Any:
        factors: list[Any] = [solved(name) for name in names if name in varying]
        known = math.prod(plan.sizes[name] for name in names if name not in varying)
        if known > 1 or not factors:
            factors.append([known])
        return functools.reduce(lambda left, right: w("Mul", left, right), factors)

    @functools.cache
    def solved(name: str) -> str:
        _, source, axis, divisors = varying[name]
        size = w.sizes(inputs[source], w.shapes[source], axis, axis + 1)
        return w("Div", size, product(divisors)) if divisors else size

    def reshaped(x: str, old: Groups, new: Groups) -> str:
        return _reshaped(w, x, old, new, product, lambda group: not varying.keys().isdisjoint(group))

    before, after = (tuple((name,) for group in side for name in group) for side in (plan.left, plan.right))
    if before == after:
        return reshaped(inputs[0], plan.left, plan.right)
    x = w("Transpose", reshaped(inputs[0], plan.left, before), perm=[0, *(axis + 1 for axis in plan.order)])
    return reshaped(x, after, plan.right)


def _reshaped(
    w: Writer, x: str, old: Groups, new: Groups, size: Callable[..., Any], varies: Callable[..., bool]
) -> str:
    """In a shape, 0 keeps an axis and -1 is the rest. Beside another varying size, -1 could hide a remainder."""
    if old == new:
        return x
    changed = {place: group for place, group in enumerate(new) if old[place : place + 1] != (group,)}
    open_places = [place for place, group in changed.items() if varies(group)]
    parts = [[-1] if [at] == open_places else size(changed[at]) if at in changed else [0] for at in range(len(new))]
    if open_places[1:]:
        return w("Reshape", x, w("Concat", [0], *parts, axis=0))
    return w("Reshape", x, [0, *(part[0] for part in parts)])


def attention(w: Writer, op: Attention, *inputs: str) -> str:
    layout = op.layout(*w.shapes)
    apart = len(layout.apart)
    order = [0, *(axis + 1 for axis in (*layout.apart, 0, *layout.over))]
    moved = [w("Transpose", x, perm=order) if apart else x for x in inputs]
    parts = moved if len(moved) > 1 else w.several(3, "Split", moved[0], axis=apart + 1, num_outputs=3)
    kept, swap = [0] * (apart + 1), [*range(apart + 2), apart + 3, apart + 2]
    query, key, value = (
        w("Reshape", x, [*kept, op.heads, shape[0] // op.heads, -1]) for x, shape in zip(parts, layout[:3], strict=True)
    )
    scores = w("Mul", w("MatMul", w("Transpose", query, perm=swap), key), float(layout.scale))
    if op.causal:
        scores = _hide_later_keys(w, scores)
    result = w("Transpose", w("MatMul", w("Softmax", scores, axis=-1), w("Transpose", value, perm=swap)), perm=swap)
    shape: Any = [*kept, layout.value[0], -1]
    if len(layout.over) > 1:
        shape = w("Concat", shape[:-1], w("Shape", moved[0], start=apart + 2), axis=0)
    result = w("Reshape", result, shape)
    return w("Transpose", result, perm=[order.index(axis) for axis in range(len(order))]) if apart else result


def _hide_later_keys(w: Writer, scores: str) -> str:
    hidden = w("Trilu", w("Expand", -math.inf, w("Shape", scores, start=-2)), 1)
    return w("Add", scores, hidden)
