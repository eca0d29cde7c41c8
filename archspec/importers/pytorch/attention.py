"""Finds attention: a product of matrices, a softmax, and another product."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from archspec.importers.blocks import RelativeAttention
from archspec.importers.pytorch.aten_graph import COPIES, PERMUTES, RESHAPES, TorchCall, Value
from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.matmul import PRODUCTS, Labels, Product, product_of
from archspec.importers.pytorch.relative_bias import Bias, relative_bias, shift_mask
from archspec.importers.pytorch.shape_ops import permutation
from archspec.importers.pytorch.views import Axis, Group, Layout, Size, View, flat, size_of, split_by, without
from archspec.importers.trace import TracedOp
from archspec.ops.attention import Attention
from archspec.ops.base import MAX_RANK, Op
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

Arguments = Callable[[TorchCall], tuple[Any, ...]]  # A call's, with views for the tensors that come from the input.


@dataclass
class _Scores:
    """What lies between the two products."""

    labels: Labels
    keys: Hashable = None
    scale: float = 1
    dropout: float = 0
    bias: Bias | None = None
    mask: dict[str, int] = field(default_factory=dict)

    def passes(self, call: TorchCall, args: tuple[Any, ...]) -> bool:
        """Notes a function on the way back from the second product. False if attention has no such step."""
        numbers, softmax_seen = [each for each in args if isinstance(each, int | float)], self.keys is not None
        if call.name in PERMUTES and not (self.bias or self.mask):
            self.labels = [self.labels[permutation(call).index(dim)] for dim in range(len(self.labels))]
        elif call.name == "softmax" and not softmax_seen and call.argument(1, "dim") is not None:
            self.keys = self.labels[call.argument(1, "dim")]
        elif call.name == "dropout" and not softmax_seen and not self.dropout:
            self.dropout = call.argument(1, "p", 0.5) * call.argument(2, "training", True)
        elif call.name in ("mul", "rmul", "imul", "div", "truediv") and softmax_seen and numbers and numbers[0]:
            self.scale *= numbers[0] if "mul" in call.name else 1 / numbers[0]
        elif call.name in ("add", "iadd") and self.keys == self.labels[-1] and self.scale == 1 and not call.kwargs:
            return self._added(args[1])
        else:
            return call.name in COPIES | RESHAPES and call.inputs[0].shape[-3:] == call.outputs[0].shape[-3:]
        return True

    def _added(self, table: object) -> bool:
        if isinstance(table, Value) and not self.bias:
            self.bias = relative_bias(table)
            return bool(self.bias)
        if isinstance(table, Tensor) and not self.mask:
            self.mask = shift_mask(table) or {}
            return bool(self.mask)
        return False


def find_attention(builder: Builder, call: TorchCall, arguments: Arguments) -> View | None:
    """The result of a product, if one of its operands is a softmax of another product."""
    product = product_of(call.name, arguments(call))
    operands = product_of(call.name, call.args).operands if len(product.operands) == 2 else ()
    found = (_as_attention(builder, product, place, value, arguments) for place, value in enumerate(operands))
    return next(filter(None, found), None)


def _as_attention(builder: Builder, second: Product, place: int, value: Any, arguments: Arguments) -> View | None:
    scores = _Scores(second.labels[place])
    while isinstance(value, Value) and value.from_input and (call := value.call) and not call.refusal:
        if call.name in PRODUCTS:
            break
        if not scores.passes(call, arguments(call)):
            return None
        value = call.inputs[0]
    else:
        return None
    keys, labels = scores.keys, scores.labels
    if keys is None or keys in second.output or len(labels) != len(value.shape):
        return None
    first = product_of(call.name, arguments(call))
    names = dict(zip(first.output, labels, strict=True))
    renamed = [[names.get(label, ("width", label)) for label in own] for own in first.labels]
    order = sorted(range(len(renamed)), key=lambda at: keys in renamed[at])
    operands = [*(first.operands[at] for at in order), second.operands[1 - place]]
    all_labels = [*(renamed[at] for at in order), second.labels[1 - place]]
    summed = {*labels, *all_labels[-1]} - set(second.output)
    if [keys in own for own in all_labels] != [False, True, True] or summed != {keys}:
        return None
    if not all(isinstance(operand, View) for operand in operands):
        return None
    return _attention(builder, Product(operands, all_labels, second.output), scores)


def _attention(builder: Builder, product: Product, scores: _Scores) -> View | None:
    views, keys, scale = builder.aligned(product.operands, product.labels), scores.keys, scores.scale
    groups: dict[Hashable, Group] = {}
    for view, own in zip(views, product.labels, strict=True):
        groups |= {label: groups.get(label) or group for label, group in zip(own, view.dims, strict=True)}
    for place, view in enumerate(views[:2]):
        match view.step.op:
            case Scale(by=float() | int() as factor, shift=None, learn=False):
                views[place], scale = replace(view, step=view.step.inputs[0]), scale * factor
    query, key, value = views
    dims = tuple(groups[label] for label in product.output)
    width = flat(group for label, group in groups.items() if label not in (keys, *product.output))
    shared = [axis for axis in query.axes if axis in key.axes and axis in value.axes]
    own_width = tuple(axis for axis in flat(dims) if axis in value.axes and axis not in shared)
    fits = set(key.axes) == {*shared, *width, *groups[keys]} and set(value.axes) == {*shared, *own_width, *groups[keys]}
    if not fits or not set(width) <= set(query.axes) or set(own_width) & set(query.axes):
        return None
    usual = not size_of(width).varies and math.isclose(scale, size_of(width).first ** -0.5, rel_tol=1e-14)
    op: Op
    if scores.bias:
        heads = groups[scores.labels[-3]] if scores.bias[0].heads > 1 else ()
        windows = tuple(axis for axis in flat(dims) if axis in shared and axis not in heads)
        positions: list[Layout] = [(windows, groups[label]) for label in (scores.labels[-2], keys, keys)]
        fits = {*heads, *width, *flat(positions[0])} == set(query.axes) and set(heads) <= set(shared)
        if not (fits and usual) or scores.dropout or (scores.mask and size_of(windows).varies):
            return None
        op = RelativeAttention.model_validate(scores.bias[0].model_dump() | scores.mask)
    elif scores.mask:
        return None
    else:
        heads = tuple(axis for axis in shared if axis in query.stored[0])
        apart = [axis for axis in shared if axis not in heads]
        positions = _positions(views, [heads + width, heads + width, heads + own_width], apart, groups[keys])
        over = tuple(at for at, group in enumerate(positions[0], start=1) if not group or group[0] not in apart)
        op = Attention(
            heads=size_of(heads).first,
            scale=None if usual else scale,
            dropout=scores.dropout,
            over=None if not apart else over[0] if len(over) == 1 else over,
        )
    layouts = [(heads + own, *rest) for own, rest in zip((width, width, own_width), positions, strict=True)]
    inputs = _in_thirds(builder, views, layouts) or list(map(builder.arrange, views, layouts))
    step = builder.add(op, *inputs, tensors=scores.bias[1] if scores.bias else None)
    result = View(step, query.batch, (heads + own_width, *positions[0]), dims)
    if set(query.stored[0]) != {*heads, *width}:
        return result
    back = (result.stored[0], *query.stored[1:])  # So that windows end where they began.
    return result.holding(builder.arrange(result, back), back)


def _positions(views: Sequence[View], channels: Sequence[Group], apart: Sequence[Axis], keys: Group) -> list[Layout]:
    """The spatial dimensions of query, key and value: their own where attention can take those."""
    own = [
        view.stored[1:] if view.stored[0] == first else tuple(filter(None, without(view.stored, first)))
        for view, first in zip(views, channels, strict=True)
    ]
    query, key, value = (split_by(layout, apart.__contains__) or ((),) for layout in own)
    outline = [[group if group and group[0] in apart else None for group in layout] for layout in (query, key)]
    if (
        key == value
        and max(len(query), len(key)) <= MAX_RANK
        and (not apart or (outline[0] == outline[1] and None in outline[0]))
    ):
        return [query, key, value]
    windows = tuple(group for group in outline[0] if group)
    windows = windows if len(windows) < MAX_RANK else (flat(windows),)
    return [(*windows, flat(without(query, apart))) if apart else query, *[(*windows, keys)] * 2]


def _in_thirds(builder: Builder, views: Sequence[View], layouts: Sequence[Layout]) -> list[TracedOp]:
    """The one input for all three, if they are the thirds of a tensor's channels and each is wanted in the same way."""
    source, third = views[0].step.inputs[:1], views[0].step.shape[0]
    cuts = itertools.starmap(
        lambda start, stop: Slice(start=start, stop=stop), [(0, third), (third, 2 * third), (2 * third, None)]
    )
    if any(
        (view.step.inputs, view.step.op, view.step.shape[0]) != (source, cut, third)
        for view, cut in zip(views, cuts, strict=True)
    ):
        return []
    pairs = zip(views, layouts, strict=True)
    moves = [[[(view.axes.index(axis), axis.size) for axis in group] for group in layout] for view, layout in pairs]
    if moves[1:] != moves[:2]:
        return []
    three, (first, *others), (channels, *positions) = Axis(Size.of(3)), views[0].stored, layouts[0]
    whole = replace(views[0], step=source[0], stored=((three, *first), *others))
    return [builder.arrange(whole, ((three, *channels), *positions))]
