"""Recurrent layers, with their gates in torch's order."""

import functools
import math
from collections.abc import Sequence

from archspec.inference.native.functions import FUNCTIONS, sigmoid, tanh
from archspec.inference.native.kernels.product import POINT, Product, pack_filters
from archspec.inference.native.kernels.recurrence import Cell, Direction, Recurrence
from archspec.inference.native.planning.lowering.table import Use, lower
from archspec.inference.native.terms import Term
from archspec.inference.native.views import View, new_map
from archspec.ops.recurrent import Gru, Lstm, Recurrent, Rnn


def _lstm(of_input: Sequence[Term], of_state: Sequence[Term], states: Sequence[Term]) -> list[Term]:
    admit, forget, candidate, emit = (a + b for a, b in zip(of_input, of_state, strict=True))
    cell = sigmoid(forget) * states[1] + sigmoid(admit) * tanh(candidate)
    return [sigmoid(emit) * tanh(cell), cell]


def _gru(of_input: Sequence[Term], of_state: Sequence[Term], states: Sequence[Term]) -> list[Term]:
    reset = sigmoid(of_input[0] + of_state[0])
    update = sigmoid(of_input[1] + of_state[1])
    candidate = tanh(of_input[2] + reset * of_state[2])
    return [candidate + update * (states[0] - candidate)]


def _rnn(activation: str, of_input: Sequence[Term], of_state: Sequence[Term], states: Sequence[Term]) -> list[Term]:
    return [FUNCTIONS[activation](of_input[0] + of_state[0])]


def _cell(op: Recurrent) -> Cell:
    if isinstance(op, Rnn):
        return functools.partial(_rnn, op.nonlinearity)
    return _gru if isinstance(op, Gru) else _lstm


@lower.register
def _recurrent(op: Recurrent, use: Use) -> View:
    builder, source = use.builder, use.builder.channels_last(use.inputs[0])
    along, channels = op.axis(use.shapes[0]), len(source.shape) - 1
    others = [axis for axis in range(1, channels) if axis != along]
    moved = source.permute([0, *others, along, channels])
    samples, *sizes, steps, width = moved.shape
    sequences = builder.reshaped(moved, (samples, math.prod(sizes), steps, width))
    directions = [_direction(op, use, sequences, ending) for ending in op.directions]
    states = builder.run(Recurrence(builder.target, directions, op.out, _cell(op), 2 if isinstance(op, Lstm) else 1))

    result = new_map(use.shape)
    slots = result if op.last else result.permute([0, *others, along, channels])
    for number in range(len(directions)):
        own = states.narrow(1, range(number, number + 1))
        if op.last:
            own = own.narrow(3, range(1) if number else range(steps - 1, steps))
        slot = slots.narrow(-1, range(number * op.out, (number + 1) * op.out))
        builder.store(builder.reshaped(own, slot.shape), slot)
    return result


def _direction(op: Recurrent, use: Use, sequences: View, ending: str) -> Direction:
    builder = use.builder

    def filters(name: str) -> View:
        return builder.constant(name, lambda: pack_filters(use.weights[name][..., None, None], 1, builder.target.lanes))

    def bias(name: str) -> View | None:
        return builder.constant(name, lambda: use.weights[name].view(1, 1, 1, -1)) if op.bias else None

    shape = (*sequences.shape[:-1], op.gates * op.out)
    of_input = Product(
        builder.target, shape, sequences, [POINT] * 2, filters(f"weight_ih{ending}"), bias(f"bias_ih{ending}")
    )
    return Direction(builder.run(of_input), filters(f"weight_hh{ending}"), bias(f"bias_hh{ending}"))
