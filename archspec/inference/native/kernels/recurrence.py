"""The loop of a recurrent layer, as calls of the other kernels: at each step a product, and then the gates' arithmetic.

What the input adds to the gates is one product over all steps, made beforehand.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from archspec.inference.native.kernels.elementwise import Elementwise
from archspec.inference.native.kernels.product import POINT, Product
from archspec.inference.native.steps import Address, KernelCall, Reach, Step
from archspec.inference.native.target import Target
from archspec.inference.native.terms import Term, term_of
from archspec.inference.native.views import FLOAT, Box, Buffer, Shape, View, dense_strides, round_up

# From each gate's share of the input, each gate's share of the state, and the states: the next states, output first.
Cell = Callable[[Sequence[Term], Sequence[Term], Sequence[Term]], Sequence[Term]]


class Direction(NamedTuple):
    gates: View  # The input's share, as [sample, sequence, step, gates x channels].
    filters: View  # Of the state, packed.
    bias: View | None


class Recurrence(Step):
    """Its result is [sample, direction, sequence, step, channel], so threads may take a direction each."""

    takes_epilogue = False
    mixes_channels = True

    def __init__(self, target: Target, directions: Sequence[Direction], channels: int, cell: Cell, states: int) -> None:
        samples, sequences, steps, _ = directions[0].gates.shape
        super().__init__(target, (samples, len(directions), sequences, steps, channels))
        self.directions, self.cell = directions, cell
        self.weight_bytes = directions[0].filters.buffer.size
        self._buffers = [Buffer(0, is_scratch=True) for _ in range(1 + states)]

    @property
    def channels_at_once(self) -> int:
        return self.shape[-1]

    def sources(self) -> list[tuple[View, Reach | None]]:
        return [(direction.gates, None) for direction in self.directions]

    def kernel_cost(self, shape: Shape) -> float:
        return 2 * self.vectors(shape) * self.directions[0].gates.shape[-1]

    def calls(self, box: Box) -> Iterator[KernelCall]:
        samples, numbers, _, steps, _ = box
        [whole] = self.stores
        width, channels = self.directions[0].gates.shape[-1], self.shape[-1]
        products = self._scratch(self._buffers[0], len(samples), width)
        states = [self._scratch(buffer, len(samples), channels) for buffer in self._buffers[1:]]
        for number in numbers:
            direction = self.directions[number]
            result = whole.crop((samples, range(number, number + 1), *box[2:]))
            sample_stride, _, *strides = result.strides
            result = result._replace(shape=(len(samples), *result.shape[2:]), strides=(sample_stride, *strides))
            gates = direction.gates.narrow(0, samples)
            yield from self._arithmetic(dict.fromkeys(states, term_of(0)))
            first = self._first_step(direction, gates, result, products, states)
            moves = {gates.buffer: gates.strides[2], result.buffer: result.strides[2]}
            for step in reversed(steps) if number else steps:
                for call in first:
                    operands = [
                        Address(buffer, offset + step * moves.get(buffer, 0)) for buffer, offset in call.operands
                    ]
                    yield dataclasses.replace(call, operands=operands, weights=None)

    def _first_step(
        self, direction: Direction, gates: View, result: View, products: View, states: Sequence[View]
    ) -> list[KernelCall]:
        product = Product(self.target, products.shape, states[0], [POINT, POINT], direction.filters, direction.bias)
        product.stores[products] = product.result
        channels = self.shape[-1]
        parts = [range(start, start + channels) for start in range(0, products.shape[-1], channels)]
        of_input = [term_of(gates.narrow(2, range(1)).narrow(-1, part)) for part in parts]
        of_state = [term_of(products.narrow(-1, part)) for part in parts]
        following = self.cell(of_input, of_state, [term_of(state) for state in states])
        stores = dict(zip(states, following, strict=True)) | {result.narrow(2, range(1)): following[0]}
        return [*product.calls(tuple(map(range, products.shape))), *self._arithmetic(stores)]

    def _arithmetic(self, stores: dict[View, Term]) -> Iterator[KernelCall]:
        step = Elementwise(self.target, next(iter(stores)).shape)
        step.stores = stores
        return step.calls(tuple(map(range, step.shape)))

    def _scratch(self, buffer: Buffer, samples: int, channels: int) -> View:
        """A map of one step."""
        shape = (samples, self.shape[2], 1, channels)
        pitch = round_up(channels, self.target.lanes) * FLOAT
        buffer.size = max(buffer.size, math.prod(shape[:-1]) * pitch)
        return View(buffer, 0, shape, (*dense_strides(shape[:-1], pitch), FLOAT))
