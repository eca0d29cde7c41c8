"""Finds attention, which is a product of matrices, a softmax, and another product.

`softmax(q @ k.mT * scale + bias) @ v` becomes `attention`, or `relative_attention` if there is a bias. Where anything
else lies between the two products, each step is translated by itself, and they end as one formula.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from archspec.importers.blocks import RelativeAttention
from archspec.importers.pytorch.aten_graph import COPIES, PERMUTES, RESHAPES, AtenCall, Value, permutation
from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.matmul import PRODUCTS, EinsumProduct, Labels, label_groups
from archspec.importers.pytorch.relative_bias import Bias, is_causal_mask, relative_bias, shift_mask
from archspec.importers.pytorch.views import (
    Axis,
    Group,
    Layout,
    Size,
    TracedView,
    flat,
    nonempty,
    size_of,
    split_by,
    without,
)
from archspec.importers.trace import TracedOp
from archspec.ops.attention import Attention
from archspec.ops.base import MAX_RANK, Op
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

Arguments = Callable[[AtenCall], dict[str, Any]]  # A call's, with views for the tensors that come from the input.


@dataclass
class _Scores:
    """What lies between the two products. It is filled in on the way back from the second one."""

    labels: Labels
    keys: Hashable = None  # The label that the softmax runs over.
    scale: float = 1
    dropout: float = 0
    bias: Bias | None = None
    shift: dict[str, int] = field(default_factory=dict)  # The fields for Swin's mask.
    causal: bool = False

    def passes(self, call: AtenCall, arguments: dict[str, Any]) -> bool:
        """Notes one operator. False if attention has no such step."""
        if call.name in PERMUTES and not (self.bias or self.shift or self.causal):
            order = permutation(call)
            self.labels = [self.labels[order.index(dim)] for dim in range(len(order))]
            return True
        if call.name in COPIES | RESHAPES:
            return call.inputs[0].shape[-3:] == call.outputs[0].shape[-3:]
        if self.keys is None:
            return self._passes_after_softmax(call.name, arguments)
        if call.name in ("mul", "div"):
            return self._scaled(call.name, arguments)
        return self.keys == self.labels[-1] and self.scale == 1 and self._masked(call.name, arguments)

    def _passes_after_softmax(self, name: str, arguments: dict[str, Any]) -> bool:
        if name == "softmax":
            self.keys = self.labels[arguments["dim"]]
        elif name == "dropout" and not self.dropout:
            self.dropout = arguments["p"]
        else:
            return False
        return True

    def _scaled(self, name: str, arguments: dict[str, Any]) -> bool:
        number = arguments["other"]
        if not isinstance(number, int | float) or not number or arguments.get("rounding_mode"):
            return False
        self.scale *= number if name == "mul" else 1 / number
        return True

    def _masked(self, name: str, arguments: dict[str, Any]) -> bool:
        if name == "masked_fill" and not self.causal:
            self.causal = is_causal_mask(arguments["mask"], arguments["value"])
            return self.causal
        added = arguments.get("other")
        if name != "add" or arguments["alpha"] != 1 or not isinstance(added, Value):
            return False
        if added.table is None and not self.bias:
            self.bias = relative_bias(added)
            return bool(self.bias)
        if added.table is not None and not (self.shift or self.causal):
            self.shift, self.causal = shift_mask(added.table), is_causal_mask(added)
            return bool(self.shift) or self.causal
        return False


@dataclass(frozen=True)
class _Roles:
    """What each axis of query, key and value does."""

    groups: dict[Hashable, Group]  # By label.
    result: Layout
    keys: Group  # The positions of key and value.
    width: Group  # The scores sum over these.
    value_width: Group
    shared: Group  # All three have these: heads, and windows that attend by themselves.

    @classmethod
    def of(cls, views: Sequence[TracedView], product: EinsumProduct, keys: Hashable) -> "_Roles | None":
        query, key, value = (set(view.axes) for view in views)
        groups = label_groups(views, product.labels)
        result = tuple(groups[label] for label in product.output)
        width = flat(group for label, group in groups.items() if label not in (keys, *product.output))
        shared = tuple(axis for axis in views[0].axes if axis in key & value)
        value_width = tuple(axis for axis in flat(result) if axis in value and axis not in shared)
        if key != {*shared, *width, *groups[keys]} or value != {*shared, *value_width, *groups[keys]}:
            return None
        if not query.issuperset(width) or not query.isdisjoint(value_width):
            return None
        return cls(groups, result, groups[keys], width, value_width, shared)

    def channels(self, heads: Group) -> list[Group]:
        return [heads + self.width, heads + self.width, heads + self.value_width]

    def is_usual(self, scale: float) -> bool:
        width = size_of(self.width)
        return not width.varies and math.isclose(scale, width.first**-0.5, rel_tol=1e-14)


# The op, its heads, and the spatial dimensions of its query, key and value.
_Choice = tuple[Op, Group, list[Layout]]


def find_attention(builder: Builder, call: AtenCall, arguments: Arguments) -> TracedView | None:
    """The result of a product, if one of its operands is a softmax of another product."""
    second = EinsumProduct.of(call.name, arguments(call))
    if len(second.operands) != 2:
        return None
    for place, value in enumerate(EinsumProduct.of(call.name, call.arguments).operands):
        scores = _Scores(second.labels[place])
        first = _product_before(value, scores, arguments)
        if first is None or scores.keys is None or len(scores.labels) != len(first.output):
            continue
        product = _of_three(first, scores, second, 1 - place)
        if product and (view := _add_attention(builder, product, scores)):
            return view
    return None


def _product_before(value: Value, scores: _Scores, arguments: Arguments) -> EinsumProduct | None:
    while value.from_input and (call := value.call) and not call.refusal:
        if call.name in PRODUCTS:
            return EinsumProduct.of(call.name, arguments(call))
        if not scores.passes(call, arguments(call)):
            break
        value = call.inputs[0]
    return None


def _of_three(first: EinsumProduct, scores: _Scores, second: EinsumProduct, value_place: int) -> EinsumProduct | None:
    """Query, key and value under one set of labels, if the two products have the form of attention."""
    names = dict(zip(first.output, scores.labels, strict=True))
    renamed = [[names.get(label, ("width", label)) for label in own] for own in first.labels]
    order = sorted(range(len(renamed)), key=lambda place: scores.keys in renamed[place])
    operands = [*(first.operands[place] for place in order), second.operands[value_place]]
    labels = [*(renamed[place] for place in order), second.labels[value_place]]
    summed = {*scores.labels, *labels[-1]} - set(second.output)
    if [scores.keys in own for own in labels] != [False, True, True] or summed != {scores.keys}:
        return None
    return (
        EinsumProduct(operands, labels, second.output)
        if all(isinstance(each, TracedView) for each in operands)
        else None
    )


def _add_attention(builder: Builder, product: EinsumProduct, scores: _Scores) -> TracedView | None:
    views = builder.aligned(product.operands, product.labels)
    for place in (0, 1):  # Many models scale the query, or both it and the key, instead of the scores.
        match views[place].step.op:
            case Scale(by=float() | int() as factor, shift=None, learn=False):
                views[place] = replace(views[place], step=views[place].step.inputs[0])
                scores = replace(scores, scale=scores.scale * factor)
    roles = _Roles.of(views, product, scores.keys)
    choose = _relative_attention if scores.bias else _plain_attention
    choice = choose(views, roles, scores) if roles else None
    if roles is None or choice is None:
        return None
    op, heads, positions = choice
    layouts = [(channels, *rest) for channels, rest in zip(roles.channels(heads), positions, strict=True)]
    inputs = _in_thirds(builder, views, layouts) or list(map(builder.arrange, views, layouts))
    step = builder.add(op, *inputs, tensors=scores.bias.tensors if scores.bias else None)
    query = views[0]
    result = TracedView(step, query.batch, (heads + roles.value_width, *positions[0]), roles.result)
    if set(query.stored[0]) != {*heads, *roles.width}:
        return result
    as_before = (result.stored[0], *query.stored[1:])  # So that windows end where they began.
    return result.holding(builder.arrange(result, as_before), as_before)


def _relative_attention(views: Sequence[TracedView], roles: _Roles, scores: _Scores) -> _Choice | None:
    assert scores.bias is not None
    heads = roles.groups[scores.labels[-3]] if scores.bias.op.heads > 1 else ()
    windows = tuple(axis for axis in flat(roles.result) if axis in roles.shared and axis not in heads)
    queries = roles.groups[scores.labels[-2]]
    if set(views[0].axes) != {*heads, *roles.width, *windows, *queries} or not set(heads) <= set(roles.shared):
        return None
    if not roles.is_usual(scores.scale) or scores.dropout or scores.causal:
        return None
    if scores.shift and size_of(windows).varies:
        return None
    op = RelativeAttention.model_validate(scores.bias.op.model_dump() | scores.shift)
    return op, heads, [(windows, queries), (windows, roles.keys), (windows, roles.keys)]


def _plain_attention(views: Sequence[TracedView], roles: _Roles, scores: _Scores) -> _Choice | None:
    if scores.shift:
        return None
    heads = tuple(axis for axis in roles.shared if axis in views[0].stored[0])
    windows = [axis for axis in roles.shared if axis not in heads]
    positions = _positions(views, roles.channels(heads), windows, roles.keys)
    over = tuple(axis for axis, group in enumerate(positions[0], start=1) if not group or group[0] not in windows)
    if scores.causal and flat(without(positions[1], windows)) != roles.keys:  # The mask is for the model's order.
        return None
    op = Attention(
        heads=size_of(heads).first,
        scale=None if roles.is_usual(scores.scale) else scores.scale,
        dropout=scores.dropout,
        over=(over[0] if len(over) == 1 else over) if windows else None,
        causal=scores.causal,
    )
    return op, heads, positions


def _positions(
    views: Sequence[TracedView], channels: Sequence[Group], windows: Sequence[Axis], keys: Group
) -> list[Layout]:
    """The spatial dimensions of query, key and value: their own where attention can take those."""
    query, key, value = (_own_positions(view, own, windows) for view, own in zip(views, channels, strict=True))
    query_windows, key_windows = ([group if set(group) & set(windows) else () for group in own] for own in (query, key))
    windows_match = not windows or (query_windows == key_windows and () in query_windows)
    if key == value and max(len(query), len(key)) <= MAX_RANK and windows_match:
        return [query, key, value]
    outer = nonempty(query_windows)
    if len(outer) >= MAX_RANK:
        outer = (flat(outer),)
    if windows:
        query = (*outer, flat(without(query, windows)))
    return [query, (*outer, keys), (*outer, keys)]


def _own_positions(view: TracedView, channels: Group, windows: Sequence[Axis]) -> Layout:
    spatial = view.stored[1:] if view.stored[0] == channels else nonempty(without(view.stored, channels))
    return split_by(spatial, windows.__contains__) or ((),)


def _in_thirds(builder: Builder, views: Sequence[TracedView], layouts: Sequence[Layout]) -> list[TracedOp]:
    """The one input for all three, if they are the thirds of a tensor's channels and each is wanted in the same way."""
    source, third = views[0].step.inputs[:1], views[0].step.shape[0]
    cuts = [Slice(stop=third), Slice(start=third, stop=2 * third), Slice(start=2 * third)]
    moves = []
    for view, cut, layout in zip(views, cuts, layouts, strict=True):
        if (view.step.inputs, view.step.op, view.step.shape[0]) != (source, cut, third):
            return []
        moves.append([[(view.axes.index(axis), axis.size) for axis in group] for group in layout])
    if not moves[0] == moves[1] == moves[2]:
        return []
    three = Axis(Size.of(3))
    stored, wanted = views[0].stored, layouts[0]
    whole = replace(views[0], step=source[0], stored=((three, *stored[0]), *stored[1:]))
    return [builder.arrange(whole, ((three, *wanted[0]), *wanted[1:]))]
