"""What convolutions and pools share: a sliding window, which may take in the pad before it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.views import Size, TracedView, without
from archspec.importers.trace import ModelTensor, TracedOp, UnsupportedError
from archspec.ops.base import Op
from archspec.ops.reshaping import Pad
from archspec.ops.weighted import Conv
from archspec.ops.windows import Sliding

Window = dict[str, Any]  # Some of kernel, stride, padding and dilation, each as torch gives it.


def short(value: object) -> Any:
    """One number where every axis has the same."""
    if isinstance(value, str) or not isinstance(value, Sequence):
        return value
    return value[0] if len(set(value)) == 1 else tuple(value)


def per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    value = short(value)
    return value if isinstance(value, tuple) else (value,) * rank


def follows_size(*arguments: object) -> bool:
    return any(isinstance(each, Size) for argument in arguments for each in per_axis(argument, 1))


def on_maps(builder: Builder, op: Op, input: TracedView, **tensors: ModelTensor) -> TracedView:
    """Adds an op that takes the model's tensor as it is."""
    return TracedView.of(builder.add(op, builder.exactly(input), tensors=tensors))


def slide(
    builder: Builder,
    kind: type[Sliding],
    fields: Any,
    window: Window,
    input: TracedView,
    fill: float,
    **tensors: ModelTensor,
) -> TracedView:
    """Adds a window op, whose own padding has the value `fill`.

    What the model has folded into the batch becomes a first axis, along which nothing slides.
    """
    if follows_size(*window.values()):
        raise UnsupportedError("with a window that it works out from the input's size")
    folded = without(input.dims[:1], [input.batch])
    if folded:
        window = {name: _with_idle_axis(name, value, len(input.dims) - 2) for name, value in window.items()}
    op = kind.model_validate(fields | {name: short(value) for name, value in window.items()})
    source = builder.arrange(input, (input.dims[1], *folded, *input.dims[2:]), for_layer=True)
    if merged := _with_pad_taken_in(op, source, source.calls == builder.calls, fill):
        op, source = merged, source.inputs[0]
    view = TracedView.of(builder.add(op, source, tensors=tensors))
    channels, spatial = view.stored[0], view.stored[1 + len(folded) :]
    stored = (channels, *folded, *spatial)
    return replace(view, batch=input.batch, stored=stored, dims=(input.dims[0], channels, *spatial))


def _with_idle_axis(name: str, value: Any, rank: int) -> Any:
    if isinstance(value, str):
        return value
    return (0 if name == "padding" else 1, *per_axis(value, rank))


def _with_pad_taken_in(op: Sliding, source: TracedOp, in_own_module: bool, fill: float) -> Sliding | None:
    """The op that also does the pad before it, if its fields can say the same: `padding: causal`, for one."""
    fields, pad = op.model_dump(), source.op
    if fields["stride"] == 1 and "ceil_mode" in fields:
        fields["ceil_mode"] = False
    if not isinstance(pad, Pad) or fields["padding"] != 0 or fields.get("ceil_mode") or source.fill != fill:
        return None
    shape = source.inputs[0].shape
    for padding in _paddings(op, pad, source, in_own_module):
        candidate = type(op).model_validate(fields | padding)
        if tuple((window.before, window.after) for window in candidate.windows(shape)) == pad.margins(shape):
            return candidate
    return None


def _paddings(op: Sliding, pad: Pad, source: TracedOp, in_own_module: bool) -> Iterator[dict[str, object]]:
    """The fields that may stand for a pad. One in the op's own module was worked out as TensorFlow does."""
    is_plain_conv = isinstance(op, Conv) and not source.refusal
    before = [low for low, _ in pad.margins(source.inputs[0].shape)]
    if pad.mode != "constant":
        if in_own_module and is_plain_conv and min(before) >= 0:
            yield {"padding": short(before), "padding_mode": pad.mode}
        return
    if in_own_module:
        yield {"padding": "same_tf"}
    elif source.fill:
        yield {"padding": "same"}
    if is_plain_conv and len(before) == 1:
        yield {"padding": "causal"}
