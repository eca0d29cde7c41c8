"""A model's trace, tidied so that one layer of ours is one step."""

from collections import Counter
from collections.abc import Mapping, Sized
from dataclasses import replace

from torch import nn

from archspec.diagnostics import ArchspecError
from archspec.importers.pytorch.recorder import record
from archspec.importers.trace import Trace, TracedOp, needed_for, readers
from archspec.ops.activations import Dropout, DropPath
from archspec.ops.base import Shape
from archspec.ops.joins import Add, Multiply
from archspec.ops.normalization import Scale
from archspec.ops.pooling import AdaptiveAvgPool, GlobalAvgPool
from archspec.ops.reshaping import Flatten, Pad, Reshape
from archspec.ops.weighted import Conv, Linear


def trace_model(model: nn.Module, inputs: Mapping[str, Shape], training: bool = True) -> Trace:
    """What a model does to inputs of these shapes. With `training`, also its dropout and training-only outputs."""
    evaluated = _pruned(record(model, inputs, training=False))
    if not training:
        return _tidied(evaluated)
    trace = _pruned(record(model, inputs, training=True))
    always = [_work(result.step) for result in evaluated.results]
    results = [replace(result, training_only=_work(result.step) not in always) for result in trace.results]
    random = {step.calls[-1].path for step in evaluated.steps if isinstance(step.op, Dropout)}
    for step in trace.steps:
        if isinstance(step.op, Dropout) and step.calls[-1].path in random:
            step.refusal = "dropout that stays on in eval mode"
    if not any(step.refusal for step in trace.steps):
        _compare_modes(always, [_work(result.step) for result in results])
    return _tidied(replace(trace, results=results))


def _work(result: TracedOp) -> Counter[str]:
    """What tells an output from the others in both modes: what each module does on the way, dropout apart."""
    # A dropout can move the place at which a view becomes a step.
    steps = (step for step in needed_for([result]) if not isinstance(step.op, Dropout | DropPath | Flatten | Reshape))
    return Counter(f"{step} uses {step.op.key if step.op else step.refusal}" for step in steps)


def _compare_modes(evaluated: list[Counter[str]], trained: list[Counter[str]]) -> None:
    """Training may add dropout and further outputs, and nothing else."""
    for work in evaluated:
        if work not in trained:
            nearest = min(trained, key=lambda other: ((work - other) + (other - work)).total())
            extra, mode = (work - nearest, "eval") if work - nearest else (nearest - work, "training")
            raise ArchspecError(f"{min(extra)} only in {mode} mode, which a spec cannot say")


def _pruned(trace: Trace) -> Trace:
    needed = needed_for(result.step for result in trace.results) | set(trace.inputs.values())
    return replace(trace, steps=[step for step in trace.steps if step in needed])


def _tidied(trace: Trace) -> Trace:
    drops_paths = any(isinstance(step.op, DropPath) and step.op.p for step in trace.steps)
    read_by = readers(trace.steps, trace.results)
    stand_ins: dict[TracedOp, TracedOp] = {}
    for step in trace.steps:
        step.inputs = tuple(stand_ins.get(source, source) for source in step.inputs)
        # A drop_path of 0 stays beside others, so that the blocks round them stay alike.
        if (isinstance(step.op, Pad) and step.op.amount == 0) or (isinstance(step.op, DropPath) and not drops_paths):
            stand_ins[step] = step.inputs[0]
        elif isinstance(step.op, Reshape) and (gate := _unflattened(step, read_by)):
            stand_ins[step] = gate
        elif step.fill:
            step.refusal = f"pad with the value {step.fill}"
        elif step.inputs and len(read_by[step.inputs[0]]) == 1 and step.inputs[0].calls == step.calls:
            _absorb(step, step.inputs[0])
        if step in stand_ins:
            read_by[stand_ins[step]] += read_by[step][1:]
    results = [replace(result, step=stand_ins.get(result.step, result.step)) for result in trace.results]
    return _pruned(replace(trace, results=results))


def _absorb(step: TracedOp, first: TracedOp) -> None:
    """Takes in the step before, which nothing else reads, where the two are one op of ours."""
    op, before = step.op, first.op
    if isinstance(op, Add | Multiply) and type(before) is type(op):
        step.inputs = first.inputs + step.inputs[1:]
    elif isinstance(op, Reshape | Flatten) and isinstance(before, Reshape | Flatten):
        step.inputs = first.inputs
    elif isinstance(op, GlobalAvgPool) and isinstance(before, AdaptiveAvgPool):
        if all(size in (1, own) for size, own in zip(first.shape, first.inputs[0].shape, strict=True)):
            step.inputs = first.inputs
    elif isinstance(op, Scale) and isinstance(before, Scale):
        fits = op.by is None and before.shift is None and (op.learn, op.shared) == (before.learn, before.shared)
        if fits:
            step.op = Scale(by=before.by, shift=op.shift, learn=op.learn, shared=op.shared)
            step.inputs, step.tensors = first.inputs, first.tensors | step.tensors


def _unflattened(reshape: TracedOp, read_by: Mapping[TracedOp, Sized]) -> TracedOp | None:
    """Turns `flatten`, linear layers and a `reshape` back, as in many gates, into 1x1 convolutions; gives the last."""
    chain: list[TracedOp] = []
    step = reshape.inputs[0]
    while step.op is not None and len(step.inputs) == len(read_by[step]) == 1 and not isinstance(step.op, Flatten):
        chain.append(step)
        step = step.inputs[0]
    ones = reshape.shape[1:]
    if not isinstance(step.op, Flatten) or set(ones) != {1} or step.inputs[0].shape[1:] != ones:
        return None
    if not chain or any(len(link.shape) > 1 or isinstance(link.op, Reshape) for link in chain):
        return None
    chain[-1].inputs = step.inputs
    for link in chain:
        link.shape += ones
        if isinstance(link.op, Linear):
            link.op = Conv(out=link.op.out, kernel=1, bias=link.op.bias)
    return chain[0]
