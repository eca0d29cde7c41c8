"""Runs a module in float64 on the CPU with other values for its tensors, without copying or changing it."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from archspec.backend.layers import WithConstants
from archspec.backend.sequences import Spectrogram
from archspec.importers.pytorch.aten_graph import RECURRENT, find_all, replace_all
from archspec.importers.pytorch.execution import (
    Float32OnCpu,
    Interceptor,
    borrowed,
    intercepting,
    named_arguments,
    named_tensors,
    operator_name,
    run_in_float64,
)
from archspec.importers.pytorch.known_modules import drop_chance
from archspec.importers.pytorch.parameters import is_hann_window
from archspec.verification import tolerance

TOLERANCE = tolerance(torch.float64)

Values = Callable[[Tensor], Tensor]  # The values to use in place of a parameter or buffer.


class Fingerprint(NamedTuple):
    """What identifies a tensor's values however they are arranged."""

    size: int
    norm: float
    total: float

    @classmethod
    def of(cls, tensor: Tensor) -> "Fingerprint":
        values = tensor.double()
        return cls(values.numel(), float(torch.linalg.vector_norm(values)), float(values.sum()))


class Fingerprints:
    """The tensors that a run has made."""

    def __init__(self) -> None:
        self.by_size: dict[int, list[Fingerprint]] = defaultdict(list)

    def add(self, tensor: Tensor) -> None:
        mark = Fingerprint.of(tensor)
        if math.isfinite(mark.norm):  # A max pool's padding is not.
            bisect.insort(self.by_size[mark.size], mark)

    def __contains__(self, mark: Fingerprint) -> bool:
        marks, slack = self.by_size[mark.size], mark.norm * TOLERANCE
        low = bisect.bisect_left(marks, mark.norm - slack, key=lambda other: other.norm)
        high = bisect.bisect_right(marks, mark.norm + slack, key=lambda other: other.norm)
        return any(abs(other.total - mark.total) <= slack * math.sqrt(mark.size) for other in marks[low:high])


def probe(
    module: nn.Module, inputs: Sequence[Tensor], values: Values, training: bool, seen: Fingerprints | None = None
) -> list[tuple[str, Tensor]]:
    """A module's outputs. Training mode runs the heads, but drops nothing and uses the stored statistics."""
    copies = [tensor.clone() for tensor in inputs]  # A first layer may work in place.
    with borrowed(module, training), torch.no_grad():
        for inner in module.modules():
            if drop_chance(inner) is not None:
                inner.training = False
        with intercepting(_Float64(module, values, seen), Float32OnCpu()):
            result = module(*copies)
    return [(name, tensor[:, None] if tensor.dim() == 1 else tensor) for name, tensor in named_tensors(result)]


class _Float64(Interceptor):
    def __init__(self, module: nn.Module, values: Values, seen: Fingerprints | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.values, self.seen = values, seen
        self.stored = {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
        self.constants = dict(_exact_constants(module))

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = operator_name(func)
        arguments = replace_all(named_arguments(func, args, kwargs or {}), Tensor, self._operand)
        result = run_in_float64(func, arguments | _overrides(name, arguments))
        if self.seen is not None:
            for tensor in find_all(result, Tensor):
                if tensor.is_floating_point():
                    self.seen.add(tensor)
        return result

    def _operand(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self.constants:
            return self.constants[id(tensor)]
        return self.values(tensor) if id(tensor) in self.stored else tensor


def _overrides(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments that turn dropout off, and that keep an operator in float64 what it is in float32."""
    if "dropout" in name or name in RECURRENT:
        return {"train": False}
    if name == "scaled_dot_product_attention":
        return {"dropout_p": 0.0}
    if name == "rms_norm" and arguments["eps"] is None:
        return {"eps": torch.finfo(torch.float32).eps}
    if name == "stft" and is_hann_window(arguments["window"]):
        return {"window": torch.hann_window(len(arguments["window"]), dtype=torch.float64)}
    return {}


def _exact_constants(module: nn.Module) -> Iterator[tuple[int, Tensor]]:
    """By id, the buffers that our own layers work out, where they have no data or were imported as a whole."""
    for layer in module.modules():
        if isinstance(layer, WithConstants):
            for name, exact in layer.constants().items():
                if layer.get_buffer(name).is_meta or isinstance(layer, Spectrogram):
                    yield id(layer.get_buffer(name)), exact
