"""A model's trace: recorded in both modes and at a second size, translated and simplified."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.importers.pytorch.aten_graph import (
    BATCH,
    COPIES,
    DROPOUTS,
    RESHAPES,
    AtenCall,
    Recording,
    Value,
    leading_to,
)
from archspec.importers.pytorch.drop_path import KNOWN_DROP_PATH
from archspec.importers.pytorch.recorder import record
from archspec.importers.pytorch.simplify import simplified
from archspec.importers.pytorch.translation import alike, translate
from archspec.importers.trace import Trace
from archspec.ops.base import Shape
from archspec.ops.embedding import Embedding
from archspec.verification import larger_shapes

_DROPS = {*DROPOUTS, KNOWN_DROP_PATH}

Work = Counter[str]  # What tells an output from the others in both modes: what each module does on the way to it.


def trace_model(model: nn.Module, inputs: Mapping[str, Shape], training: bool = True, any_size: bool = False) -> Trace:
    """What a model does to inputs of these shapes.

    With `training`, also its dropout and training-only outputs. With `any_size`, which sizes follow the input's.
    """
    evaluated = record(model, inputs, training=False)
    recording = record(model, inputs, training=True) if training else evaluated
    trace = simplified(translate(recording))
    if training and not trace.refused:
        _compare_modes(evaluated, recording)
    if any_size and not trace.refused:
        trace = _at_any_size(model, trace, recording, training)
    always = [_work(value) for _, value in evaluated.results]
    results = [
        replace(result, training_only=_work(value) not in always)
        for result, (_, value) in zip(trace.results, recording.results, strict=True)
    ]
    return replace(trace, results=results, notes=_notes(recording))


def _at_any_size(model: nn.Module, trace: Trace, recording: Recording, training: bool) -> Trace:
    """The trace from two sizes, if the model takes a second one at which it does the same."""
    id_inputs = {step.inputs[0] for step in trace.steps if isinstance(step.op, Embedding)}
    is_sequence = [step in id_inputs and len(step.shape) == 1 for step in trace.inputs.values()]
    for shapes in larger_shapes([step.shape for step in trace.inputs.values()], is_sequence):
        try:
            second = record(model, dict(zip(trace.inputs, shapes, strict=True)), training)
        except ArchspecError:
            continue
        if any(value.shape[:1] != (BATCH,) for _, value in second.results):  # As after `view(-1, 400)`.
            continue
        trace = replace(trace, second_inputs=trace.second_inputs or shapes)
        reason = "it takes other steps there"
        if alike(recording, second):
            general = simplified(translate(recording, second))
            if not general.refused:
                return replace(general, second_inputs=trace.second_inputs, frozen=trace.frozen)
            reason = f"{general.refused[0]} uses {general.refused[0].refusal}"
        trace = replace(trace, frozen=trace.frozen or reason)
    return trace


def _notes(recording: Recording) -> tuple[str, ...]:
    places = [call.calls[-1] for call in recording.calls if call.name in DROPOUTS and not call.from_input]
    if not places:
        return ()
    others = f" and {len(places) - 1} more" if len(places) > 1 else ""
    return (f"left out, since it acts on weights and not on samples: the dropout in {places[0]}{others}",)


def _is_work(call: AtenCall) -> bool:
    return call.from_input and call.name not in _DROPS | COPIES | RESHAPES


def _described(call: AtenCall) -> str:
    return f"{call.calls[-1]} uses {call.title}"


def _work(result: Value) -> Work:
    return Counter(_described(call) for call in leading_to([result]) if _is_work(call))


def _compare_modes(evaluated: Recording, trained: Recording) -> None:
    """Training may add dropout and further outputs, and nothing else."""
    for call in evaluated.calls:
        if call.name in _DROPS:
            raise ArchspecError(
                f"{call.calls[-1]} uses dropout that stays on in eval mode, which a spec cannot express"
            )
    training_works = [_work(value) for _, value in trained.results]
    for work in (_work(value) for _, value in evaluated.results):
        if work in training_works:
            continue
        nearest = min(training_works, key=lambda other: ((work - other) + (other - work)).total())
        # One output of eval mode may join several of training mode, as when a detector decodes its boxes.
        if extra := work - Counter(map(_described, trained.calls)) or work - nearest:
            raise _mode_error(evaluated, extra, "eval")
        raise _mode_error(trained, nearest - work, "training")


def _mode_error(recording: Recording, extra: Work, mode: str) -> ArchspecError:
    first = next(text for text in map(_described, recording.calls) if text in extra)
    return ArchspecError(f"{first} only in {mode} mode, which a spec cannot express")
