"""Writes what a model computes from its parameters and fixed tables alone as terms of a formula.

`x * self.gamma.sigmoid()` becomes `x * sigmoid(gamma)`. A fixed table becomes a weight with `trainable: false`, except
where it follows the input's size: `torch.arange(x.shape[2]).sin()` becomes `sin(position(x, 1))`.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from string import ascii_lowercase
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import AtenCall, Value, replace_all
from archspec.importers.pytorch.elementwise import FUNCTIONS, MASKED, REDUCTIONS, TracedReduction, apply
from archspec.importers.pytorch.parameters import (
    COMPUTED,
    collapsed,
    evaluate,
    is_distinct,
    numbering,
    origin,
    table_of,
    uniform_value,
)
from archspec.importers.pytorch.views import Axis, Layout, Size, flat, size_of, step_sizes
from archspec.importers.trace import ModelTensor, TracedOp, UnsupportedError
from archspec.ops.base import MAX_RANK, Shape
from archspec.ops.formula.terms import Axes, Concat, Constant, Cut, Einsum, Index, Name, Reduce, Term, walk

_LONGEST_ROW = 16  # Up to here, as for the shares in a weighted sum, a vector is computed whole and then indexed.
LARGEST_LOOKUP = 2**22  # The values in the one-hot table that stands for a lookup.
_NEARBY = 32  # How many of the latest steps may lend a count.
_LONGEST_FORMULA = 40  # In terms, for a table that could also be a fixed weight.
_RAMPS = ("arange", "cumsum", "linspace")
_FITTED_TABLE = "with a table that it fits to the input's size"
_serial = itertools.count()


class Factor(NamedTuple):
    value: Value
    entries: Tensor  # An index, with a last axis that is summed.


def paired(first: Any, second: Any) -> Any:
    """An argument in the runs at both sizes. A number that differs becomes a `Size`, and a value gets its twin."""
    if isinstance(first, Value):
        first.twin = second if isinstance(second, Value) else None
    elif isinstance(first, dict) and isinstance(second, dict):
        return {key: paired(item, second.get(key)) for key, item in first.items()}
    elif isinstance(first, tuple | list) and isinstance(second, tuple | list) and len(first) == len(second):
        return list(map(paired, first, second))
    elif isinstance(first, int | float) and isinstance(second, int | float) and first != second:
        return Size(first, second)  # type: ignore[arg-type]
    return first


def varying_axes(value: Value, dims: Layout) -> set[Axis]:
    """The axes along which a weight or table that broadcasts against `dims` has different values."""
    if value.parameter is not None:
        values = collapsed(_by_axis(numbering(value.shape), dims))
    else:
        values = collapsed(_by_axis(evaluate(value, {}).double(), dims), rounding=1e-13)
    return {axis for axis, size in zip(flat(dims), values.shape, strict=True) if size > 1}


def _by_axis(values: Tensor, dims: Layout) -> Tensor:
    """Values that broadcast against `dims`, with one dimension for each axis."""
    shape = (1,) * (len(dims) - values.dim()) + tuple(values.shape)
    pairs = zip(dims, shape, strict=True)
    return values.reshape([axis.size.first if size > 1 else 1 for group, size in pairs for axis in group])


class WeightTerms:
    """Makes the terms for one formula, and keeps the tensors that their names stand for.

    An `index` says which of a value's entries stands at each place of the term.
    """

    def __init__(self, operands: list[TracedOp], earlier: Sequence[TracedOp] = ()) -> None:
        self.operands = operands  # The formula's inputs. One of the `earlier` steps may join them, to lend its size.
        self.earlier = earlier
        self.tensors: dict[str, ModelTensor] = {}
        self._sizes: list[Size] = []  # Of the term that is being made.

    def laid_out(self, value: Value, dims: Layout, layout: Layout, axes: Iterable[Axis]) -> Term:
        """A weight that broadcasts against `dims`, grouped as `layout`, in which it varies along `axes`."""
        present = set(axes)
        index = _by_axis(numbering(value.shape), dims)
        index = index[tuple(slice(None) if axis in present else 0 for axis in flat(dims))]
        order = [axis for axis in flat(dims) if axis in present]
        index = index.permute([order.index(axis) for axis in flat(layout) if axis in present])
        self._sizes = [size_of(set(group) & present) for group in layout]
        return self._term(value, index.reshape([size.first for size in self._sizes]))

    def number(self, number: Size) -> Term:
        """A number that follows the input's size, from a tensor's count of positions: `count(x, space) - 1`."""
        for step, axes, count in itertools.chain.from_iterable(
            map(_counts, (*self.operands, *self.earlier[-_NEARBY:]))
        ):
            for power in (1, -1, 0.5, -0.5):
                factor = number.first / count.first**power
                if math.isclose(factor, number.second / count.second**power, rel_tol=1e-12):
                    return apply("*", float(f"{factor:.14g}"), apply("**", self._of_size("count", step, axes), power))
            shortfall = count - number
            if math.isclose(shortfall.first, shortfall.second, abs_tol=1e-12):
                return apply("-", self._of_size("count", step, axes), round(shortfall.first, 12))
        raise UnsupportedError("with a number that it works out from the input's size")

    def _of_size(self, function: str, step: TracedOp, axes: Axes) -> Term:
        if step not in self.operands:
            self.operands.append(step)
        return Reduce(function, (Name(str(self.operands.index(step))),), axes)

    def _follows_size(self, values: Tensor) -> bool:
        """Whether they differ along an axis whose size follows the input's."""
        return any(size.varies and length > 1 for size, length in zip(self._sizes, values.shape, strict=False))

    def _term(self, value: Value, index: Tensor) -> Term:
        if value.table is not None:
            return self._table(value, index)
        value, index = _origin_in_both_runs(value, index)
        if value.call is None:
            return self._parameter(value, collapsed(index))
        single = collapsed(index)
        if single.numel() == 1 and len(value.shape) == 1 and 1 < value.shape[0] <= _LONGEST_ROW:
            with suppress(UnsupportedError):
                return Index((self._term(value, numbering(value.shape)),), (Cut(int(single), int(single) + 1),))
        return self._computed(value, index)

    def _computed(self, value: Value, index: Tensor) -> Term:
        call = value.call
        assert call is not None
        arguments = _arguments(value)
        if call.refusal:
            raise UnsupportedError(f"with weights that {call.refusal} has computed")
        if call.name in FUNCTIONS:

            def operand(source: Value | Size) -> Term:
                if isinstance(source, Size):
                    return self.number(source)
                return self._term(source, numbering(source.shape).expand(value.shape).flatten()[index])

            return FUNCTIONS[call.name](*replace_all(arguments, Value | Size, operand).values())
        if call.name in REDUCTIONS and value is call.outputs[0]:
            return self._reduced(call, index)
        if call.name == "cat":
            return self._concatenated(value, arguments["tensors"], arguments["dim"], index)
        if _is_linear(call):
            return self._linear(call, arguments, index)
        raise UnsupportedError(f"with weights that {call.title} has computed")

    def _named(self, tensor: ModelTensor) -> Term:
        name = f"w{next(_serial)}"
        self.tensors[name] = tensor
        return Name(name)

    def _fixed(self, values: Tensor, name: str) -> Term:
        if self._follows_size(values):
            raise UnsupportedError(_FITTED_TABLE)
        finite = values.double().clamp(-MASKED, MASKED) if values.isinf().any() else values.double().clone()
        return self._named(ModelTensor(finite.contiguous(), name=name, trainable=False))

    def _parameter(self, value: Value, index: Tensor) -> Term:
        assert value.parameter is not None
        if self._follows_size(index):
            raise UnsupportedError("with a weight that it fits to the input's size")
        if is_distinct(index):
            return self._named(ModelTensor(value.parameter, index.contiguous(), value.name))
        # A lookup is a product with a one-hot table over the axes along which entries are used again.
        starts = index[tuple(slice(None if _repeats_along(index, axis) else 1) for axis in range(index.dim()))]
        rows = starts.unique()
        weights = collapsed(index - starts)[..., None] + rows
        if not is_distinct(weights) or starts.numel() * len(rows) > LARGEST_LOOKUP:
            raise UnsupportedError("with weights that it looks up in a large table")
        one_hot = starts[..., None] == rows
        table = Value(tuple(one_hot.shape), table=one_hot, name="one_hot")
        return self._product(Factor(table, numbering(table.shape)), Factor(value, weights))

    def _table(self, value: Value, index: Tensor) -> Term:
        values = collapsed(table_of(value).flatten()[index])
        if values.numel() == 1:
            first = float(values)
            second = uniform_value(value.twin.table) if value.twin else None
            is_constant = second is None or second == first
            return Constant(first) if is_constant else self.number(Size(first, second))  # type: ignore[arg-type]
        source, source_index = _origin_in_both_runs(value, index)
        if self._follows_size(values):
            return self._made_table(source, source_index, values)
        operands, tensors = list(self.operands), dict(self.tensors)
        with suppress(UnsupportedError):
            term = self._made_table(source, source_index, values)
            if self.tensors == tensors and sum(1 for _ in walk(term)) <= _LONGEST_FORMULA:
                return term
        self.operands[:], self.tensors = operands, tensors
        return self._fixed(values, source.name or "table")

    def _made_table(self, source: Value, index: Tensor, values: Tensor) -> Term:
        """A table as the formula by which the model has made it."""
        if source.call is None or not (source.call.name in _RAMPS or source.call.inputs):
            raise UnsupportedError(_FITTED_TABLE)
        if source.call.name in _RAMPS:
            return self._ramp(values, has_fixed_end=source.call.name == "linspace")
        return self._computed(source, index)

    def _ramp(self, values: Tensor, has_fixed_end: bool = False) -> Term:
        """Values that rise evenly along one axis, or along the rows of a map one after another."""
        axes = [axis for axis, length in enumerate(values.shape) if length > 1]
        start, end = float(values.flatten()[0]), float(values.flatten()[-1])
        expected = torch.linspace(start, end, values.numel(), dtype=torch.float64, device="cpu")
        if not axes or not torch.allclose(values.flatten().double(), expected, 1e-12, 1e-12):
            raise UnsupportedError(_FITTED_TABLE)
        position: Term = Constant(0)
        total: Term = Constant(1)
        for axis in axes:
            own, count = self._position_and_count(axis)
            position = own if axis == axes[0] else apply("+", apply("*", position, count), own)
            total = apply("*", total, count)
        if has_fixed_end:
            return apply("+", apply("/", apply("*", end - start, position), apply("-", total, 1)), start)
        return apply("+", apply("*", (end - start) / (values.numel() - 1), position), start)

    def _position_and_count(self, axis: int) -> tuple[Term, Term]:
        """Along an axis of the term, from a tensor that has an axis of that size, at best in the same place."""
        size = self._sizes[axis] if axis < len(self._sizes) else None
        lenders = (*self.operands, *(reversed(self.earlier) if size and size.varies else ()))
        found = [(step, own) for step in lenders for own, each in enumerate(step_sizes(step)) if each == size]
        found = [(step, own) for step, own in found if len(step.shape) > axis]
        if not found:
            raise UnsupportedError(_FITTED_TABLE)
        step, own = min(found, key=lambda pair: (pair[1], len(pair[0].shape)) != (axis, len(self._sizes)))
        position = self._of_size("position", step, (own,))
        if (own, len(step.shape)) != (axis, len(self._sizes)):
            names = list(ascii_lowercase[: len(step.shape)])
            moved = [name for name in names if name != names[own]]
            moved.insert(axis, names[own])
            position = Einsum((tuple(names),), tuple(moved[: len(self._sizes)]), (position,))
        return position, self._of_size("count", step, (own,))

    def _reduced(self, call: AtenCall, index: Tensor) -> Term:
        """Each value comes from a row. Rows lie where `index` has room, or a single one along the first axis."""
        source = call.inputs[0]
        function, dims, _, correction = TracedReduction.of(call.name, len(source.shape), call.arguments)
        if correction or function in ("cumsum", "flip"):
            raise UnsupportedError(f"with weights that {call.title} has computed")
        is_softmax = function == "softmax"
        count = math.prod(source.shape[dim] for dim in dims)
        rows = numbering(source.shape).movedim(dims, list(range(-len(dims), 0))).reshape(-1, count)
        row = collapsed(rows.flatten().argsort()[index] // count if is_softmax else index)
        axes = tuple(axis for axis, size in enumerate(index.shape) if size > row.shape[axis])
        room = tuple(size if axis in axes else 1 for axis, size in enumerate(index.shape))
        if axes and math.prod(room) == count:
            return Reduce(function, (self._term(source, index if is_softmax else rows[row, numbering(room)]),), axes)
        if collapsed(index).numel() > 1:
            raise UnsupportedError(f"with weights that {call.title} has computed")
        term = Reduce(function, (self._term(source, rows[int(row)]),), (0,))
        if not is_softmax:
            return term
        column = rows[int(row)].tolist().index(int(collapsed(index)))
        return Index((term,), (Cut(column, column + 1),))

    def _concatenated(self, whole: Value, parts: list[Value], dim: int, index: Tensor) -> Term:
        if whole.table is None:
            return self._joined_vectors(whole, parts, collapsed(index))
        # A table of positions, such as one of sines and cosines, takes each part where a mask says.
        coordinates = list(torch.unravel_index(index, whole.shape))
        along, start = coordinates[dim], 0
        term: Term = Constant(0)
        for part in parts:
            coordinates[dim] = (along - start).clamp(0, part.shape[dim] - 1)
            own = self._term(part, numbering(part.shape)[tuple(coordinates)])
            term = apply("where", self._has_reached(along, start), own, term) if start else own
            start += part.shape[dim]
        return term

    def _has_reached(self, along: Tensor, start: int) -> Term:
        with suppress(UnsupportedError):
            return apply(">=", self._ramp(collapsed(along)), start)
        return self._fixed(collapsed(along >= start), "mask")

    def _joined_vectors(self, whole: Value, parts: list[Value], index: Tensor) -> Term:
        """Vectors in a row, as the biases of query and value with zeros for the key."""
        shape = [-1 if size > 1 else 1 for size in index.shape]
        if len(whole.shape) != 1 or shape.count(-1) != 1 or not torch.equal(index.flatten(), numbering(whole.shape)):
            raise UnsupportedError("with weights that cat has computed")
        terms = {part: self._term(part, numbering(part.shape).view(shape)) for part in parts}
        weights = {part.shape: term for part, term in terms.items() if not isinstance(term, Constant)}
        for part, term in terms.items():
            if isinstance(term, Constant):  # A number has no length, so it borrows that of a weight.
                if part.shape not in weights:
                    raise UnsupportedError(COMPUTED)
                terms[part] = apply("+", apply("*", 0, weights[part.shape]), term)
        return Concat(tuple(terms[part] for part in parts), shape.index(-1))

    def _product(self, left: Factor, right: Factor) -> Term:
        """The sum over the last axis of two factors. Each leaves out the axes that only the other one needs."""
        axes = ascii_lowercase[: left.entries.dim()]
        outer_sizes = self._sizes
        if self._follows_size(left.entries):  # It keeps its axes, so that positions stay in their places.
            left_axes = axes
        else:
            left_axes = "".join(name for name, size in zip(axes, left.entries.shape, strict=True) if size > 1)
        right_axes = "".join(
            name for name, size in zip(axes, right.entries.shape, strict=True) if size > 1 or name not in left_axes
        )
        if max(len(left_axes), len(right_axes)) > MAX_RANK + 1:
            raise UnsupportedError("on a tensor with too many dimensions")
        terms = []
        for (value, index), own in ((left, left_axes), (right, right_axes)):
            places = [axes.index(name) for name in own]
            self._sizes = [outer_sizes[place] for place in places if place < len(outer_sizes)]
            terms.append(self._term(value, index.reshape([index.shape[place] for place in places])))
        self._sizes = outer_sizes
        if any(isinstance(term, Constant) for term in terms):
            raise UnsupportedError(COMPUTED)
        return Einsum((tuple(left_axes), tuple(right_axes)), tuple(axes[:-1]), tuple(terms))

    def _linear(self, call: AtenCall, arguments: dict[str, Any], index: Tensor) -> Term:
        """A layer on weights or tables, such as in the small network that gives Swin V2's position bias."""
        source, weight, bias = arguments["input"], arguments["weight"], arguments["bias"]
        dim = -1 if call.name == "linear" else -3
        place = numbering(call.outputs[0].shape).movedim(dim, -1).flatten().argsort()[index]
        rows = numbering(source.shape).movedim(dim, -1).flatten(0, -2)
        filters = numbering(weight.shape).flatten(1)
        row, channel = collapsed(place // len(filters)), collapsed(place % len(filters))
        term = self._product(Factor(source, rows[row]), Factor(weight, filters[channel]))
        return term if bias is None else apply("+", term, self._term(bias, channel))


def _arguments(value: Value) -> dict[str, Any]:
    """Those of the call that made a value, paired with those that made its twin."""
    assert value.call is not None
    twin_call = value.twin.call if value.twin else None
    if twin_call is None or twin_call.name != value.call.name:
        twin_call = value.call
    arguments: dict[str, Any] = paired(value.call.arguments, twin_call.arguments)
    return arguments


def _origin_in_both_runs(value: Value, index: Tensor) -> tuple[Value, Tensor]:
    """As `origin`, and each value on the way gets its twin."""
    source, index = origin(value, index)
    while value is not source:
        assert value.call is not None
        _arguments(value)
        value = value.call.inputs[0]
    return source, index


def _repeats_along(index: Tensor, axis: int) -> bool:
    """Whether an entry is used again at another place along this axis, as it is for relative positions."""
    places = numbering((index.shape[axis],)).view([-1 if dim == axis else 1 for dim in range(index.dim())])
    return len((index * index.shape[axis] + places).unique()) > len(index.unique())


def _is_linear(call: AtenCall) -> bool:
    """Whether it is a linear layer or a plain 1x1 convolution, on more than one channel."""
    if call.name not in ("linear", "conv2d"):
        return False
    source: Shape = call.arguments["input"].shape
    weight: Shape = call.arguments["weight"].shape
    if call.name == "linear":
        return len(weight) == 2 and weight[1] > 1
    return weight[1:] == (source[-3], 1, 1) and weight[1] > 1 and source[-2:] == call.outputs[0].shape[-2:]


def _counts(step: TracedOp, depth: int = 6) -> Iterator[tuple[TracedOp, Axes, Size]]:
    """The numbers of positions that a step and those before it have, in all of space and along each axis."""
    sizes = step_sizes(step)
    yield step, "space", size_of(map(Axis, sizes[1:]))
    yield from ((step, (axis,), size) for axis, size in enumerate(sizes))
    for source in step.inputs[:2] if depth else ():
        yield from _counts(source, depth - 1)
