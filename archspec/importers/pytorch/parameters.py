"""What a model makes from its parameters alone, as the weights of our ops and as terms of a formula.

To know which of a parameter's values stands where, each function that moved them is also applied to their numbers.
"""

import itertools
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from archspec.importers.pytorch.aten_graph import COPIES, EXPANDS, PERMUTES, RESHAPES, Value, replaced
from archspec.importers.pytorch.elementwise import FUNCTIONS, REDUCTIONS, apply, reduction
from archspec.importers.pytorch.views import Axis, Layout, flat, size_of
from archspec.importers.trace import ModelTensor, UnsupportedError
from archspec.ops.base import Shape
from archspec.ops.formula.terms import Concat, Constant, Cut, Index, Name, Reduce, Term

_PICKS = {"getitem", "select", "narrow", "unbind", "chunk", "split", "split_with_sizes", "index_select", "flip"}
_PICKS |= {"embedding"}  # Of fixed positions.
_MOVES = COPIES | EXPANDS | PERMUTES | RESHAPES | _PICKS
_COMPUTED = "with weights that are computed or fixed"
_LONGEST_ROW = 16  # Up to here, as for the shares in a weighted sum, a vector is computed whole and then indexed.
_serial = itertools.count()


def uniform_value(tensor: Tensor) -> float | None:
    """The value that a tensor has throughout."""
    if tensor.is_meta or not tensor.numel():
        return None
    first = tensor.detach().flatten()[0]
    return float(first) if bool((tensor == first).all()) else None


def fixed_term(tensor: Tensor) -> Constant:
    if (value := uniform_value(tensor)) is None:
        raise UnsupportedError("with a table of fixed values")
    return Constant(int(value) if value.is_integer() else value)


def numbering(shape: Shape) -> Tensor:
    return torch.arange(math.prod(shape), device="cpu").view(shape)


def origin(value: Value, index: Tensor) -> tuple[Value, Tensor]:
    """Follows values, given by their numbers, back through the functions that only moved them."""
    while (call := value.call) is not None and call.name in _MOVES and not call.refusal and len(call.inputs) == 1:
        source = call.inputs[0]
        if call.name in EXPANDS:
            index = numbering(source.shape).expand(value.shape).flatten()[index]
        elif call.name not in COPIES | RESHAPES:
            index = _run(value, {source: numbering(source.shape)}).flatten()[index]
        value = source
    return value, index


def _run(value: Value, known: dict[Value, Tensor]) -> Tensor:
    """A value, from those that are `known`. Other parameters get random ones."""
    if value not in known:
        call = value.call
        if call is None:
            generator = torch.Generator().manual_seed(len(known))
            return known.setdefault(value, torch.rand(value.shape, generator=generator, dtype=torch.float64) + 0.1)
        if call.function is None or call.refusal:
            raise UnsupportedError(_COMPUTED)
        args, kwargs = replaced((call.args, call.kwargs), Value, lambda source: _run(source, known).clone())
        kwargs.pop("module", None)
        if call.name in COPIES | RESHAPES | EXPANDS:
            moved: Tensor = args[0]
            return moved.expand(value.shape) if call.name in EXPANDS else moved.reshape(value.shape)
        try:
            result = call.function(*args, **kwargs)
        except (RuntimeError, NotImplementedError):  # It has a fixed operand without data, or of another type.
            raise UnsupportedError(_COMPUTED) from None
        known[value] = result if isinstance(result, Tensor) else result[call.outputs.index(value)]
    return known[value]


def collapsed(index: Tensor) -> Tensor:
    """With size 1 along the axes where nothing changes."""
    for axis in range(index.dim()):
        if bool((index == index.narrow(axis, 0, 1)).all()):
            index = index.narrow(axis, 0, 1)
    return index


def model_tensor(value: object) -> ModelTensor:
    """The weight of a layer, which must be a parameter, or a part of one in any order."""
    if isinstance(value, Value) and value.parameter is not None:
        return ModelTensor(value.parameter, name=value.name)
    if isinstance(value, Value):
        source, index = origin(value, numbering(value.shape))
        if source.parameter is not None and is_distinct(index):
            return ModelTensor(source.parameter, index, source.name)
    raise UnsupportedError(_COMPUTED)


def model_tensors(**values: object) -> dict[str, ModelTensor]:
    return {name: model_tensor(value) for name, value in values.items() if value is not None}


def is_distinct(index: Tensor) -> bool:
    return int(index.flatten().bincount().max()) == 1


class Standardized(NamedTuple):
    weight: Value
    eps: float
    gain: Value | None = None  # For each filter, after standardising.


def standardized(value: Value) -> Standardized | None:
    """What a convolution's filters are made from, if each is given a mean of 0 and a variance of 1."""
    source, index = origin(value, numbering(value.shape))
    call, whole = source.call, numbering(value.shape)
    if call is None or not torch.equal(index, whole):
        return None
    if call.name == "batch_norm":  # As timm does it.
        rows, gain = call.args[0], call.argument(3, "weight")
        weight, index = origin(rows, whole)
        plain = call.args[1] is None and call.argument(4, "bias") is None and not isinstance(gain, Tensor)
        fits = plain and rows.shape[:2] == (1, value.shape[0]) and weight.parameter is not None
        return Standardized(weight, call.argument(7, "eps", 1e-5), gain) if fits and torch.equal(index, whole) else None
    known: dict[Value, Tensor] = {}
    result = _run(value, known).flatten(1)
    weight, *others = (each for each in known if each.parameter is not None)
    if others or weight.shape != value.shape:
        return None
    variance, mean = torch.var_mean(known[weight].flatten(1), 1, correction=0, keepdim=True)
    centred = known[weight].flatten(1) - mean
    eps = float(f"{float((centred[0].norm() / result[0].norm()) ** 2 - variance[0]):.3g}")
    fits = eps > 1e-13 and torch.allclose(result, centred / (variance + eps).sqrt(), 0, 1e-11)
    return Standardized(weight, eps) if fits else None


def _by_axis(values: Tensor, dims: Layout) -> Tensor:
    """Values that broadcast against `dims`, with one dimension for each axis."""
    shape = (1,) * (len(dims) - values.dim()) + tuple(values.shape)
    pairs = zip(dims, shape, strict=True)
    return values.reshape([axis.size.first if size > 1 else 1 for group, size in pairs for axis in group])


def varying_axes(value: Value, dims: Layout) -> set[Axis]:
    """The axes along which a weight that broadcasts against `dims` has different values."""
    values = collapsed(_by_axis(numbering(value.shape) if value.call is None else _run(value, {}), dims))
    axes = {axis for axis, size in zip(flat(dims), values.shape, strict=True) if size > 1}
    if any(axis.size.varies for axis in axes):
        raise UnsupportedError("with a weight that it fits to the input's size")
    return axes


class WeightTerms:
    """Makes terms, and keeps the tensors that their names stand for."""

    def __init__(self) -> None:
        self.tensors: dict[str, ModelTensor] = {}

    def laid_out(self, value: Value, dims: Layout, layout: Layout, axes: Iterable[Axis]) -> Term:
        """A weight that broadcasts against `dims`, grouped as `layout`, in which it varies along `axes`."""
        index, own, present = _by_axis(numbering(value.shape), dims), flat(dims), set(axes)
        index = index[tuple(slice(None) if axis in present else 0 for axis in own)]
        order = [axis for axis in own if axis in present]
        index = index.permute([order.index(axis) for axis in flat(layout) if axis in present])
        return self._term(value, index.reshape([size_of(set(group) & present).first for group in layout]))

    def whole(self, value: Value, dims: Layout, layout: Layout) -> Term:
        """The same for a weight that must not broadcast."""
        if varying_axes(value, dims) != set(flat(layout)):
            raise UnsupportedError("with a weight whose values were repeated")
        return self.laid_out(value, dims, layout, flat(layout))

    def _term(self, value: Value, index: Tensor) -> Term:
        value, places = origin(value, index)
        index, call = collapsed(places), value.call
        if call is None:
            return self._parameter(value, index)
        if index.numel() == 1 and len(value.shape) == 1 and 1 < value.shape[0] <= _LONGEST_ROW:
            with suppress(UnsupportedError):
                return Index((self._term(value, numbering(value.shape)),), (Cut(int(index), int(index) + 1),))
        if call.name in FUNCTIONS and not call.refusal:

            def operand(source: Value | Tensor) -> Term:
                if isinstance(source, Tensor):
                    return fixed_term(source)
                return self._term(source, numbering(source.shape).expand(value.shape).flatten()[places])

            args, kwargs = replaced((call.args, call.kwargs), Value | Tensor, operand)
            return FUNCTIONS[call.name](*args, **kwargs)
        if call.name in REDUCTIONS and value is call.outputs[0]:
            return self._reduced(call.name, call.args, call.kwargs, places)
        if call.name == "cat" and len(value.shape) == 1 and torch.equal(index.flatten(), numbering(value.shape)):
            return self._joined(call.args[0], index)
        raise UnsupportedError(f"with weights that {call.refusal or call.name} has computed")

    def _parameter(self, value: Value, index: Tensor) -> Term:
        assert value.parameter is not None
        if not is_distinct(index):
            raise UnsupportedError("with weights that it looks up in a table")
        name = f"w{next(_serial)}"
        self.tensors[name] = ModelTensor(value.parameter, index.contiguous(), value.name)
        return Name(name)

    def _reduced(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], places: Tensor) -> Term:
        """Each value comes from a row. Rows lie where `places` has room, or a single one along the first axis."""
        source = args[0]
        dims, _, correction = reduction(name, len(source.shape), *args[1:], **kwargs)
        count = math.prod(source.shape[dim] for dim in dims)
        rows = numbering(source.shape).movedim(dims, list(range(-len(dims), 0))).reshape(-1, count)
        row = collapsed(rows.flatten().argsort()[places] // count if name == "softmax" else places)
        axes = tuple(axis for axis, size in enumerate(places.shape) if size > row.shape[axis])
        if not correction and axes and math.prod(places.shape[axis] for axis in axes) == count:
            along = numbering(tuple(size if axis in axes else 1 for axis, size in enumerate(places.shape)))
            return Reduce(
                REDUCTIONS[name], (self._term(source, places if name == "softmax" else rows[row, along]),), axes
            )
        if correction or row.numel() > 1 or (name == "softmax" and collapsed(places).numel() > 1):
            raise UnsupportedError(f"with weights that {name} has computed")
        term = Reduce(REDUCTIONS[name], (self._term(source, rows[int(row)]),), (0,))
        if name != "softmax":
            return term
        column = rows[int(row)].tolist().index(int(collapsed(places)))
        return Index((term,), (Cut(column, column + 1),))

    def _joined(self, parts: list[Value | Tensor], index: Tensor) -> Term:
        """Vectors in a row, as the biases of query and value with zeros for the key."""
        shape = [-1 if size > 1 else 1 for size in index.shape]
        own = {part: self._term(part, numbering(part.shape).view(shape)) for part in parts if isinstance(part, Value)}
        joined = []
        for part in parts:
            like = part if isinstance(part, Value) else next((each for each in own if each.shape == part.shape), None)
            if like is None or shape.count(-1) != 1 or (isinstance(part, Tensor) and fixed_term(part).value):
                raise UnsupportedError(_COMPUTED)
            joined.append(own[like] if like is part else apply("*", 0, own[like]))
        return Concat(tuple(joined), shape.index(-1))
