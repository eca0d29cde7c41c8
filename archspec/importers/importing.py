"""Imports a PyTorch model: traces it, refuses what the language cannot say, writes the spec and checks it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError, SpecError
from archspec.files import replacing
from archspec.importers.pytorch.checking import Check
from archspec.importers.pytorch.inputs import Inputs, input_shapes
from archspec.importers.pytorch.pairing import pair
from archspec.importers.pytorch.tracing import trace_model
from archspec.importers.recovery.recovery import spec_text
from archspec.importers.transfer import carried_by
from archspec.language.expand import Expansion, load_text
from archspec.ops.base import Op, Shape
from archspec.weights import save_weights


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


def import_module(model: nn.Module, input: Inputs, name: str = "", origin: str = "") -> Imported:
    """A checked spec of a model, which is left as it was."""
    if not isinstance(model, nn.Module):
        raise ArchspecError(f"only a torch.nn.Module can be imported, not {type(model).__name__}")
    model = _unwrapped(model)
    name = name or type(model).__name__
    try:
        return _import(model, input_shapes(model, input), name, origin or type(model).__name__)
    except ArchspecError as failure:
        # A position would point into a text that the user has never seen.
        reason = failure.diagnostics[0].message if isinstance(failure, SpecError) else failure
        raise ArchspecError(f"cannot import {name}: {reason}") from failure.__cause__


def _unwrapped(model: Any) -> nn.Module:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    inner: nn.Module = getattr(model, "_orig_mod", model)  # From torch.compile.
    return inner if inner is model else _unwrapped(inner)


def _import(model: nn.Module, inputs: Mapping[str, Shape], name: str, origin: str) -> Imported:
    for key, tensor in (*model.named_parameters(), *model.named_buffers()):
        if isinstance(tensor, nn.parameter.UninitializedParameter | nn.parameter.UninitializedBuffer):
            raise ArchspecError(f"`{key}` is lazy and has no shape yet; run the model once first")
    trace = trace_model(model, inputs)
    if refused := [step for step in trace.steps if step.refusal]:
        others = len({step.refusal for step in refused}) - 1
        more = f" (nor {others} more of its operations)" if others else ""
        raise ArchspecError(f"{refused[0]} uses {refused[0].refusal}, which a spec cannot say{more}")
    text = spec_text(trace, name, f"Imported from {origin}.")
    expansion = load_text(text)
    graph = expansion.graph
    check = Check(model, trace, graph, pair(graph, trace))
    carried = carried_by(check)
    if check.pairing.complete and carried.dropped:
        reason = f"no output depends on the weights of `{carried.dropped[0]}`, so a spec would drop them"
        raise ArchspecError(f"{reason}; remove them from the model first")
    try:
        error = check.with_random_weights()
    except ArchspecError as failure:
        raise ArchspecError(f"its spec fails the check: {failure}") from None
    ours, theirs = sum(map(graph.parameters, graph.nodes)), sum(each.numel() for each in model.parameters())
    if ours != theirs:
        raise ArchspecError(
            f"it has {theirs:,} parameters and its spec {ours:,}, since layers share only a part of their weights"
        )
    if _training_settings(node.op for node in graph.nodes) != _training_settings(step.op for step in trace.steps):
        raise ArchspecError("its spec would differ from it in dropout or BatchNorm momentum")
    return Imported(text, expansion, carried.state, error)


def _training_settings(ops: Iterable[Op | None]) -> Counter[tuple[str, float]]:
    """What only training shows, and so no comparison of outputs does."""
    values = ((op.key, getattr(op, "p", 0) or getattr(op, "momentum", 0)) for op in ops if op is not None)
    return Counter((key, float(Fraction(value).limit_denominator(10_000))) for key, value in values if value)
