"""An einsum of two tensors as a product, and arithmetic on its result in the order in which that lies in memory.

A formula's first axis is often a few heads. Laid out channels-last, its vectors would be mostly empty.
"""

import math
from collections.abc import Hashable, Sequence

from archspec.inference.native.kernels.product import matrix_product
from archspec.inference.native.planning.fusion import MOST_ADDED, StepBuilder, Unsupported
from archspec.inference.native.terms import Term, loads, permuted, substituted, term_of, walk
from archspec.inference.native.views import Shape, View, new_map
from archspec.ops.formula import terms

_SAMPLE, _ONE = 0, 1  # The names of a view's axes that a pattern leaves out.


def in_memory_order(builder: StepBuilder, term: Term) -> tuple[Term, list[int]]:
    """The term with its axes in the order of a transposed map that it reads, if there is one; and that order."""
    for view in loads(term):
        whole, axes = view.buffer.whole, list(zip(view.shape, view.strides, strict=True))
        theirs = list(zip(whole.shape, whole.strides, strict=True)) if whole else []
        if view.shape == term.shape and axes != theirs and sorted(axes) == sorted(theirs) and axes[0] == theirs[0]:
            order = sorted(range(len(axes)), key=lambda axis: theirs.index(axes[axis]))
            term = permuted(term, order)
            leaves = [leaf for leaf in walk([term]) if leaf.primitive == "load"]
            return substituted(term, {leaf: term_of(builder.channels_last(leaf.value)) for leaf in leaves}), order
    return term, list(range(len(term.shape)))


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


class _Operand:
    """A view whose axes go by name. Those of size 1 are left out."""

    def __init__(self, builder: StepBuilder, names: Sequence[str], term: Term) -> None:
        if term.primitive == "load":
            self.view: View = builder.originals.get(term.value, term.value)
        else:
            term, order = in_memory_order(builder, term)
            self.view = builder.store(term).permute(inverse(order))
        axes = [axis for axis in zip(_named(names), self.view.shape, self.view.strides, strict=True) if axis[1] > 1]
        self.sizes = {name: size for name, size, _ in axes}
        self.strides = {name: stride for name, _, stride in axes}

    def along(self, names: Sequence[Hashable]) -> View:
        shape = tuple(self.sizes.get(name, 1) for name in names)
        return self.view._replace(shape=shape, strides=tuple(self.strides.get(name, 0) for name in names))


def _named(names: Sequence[str]) -> list[Hashable]:
    return [_SAMPLE, *names[1:], names[0]] if len(names) > 1 else [_SAMPLE, _ONE, *names]


def einsum(builder: StepBuilder, term: terms.Einsum, arguments: Sequence[Term], shape: Shape) -> Term:
    """One axis that a single operand gives to the result lies along the vectors. That operand is the filters."""
    if len(arguments) != 2 or not term.output or any(len(set(names)) < len(names) for names in term.inputs):
        raise Unsupported
    first, second = (_Operand(builder, *each) for each in zip(term.inputs, arguments, strict=True))
    output = _named(term.output)
    summed = [name for name in first.sizes if name not in output]
    choices = [
        (rows, filters, name)
        for rows, filters in ((first, second), (second, first))
        for name in output[1:]
        if name in filters.sizes and name not in rows.sizes
    ]
    if not choices or set(summed) != second.sizes.keys() - output:
        raise Unsupported
    rows, filters, last = min(choices, key=lambda choice: not _fits(choice[1].along([choice[2]])))
    outer = sorted((name for name in output[1:] if name != last), key=lambda name: -rows.strides.get(name, 0))
    names, depth = [_SAMPLE, *outer], math.prod(rows.sizes[name] for name in summed)
    if depth > MOST_ADDED:
        raise Unsupported

    matrices = filters.along([*names, *summed, last])
    if not _fits(matrices):
        matrices = builder.store(matrices, new_map(matrices.shape))
    matrices = builder.reshaped(matrices, (*matrices.shape[: len(names)], depth, matrices.shape[-1]))
    source = rows.along([*names, *summed, _ONE])
    source = builder.reshaped(source, (*source.shape[: len(names)], depth, 1))
    source = source._replace(shape=source.shape[:-1], strides=source.strides[:-1])

    order = [output.index(name) for name in (*names, last)]
    sizes = tuple(shape[axis] for axis in order[:-1])
    matrices = matrices.expand((*sizes, *matrices.shape[-2:]))
    result = builder.run(matrix_product(builder.target, source.expand((*sizes, depth)), matrices, range(len(names))))
    return term_of(result.permute(inverse(order)))


def _fits(filters: View) -> bool:
    """Whether the product can read them as they lie. It would take a constant for packed weights."""
    return filters.has_adjacent_channels and filters.buffer.data is None
