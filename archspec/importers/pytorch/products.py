"""Products of matrices: attention where two of them and a softmax are that, and otherwise a formula's `einsum`."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.layers import pointwise
from archspec.importers.pytorch.movement import permutation
from archspec.importers.pytorch.recording import COPIES, PERMUTES, RESHAPES, TorchCall, Value
from archspec.importers.pytorch.views import Axis, Group, Layout, Size, View, flat, group_of, split_by, without
from archspec.importers.pytorch.weights import WeightTerms, model_tensor, varying_axes
from archspec.importers.trace import TracedOp, UnsupportedError
from archspec.ops.attention import Attention
from archspec.ops.base import MAX_RANK
from archspec.ops.formula.terms import Einsum, Name, Term
from archspec.ops.normalization import Scale
from archspec.ops.reshaping import Slice

PRODUCTS = {"matmul", "rmatmul", "bmm", "mm", "einsum"}

Labels = list[Hashable]  # One for each dimension. Dimensions with the same label pair up.
Arguments = Callable[[TorchCall], tuple[Any, ...]]  # A call's, with views for the tensors that come from the input.


class _Product(NamedTuple):
    operands: list[Any]
    labels: list[Labels]
    output: Labels


def translate_product(builder: Builder, call: TorchCall, arguments: Arguments) -> View:
    product = _product(call.name, arguments(call))
    for place, weights in enumerate(_product(call.name, call.args).operands if len(product.operands) == 2 else ()):
        if view := _as_attention(builder, product, place, weights, arguments):
            return view
    first, *others = product.operands
    if call.name != "einsum" and isinstance(others[0], Value) and len(others[0].shape) == 2:
        weight = model_tensor(others[0])
        return pointwise(builder, first, weight=weight.transposed())
    return _einsum(builder, product)


def _product(name: str, args: tuple[Any, ...]) -> _Product:
    if name != "einsum":
        first, second = args[::-1] if name == "rmatmul" else args
        rows: Labels = [*range(2 - len(first.shape), 0), "row", "inner"][-len(first.shape) :]
        columns: Labels = [*range(2 - len(second.shape), 0), "inner", "column"][: len(second.shape)]
        output: Labels = [*range(2 - max(len(rows), len(columns)), 0), *rows[-2:-1], *columns[1:][-1:]]
        return _Product([first, second], [rows, columns], output)
    equation, *operands = args
    operands = list(operands[0]) if isinstance(operands[0], tuple | list) else operands
    sources, arrow, target = equation.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        target = "." * ("." in sources) + "".join(
            sorted(each for each in sources if sources.count(each) == 1 and each.isalpha())
        )
    words = sources.split(",")
    dots = [
        len(operand.shape) - len(word) + 1 if "." in word else 0 for word, operand in zip(words, operands, strict=True)
    ]
    labels = [_spelled(word, count) for word, count in zip(words, dots, strict=True)]
    if any(len(set(own)) < len(own) for own in labels):
        raise UnsupportedError("to take a diagonal")
    return _Product(operands, labels, _spelled(target, max(dots)))


def _spelled(word: str, dots: int) -> Labels:
    return [each for letter in word for each in (range(-dots, 0) if letter == "." else [letter])]


def _einsum(builder: Builder, product: _Product) -> View:
    operands, labels, output = product
    places = [place for place, operand in enumerate(operands) if isinstance(operand, View)]
    if not all(isinstance(operand, View | Value) for operand in operands):
        raise UnsupportedError("with a table of fixed values")
    views = dict(
        zip(places, builder.aligned([operands[at] for at in places], [labels[at] for at in places]), strict=True)
    )
    groups: dict[Hashable, Group] = {}
    for place in sorted(range(len(operands)), key=lambda place: place not in views):
        own = views[place].dims if place in views else [group_of(Size.of(size)) for size in operands[place].shape]
        groups |= {label: groups.get(label) or group for label, group in zip(labels[place], own, strict=True)}
    dims = [tuple(groups[label] for label in own) for own in (*labels, output)]
    has = [set(views[at].axes) if at in views else varying_axes(each, dims[at]) for at, each in enumerate(operands)]
    batch, kept, present = views[places[0]].batch, set(flat(dims[-1])), set().union(*has)
    if batch not in kept or batch in present or set(flat(groups.values())) - kept - present:
        raise UnsupportedError("over the batch or over repeated values")
    words = _words(list(groups.values()), has, [view.stored for view in views.values()])
    letters = iter("ijklmnopqrstuvwabcdefgh")
    names: dict[Group, str] = defaultdict(lambda: next(letters))
    weights, steps, arguments, patterns = WeightTerms(), list[TracedOp](), list[Term](), []
    for place, operand in enumerate(operands):
        layout = tuple(word for word in words if word[0] in has[place]) or ((),)
        if place in views:
            view = views[place]
            layout = view.stored if _fits(view.stored, words) else _in_stored_order(layout, view)
            arguments.append(Name(str(len(steps))))
            steps.append(builder.arrange(view, layout))
        else:
            arguments.append(weights.laid_out(operand, dims[place], layout, has[place]))
        patterns.append(tuple(names[word] for word in layout))
    channels = flat(view.stored[0] for view in views.values())
    # The channels stay first, and what all operands share, such as windows, comes last.
    rank = {axis: (all(axis in own for own in has), place) for place, axis in enumerate(flat(dims[-1]))}
    result = sorted((word for word in words if word[0] in kept), key=lambda word: rank[word[0]])
    result.sort(key=lambda word: word[0] is not next((axis for axis in channels if axis in kept), None))
    term = Einsum(tuple(patterns), tuple(names[word] for word in result), tuple(arguments))
    stored = tuple(result) or ((),)
    return View(builder.formula(term, steps, stored, **weights.tensors), batch, stored, dims[-1])


def _words(groups: Sequence[Group], has: Sequence[set[Axis]], stored: Sequence[Layout]) -> list[Group]:
    """An einsum's axes: the operands' own if then none must be rearranged, and otherwise as few as can be."""
    runs = split_by(groups, lambda axis: [axis in own for own in has])
    few = [run for run in runs if run and any(run[0] in own for own in has)]
    places = {axis: [group for layout in stored for group in layout if axis in group] for axis in flat(few)}
    own = list(split_by(few, places.__getitem__))
    return own if all(_fits(layout, own) for layout in stored) and len(own) <= MAX_RANK + 1 else few


def _fits(layout: Layout, words: Sequence[Group]) -> bool:
    return all(group in words for group in layout if group) and layout.count(()) < 2


def _in_stored_order(layout: Layout, view: View) -> Layout:
    return tuple(sorted(layout, key=lambda word: view.axes.index(word[0]) if word else 0))


def _as_attention(builder: Builder, second: _Product, place: int, value: Any, arguments: Arguments) -> View | None:
    """Looks back from one operand of a product for a softmax of another product."""
    labels, keys, scale, dropout = second.labels[place], None, 1.0, 0.0
    while isinstance(value, Value) and value.call and not value.call.refusal and value.call.name not in PRODUCTS:
        call = value.call
        if not value.from_input:
            return None
        numbers = [each for each in arguments(call) if isinstance(each, int | float)]
        if call.name in PERMUTES:
            labels = [label for _, label in sorted(zip(permutation(call), labels, strict=True), key=lambda at: at[0])]
        elif call.name == "softmax" and keys is None and call.argument(1, "dim") is not None:
            keys = labels[call.argument(1, "dim")]
        elif call.name == "dropout" and keys is None and not dropout:
            dropout = call.argument(1, "p", 0.5) * call.argument(2, "training", True)
        elif call.name in ("mul", "rmul", "imul", "div", "truediv") and keys is not None and numbers and numbers[0]:
            scale *= numbers[0] if "mul" in call.name else 1 / numbers[0]
        elif call.name not in COPIES | RESHAPES or call.inputs[0].shape != value.shape:
            return None
        value = call.inputs[0]
    if (
        keys is None
        or not value.call
        or value.call.name not in PRODUCTS
        or not value.from_input
        or keys in second.output
    ):
        return None
    first = _product(value.call.name, arguments(value.call))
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
    return _attention(builder, _Product(operands, all_labels, second.output), keys, scale, dropout)


def _attention(builder: Builder, product: _Product, keys: Hashable, scale: float, dropout: float) -> View | None:
    views = builder.aligned(product.operands, product.labels)
    groups: dict[Hashable, Group] = {}
    for view, own in zip(views, product.labels, strict=True):
        groups |= {label: groups.get(label) or group for label, group in zip(own, view.dims, strict=True)}
    for place, view in enumerate(views[:2]):
        op = view.step.op
        if isinstance(op, Scale) and isinstance(op.by, float | int) and op.shift is None and not op.learn:
            views[place], scale = replace(view, step=view.step.inputs[0]), scale * op.by
    query, key, value = views
    dims = tuple(groups[label] for label in product.output)
    width = flat(group for label, group in groups.items() if label not in (keys, *product.output))
    shared = [axis for axis in query.axes if axis in key.axes and axis in value.axes]
    own_width = tuple(axis for axis in flat(dims) if axis in value.axes and axis not in shared)
    fits = set(key.axes) == {*shared, *width, *groups[keys]} and set(value.axes) == {*shared, *own_width, *groups[keys]}
    if not fits or not set(width) <= set(query.axes) or set(own_width) & set(query.axes):
        return None
    heads = tuple(axis for axis in shared if axis in query.stored[0])
    apart = [axis for axis in shared if axis not in heads]
    positions = _positions(views, [heads + width, heads + width, heads + own_width], apart, groups[keys])
    layouts = [(heads + own, *rest) for own, rest in zip((width, width, own_width), positions, strict=True)]
    over = tuple(at for at, group in enumerate(positions[0], start=1) if not group or group[0] not in apart)
    size = math.prod((axis.size for axis in width), start=Size.of(1))  # type: ignore[type-var]
    usual = not size.varies and math.isclose(scale, size.first**-0.5, rel_tol=1e-14)
    op = Attention(
        heads=math.prod(axis.size.first for axis in heads),
        scale=None if usual else scale,
        dropout=dropout,
        over=None if not apart else over[0] if len(over) == 1 else over,
    )
    inputs = _in_thirds(builder, views, layouts) or list(map(builder.arrange, views, layouts))
    result = View(builder.add(op, *inputs), query.batch, (heads + own_width, *positions[0]), dims)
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
