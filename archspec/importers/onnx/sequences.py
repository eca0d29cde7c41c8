"""ONNX's recurrent layers, and the embeddings and spectrograms that `fusion.py` finds, as torch calls."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from archspec.backend.lowering import lower
from archspec.exporters.onnx.sequences import GATE_ORDERS
from archspec.importers.onnx.calls import NodeCall
from archspec.importers.pytorch.recorder import as_op
from archspec.importers.trace import UnsupportedError
from archspec.ops.spectrogram import Spectrogram

# The activations that torch's layers have, for one direction, with the function that runs them.
_RECURRENT_FUNCTIONS: dict[str, dict[tuple[str, ...], Any]] = {
    "LSTM": {("Sigmoid", "Tanh", "Tanh"): torch.lstm},
    "GRU": {("Sigmoid", "Tanh"): torch.gru},
    "RNN": {("Tanh",): torch.rnn_tanh, ("Relu",): torch.rnn_relu},
}
_LENGTHS, _FIRST_STATE, _FIRST_CELL, _PEEPHOLES = range(4, 8)  # Places among a node's inputs.


def torch_gate_order(values: Tensor, key: str) -> Tensor:
    """Reorders one direction's weight or bias, which has its gates one under the other in ONNX's order."""
    order = GATE_ORDERS[key]
    gates = values.unflatten(0, (len(order), -1))
    return torch.cat([gates[order.index(gate)] for gate in range(len(order))])


def recurrent(call: NodeCall) -> list[Tensor]:
    """Takes steps x sequences x features. Gives the states of all steps, and the final state of each direction."""
    direction = call.get("direction", "forward")
    directions = 2 if direction == "bidirectional" else 1
    function = _recurrent_function(call, directions)
    _check_recurrent(call)
    weights = [weight for number in range(directions) for weight in _recurrent_weights(call, number)]
    width = weights[1].shape[1]

    x = call.unfolded(call.x).transpose(1, 2).flatten(0, 1)
    if direction == "reverse":
        x = x.flip(1)
    zeros = x.new_zeros(directions, len(x), width)
    if call.run.is_first:  # Without data, torch would still go through every step.
        steps, final = x.new_empty(*x.shape[:2], directions * width), zeros
    else:
        initial = (zeros, zeros) if call.node.op == "LSTM" else zeros
        options = {"has_biases": call.has(3), "num_layers": 1, "dropout": 0.0, "train": False}
        options |= {"bidirectional": directions == 2, "batch_first": True}
        steps, final, *_ = call.in_layer(function, x, initial, weights, **options)
    if direction == "reverse":
        steps = steps.flip(1)

    batch = call.run.batch
    steps = steps.reshape(batch, -1, x.shape[1], directions, width).permute(0, 2, 3, 1, 4)
    final = final.reshape(directions, batch, -1, width).transpose(0, 1)
    return [steps.flatten(0, 1), final.flatten(0, 1)]


def _recurrent_function(call: NodeCall, directions: int) -> Any:
    functions = _RECURRENT_FUNCTIONS[call.node.op]
    given = tuple(call.get("activations", ()))
    for activations, function in functions.items():
        if not given or given == activations * directions:
            return function
    raise UnsupportedError(f"with the activations {', '.join(given)}")


def _check_recurrent(call: NodeCall) -> None:
    for attribute in ("clip", "input_forget", "layout"):
        if call.get(attribute):
            raise UnsupportedError(f"with `{attribute}`")
    if call.node.op == "GRU" and not call.get("linear_before_reset"):
        raise UnsupportedError("that resets before its linear layer, unlike torch's")
    if call.has(_LENGTHS) and (call.array(_LENGTHS) != call.shape(call.x)[0]).any():
        raise UnsupportedError("with sequences of several lengths")
    for place in (_FIRST_STATE, _FIRST_CELL):
        if call.has(place) and (isinstance(call.inputs[place], Tensor) or call.array(place).any()):
            raise UnsupportedError("with an initial state other than zeros")
    if call.has(_PEEPHOLES) and call.array(_PEEPHOLES).any():
        raise UnsupportedError("with peepholes")


def _recurrent_weights(call: NodeCall, direction: int) -> list[Tensor]:
    """Gives torch's weights for one direction. ONNX stacks the directions, and has both biases in one row."""
    key = call.node.op.lower()
    weights = [
        call.weight(1, f"weight_ih{direction}", lambda values: torch_gate_order(values[direction], key)),
        call.weight(2, f"weight_hh{direction}", lambda values: torch_gate_order(values[direction], key)),
        call.weight(3, f"bias_ih{direction}", lambda values: torch_gate_order(values[direction].chunk(2)[0], key)),
        call.weight(3, f"bias_hh{direction}", lambda values: torch_gate_order(values[direction].chunk(2)[1], key)),
    ]
    return [weight for weight in weights if weight is not None]


def embedding(call: NodeCall) -> Tensor:
    return call.in_layer(functional.embedding, call.x.long(), call.weight(1))


def spectrogram(call: NodeCall) -> Tensor:
    """Takes channels x samples, and gives frequency by time for each channel."""
    op = Spectrogram(**call["fields"])
    layer = lower(op, tuple(call.x.shape[1:])).build().to(call.x.device)
    power = call.in_layer(as_op, op, layer, call.x)
    result = power.sqrt() if call.get("is_magnitude") else power
    return result.flatten(0, 1) if call.get("joins_channels") else result
