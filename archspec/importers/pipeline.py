"""Imports a PyTorch model: traces it, refuses what the language cannot say, writes the spec and checks it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, SpecError
from archspec.files import check_replaceable, replacing
from archspec.graph.graph import Graph
from archspec.graph.sizes import SizeRefused, resized
from archspec.importers.pytorch.check import Check
from archspec.importers.pytorch.inputs import Inputs, input_shapes
from archspec.importers.pytorch.known_modules import is_frozen_norm
from archspec.importers.pytorch.match_layers import pair
from archspec.importers.pytorch.tracer import trace_model
from archspec.importers.recovery import spec_text
from archspec.importers.trace import ModuleCall, Trace, TracedOp
from archspec.importers.transfer import carried_by, listed
from archspec.language.expand import Expansion, load_text
from archspec.ops.base import Op, Shape, show_shape
from archspec.ops.rearranging import Rearrange
from archspec.tasks.record import TaskRecord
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
        return checked_spec(model, input_shapes(model, input), name, origin or type(model).__name__)
    except ArchspecError as failure:
        # A position would point into a text that the user has never seen.
        reason = failure.diagnostics[0].message if isinstance(failure, SpecError) else failure
        raise ArchspecError(f"cannot import {name}: {reason}") from failure.__cause__


def _unwrapped(model: Any) -> nn.Module:
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    inner: nn.Module = getattr(model, "_orig_mod", model)  # From torch.compile.
    return inner if inner is model else _unwrapped(inner)


def complete_trace(model: nn.Module, inputs: Mapping[str, Shape]) -> Trace:
    """A trace of which the language can say every step."""
    for key, tensor in (*model.named_parameters(), *model.named_buffers()):
        if isinstance(tensor, nn.parameter.UninitializedParameter | nn.parameter.UninitializedBuffer):
            raise ArchspecError(f"`{key}` is lazy and has no shape yet; run the model once first")
    trace = trace_model(model, inputs, any_size=True)
    if refused := trace.refused:
        others = len({step.refusal for step in refused}) - 1
        more = f" (nor {others} more of its operations)" if others else ""
        raise ArchspecError(f"{refused[0]} uses {refused[0].refusal}, which a spec cannot say{more}")
    return trace


def checked_spec(
    model: nn.Module, inputs: Mapping[str, Shape], name: str, origin: str, one_size: bool = False
) -> Imported:
    """As `import_module`, with errors that give only the reason. With `one_size`, the spec refuses any other."""
    trace = complete_trace(model, inputs)
    trace = replace(_at_one_size(trace), second_inputs=()) if one_size else trace
    text, expansion, check = _written(model, trace, name, origin)
    try:
        error = check.with_random_weights()
    except ArchspecError as failure:
        raise ArchspecError(f"its spec fails the check: {failure}") from None
    notes = _unused(check)
    if _training_settings(node.op for node in check.graph.nodes) != _training_settings(each.op for each in trace.steps):
        raise ArchspecError("its spec would differ from it in dropout or BatchNorm momentum")
    agree = check.at_another_size()
    if agree is False and _agrees_in_proportion(check):
        agree = True
        notes.append("the model is written for inputs of the given proportions; on others the spec can differ from it")
    if agree is False:
        text, expansion, check = _written(model, _at_one_size(trace), name, origin)
    notes += [
        *_renamed_outputs(trace, expansion.graph),
        *_frozen_weights(model),
        *_refused_sizes(trace, expansion.graph, agree),
    ]
    return Imported(text, expansion, carried_by(check).state, error, tuple(notes))


def _agrees_in_proportion(check: Check) -> bool:
    """As with `avg_pool2d(x, x.size(3))`, which fails on a wide map and leaves out the last rows of a tall one."""
    doubled = tuple((node.shape[0], *(2 * size for size in node.shape[1:])) for node in check.graph.inputs)
    if check.trace.frozen or check.trace.second_inputs != doubled or all(len(shape) < 3 for shape in doubled):
        return False
    with suppress(SizeRefused):
        return bool(check.agrees_at([resized(check.graph, doubled)]))
    return False


def _refused_sizes(trace: Trace, graph: Graph, agree: bool | None) -> Iterator[str]:
    """A note, if the model takes sizes that the spec does not. `agree` is the check's verdict at another size."""
    if agree is not False:
        with suppress(SizeRefused):
            resized(graph, trace.second_inputs or [node.shape for node in graph.inputs])
            return
    shapes = " and ".join(map(show_shape, trace.second_inputs if agree else (node.shape for node in graph.inputs)))
    fact = f"refuses some sizes that the model takes, such as {shapes}" if agree else f"takes only {shapes}"
    reason = trace.frozen or "what it does depends on the size"
    yield f"the spec {fact}{', though the model takes other sizes' * (not agree)}: {reason}"


def _renamed_outputs(trace: Trace, graph: Graph) -> Iterator[str]:
    own = [result.name for result in trace.results if not result.training_only]
    ours = [output.name for output in graph.outputs if not output.training_only]
    if own[1:] and (lost := [name for name in own if name and name not in ours]):
        yield f"the spec gives the model's {listed(lost)} as {listed(sorted(set(ours) - set(own)))}"
    if any(result.squeezed for result in trace.results):
        yield "where the model gives one number for each sample, the spec gives one channel: [batch, 1], not [batch]"


def _frozen_weights(model: nn.Module) -> Iterator[str]:
    frozen = [key for key, each in model.named_parameters() if not each.requires_grad]
    frozen *= len(frozen) < len(list(model.parameters()))  # All of them are frozen only for inference.
    if frozen := frozen + [path for path, module in model.named_modules() if is_frozen_norm(module)]:
        yield f"the model has frozen {listed(frozen)}, which the spec trains like the rest"


def _written(model: nn.Module, trace: Trace, name: str, origin: str) -> tuple[str, Expansion, Check]:
    text = spec_text(trace, name, f"Imported from {origin}.")
    expansion = load_text(text)
    return text, expansion, Check(model, trace, expansion.graph, pair(expansion.graph, trace))


def _unused(check: Check) -> list[str]:
    """Notes on the weights that the spec leaves out. Raises if it would have some twice."""
    used: Counter[Tensor] = Counter()
    for _, tensor, shape in check.tensors():
        used[tensor.source] += math.prod(shape)
    if twice := [key for key, each in check.model.named_parameters() if used[each] > each.numel()]:
        raise ArchspecError(f"layers that differ share `{twice[0]}`, and a spec can share only whole layers")
    left = [f"`{path}`" for path in carried_by(check).dropped]
    left += [f"a part of `{key}`" for key, each in check.model.named_parameters() if 0 < used[each] < each.numel()]
    return [f"left out, since no output depends on them: {', '.join(left)}"] if left else []


def _at_one_size(trace: Trace) -> Trace:
    """With a layer after each input that refuses any other size."""
    guards = {}
    for name, step in trace.inputs.items():
        sizes = dict(zip("dhw"[4 - len(step.shape) :], step.shape[1:], strict=True))
        axes, calls = " ".join(["c", *sizes]), (*step.calls, ModuleCall(f"{name}_size", "Size"))
        op = Rearrange.model_validate({"pattern": f"{axes} -> {axes}", "sizes": sizes})
        guards[step] = TracedOp(op, (step,), step.shape, calls)
    later = trace.steps[len(guards) :]
    for step in later:
        step.inputs = tuple(guards.get(source, source) for source in step.inputs)
    return replace(trace, steps=[*guards, *guards.values(), *later])


def _training_settings(ops: Iterable[Op | None]) -> Counter[tuple[str, float]]:
    """What only training shows, and so no comparison of outputs does."""
    values = ((op.key, getattr(op, name, 0)) for op in ops if op is not None for name in ("p", "dropout", "momentum"))
    return Counter((key, float(Fraction(value).limit_denominator(10_000))) for key, value in values if value)
