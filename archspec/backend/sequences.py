"""The layers for ids, signals and positions. Exported Python holds copies of them, so they may rely on torch alone."""

import math
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from archspec.backend.layers import WithConstants


def position(x: Tensor, dim: int, rank: int) -> Tensor:
    """0, 1, 2 and so on along `dim` of `x`, on `rank` axes. It is float32 at least, since bfloat16 skips 257."""
    shape = [1] * rank
    shape[dim] = -1
    dtype = torch.promote_types(x.dtype, torch.float32)
    return torch.arange(x.shape[dim], dtype=dtype, device=x.device).view(shape)


def match_precision(x: Tensor, like: Tensor) -> Tensor:
    """`x` in the type of `like`. Under autocast it keeps its digits, and the next layer casts it if it must."""
    if isinstance(x, Tensor) and x.dtype != like.dtype and not torch.is_autocast_enabled(x.device.type):
        return x.to(like.dtype)
    return x


class Recurrent(nn.Module):
    """Makes one of torch's recurrent layers run along `dim`, with the channels first and the other axes independent.

    With `last` it gives the final state of each direction, and `dim` is gone.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bias: bool = True,
        bidirectional: bool = False,
        nonlinearity: str | None = None,
        dim: int = -1,
        last: bool = False,
    ) -> None:
        options = {"nonlinearity": nonlinearity} if nonlinearity else {}
        super().__init__(in_channels, out_channels, bias=bias, batch_first=True, bidirectional=bidirectional, **options)
        self.dim, self.last = dim, last

    def forward(self, input: Tensor) -> Tensor:
        moved = input.movedim((self.dim, 1), (-2, -1))
        steps, state = self.run(moved.flatten(0, -3))
        if not self.last:
            output: Tensor = steps.unflatten(0, moved.shape[:-2]).movedim((-2, -1), (self.dim, 1))
            return output
        hidden = state[0] if isinstance(state, tuple) else state  # An LSTM also gives its cell.
        final = torch.cat(hidden.unbind(), -1)
        return torch.unflatten(final, 0, moved.shape[:-2]).movedim(-1, 1)

    def run(self, sequences: Tensor) -> Any:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(sequences)
        with torch.autocast("cpu", enabled=False):  # oneDNN has no LSTM in bfloat16 for most processors.
            return super().forward(sequences.to(next(self.parameters()).dtype))


class Lstm(Recurrent, nn.LSTM):  # type: ignore[misc]
    pass


class Gru(Recurrent, nn.GRU):  # type: ignore[misc]
    pass


class Rnn(Recurrent, nn.RNN):  # type: ignore[misc]
    pass


class Embedding(nn.Embedding):
    """Looks up ids, and gives the channels first. The ids may be floats, if they are whole."""

    def forward(self, input: Tensor) -> Tensor:
        ids = input.long()
        if self.can_check(input):
            self.check(input, ids)
        return super().forward(ids).movedim(-1, 1)

    @staticmethod
    def can_check(x: Any) -> bool:
        """Whether `x` has values to look at, as it has not while a graph is traced or captured."""
        if type(x) is not Tensor or x.is_meta or torch.compiler.is_compiling():
            return False
        return not (x.is_cuda and torch.cuda.is_current_stream_capturing())

    def check(self, given: Tensor, ids: Tensor) -> None:
        count = self.num_embeddings
        if given.is_floating_point() and count > 2 / torch.finfo(given.dtype).eps:
            raise ValueError(f"{given.dtype} cannot tell {count} ids apart: give them as integers")
        wrong = (ids < 0) | (ids >= count) | (ids != given)
        if wrong.any():
            place = tuple(wrong.nonzero()[0].tolist())
            raise ValueError(
                f"sample {place[0]} of the batch holds the id {given[place].item()}, "
                f"but the embedding takes whole numbers from 0 to {count - 1}"
            )


def mel_filters(size: int, mels: int, rate: float) -> Tensor:
    """Triangles that lie evenly on the HTK mel scale up to half the sampling rate, as mels x frequencies."""
    highest = 2595 * math.log10(1 + rate / 2 / 700)
    corners = 700 * (10 ** (torch.linspace(0, highest, mels + 2, dtype=torch.float64) / 2595) - 1)
    left, centre, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    frequencies = torch.arange(size // 2 + 1, dtype=torch.float64) * rate / size
    rising = (frequencies - left) / (centre - left)
    falling = (right - frequencies) / (right - centre)
    return torch.minimum(rising, falling).clamp(min=0)


class Spectrogram(WithConstants):
    """The power in each Hann window of each channel, as frequency by time. The signal is mirrored at its ends."""

    window: Tensor
    filters: Tensor

    def __init__(self, size: int, hop: int, mels: int | None = None, rate: float = 16000.0) -> None:
        super().__init__()
        self.size, self.hop, self.mels, self.rate = size, hop, mels, rate
        self.register_constants()

    def constants(self) -> dict[str, Tensor]:
        constants = {"window": torch.hann_window(self.size, dtype=torch.float64)}
        if self.mels:
            constants["filters"] = mel_filters(self.size, self.mels, self.rate)
        return constants

    def forward(self, x: Tensor) -> Tensor:
        dtype = torch.promote_types(x.dtype, torch.float32)  # The Fourier transform has no half precision.
        padded = functional.pad(x.to(dtype), [self.size // 2] * 2, "reflect")
        spectrum = torch.fft.rfft(padded.unfold(-1, self.size, self.hop) * self.window)
        power: Tensor = spectrum.real.square() + spectrum.imag.square()
        if self.mels:
            # Powers overflow float16.
            with torch.autocast("cuda", enabled=False) if isinstance(x, Tensor) and x.is_cuda else nullcontext():
                power = functional.linear(power, self.filters.to(dtype))
        return match_precision(power.transpose(-1, -2), x)

    def extra_repr(self) -> str:
        return f"size={self.size}, hop={self.hop}"
