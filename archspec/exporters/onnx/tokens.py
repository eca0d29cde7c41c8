"""`rearrange` and `attention`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from archspec.exporters.onnx.writer import Writer
from archspec.ops.attention import Attention
from archspec.ops.rearranging import Groups, Rearrange


def rearrange(w: Writer, op: Rearrange, *inputs: str) -> str:
    plan = op.plan(*w.shapes)
    axes = _NamedAxes(w, op, inputs)
    before, after = (tuple((name,) for group in side for name in group) for side in (plan.left, plan.right))
    if before == after:
        return axes.reshape(inputs[0], plan.left, plan.right)
    split = axes.reshape(inputs[0], plan.left, before)
    moved = w("Transpose", split, perm=[0, *(axis + 1 for axis in plan.order)])
    return axes.reshape(moved, after, plan.right)


class _NamedAxes:
    """The sizes of a pattern's axes: constants, or where they follow the input, tensors that are each written once."""

    def __init__(self, w: Writer, op: Rearrange, inputs: Sequence[str]) -> None:
        self.w, self.inputs, self.plan = w, inputs, op.plan(*w.shapes)
        others = [op.plan(*graph.input_shapes(graph.nodes[w.node.id])).sizes for graph in w.variants]
        self.varying = {
            each.name: each
            for each in self.plan.solved
            if any(each.axis or sizes[each.name] != self.plan.sizes[each.name] for sizes in others)
        }
        self.size = functools.cache(self._size)
        self.product = functools.cache(self._product)

    def _size(self, name: str) -> str:
        _, source, axis, divisors = self.varying[name]
        size = self.w.sizes(self.inputs[source], self.w.shapes[source], axis, axis + 1)
        return self.w("Div", size, self.product(divisors)) if divisors else size

    def _product(self, names: tuple[str, ...]) -> Any:
        factors: list[Any] = [self.size(name) for name in names if name in self.varying]
        known = math.prod(self.plan.sizes[name] for name in names if name not in self.varying)
        if known > 1 or not factors:
            factors.append([known])
        return functools.reduce(lambda left, right: self.w("Mul", left, right), factors)

    def reshape(self, x: str, old: Groups, new: Groups) -> str:
        """In a shape, 0 keeps an axis and -1 is the rest. Beside another varying size, -1 could hide a remainder."""
        if old == new:
            return x
        changed = [place for place, group in enumerate(new) if old[place : place + 1] != (group,)]
        varying = [place for place in changed if not self.varying.keys().isdisjoint(new[place])]
        parts: list[Any] = [[0]] * len(new)
        for place in changed:
            parts[place] = [-1] if varying == [place] else self.product(new[place])
        if len(varying) > 1:
            return self.w("Reshape", x, self.w("Concat", [0], *parts, axis=0))
        return self.w("Reshape", x, [0, *(part[0] for part in parts)])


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
