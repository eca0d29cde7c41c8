"""A model's trace: recorded in both modes and at a second size, translated and tidied."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.importers.pytorch.aten_graph import BATCH, COPIES, RESHAPES, Recording, TorchCall, Value, leading_to
from archspec.importers.pytorch.recorder import record
from archspec.importers.pytorch.simplify import tidied
from archspec.importers.pytorch.translation import alike, translate
from archspec.importers.trace import Trace
from archspec.ops.base import Shape


def trace_model(model: nn.Module, inputs: Mapping[str, Shape], training: bool = True, any_size: bool = False) -> Trace:
    """What a model does to inputs of these shapes.

    With `training`, also its dropout and training-only outputs. With `any_size`, which sizes follow the input's.
    """
    evaluated = record(model, inputs, training=False)
    recording = record(model, inputs, training=True) if training else evaluated
    trace = tidied(translate(recording))
    always = [_work(value) for _, value in evaluated.results]
    trained = [_work(value) for _, value in recording.results]
    if training and not trace.refused:
        _compare_modes(evaluated, always, trained)
    for shapes in _larger(inputs) if any_size and not trace.refused else ():
        try:
            second = record(model, shapes, training)
        except ArchspecError:
            continue
        if any(value.shape[:1] != (BATCH,) for _, value in second.results):  # As after `view(-1, 400)`.
            continue
        trace = replace(trace, second_inputs=trace.second_inputs or tuple(shapes.values()))
        general = tidied(translate(recording, second)) if alike(recording, second) else None
        if general and not general.refused:
            trace = replace(general, second_inputs=trace.second_inputs, frozen=trace.frozen)
            break
        reason = f"{general.refused[0]} uses {general.refused[0].refusal}" if general else "it takes other steps there"
        trace = replace(trace, frozen=trace.frozen or reason)
    results = [
        replace(each, training_only=work not in always) for each, work in zip(trace.results, trained, strict=True)
    ]
    return replace(trace, results=results)


def _larger(inputs: Mapping[str, Shape]) -> Iterator[dict[str, Shape]]:
    """Odd sizes tell a tensor's size from twice another's. Many models need multiples, and some a square."""
    if any(shape[1:] for shape in inputs.values()):
        for factors, extras in (((2, 3, 4), (1, -1, 1)), ((2, 3, 4), (0, 0, 0)), ((2, 2, 2), (0, 0, 0))):
            yield {
                name: (
                    shape[0],
                    *(size * times + more for size, times, more in zip(shape[1:], factors, extras, strict=False)),
                )
                for name, shape in inputs.items()
            }


def _drops(call: TorchCall) -> bool:
    return call.name.startswith("dropout") and bool(call.argument(1, "p", 0.5) and call.argument(2, "training", True))


def _work(result: Value) -> Counter[str]:
    """What tells an output from the others in both modes: what each module does on the way, dropout apart."""
    calls = (call for call in leading_to([result]) if call.outputs[0].from_input and not call.name.startswith("drop"))
    return Counter(f"{call.calls[-1]} uses {call.name}" for call in calls if call.name not in COPIES | RESHAPES)


def _compare_modes(recording: Recording, evaluated: list[Counter[str]], trained: list[Counter[str]]) -> None:
    """Training may add dropout and further outputs, and nothing else."""
    for call in filter(_drops, recording.calls):
        raise ArchspecError(f"{call.calls[-1]} uses dropout that stays on in eval mode, which a spec cannot say")
    for work in evaluated:
        if work not in trained:
            nearest = min(trained, key=lambda other: ((work - other) + (other - work)).total())
            extra, mode = (work - nearest, "eval") if work - nearest else (nearest - work, "training")
            raise ArchspecError(f"{min(extra)} only in {mode} mode, which a spec cannot say")
