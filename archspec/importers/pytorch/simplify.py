"""Tidies a trace, so that one layer of ours is one step."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace

from archspec.importers.pytorch.builder import LIKE
from archspec.importers.pytorch.fuse_formulas import fuse_formulas
from archspec.importers.trace import ModuleCall, Trace, TracedOp, needed_for, readers
from archspec.ops.activations import DropPath
from archspec.ops.formula import Formula
from archspec.ops.joins import Add, Join, Multiply
from archspec.ops.normalization import Scale
from archspec.ops.rearranging import Rearrange
from archspec.ops.reshaping import Crop, Flatten, Pad, Reshape, Upsample
from archspec.ops.weighted import Conv, Linear


def tidied(trace: Trace) -> Trace:
    trace = _pruned(_merged(_with_crops(_pruned(trace))))
    fuse_formulas(trace)
    trace = _pruned(trace)
    _lend_sizes(trace.steps)
    return trace


def _pruned(trace: Trace) -> Trace:
    needed = needed_for(result.step for result in trace.results) | set(trace.inputs.values())
    return replace(trace, steps=[step for step in trace.steps if step in needed])


def _with_crops(trace: Trace) -> Trace:
    """A U-Net pads a map by what a pool has dropped from its skip. That is one more of everything, cut to that size."""
    read_by = readers(trace.steps, trace.results)
    pads = [
        step
        for step in trace.steps
        if isinstance(step.op, Pad) and step.op.mode == "constant" and not step.fill
        if set(step.op.margins(step.shape)) <= {(0, 0), (0, 1)}
        if all(
            0 <= after - size <= 1 for size, after in zip(step.inputs[0].second_shape, step.second_shape, strict=True)
        )
        if all(isinstance(getattr(reader, "op", None), Join) for reader in read_by[step])
    ]
    if not any(step.refusal for step in pads):
        return trace
    steps = list(trace.steps)
    for step in pads:
        source = step.inputs[0]
        first, second = ((shape[0], *(size + 1 for size in shape[1:])) for shape in (source.shape, source.second_shape))
        larger = replace(step, op=Pad(amount=((0, 1),) * len(first[1:])), shape=first, second_shape=second, refusal="")
        step.op, step.inputs, step.refusal = Crop(like=LIKE, keep="first"), (larger,), ""
        steps.insert(steps.index(step), larger)
    return replace(trace, steps=steps)


def _merged(trace: Trace) -> Trace:
    drops_paths = any(isinstance(step.op, DropPath) and step.op.p for step in trace.steps)
    read_by = readers(trace.steps, trace.results)
    stand_ins: dict[TracedOp, TracedOp] = {}
    for step in trace.steps:
        step.inputs = tuple(stand_ins.get(source, source) for source in step.inputs)
        idle_pad = isinstance(step.op, Pad) and step.op.amount == 0 and not step.refusal
        # A drop_path of 0 stays beside others, so that the blocks round them stay alike.
        if idle_pad or (isinstance(step.op, DropPath) and not drops_paths):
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
    return replace(trace, results=results)


def _absorb(step: TracedOp, first: TracedOp) -> None:
    """Takes in the step before, which nothing else reads, where the two are one op of ours."""
    op, before = step.op, first.op
    if isinstance(op, Add | Multiply) and type(before) is type(op):
        step.inputs = first.inputs + step.inputs[1:]
    elif isinstance(op, Reshape | Flatten) and isinstance(before, Reshape | Flatten):
        step.inputs = first.inputs
    elif isinstance(op, Scale) and op.by is None:
        if (
            isinstance(before, Scale)
            and before.shift is None
            and (op.learn, op.shared) == (before.learn, before.shared)
        ):
            step.op = Scale(by=before.by, shift=op.shift, learn=op.learn, shared=op.shared)
        elif isinstance(before, Conv | Linear) and not before.bias and op.learn and not op.shared:
            step.op = before.model_copy(update={"bias": True})
        else:
            return
        step.inputs, step.tensors = first.inputs, first.tensors | step.tensors


def _unflattened(reshape: TracedOp, read_by: Mapping[TracedOp, Sized]) -> TracedOp | None:
    """Turns `flatten`, linear layers and a `reshape` back, as in many gates, into 1x1 convolutions; gives the last."""
    chain: list[TracedOp] = []
    step = reshape.inputs[0]
    while (
        step.op is not None
        and len(step.inputs) == len(read_by[step]) == 1
        and not isinstance(step.op, Flatten | Formula)
    ):
        chain.append(step)
        step = step.inputs[0]
    ones = reshape.shape[1:]
    if not isinstance(step.op, Flatten) or set(ones) != {1} or step.inputs[0].shape[1:] != ones:
        return None
    if not chain or any(len(link.shape) > 1 or isinstance(link.op, Reshape | Rearrange) for link in chain):
        return None
    chain[-1].inputs = step.inputs
    for link in chain:
        link.shape += ones
        link.second_shape += ones
        if isinstance(link.op, Linear):
            link.op = Conv(out=link.op.out, kernel=1, bias=link.op.bias)
    return chain[0]


def _lend_sizes(steps: Sequence[TracedOp]) -> None:
    """Gives each op with a `like` the tensor for it: one that has the right size in both runs, and is near at hand."""
    read_by = readers(steps, [])
    order = {step: place for place, step in enumerate(steps)}
    for place, step in enumerate(steps):
        if step.op is not None and step.op.size_inputs:
            axes = [step.op.dim] if isinstance(step.op, Crop) and step.op.dim else range(1, len(step.shape))
            fitting = (other for other in steps[:place] if _sizes(other, axes) == _sizes(step, axes))
            ranks = {other: _nearness(step, other, read_by[other], order) for other in fitting}  # type: ignore[arg-type]
            best = max(ranks, key=ranks.__getitem__, default=None)
            plain = _without_like(step) if best is None or not ranks[best][0] else None
            if plain is not None:
                step.op = plain
            elif best is None:
                step.refusal = f"{step.op.key} to a size that it works out from the input's"
            else:
                step.inputs += (best,)
                read_by[best].append(step)


def _sizes(step: TracedOp, axes: Iterable[int]) -> object:
    return len(step.shape), [(step.shape[axis:][:1], step.second_shape[axis:][:1]) for axis in axes]


def _nearness(step: TracedOp, other: TracedOp, read_by: list[TracedOp], order: Mapping[TracedOp, int]) -> list[int]:
    """Best is one that no module must give out just for this, then one of the same module, then one still in use."""
    own = _shared(step.calls, other.calls)
    exposed = any(_shared(reader.calls, other.calls) <= own for reader in read_by) or len(other.calls) == own
    depth = max([own, *(_shared(step.calls, reader.calls) for reader in read_by)])
    whole = len(read_by) != 1 or read_by[0].op is None or read_by[0].op.kind not in ("normalization", "activation")
    return [exposed, whole, depth * exposed, any(order[reader] > order[step] for reader in read_by), -order[other]]


def _shared(first: Sequence[ModuleCall], second: Sequence[ModuleCall]) -> int:
    return sum(one is other for one, other in zip(first, second, strict=False))


def _without_like(step: TracedOp) -> Upsample | None:
    """A resize by a whole factor, or to a size that is the same in both runs."""
    if not isinstance(step.op, Upsample):
        return None
    source = step.inputs[0]
    pairs = zip(step.shape[1:] + step.second_shape[1:], source.shape[1:] + source.second_shape[1:], strict=True)
    factor, *others = {after / before for after, before in pairs}
    if not others and max(factor, 1 / factor).is_integer():
        return step.op.model_copy(update={"like": None, "scale": factor})
    return (
        step.op.model_copy(update={"like": None, "size": step.shape[1:]}) if step.shape == step.second_shape else None
    )
