"""The spectrum of a signal."""

import math
from collections.abc import Sequence

from pydantic import Field

from archspec.ops.base import Op, OpError, Saved, Shape, show_shape
from archspec.ops.fields import Count, Positive
from archspec.ops.reach import Framed, Reach
from archspec.ops.windows import Window, check_border

_MAX_SIZE = 2**16


class Spectrogram(Op):
    """The power spectrum of each channel of a signal, as a map of frequency by time. As in torchaudio, the windows are
    Hann's, they are centred on their steps, and the signal is mirrored at its ends.
    """

    key = "spectrogram"
    kind = "transform"
    ranks = (1,)
    keeps_size = False
    moves_axes = True

    size: Count = Field(default=400, description="Samples in a window. It gives `size // 2 + 1` frequencies.")
    hop: Count | None = Field(default=None, description="Step between windows; half of `size` if not given.")
    mels: Count | None = Field(default=None, description="Number of bands on the mel scale (HTK's), if it is wanted.")
    rate: Positive = Field(default=16000.0, description="Samples per second, which the mel scale needs.")

    @property
    def stride(self) -> int:
        return self.hop or self.size // 2

    @property
    def frequencies(self) -> int:
        return self.size // 2 + 1

    @property
    def pads_with_values(self) -> bool:
        return True

    @property
    def window(self) -> Window:
        """The samples that count: a Hann window's first value is 0."""
        margin = self.size // 2
        return Window(self.size - 1, self.stride, 1, margin - 1, margin)

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        if not 2 <= self.size <= _MAX_SIZE:
            raise OpError(f"`size` must be from 2 to {_MAX_SIZE:,}, not {self.size}", "size")
        if self.mels and self.mels > self.frequencies:
            message = f"{self.mels} mel bands are more than the {self.frequencies} frequencies of `size: {self.size}`"
            raise OpError(message, "mels", "use fewer bands, or a larger `size`")
        check_border("reflect", input, input[1], self.size // 2, "size")
        return (input[0], self.mels or self.frequencies, self.window.steps(input[1]))

    def rank_hint(self, input: Shape) -> str | None:
        return f"a signal is channels x samples, as in 1x16000, not {show_shape(input)}"

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        """Those of the mel filters. The Fourier transform is no product of matrices."""
        return math.prod(output) * self.frequencies if self.mels else 0

    def _frames(self, output: Shape) -> int:
        return output[0] * output[2]

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        spectra = self._frames(output) * (self.size + 2 * self.frequencies)
        return Saved((0,), per_sample=spectra)

    def workspace(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0]) + self._frames(output) * (self.size + 4 * self.frequencies)

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Framed(self.window)
