"""Which positions of its inputs an output position depends on. Each op gives one of these from `Op.reach`."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from archspec.ops.formula.terms import Program
    from archspec.ops.rearranging import Plan
    from archspec.ops.windows import Window


class Same(NamedTuple):
    """The same position, in each input."""


class Stacked(NamedTuple):
    """The same position in one of the inputs, whose channels follow one another."""


class Windowed(NamedTuple):
    """A sliding window along each spatial axis."""

    windows: tuple[Window, ...]


class Spread(NamedTuple):
    """The transpose of sliding windows."""

    windows: tuple[Window, ...]


class Framed(NamedTuple):
    """A sliding window along a signal. The output has a new axis before that one, as a spectrogram's frequency."""

    window: Window


class Binned(NamedTuple):
    """An equal share of each spatial axis, as in an adaptive pool."""


class Sampled(NamedTuple):
    """Along each spatial axis, output `i` reads the input at `step * i + offset`.

    Where that falls between two positions, it reads `radius` of them on each side.
    """

    steps: tuple[int | Fraction, ...]
    offsets: tuple[int | Fraction, ...]
    radius: int = 0


class Global(NamedTuple):
    """All positions, and none in particular."""


class Normalized(NamedTuple):
    """The same position, scaled by statistics of all positions."""


class Scrambled(NamedTuple):
    """The spatial axes lose their meaning."""


class Rearranged(NamedTuple):
    """The same value, on axes that were split, joined or moved."""

    plan: Plan


class Read(NamedTuple):
    """An output reads all positions along the `mixed` axes of an input, and its own position along the others."""

    input: int  # Its place among the op's inputs.
    mixed: tuple[int, ...]  # 0 is the channels.
    kept: tuple[int | None, ...]  # For each of the output's axes, the input's axis that it continues, if any.


class Mixed(NamedTuple):
    """Whole axes of the inputs, as in attention."""

    reads: tuple[Read, ...]
    is_bound: bool = False  # Some outputs read less than that, as the early steps of a causal layer do.


class Terms(NamedTuple):
    """Whatever the terms of a typed formula reach."""

    program: Program
    operands: tuple[str, ...]


class Unknown(NamedTuple):
    """An op in Python that declares no receptive field."""


Reach = (
    Same
    | Stacked
    | Windowed
    | Spread
    | Framed
    | Binned
    | Sampled
    | Global
    | Normalized
    | Scrambled
    | Rearranged
    | Mixed
    | Terms
    | Unknown
)
