"""Recognises a power spectrogram, which torch exports with `STFT`, and archspec as a convolution with waves."""

import bisect
import math

import numpy
import torch

from archspec.backend.sequences import mel_filters
from archspec.importers.onnx.model import Array, OnnxNode
from archspec.importers.onnx.patterns import Matcher

_HIGHEST_RATE = 1_000_000
_COMPLEX = ("Transpose", ("STFT", "x", "hop", "window"))
_MAGNITUDE = ("ReduceL2", _COMPLEX)
_POWERS = [("ReduceSum", ("Pow", _COMPLEX, "two")), ("Pow", _MAGNITUDE, "two")]


def from_stft(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """Reads torch's export of `stft(x).abs()` or of its square, for a centred Hann window."""
    for match, arrays in matcher.with_constants(node.outputs[0], *_POWERS, _MAGNITUDE):
        pad = matcher.model.producers.get(match.tensors["x"])
        while pad is not None and pad.op in ("Reshape", "Unsqueeze", "Squeeze"):
            pad = matcher.model.producers.get(pad.inputs[0])
        size = arrays["window"].size
        is_hann = _is_close(arrays["window"], torch.hann_window(size))
        is_square = "two" not in arrays or arrays["two"].ravel().tolist() == [2]
        if pad is not None and _is_centring(pad, size, matcher) and is_hann and is_square:
            fields = {"size": size, "hop": arrays["hop"].item()}
            attributes = {"fields": fields, "joins_channels": True, "is_magnitude": "two" not in arrays}
            stft = match.nodes["STFT"]
            return OnnxNode("Spectrogram", pad.inputs[:1], node.outputs, attributes, stft.proto, stft.modules)
    return None


def _is_centring(pad: OnnxNode, size: int, matcher: Matcher) -> bool:
    """Tells whether a node mirrors half a window at both ends of some signals."""
    if pad.op != "Pad" or pad.attributes.get("mode") != "reflect" or pad.inputs[1] not in matcher.model.constants:
        return False
    return bool(matcher.model.constants[pad.inputs[1]].tolist() == [0, 0, size // 2] * 2)


def from_convolution(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """Reads what `exporters/onnx/sequences.py` writes."""
    parts = ("Conv", ("Reshape", ("Pad", "x")), "waves")
    half = ("Split", ("Mul", parts, parts))
    power = ("Add", half, half)
    for match, arrays in matcher.with_constants(
        node.outputs[0], ("Reshape", ("MatMul", "filters", power)), ("Reshape", power)
    ):
        size = arrays["waves"].shape[-1]
        if not _is_centring(match.nodes["Pad"], size, matcher) or not _is_close(arrays["waves"], _waves(size)):
            continue
        fields = {"size": size, "hop": match.nodes["Conv"].attributes.get("strides", [1])[0]}
        if "filters" in arrays:
            rate = _sampling_rate(arrays["filters"], size)
            if rate is None:
                continue
            fields |= {"mels": len(arrays["filters"]), "rate": rate}
        return OnnxNode("Spectrogram", [match.tensors["x"]], node.outputs, {"fields": fields}, node.proto, node.modules)
    return None


def _is_close(array: Array, expected: torch.Tensor) -> bool:
    return array.shape == expected.shape and numpy.allclose(array, expected.numpy(), rtol=0, atol=1e-6)


def _waves(size: int) -> torch.Tensor:
    times = torch.arange(size, dtype=torch.float64)
    angles = times[: size // 2 + 1, None] * times * (2 * math.pi / size)
    return (torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(size, dtype=torch.float64))[:, None]


def _sampling_rate(filters: Array, size: int) -> int | None:
    """Finds the rate for which these are the mel filters. The higher it is, the wider the last filter."""

    def at(rate: int) -> torch.Tensor:
        return mel_filters(size, len(filters), rate)

    rates = range(1, _HIGHEST_RATE)
    place = bisect.bisect(rates, float(filters[-1].sum(dtype=float)), key=lambda rate: float(at(rate)[-1].sum()))
    nearby = sorted(rates[max(0, place - 50) : place + 50], key=lambda rate: len(str(rate).rstrip("0")))
    return next((rate for rate in nearby if _is_close(filters, at(rate))), None)
