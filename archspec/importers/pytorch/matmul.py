"""Products of matrices, as a formula's `einsum`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.layers import pointwise
from archspec.importers.pytorch.parameters import WeightTerms, model_tensor, varying_axes
from archspec.importers.pytorch.views import Axis, Group, Layout, Size, View, flat, group_of, split_by
from archspec.importers.trace import TracedOp, UnsupportedError
from archspec.ops.base import MAX_RANK
from archspec.ops.formula.terms import Einsum, Name, Term

PRODUCTS = {"matmul", "rmatmul", "bmm", "mm", "einsum"}

Labels = list[Hashable]  # One for each dimension. Dimensions with the same label pair up.


class Product(NamedTuple):
    operands: list[Any]
    labels: list[Labels]
    output: Labels


def translate_product(builder: Builder, name: str, product: Product) -> View:
    first, *others = product.operands
    if name != "einsum" and isinstance(others[0], Value) and len(others[0].shape) == 2:
        with suppress(UnsupportedError):  # Its weights are computed.
            return pointwise(builder, first, weight=model_tensor(others[0]).transposed())
    return einsum(builder, product)


def product_of(name: str, args: tuple[Any, ...]) -> Product:
    if name != "einsum":
        first, second = args[::-1] if name == "rmatmul" else args
        rows: Labels = [*range(2 - len(first.shape), 0), "row", "inner"][-len(first.shape) :]
        columns: Labels = [*range(2 - len(second.shape), 0), "inner", "column"][: len(second.shape)]
        output: Labels = [*range(2 - max(len(rows), len(columns)), 0), *rows[-2:-1], *columns[1:][-1:]]
        return Product([first, second], [rows, columns], output)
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
    return Product(operands, labels, _spelled(target, max(dots)))


def _spelled(word: str, dots: int) -> Labels:
    return [each for letter in word for each in (range(-dots, 0) if letter == "." else [letter])]


def einsum(builder: Builder, product: Product) -> View:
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
    return View(builder.formula(term, steps, stored, weights.tensors), batch, stored, dims[-1])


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
