"""Following a model's views, permutes and slices without turning each into a layer.

A model's tensor is a step's result in some arrangement. To know which, every rearrangement is also applied to a tensor
that numbers the result's values. A layer appears only when an op needs an arrangement that is not the step's own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from archspec.importers.trace import ModuleCall, TracedOp, UnsupportedError
from archspec.ops.base import Op, Shape
from archspec.ops.reshaping import ChannelShuffle, Flatten, Reshape, Slice

BATCH = 2  # More than one sample, so that mixing samples shows.


def numbering(shape: Shape) -> Tensor:
    return torch.arange(BATCH * math.prod(shape), dtype=torch.int32).view(BATCH, *shape)


@dataclass(eq=False)
class View:
    """A tensor of the model, as an arrangement of one step's values."""

    step: TracedOp
    order: Tensor | None = None  # The number of the value at each position; None for the step's own arrangement.
    calls: tuple[ModuleCall, ...] = ()  # Where it was last rearranged.
    materialized: TracedOp | None = None  # The step that has this arrangement as its own, once something has needed it.

    def __post_init__(self) -> None:
        order, shape = self.order, self.step.shape
        if order is not None and order.shape == (BATCH, *shape) and torch.equal(order, numbering(shape)):
            self.order = None

    @property
    def numbers(self) -> Tensor:
        return numbering(self.step.shape) if self.order is None else self.order

    @property
    def shape(self) -> Shape:
        """The tensor's shape, with the batch."""
        return (BATCH, *self.step.shape) if self.order is None else tuple(self.order.shape)


# Takes the builder, then a torch function's arguments with views in place of tensors that come from the input.
Translation = Callable[..., View]


@dataclass
class Builder:
    """Collects steps, and makes those that turn a view into an op's input."""

    steps: list[TracedOp] = field(default_factory=list)
    calls: tuple[ModuleCall, ...] = ()

    def add(self, op: Op, *inputs: TracedOp, **tensors: Tensor) -> TracedOp:
        step = TracedOp(op, inputs, op.infer(*(source.shape for source in inputs)), self.calls, tensors)
        self.steps.append(step)
        return step

    def view(self, step: TracedOp, order: Tensor | None) -> View:
        return View(step, order, self.calls)

    def materialize(self, view: View) -> TracedOp:
        """A step whose result is arranged exactly as the view is."""
        if view.order is None:
            return view.step
        if view.materialized is None:
            view.materialized = self.add(_rearrangement(view.step.shape, view.order), view.step)
            view.materialized.calls = view.calls
        return view.materialized

    def elementwise(self, view: View) -> View:
        """A view for an op that treats each value alone. Flattening stays where the model has it."""
        return View(self.materialize(view)) if len(view.shape) == 2 else view

    def channels_at(self, view: View, axis: int) -> TracedOp:
        """A step whose channels are the view's `axis`, which may be the second or the last."""
        axis %= len(view.shape)
        if axis == 1:
            return self.materialize(view)
        last = numbering(view.step.shape).movedim(1, -1).reshape(-1, view.step.shape[0])
        if axis != len(view.shape) - 1 or not torch.equal(view.numbers.flatten(0, -2), last):
            raise UnsupportedError("along an axis other than the channels")
        return view.step

    def channels_back(self, step: TracedOp, like: View, axis: int) -> View:
        """Undoes `channels_at(like, axis)` for the op's result."""
        if axis % len(like.shape) == 1:
            return View(step)
        return self.view(step, numbering(step.shape).movedim(1, -1).reshape(*like.shape[:-1], step.shape[0]))

    def cut(self, view: View, kept: Tensor) -> View:
        """The part of a view whose values have the numbers `kept`, which must be a box."""
        step, whole = view.step, (BATCH, *view.step.shape)
        if not kept.numel():
            raise UnsupportedError("to take an empty part")
        corners = zip(coordinates(kept.min(), whole), coordinates(kept.max(), whole), strict=True)
        box = [slice(int(low), int(high) + 1) for low, high in corners]
        inside = numbering(step.shape)[tuple(box)]
        if len(inside) != BATCH or inside.numel() != kept.numel():
            raise UnsupportedError("with a step, with indexes or on the batch")
        for dim, (span, size) in enumerate(zip(box[1:], whole[1:], strict=True)):
            if span.stop - span.start < size:
                step = self.add(Slice(start=span.start, stop=span.stop if span.stop < size else None, dim=dim), step)
        if torch.equal(inside, kept):
            return View(step)
        renumbered = torch.full((math.prod(whole),), -1, dtype=torch.int32)
        renumbered[inside] = numbering(step.shape)
        return self.view(step, renumbered[kept])


def coordinates(numbers: Tensor, shape: Shape) -> list[Tensor]:
    """The position along each axis of `shape` that each number stands for."""
    return [numbers // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def _rearrangement(shape: Shape, order: Tensor) -> Op:
    own = numbering(shape)
    if not 2 <= order.dim() <= 5 or len(order) != BATCH:
        raise UnsupportedError("on a tensor that is not a batch of channels with up to 3 spatial dimensions")
    if torch.equal(order.flatten(), own.flatten()):
        return Flatten() if order.dim() == 2 else Reshape(shape=tuple(order.shape[1:]))
    if order.shape == own.shape and shape[0] > 1:
        # After a shuffle, the second channel is the first of the second group.
        width = int(order[0, 1].min()) // math.prod(shape[1:])
        fits = 0 < width < shape[0] and shape[0] % width == 0
        if fits and torch.equal(order, own.unflatten(1, (-1, width)).transpose(1, 2).flatten(1, 2)):
            return ChannelShuffle(groups=shape[0] // width)
    raise UnsupportedError("on a tensor whose axes were permuted or repeated")
