"""Imports a PyTorch model: traces it, refuses what the language cannot say, writes the spec and proves it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from torch import Tensor, nn

from archspec.backend.images import Preprocessing
from archspec.backend.importer.recovery import spec_text
from archspec.backend.tracing.pairing import pair
from archspec.backend.tracing.proof import Proof
from archspec.backend.tracing.trace import trace_model
from archspec.backend.transfer import carried_by
from archspec.backend.weights import save_weights
from archspec.diagnostics import ArchspecError, SpecError
from archspec.expand import Expansion, load_text
from archspec.files import replacing
from archspec.ops.base import Op, Shape

Input = Sequence[int] | Tensor  # One sample's shape, or an example batch.


@dataclass(frozen=True)
class Imported:
    text: str
    expansion: Expansion
    state: dict[str, Tensor]  # The model's tensors, not copied, under the spec's `state_dict` keys.
    error: float  # The largest difference of an output on random weights, relative to its size.

    def save(
        self,
        spec: Path | None,
        weights: Path | None = None,
        preprocessing: Preprocessing | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        """Writes the spec, the model's weights, or both. If the weights cannot be written, the spec is not either."""
        if spec and weights and spec.resolve() == weights.resolve():
            raise ArchspecError(f"the spec and the weights cannot both be written to {spec}")
        with ExitStack() as files:
            if spec is not None:
                files.enter_context(replacing(spec)).write_bytes(self.text.encode())
            if weights is not None:
                save_weights(weights, self.state, self.expansion, preprocessing, classes)


def import_module(model: nn.Module, input: Input | Mapping[str, Input], name: str = "", origin: str = "") -> Imported:
    """A proved spec of a model, which is left as it was. Several inputs are named, in the order of `forward`."""
    if not isinstance(model, nn.Module):
        raise ArchspecError(f"only a torch.nn.Module can be imported, not {type(model).__name__}")
    name = name or type(model).__name__
    inputs = input if isinstance(input, Mapping) else {"input": input}
    trace = trace_model(model, {key: _shape(each) for key, each in inputs.items()})
    if refused := [step for step in trace.steps if step.refusal]:
        others = len({step.refusal for step in refused}) - 1
        more = f" (nor {others} more of its operations)" if others else ""
        raise ArchspecError(
            f"cannot import {name}: {refused[0]} uses {refused[0].refusal}, which a spec cannot say{more}"
        )
    text = spec_text(trace, name, f"Imported from {origin or type(model).__name__}.")
    try:
        expansion = load_text(text)
    except SpecError as failure:
        raise ArchspecError(f"cannot import {name}: {failure.diagnostics[0].message}") from failure
    graph = expansion.graph
    proof = Proof(model, trace, graph, pair(graph, trace))
    carried = carried_by(proof)
    if proof.pairing.complete and carried.dropped:
        reason = f"no output depends on the weights of `{carried.dropped[0]}`, so a spec would drop them"
        raise ArchspecError(f"cannot import {name}: {reason}; remove them from the model first")
    try:
        error = proof.with_random_weights()
    except ArchspecError as failure:
        raise ArchspecError(f"cannot import {name}, since its spec fails the proof: {failure}") from None
    ours, theirs = sum(map(graph.parameters, graph.nodes)), sum(each.numel() for each in model.parameters())
    if ours != theirs:
        reason = f"it has {theirs:,} parameters and its spec {ours:,}, since layers share only a part of their weights"
        raise ArchspecError(f"cannot import {name}: {reason}")
    if _training_settings(node.op for node in graph.nodes) != _training_settings(step.op for step in trace.steps):
        raise ArchspecError(f"cannot import {name}: its spec would differ from it in dropout or BatchNorm momentum")
    return Imported(text, expansion, carried.state, error)


def _training_settings(ops: Iterable[Op | None]) -> Counter[tuple[str, float]]:
    """What only training shows, and so no comparison of outputs does."""
    values = ((op.key, getattr(op, "p", 0) or getattr(op, "momentum", 0)) for op in ops if op is not None)
    return Counter((key, float(Fraction(value).limit_denominator(10_000))) for key, value in values if value)


def _shape(input: Input) -> Shape:
    shape = input.shape[1:] if isinstance(input, Tensor) else input
    if not isinstance(shape, Sequence) or not 0 < len(shape) <= 4 or any(type(n) is not int or n < 1 for n in shape):
        raise ArchspecError(
            "an input is an example batch, or one sample's shape without the batch, such as [3, 32, 32]"
        )
    return tuple(shape)
