"""Passes that simplify a trace, so that one layer of ours is one step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from archspec.importers.pytorch.builder import LIKE
from archspec.importers.pytorch.fuse_formulas import fuse_formulas
from archspec.importers.trace import ModuleCall, Trace, TracedOp, TracedOutput, needed_for, readers
from archspec.ops.activations import DropPath
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Apply, Constant, Name
from archspec.ops.joins import Add, Concat, Join, Multiply
from archspec.ops.normalization import Scale
from archspec.ops.rearranging import Rearrange
from archspec.ops.reshaping import Crop, Flatten, Pad, Reshape, Slice, Upsample
from archspec.ops.spectrogram import Spectrogram
from archspec.ops.weighted import Conv, Linear

Readers = Mapping[TracedOp, Sequence[TracedOp | TracedOutput]]


def simplified(trace: Trace) -> Trace:
    trace = _pruned(_pads_as_crops(_pruned(trace)))
    trace = _pruned(_with_stand_ins(trace))
    _merge_neighbours(trace)
    trace = _pruned(trace)
    fuse_formulas(trace)
    trace = _pruned(trace)
    _lend_sizes(trace.steps)
    return trace


def _pruned(trace: Trace) -> Trace:
    """Drops the steps that lead to no result."""
    needed = needed_for(result.step for result in trace.results) | set(trace.inputs.values())
    return replace(trace, steps=[step for step in trace.steps if step in needed])


def _pads_as_crops(trace: Trace) -> Trace:
    """A U-Net pads a map by 0 or 1 to the size of its skip. A spec pads by 1, and crops to that size.

    `pad(x, [0, skip_width - x_width])` becomes `pad: [[0, 1]]` and `crop: {like: skip, keep: first}`.
    """
    read_by = readers(trace.steps, trace.results)
    pads = [step for step in trace.steps if _pads_for_a_join(step, read_by)]
    if not any(step.refusal for step in pads):  # None has an amount that follows the size.
        return trace
    steps = list(trace.steps)
    for step in pads:
        source = step.inputs[0]
        first, second = ((shape[0], *(size + 1 for size in shape[1:])) for shape in (source.shape, source.second_shape))
        larger = replace(step, op=Pad(amount=((0, 1),) * len(first[1:])), shape=first, second_shape=second, refusal="")
        step.op, step.inputs, step.refusal = Crop(like=LIKE, keep="first"), (larger,), ""
        steps.insert(steps.index(step), larger)
    return replace(trace, steps=steps)


def _pads_for_a_join(step: TracedOp, read_by: Readers) -> bool:
    if not isinstance(step.op, Pad) or step.op.mode != "constant" or step.fill:
        return False
    second_growth = {after - size for size, after in zip(step.inputs[0].second_shape, step.second_shape, strict=True)}
    is_slight = set(step.op.margins(step.shape)) <= {(0, 0), (0, 1)} and second_growth <= {0, 1}
    return is_slight and all(isinstance(each, TracedOp) and isinstance(each.op, Join) for each in read_by[step])


def _with_stand_ins(trace: Trace) -> Trace:
    """Replaces each step that an earlier one can stand for."""
    # A drop_path of 0 stays beside others, so that the blocks round them stay alike.
    drops_paths = any(isinstance(step.op, DropPath) and step.op.p for step in trace.steps)
    read_by = readers(trace.steps, trace.results)
    rules: list[Callable[[TracedOp, Readers], TracedOp | None]] = [_idle_pad, _gate_on_maps, _rejoined, _power]
    stand_ins: dict[TracedOp, TracedOp] = {}
    for step in trace.steps:
        step.inputs = tuple(stand_ins.get(source, source) for source in step.inputs)
        if isinstance(step.op, DropPath) and not drops_paths:
            stand_in: TracedOp | None = step.inputs[0]
        else:
            stand_in = next(filter(None, (rule(step, read_by) for rule in rules)), None)
        if stand_in:
            stand_ins[step] = stand_in
            read_by[stand_in] += read_by[step][1:]
    results = [replace(result, step=stand_ins.get(result.step, result.step)) for result in trace.results]
    return replace(trace, results=results)


def _idle_pad(step: TracedOp, read_by: Readers) -> TracedOp | None:
    """A pad by 0 is its input."""
    return step.inputs[0] if isinstance(step.op, Pad) and step.op.amount == 0 and not step.refusal else None


def _rejoined(step: TracedOp, read_by: Readers) -> TracedOp | None:
    """`concat: [slice: {stop: 8}, slice: {start: 8}]` of a recurrent layer's two final states is the layer."""
    if not isinstance(step.op, Concat) or not step.inputs[0].inputs:
        return None
    whole, start = step.inputs[0].inputs[0], 0
    for part in step.inputs:
        if not isinstance(part.op, Slice) or part.inputs != (whole,) or (part.op.dim, part.op.start) != (0, start):
            return None
        start += part.shape[0]
    return whole if step.shape == whole.shape and whole.op and whole.op.kind == "recurrent" else None


def _power(step: TracedOp, read_by: Readers) -> TracedOp | None:
    """The square of a spectrogram's magnitude, `sqrt(x) ** 2`, is the spectrogram."""
    match step.op, step.inputs:
        case Formula(result=Apply("**", (Name(), Constant(2)))), [root]:
            match root.op, root.inputs:
                case Formula(result=Apply("sqrt", (Name(),))), [TracedOp(op=Spectrogram()) as power]:
                    return power
    return None


def _gate_on_maps(reshape: TracedOp, read_by: Readers) -> TracedOp | None:
    """`flatten, linear, relu, linear, reshape` on a 1x1 map, as in many gates, is `conv, relu, conv`."""
    if not isinstance(reshape.op, Reshape):
        return None
    chain: list[TracedOp] = []
    step = reshape.inputs[0]
    while _can_run_on_maps(step) and len(read_by[step]) == 1:
        chain.append(step)
        step = step.inputs[0]
    ones = reshape.shape[1:]
    if not chain or not isinstance(step.op, Flatten) or set(ones) != {1} or step.inputs[0].shape[1:] != ones:
        return None
    chain[-1].inputs = step.inputs
    for link in chain:
        link.shape += ones
        link.second_shape += ones
        if isinstance(link.op, Linear):
            link.op = Conv(out=link.op.out, kernel=1, bias=link.op.bias)
    return chain[0]


def _can_run_on_maps(step: TracedOp) -> bool:
    is_flat = len(step.inputs) == 1 and len(step.shape) == 1
    return is_flat and step.op is not None and not isinstance(step.op, Flatten | Formula | Reshape | Rearrange)


def _merge_neighbours(trace: Trace) -> None:
    """Lets a step take in the one before it, which nothing else reads, where the two are one op of ours."""
    read_by = readers(trace.steps, trace.results)
    for step in trace.steps:
        if step.fill:  # No max pool has taken it in.
            step.refusal = f"pad with the value {step.fill}"
        elif step.inputs and len(read_by[step.inputs[0]]) == 1:
            _merge_causal(step, step.inputs[0])
            if step.inputs[0].calls == step.calls:
                _merge(step, step.inputs[0])


def _merge(step: TracedOp, before: TracedOp) -> None:
    """`(a + b) + c` is one `add`, two reshapes are one, and a shift after a scale or a layer is its bias."""
    match before.op, step.op:
        case (Add(), Add()) | (Multiply(), Multiply()):
            step.inputs = before.inputs + step.inputs[1:]
            return
        case Reshape() | Flatten(), Reshape() | Flatten():
            pass
        case Scale(shift=None) as scale, Scale(by=None) as shift if _learn_alike(scale, shift):
            step.op = Scale(by=scale.by, shift=shift.shift, learn=shift.learn, shared=shift.shared)
        case (Conv(bias=False) | Linear(bias=False)) as layer, Scale(by=None, learn=True, shared=False):
            step.op = layer.model_copy(update={"bias": True})
        case _:
            return
    step.inputs, step.tensors = before.inputs, before.tensors | step.tensors


def _learn_alike(first: Scale, second: Scale) -> bool:
    return (first.learn, first.shared) == (second.learn, second.shared)


def _merge_causal(step: TracedOp, before: TracedOp) -> None:
    """`conv: {kernel: 3, padding: 2}` and then `slice: {stop: -2, dim: 1}`, as in a TCN, is `padding: causal`."""
    conv = before.op
    if not isinstance(conv, Conv) or not isinstance(step.op, Slice) or len(step.shape) != 2:
        return
    causal = conv.model_copy(update={"padding": "causal"})
    [window] = causal.windows(before.inputs[0].shape)
    pads_both_sides = (conv.stride, conv.padding, conv.padding_mode) == (1, window.before, "zeros")
    if pads_both_sides and step.op == Slice(stop=-window.before, dim=1):
        step.op, step.inputs, step.tensors, step.calls = causal, before.inputs, before.tensors, before.calls


def _lend_sizes(steps: Sequence[TracedOp]) -> None:
    """Gives each op with a `like` the tensor for it: one that has the right size in both runs, and is near at hand."""
    read_by = readers(steps, [])
    order = {step: place for place, step in enumerate(steps)}
    for place, step in enumerate(steps):
        if step.op is None or not step.op.size_inputs:
            continue
        axes = [step.op.dim] if isinstance(step.op, Crop) and step.op.dim else range(1, len(step.shape))
        fitting = [other for other in steps[:place] if _sizes(other, axes) == _sizes(step, axes)]
        best = max(fitting, key=lambda other: _nearness(step, other, read_by, order), default=None)
        is_handy = best is not None and _is_exposed(step, best, read_by)
        if not is_handy and (plain := _without_like(step)):
            step.op = plain
        elif best is None:
            step.refusal = f"{step.op.key} to a size that it works out from the input's"
        else:
            step.inputs += (best,)
            read_by[best].append(step)


def _sizes(step: TracedOp, axes: Iterable[int]) -> object:
    return len(step.shape), [(step.shape[axis:][:1], step.second_shape[axis:][:1]) for axis in axes]


def _reading_steps(step: TracedOp, read_by: Readers) -> list[TracedOp]:
    return [reader for reader in read_by[step] if isinstance(reader, TracedOp)]


def _is_exposed(step: TracedOp, lender: TracedOp, read_by: Readers) -> bool:
    """Whether `step` can read the lender without a module having to give it out just for that."""
    depth = _shared_depth(step.calls, lender.calls)
    read_outside = (_shared_depth(reader.calls, lender.calls) <= depth for reader in _reading_steps(lender, read_by))
    return len(lender.calls) == depth or any(read_outside)


def _nearness(step: TracedOp, lender: TracedOp, read_by: Readers, order: Mapping[TracedOp, int]) -> tuple[int, ...]:
    """Best is one that is exposed, then one that ends a `conv_bn`, then one of the same module, then one in use."""
    reading = _reading_steps(lender, read_by)
    is_exposed = _is_exposed(step, lender, read_by)
    only_reader = reading[0].op if len(reading) == 1 else None
    ends_layer = only_reader is None or only_reader.kind not in ("normalization", "activation")
    depth = max(_shared_depth(step.calls, other.calls) for other in (lender, *reading)) if is_exposed else 0
    is_read_later = any(order[reader] > order[step] for reader in reading)
    return is_exposed, ends_layer, depth, is_read_later, -order[lender]


def _shared_depth(first: Sequence[ModuleCall], second: Sequence[ModuleCall]) -> int:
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
    if step.shape == step.second_shape:
        return step.op.model_copy(update={"like": None, "size": step.shape[1:]})
    return None
