"""Makes a weight a tensor of each sample, where a model treats it as one: learned queries, or a resized table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from archspec.importers.pytorch.aten_graph import BATCH, COPIES, PERMUTES, RESHAPES, AtenCall, Value
from archspec.importers.pytorch.builder import LIKE, Builder
from archspec.importers.pytorch.elementwise import apply
from archspec.importers.pytorch.parameters import numbering, origin, table_of
from archspec.importers.pytorch.views import (
    ONE,
    Axis,
    Size,
    TracedView,
    flat,
    group_of,
    layout_sizes,
    step_sizes,
    tensor_sizes,
    without,
)
from archspec.importers.pytorch.weight_terms import WeightTerms, varying_axes
from archspec.importers.trace import ModelTensor, TracedOp
from archspec.ops.formula.terms import Cut, Index, Name, Term
from archspec.ops.reshaping import Crop

SPREAD = "expand on weights"
RESIZED = "interpolate on weights"


def mark_spread_weights(calls: Sequence[AtenCall]) -> None:
    """Lets a weight that is resized, tiled, or copied for each sample count as coming from the input from there on."""
    readers = defaultdict(list)
    for call in calls:
        for value in call.inputs:
            readers[value].append(call)
    for call in calls:
        from_input = any(source.from_input for source in call.inputs)
        if not from_input and call.name == "expand" and _needs_spreading(call, list(_uses(call, readers))):
            call.name = SPREAD
        elif not from_input and call.name == "interpolate" and call.outputs[0].shape[0] == 1:
            call.name = RESIZED
        for value in call.outputs:
            value.from_input = from_input or call.name in (SPREAD, RESIZED)


def _uses(call: AtenCall, readers: Mapping[Value, list[AtenCall]]) -> Iterator[str]:
    """The operators that read a call's result, looking past those that only move it."""
    for reader in readers[call.outputs[0]]:
        later = list(_uses(reader, readers)) if reader.name in RESHAPES | COPIES | PERMUTES else []
        yield from later or [reader.name]


def _needs_spreading(call: AtenCall, uses: list[str]) -> bool:
    """It is not needed where one sum or concatenation takes the copies in, as a class token's mostly does."""
    after = call.outputs[0].shape
    before = (1,) * (len(after) - len(call.inputs[0].shape)) + call.inputs[0].shape
    grown = [dim for dim, size in enumerate(after) if size > before[dim]]
    if any(after[dim] == BATCH for dim in grown):
        return uses not in (["cat"], ["add"])
    # `repeat` gives each dimension an outer one for its copies.
    is_tiled = bool(call.part_of) and any(before[dim + 1 :][:1] > (1,) for dim in grown)
    return is_tiled and uses == ["add"]


def spread(builder: Builder, weight: Value, sizes: Sequence[Size], channels: int) -> TracedView:
    """A weight as a tensor of each sample. A formula needs an operand, so it is `weight + 0 * x[0, 0, 0]`."""
    source = builder.steps[-1]
    dims = tuple(map(group_of, sizes))
    axes = varying_axes(weight, dims)
    channels_first = (dims[channels], *without(dims, dims[channels]))
    own = tuple(group for group in channels_first if axes & set(group)) or ((),)
    layout = own + ((),) * (len(source.shape) - len(own))
    terms = WeightTerms([source], builder.steps)
    term = apply("+", terms.laid_out(weight, dims, own, axes), _zero(source))
    batches = (axis for axis in flat(dims) if axis.size == Size.of(BATCH) and axis not in axes)
    batch = next(batches, Axis(Size.of(BATCH)))
    return TracedView(builder.formula(term, terms.operands, layout, terms.tensors), batch, layout, dims)


def cropped_table(builder: Builder, value: Value, beside: TracedView) -> TracedView | None:
    """`table[:, :length]` for the input's length, as for learned or sinusoidal positions, is a `crop` of the table."""
    sizes = tensor_sizes(value)
    along = [dim for dim, size in enumerate(sizes) if size.varies]
    others = [dim for dim, size in enumerate(sizes) if dim not in along and size != ONE]
    source = beside.step
    if not along or len(others) > 1 or step_sizes(source)[1:] != tuple(sizes[dim] for dim in along):
        return None
    whole = _whole_table(value)
    if whole is None or whole.index is None:
        return None
    index = whole.index.movedim(along, list(range(-len(along), 0)))[None].flatten(0, -1 - len(along))
    tensor = replace(whole, index=index.contiguous())
    layout = tuple(group_of(Size.of(size)) for size in tensor.shape)
    step = builder.formula(apply("+", Name("table"), _zero(source)), [source], layout, {"table": tensor})
    dims = tuple(map(group_of, sizes))
    stored = (dims[others[0]] if others else (), *(dims[dim] for dim in along))
    step = builder.add(Crop(like=LIKE, keep="first"), step, sizes=layout_sizes(stored))
    return TracedView(step, Axis(Size.of(BATCH)), stored, dims)


def _whole_table(value: Value) -> ModelTensor | None:
    """The parameter or buffer whose start a value is, with the value's own dimensions."""
    source, index = origin(value, numbering(value.shape))
    stored = source.table if source.parameter is None else source.parameter
    if source.call is not None or stored is None:
        return None
    # Each dimension of the value must run along one of the source's, which is known by its stride.
    strides = numbering(source.shape).stride()
    lengths = {stride: size for size, stride in zip(source.shape, strides, strict=True) if size > 1}
    steps = [int(index.diff(dim=dim).flatten()[0]) if size > 1 else 0 for dim, size in enumerate(value.shape)]
    shape = [lengths.get(step, 1) for step in steps]
    if sorted(filter(None, steps)) != sorted(lengths):
        return None
    whole = numbering(source.shape).as_strided(shape, steps)
    if not torch.equal(whole[tuple(map(slice, value.shape))], index):
        return None
    if source.parameter is None:
        return ModelTensor(table_of(source).double().clone(), whole, source.name or "table", trainable=False)
    return ModelTensor(source.parameter, whole, source.name)


def _zero(source: TracedOp) -> Term:
    return apply("*", 0, Index((Name("0"),), (Cut(0, 1),) * len(source.shape)))


def expand_weight(builder: Builder, input: Value, *_: object) -> TracedView:
    """Copies for each sample are tokens, with their channels last; tiles are maps."""
    sizes = builder.outputs[0]
    own = [dim for dim in range(-len(input.shape), 0) if input.shape[dim] > 1] or [-1]
    return spread(builder, input, sizes, own[-1] if Size.of(BATCH) in sizes else own[0])
