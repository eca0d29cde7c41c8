"""Imports a PyTorch model: traces it, refuses what the language cannot say, writes the spec and checks it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, SpecError
from archspec.files import check_replaceable, replacing
from archspec.graph.sizes import SizeRefused, resized
from archspec.importers import notes
from archspec.importers.pytorch.check import Check
from archspec.importers.pytorch.inputs import Inputs, input_shapes
from archspec.importers.pytorch.match_layers import match_layers
from archspec.importers.pytorch.reparametrization import present_weights
from archspec.importers.pytorch.tracer import trace_model
from archspec.importers.recovery import spec_text
from archspec.importers.trace import ModuleCall, Trace, TracedOp
from archspec.language.expand import Expansion, load_text
from archspec.ops.base import Op, Shape
from archspec.ops.rearranging import Rearrange
from archspec.tasks.record import TaskRecord
from archspec.verification import larger_shapes
from archspec.weights import save_weights


@dataclass(frozen=True)
class Imported:
    text: str
    expansion: Expansion
    state: dict[str, Tensor]  # The model's tensors under the spec's `state_dict` keys.
    error: float | None  # The largest relative difference of an output on random weights, if the source can be run.
    notes: tuple[str, ...] = ()  # What the spec leaves out, or does not follow.
    preprocessing: Preprocessing | None = None  # For the weights, where their source says.
    classes: Sequence[str] | None = None
    task: TaskRecord | None = None

    def save(
        self,
        spec: Path | None,
        weights: Path | None = None,
        preprocessing: Preprocessing | None = None,
        classes: Sequence[str] | None = None,
        force: bool = False,
    ) -> None:
        """Writes the spec, the model's weights, or both. If one cannot be written, the other is not either."""
        if spec and weights and spec.resolve() == weights.resolve():
            raise ArchspecError(f"the spec and the weights cannot both be written to {spec}")
        if spec and spec.suffix.lower() in (".onnx", ".py", ".pt", ".pt2", ".pth", ".safetensors"):
            raise ArchspecError(f"a spec is YAML, so name it {spec.stem}.yaml; `compile` makes other formats of it")
        with ExitStack() as files:
            if spec is not None:
                if not force and spec.is_file() and spec.read_bytes() != self.text.encode():
                    check_replaceable(spec)
                files.enter_context(replacing(spec, force, receipt=False)).write_bytes(self.text.encode())
            if weights is not None:
                preprocessing, classes = preprocessing or self.preprocessing, classes or self.classes
                save_weights(weights, self.state, self.expansion, preprocessing, classes, self.task, force)


def import_module(model: nn.Module, input: Inputs, name: str = "", origin: str = "") -> Imported:
    """A checked spec of a model, which is left as it was."""
    if not isinstance(model, nn.Module):
        raise ArchspecError(f"only a torch.nn.Module can be imported, not {type(model).__name__}")
    model = _unwrapped(model)
    name = name or type(model).__name__
    try:
        _refuse_lazy(model)
        with present_weights(model) as computed:
            imported = checked_spec(model, input_shapes(model, input), name, origin or type(model).__name__)
        return replace(imported, notes=(*notes.reparametrized(computed), *imported.notes))
    except ArchspecError as failure:
        # A position would point into a text that the user has never seen.
        reason = failure.diagnostics[0].message if isinstance(failure, SpecError) else failure
        raise ArchspecError(f"cannot import {name}: {reason}") from failure.__cause__


def _unwrapped(model: Any) -> nn.Module:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    inner: nn.Module = getattr(model, "_orig_mod", model)  # From torch.compile.
    return inner if inner is model else _unwrapped(inner)


def _refuse_lazy(model: nn.Module) -> None:
    for key, tensor in (*model.named_parameters(), *model.named_buffers()):
        if isinstance(tensor, nn.parameter.UninitializedParameter | nn.parameter.UninitializedBuffer):
            raise ArchspecError(f"`{key}` is lazy and has no shape yet; run the model once first")


def complete_trace(model: nn.Module, inputs: Mapping[str, Shape]) -> Trace:
    """A trace of which the language can say every step."""
    trace = trace_model(model, inputs, any_size=True)
    if refused := trace.refused:
        others = len({step.refusal for step in refused}) - 1
        more = f" (nor {others} more of its operations)" if others else ""
        raise ArchspecError(f"{refused[0]} uses {refused[0].refusal}, which a spec cannot express{more}")
    return trace


def checked_spec(
    model: nn.Module, inputs: Mapping[str, Shape], name: str, origin: str, one_size: bool = False
) -> Imported:
    """As `import_module`, with errors that give only the reason. With `one_size`, the spec refuses any other."""
    trace = complete_trace(model, inputs)
    if one_size:
        trace = replace(_at_one_size(trace), second_inputs=())
    text, expansion, check = _written(model, trace, name, origin)
    error = _checked(check)
    found = [*notes.unused_weights(check), *trace.notes, *notes.fixed_tables(trace)]
    found += [*notes.renamed_outputs(trace, check.graph), *notes.frozen_weights(model)]
    agrees = check.at_another_size()
    if agrees is False and _agrees_in_proportion(check):
        agrees = True
        found.append("the model is written for inputs of the given proportions; on others the spec can differ from it")
    if agrees is False:
        text, expansion, check = _written(model, _at_one_size(trace), name, origin)
        found += notes.one_size_only(trace, check.graph)
    else:
        found += notes.refused_sizes(trace, check.graph, takes_others=bool(agrees))
    return Imported(text, expansion, check.state(), error, tuple(found))


def _written(model: nn.Module, trace: Trace, name: str, origin: str) -> tuple[str, Expansion, Check]:
    text = spec_text(trace, name, f"Imported from {origin}.")
    expansion = load_text(text)
    return text, expansion, Check(model, trace, expansion.graph, match_layers(expansion.graph, trace))


def _checked(check: Check) -> float:
    """Compares the outputs, and what no output shows. Gives the largest relative difference."""
    try:
        error = check.with_random_weights()
    except ArchspecError as failure:
        raise ArchspecError(f"its spec fails the check: {failure}") from None
    used = notes.values_used(check)
    for key, parameter in check.model.named_parameters():
        if used[parameter] > parameter.numel():
            raise ArchspecError(f"layers that differ share `{key}`, and a spec can share only whole layers")
    ours = _training_settings(node.op for node in check.graph.nodes)
    if ours != _training_settings(step.op for step in check.trace.steps):
        raise ArchspecError("its spec would differ from it in dropout or BatchNorm momentum")
    return error


def _agrees_in_proportion(check: Check) -> bool:
    """As with `avg_pool2d(x, x.size(3))`, which fails on a wide map and leaves out the last rows of a tall one."""
    shapes = [node.shape for node in check.graph.inputs]
    if check.trace.frozen or all(len(shape) < 3 for shape in shapes):
        return False
    in_proportion = larger_shapes(shapes)[-1]
    with suppress(SizeRefused):
        return check.trace.second_inputs == in_proportion and bool(check.agrees_at(resized(check.graph, in_proportion)))
    return False


def _at_one_size(trace: Trace) -> Trace:
    """With a layer after each input that refuses any other size."""
    guards = {step: _size_guard(name, step) for name, step in trace.inputs.items()}
    later = trace.steps[len(guards) :]
    for step in later:
        step.inputs = tuple(guards.get(source, source) for source in step.inputs)
    return replace(trace, steps=[*guards, *guards.values(), *later])


def _size_guard(name: str, input: TracedOp) -> TracedOp:
    """`rearrange: {pattern: c h w -> c h w, sizes: {h: 32, w: 32}}`. A flat input, as of ids, has only a length."""
    sizes = dict(zip("dhw"[4 - len(input.shape) :], input.shape[1:], strict=True))
    axes = " ".join(["c", *sizes])
    op = Rearrange.model_validate({"pattern": f"{axes} -> {axes}", "sizes": sizes or {"c": input.shape[0]}})
    return TracedOp(op, (input,), input.shape, (*input.calls, ModuleCall(f"{name}_size", "Size")))


def _training_settings(ops: Iterable[Op | None]) -> Counter[tuple[str, float]]:
    """What only training shows, and so no comparison of outputs does."""
    values = ((op.key, getattr(op, name, 0)) for op in ops if op is not None for name in ("p", "dropout", "momentum"))
    return Counter((key, float(Fraction(value).limit_denominator(10_000))) for key, value in values if value)
