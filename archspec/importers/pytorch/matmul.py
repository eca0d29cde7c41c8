"""Translates products of matrices: to a linear layer if one factor is a parameter, and else to a formula's `einsum`."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from archspec.importers.pytorch.arithmetic import per_channel
from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.elementwise import apply
from archspec.importers.pytorch.layers import on_channels
from archspec.importers.pytorch.parameters import model_tensor
from archspec.importers.pytorch.views import Axis, Group, Layout, TracedView, flat, group_of, split_by, tensor_sizes
from archspec.importers.pytorch.weight_terms import WeightTerms, varying_axes
from archspec.importers.trace import ModelTensor, UnsupportedError
from archspec.ops.base import MAX_RANK
from archspec.ops.formula.terms import Constant, Einsum, Name, Term
from archspec.ops.weighted import Conv, Linear

PRODUCTS = {"matmul", "einsum"}

Labels = list[Hashable]  # One for each dimension. Dimensions with the same label pair up.


class EinsumProduct(NamedTuple):
    """A product in the form of an einsum. Dimensions that broadcast have negative numbers as their labels."""

    operands: list[Any]
    labels: list[Labels]
    output: Labels

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, Any]) -> "EinsumProduct":
        if name == "einsum":
            return cls.of_equation(arguments["equation"], list(arguments["tensors"]))
        first, second, *_ = arguments.values()
        rows: Labels = [*range(2 - len(first.shape), 0), "row", "inner"][-len(first.shape) :]
        columns: Labels = [*range(2 - len(second.shape), 0), "inner", "column"][: len(second.shape)]
        batch = range(2 - max(len(rows), len(columns)), 0)
        return cls([first, second], [rows, columns], [*batch, *rows[-2:-1], *columns[1:][-1:]])

    @classmethod
    def of_equation(cls, equation: str, operands: list[Any]) -> "EinsumProduct":
        sources, arrow, target = equation.replace(" ", "").replace("...", ".").partition("->")
        if not arrow:  # The result then has the letters that occur once, in the order of the alphabet.
            target = "." + "".join(sorted(each for each in sources if each.isalpha() and sources.count(each) == 1))
        labels, most_dots = [], 0
        for word, operand in zip(sources.split(","), operands, strict=True):
            dots = len(operand.shape) - len(word.replace(".", ""))
            labels.append(list(_spelled(word, dots)))
            most_dots = max(most_dots, dots)
        if any(len(set(own)) < len(own) for own in labels):
            raise UnsupportedError("to take a diagonal")
        return cls(operands, labels, list(_spelled(target, most_dots)))


def _spelled(word: str, dots: int) -> Iterator[Hashable]:
    for letter in word:
        yield from range(-dots, 0) if letter == "." else [letter]


def translate_product(builder: Builder, name: str, product: EinsumProduct) -> TracedView:
    if name == "matmul" and len(product.operands[1].shape) == 2 and (weight := model_tensor(product.operands[1])):
        return _pointwise(builder, product.operands[0], weight=weight.transposed())
    return _einsum(builder, product)


def linear(
    builder: Builder, input: TracedView | Value, weight: TracedView | Value, bias: TracedView | Value | None
) -> TracedView:
    tensor = model_tensor(weight)
    if tensor is None or not isinstance(input, TracedView) or len(weight.shape) != 2:  # As in a classifier by cosines.
        equation = "...i,oi->...o" if len(weight.shape) == 2 else "...i,i->..."
        result = _einsum(builder, EinsumProduct.of_equation(equation, [input, weight]))
    elif own_bias := model_tensor(bias):
        return _pointwise(builder, input, weight=tensor, bias=own_bias)
    else:
        result = _pointwise(builder, input, weight=tensor)
    return per_channel(builder, "add", result, -1, bias)


def _pointwise(builder: Builder, input: TracedView, **tensors: ModelTensor) -> TracedView:
    """A linear layer along the last dimension, which on a map or on tokens is a 1x1 convolution."""
    view = builder.along(input, -1, rank=3)
    fields = {"out": tensors["weight"].shape[0], "bias": "bias" in tensors}
    op = Conv.model_validate(fields | {"kernel": 1}) if len(view.stored) > 1 else Linear.model_validate(fields)
    return on_channels(builder, op, view, -1, tensors)


def times_table(builder: Builder, input: TracedView, dim: int, table: Tensor) -> TracedView:
    """Sums over a dimension with the last one of a fixed table, whose other dimensions take its place."""
    labels: Labels = list(range(len(input.dims)))
    new: Labels = [("new", place) for place in range(table.dim() - 1)]
    dim %= len(labels)
    output = [*labels[:dim], *new, *labels[dim + 1 :]]
    if input.sizes[dim].varies:
        raise UnsupportedError("along an axis that follows the input's size")
    return _einsum(
        builder, EinsumProduct([input, Value(tuple(table.shape), table=table)], [labels, [*new, dim]], output)
    )


def label_groups(operands: Sequence[TracedView | Value], labels: Sequence[Labels]) -> dict[Hashable, Group]:
    """The axes of each label. Those of the views, which must be aligned, go before new ones for a weight."""
    groups: dict[Hashable, Group] = {}
    for operand, own in sorted(zip(operands, labels, strict=True), key=lambda pair: isinstance(pair[0], Value)):
        dims = operand.dims if isinstance(operand, TracedView) else map(group_of, tensor_sizes(operand))
        for label, group in zip(own, dims, strict=True):
            groups[label] = groups.get(label) or group
    return groups


def _with_views_aligned(builder: Builder, product: EinsumProduct) -> list[TracedView | Value]:
    places = [place for place, operand in enumerate(product.operands) if isinstance(operand, TracedView)]
    views = builder.aligned([product.operands[place] for place in places], [product.labels[place] for place in places])
    aligned = dict(zip(places, views, strict=True))
    return [aligned.get(place, operand) for place, operand in enumerate(product.operands)]


def _einsum(builder: Builder, product: EinsumProduct) -> TracedView:
    operands = _with_views_aligned(builder, product)
    views = [operand for operand in operands if isinstance(operand, TracedView)]
    groups = label_groups(operands, product.labels)
    *dims, result_dims = (tuple(groups[label] for label in own) for own in (*product.labels, product.output))
    summed = set(flat(groups.values())) - set(flat(result_dims))
    axes = [_own_axes(operand, own) for operand, own in zip(operands, dims, strict=True)]
    present, batch = set[Axis]().union(*axes), views[0].batch
    if batch in summed or batch in present or not summed <= present:
        raise UnsupportedError("over the batch or over repeated values")
    words = _words(list(groups.values()), axes, [view.stored for view in views])
    layouts = [_operand_layout(operand, own, words) for operand, own in zip(operands, axes, strict=True)]
    weights = WeightTerms([])
    arguments: list[Term] = []
    for operand, own_dims, layout, own_axes in zip(operands, dims, layouts, axes, strict=True):
        if isinstance(operand, TracedView):
            arguments.append(Name(str(len(weights.operands))))
            weights.operands.append(builder.arrange(operand, layout))
        else:
            arguments.append(weights.laid_out(operand, own_dims, layout, own_axes))
    stored = _result_layout(words, result_dims, axes, views)
    term = _einsum_term(arguments, layouts, stored)
    stored = stored or ((),)
    return TracedView(builder.formula(term, weights.operands, stored, weights.tensors), batch, stored, result_dims)


def _own_axes(operand: TracedView | Value, dims: Layout) -> set[Axis]:
    return set(operand.axes) if isinstance(operand, TracedView) else varying_axes(operand, dims)


def _einsum_term(arguments: list[Term], layouts: list[Layout], result: Layout) -> Term:
    letters = iter("ijklmnopqrstuvwabcdefgh")
    names: dict[Group, str] = defaultdict(lambda: next(letters))
    patterns, factors, tensors = [], [], []
    for argument, layout in zip(arguments, layouts, strict=True):
        if isinstance(argument, Constant):
            factors.append(argument)
        else:
            patterns.append(tuple(names[word] for word in layout))
            tensors.append(argument)
    term: Term = Einsum(tuple(patterns), tuple(names[word] for word in result), tuple(tensors))
    for factor in factors:
        term = apply("*", factor, term)
    return term


def _words(groups: Sequence[Group], axes: Sequence[set[Axis]], stored: Sequence[Layout]) -> list[Group]:
    """An einsum's axes: the operands' own if then none must be rearranged, and otherwise as few as can be."""
    runs = split_by(groups, lambda axis: [axis in own for own in axes])
    few = [run for run in runs if run and any(run[0] in own for own in axes)]
    stored_groups = [group for layout in stored for group in layout]
    own = list(split_by(few, lambda axis: [group for group in stored_groups if axis in group]))
    return own if all(_fits(layout, own) for layout in stored) and len(own) <= MAX_RANK + 1 else few


def _fits(layout: Layout, words: Sequence[Group]) -> bool:
    return all(group in words for group in layout if group) and layout.count(()) < 2


def _operand_layout(operand: TracedView | Value, axes: set[Axis], words: Sequence[Group]) -> Layout:
    own = [word for word in words if word[0] in axes]
    if isinstance(operand, TracedView):
        if _fits(operand.stored, words):
            return operand.stored
        own.sort(key=lambda word: operand.axes.index(word[0]))
    return tuple(own) or ((),)


def _result_layout(
    words: Sequence[Group], dims: Layout, axes: Sequence[set[Axis]], views: Sequence[TracedView]
) -> Layout:
    """The channels stay first, and what all operands share, such as windows, comes last."""
    order = flat(dims)
    channels = next((axis for view in views for axis in view.stored[0] if axis in order), None)

    def rank(word: Group) -> tuple[bool, bool, int]:
        return word[0] is not channels, all(word[0] in own for own in axes), order.index(word[0])

    return tuple(sorted((word for word in words if word[0] in order), key=rank))
