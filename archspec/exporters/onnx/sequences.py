"""Recurrent layers, `embedding` and `spectrogram`."""

import math
from typing import Any

import torch
from onnx import TensorProto

from archspec.backend.sequences import mel_filters
from archspec.exporters.onnx.windows import pad_spatial
from archspec.exporters.onnx.writer import Writer
from archspec.ops.embedding import Embedding
from archspec.ops.recurrent import Recurrent, Rnn
from archspec.ops.spectrogram import Spectrogram

# Where each of ONNX's gates is among torch's. An LSTM's are i, o, f, c in ONNX, and i, f, c, o in torch.
GATE_ORDERS = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2], "rnn": [0]}


def recurrent(w: Writer, op: Recurrent, x: str) -> str:
    """ONNX takes steps x batch x channels. The axes that it does not run along join the batch."""
    axis = op.axis(w.shapes[0]) + 1
    others = [dim for dim in range(2, w.rank + 2) if dim != axis]
    order = [axis, 0, *others, 1]
    moved = w("Transpose", x, perm=order)
    steps, final = _run(w, op, w("Reshape", moved, [0, -1, w.shapes[0][0]]) if others else moved)
    channels = [w.node.shape[0]]
    if op.last:
        shape = w("Concat", w("Shape", moved, start=1, end=-1), channels, axis=0) if others else [0, *channels]
        return w.channels_first(w("Reshape", w("Transpose", final, perm=[1, 0, 2]), shape), len(others))
    shape = w("Concat", w("Shape", moved, end=-1), channels, axis=0) if others else [0, 0, *channels]
    result = w("Reshape", w("Transpose", steps, perm=[0, 2, 1, 3]), shape)
    return w("Transpose", result, perm=[order.index(dim) for dim in range(len(order))])


def _run(w: Writer, op: Recurrent, x: str) -> list[str]:
    """The states of all steps, and the final ones."""

    def stacked(name: str) -> torch.Tensor:
        by_direction = torch.stack([w.values(name + direction) for direction in op.directions])
        return torch.unflatten(by_direction, 1, (op.gates, op.out))[:, GATE_ORDERS[op.key]].flatten(1, 2)

    weights = [w.weight(name, stacked(name)) for name in ("weight_ih", "weight_hh")]
    if op.bias:
        weights.append(w.weight("bias", torch.cat([stacked("bias_ih"), stacked("bias_hh")], 1)))
    options: dict[str, Any] = {"hidden_size": op.out, "direction": "bidirectional" if op.bidirectional else "forward"}
    if op.key == "gru":
        options["linear_before_reset"] = 1
    if isinstance(op, Rnn):
        options["activations"] = [op.nonlinearity.title()] * len(op.directions)
    return w.several(2, op.key.upper(), x, *weights, **options)


def embedding(w: Writer, op: Embedding, x: str) -> str:
    ids = w("Cast", x, to=TensorProto.INT64)
    ids = w("Where", w("Less", ids, 0), op.count, ids)  # `Gather` fails on these, and would count -1 from the end.
    return w.channels_first(w("Gather", w.weight("weight"), ids), w.rank + 1)


def spectrogram(w: Writer, op: Spectrogram, x: str) -> str:
    """As a convolution with the windowed waves, which unlike `STFT` every runtime has."""
    times = torch.arange(op.size, dtype=torch.float64)
    angles = times[: op.frequencies, None] * times * (2 * math.pi / op.size)
    waves = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(op.size, dtype=torch.float64)
    padded = pad_spatial(w, x, [op.size // 2] * 2, "reflect")
    signals = w("Reshape", padded, w("Concat", [-1, 1], w("Shape", padded, start=2), axis=0))
    parts = w("Conv", signals, w.weight("waves", waves.float()[:, None]), kernel_shape=[op.size], strides=[op.stride])
    real, imaginary = w.several(2, "Split", w("Mul", parts, parts), axis=1, num_outputs=2)
    power = w("Add", real, imaginary)
    if op.mels:
        power = w("MatMul", w.weight("filters", mel_filters(op.size, op.mels, op.rate).float()), power)
    return w("Reshape", power, w("Concat", [-1, w.shapes[0][0]], w("Shape", power, start=1), axis=0))
