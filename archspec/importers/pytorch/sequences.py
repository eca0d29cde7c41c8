"""Translates recurrent layers, embeddings, spectrograms and grid sampling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from archspec.importers.pytorch.aten_graph import Value
from archspec.importers.pytorch.builder import Builder, Translation
from archspec.importers.pytorch.elementwise import truncated
from archspec.importers.pytorch.parameters import COMPUTED, is_hann_window, model_tensors, uniform_value
from archspec.importers.pytorch.shape_ops import concat, narrow
from archspec.importers.pytorch.spread_weights import spread
from archspec.importers.pytorch.views import (
    ONE,
    ZERO,
    Size,
    TracedView,
    group_of,
    nonempty,
    step_sizes,
    tensor_sizes,
    without,
)
from archspec.importers.trace import TracedOp, UnsupportedError
from archspec.ops import OPS
from archspec.ops.activations import Dropout
from archspec.ops.embedding import Embedding
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Apply, Name
from archspec.ops.reshaping import Pad
from archspec.ops.sampling import GridSample
from archspec.ops.spectrogram import Spectrogram

_GRID_MODES = ("bilinear", "nearest", "bicubic")
_GRID_PADDINGS = ("zeros", "border", "reflection")


def _recurrent(
    key: str,
    fields: dict[str, Any],
    builder: Builder,
    input: TracedView,
    initial: Value | Sequence[Value],
    weights: Sequence[Value],
    bias: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[TracedView]:
    """Gives every step of the last layer, and the final state of each layer and direction."""
    _check_zeros(initial if isinstance(initial, Sequence) else [initial])
    names = _weight_names(bias, bidirectional)
    if len(weights) != layers * len(names):
        raise UnsupportedError("with `proj_size`")
    fields = fields | {"out": weights[1].shape[1], "bias": bias, "bidirectional": bidirectional}
    view = _as_sequences(builder, input if batch_first else input.transposed(0, 1))
    finals = []
    for layer in range(layers):
        if layer and dropout and train:
            view = view.holding(builder.add(Dropout(p=dropout), view.step))
        tensors = model_tensors(**dict(zip(names, weights[layer * len(names) :], strict=False)))
        last = layer == layers - 1 and not builder.outputs_read[0]
        step = builder.add(OPS[key].model_validate(fields | {"last": last}), view.step, tensors=tensors)
        channels = group_of(Size.of(step.shape[0]))
        stored = (channels, *view.stored[1 : len(step.shape)])
        view = TracedView(step, view.batch, stored, (view.dims[0], () if last else view.dims[1], channels))
        finals += _final_states(builder, view, Size.of(fields["out"]))
    return [view if batch_first else view.transposed(0, 1), concat(builder, finals, 0)]


def _check_zeros(states: Sequence[object]) -> None:
    if any(not isinstance(state, Value) or uniform_value(state.table) != 0 for state in states):
        raise UnsupportedError("with an initial state other than zeros")


def _weight_names(bias: bool, bidirectional: bool) -> list[str]:
    """Those of one layer, in torch's order."""
    names = ["weight_ih_l0", "weight_hh_l0", *(["bias_ih_l0", "bias_hh_l0"] if bias else [])]
    return [*names, *(f"{name}_reverse" for name in names)] if bidirectional else names


def _as_sequences(builder: Builder, view: TracedView) -> TracedView:
    """A tensor of sequences, steps and features, stored with the features first and the steps last."""
    if len(view.dims[1]) > 1:
        view = builder.merged(view, view.dims[1])
    sequences, steps, features = view.dims
    layout = (features, *nonempty(without(view.stored, (*steps, *features))), steps)
    if set(sequences) != {view.batch}.union(*layout[1:-1]):
        raise UnsupportedError("across the samples of a batch")
    return view.holding(builder.arrange(view, layout, for_layer=True), layout)


def _final_states(builder: Builder, view: TracedView, width: Size) -> list[TracedView]:
    """The last step of the forward direction and the first of the reverse one, each with a first dimension of 1."""
    length, channels = view.sizes[1:]
    states = [narrow(builder, narrow(builder, view, 2, ZERO, width), 1, length - ONE, length)]
    if channels != width:
        states.append(narrow(builder, narrow(builder, view, 2, width, channels), 1, ZERO, ONE))
    return [state.transposed(0, 1) for state in states]


def _embedding(
    builder: Builder, weight: Value, ids: TracedView | Value, padding: int, scales_gradients: bool, *_: object
) -> TracedView:
    if not isinstance(ids, TracedView):
        raise UnsupportedError(COMPUTED)
    if scales_gradients:
        raise UnsupportedError("with `scale_grad_by_freq`")
    count, out = weight.shape
    op = Embedding(count=count, out=out, padding=None if padding < 0 else padding)
    source = ids.step
    if isinstance(source.op, Formula) and source.op.result == truncated(Name("0")) and not source.inputs[0].inputs:
        source = source.inputs[0]  # An input that holds ids needs no cast.
    step = builder.add(op, source, tensors=model_tensors(weight=weight))
    channels = group_of(Size.of(out))
    return TracedView(step, ids.batch, (channels, *ids.stored), (*ids.dims, channels))


def _grid_sample(builder: Builder, input: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> TracedView:
    """torch's grid has its coordinates last, and ours has them as its channels."""
    if isinstance(input, Value):
        input = spread(builder, input, tensor_sizes(input), channels=1)
    if isinstance(grid, Value):
        grid = spread(builder, grid, tensor_sizes(grid), channels=-1)
    grid = replace(grid, dims=(grid.dims[0], grid.dims[-1], *grid.dims[1:-1]))
    fields = {"mode": _GRID_MODES[mode], "padding": _GRID_PADDINGS[padding], "align_corners": align_corners}
    return TracedView.of(builder.add(GridSample.model_validate(fields), builder.exactly(input), builder.exactly(grid)))


def _stft(
    builder: Builder,
    input: TracedView,
    size: int,
    hop: int | None,
    window_length: int | None,
    window: Value | None,
    normalized: bool,
    one_sided: bool | None,
    *_: object,
) -> TracedView:
    """Only the magnitude of its result can be read, so the step that stands for it gives the power."""
    is_hann = isinstance(window, Value) and window.shape == (size,) and is_hann_window(window.table)
    if not is_hann or normalized or one_sided is False:
        raise UnsupportedError("other than one-sided and not normalised, with a Hann window of `n_fft` samples")
    pad = input.step
    if pad.op != Pad(amount=size // 2, mode="reflect") or len(pad.shape) != 2 or input.dims[-1] != input.stored[1]:
        raise UnsupportedError("other than centred, with reflection")
    step = builder.add(Spectrogram(size=size, hop=hop or size // 4), pad.inputs[0])
    axes = tuple(map(group_of, step_sizes(step)[1:]))
    return TracedView(step, input.batch, (input.stored[0], *axes), (*input.dims[:-1], *axes))


def _magnitude(builder: Builder, input: TracedView) -> TracedView:
    source: TracedOp = input.step
    while source.op is not None and source.op.kind == "shape":
        source = source.inputs[0]
    if not isinstance(source.op, Spectrogram):
        raise UnsupportedError("on complex numbers")
    return input.holding(builder.formula(Apply("sqrt", (Name("0"),)), [input.step], input.stored))


SEQUENCES: dict[str, Translation] = {
    "lstm": partial(_recurrent, "lstm", {}),
    "gru": partial(_recurrent, "gru", {}),
    "rnn_tanh": partial(_recurrent, "rnn", {}),
    "rnn_relu": partial(_recurrent, "rnn", {"nonlinearity": "relu"}),
    "embedding": _embedding,
    "grid_sampler": _grid_sample,
    "stft": _stft,
    "magnitude": _magnitude,
}
