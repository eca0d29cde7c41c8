"""The few words that a box has for an op, such as `conv 3x3 /2, 64`, and for its costs.

A panel stands for many uses of a block, so each function here takes the nodes that stand at one place in all of them,
and says what differs between those, as in `stride 1 or 2`.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from archspec.diagram.text import either, number_text, shorten, symbol, times
from archspec.graph.graph import Costs, Graph, Node
from archspec.ops.attention import Attention
from archspec.ops.base import Op
from archspec.ops.embedding import Embedding
from archspec.ops.fields import show
from archspec.ops.formula.op import Formula
from archspec.ops.formula.terms import Constant, Index, Name, Program, Term, text
from archspec.ops.normalization import Scale
from archspec.ops.pooling import AdaptivePool, ChannelPool, GlobalPool, Pool
from archspec.ops.rearranging import Rearrange
from archspec.ops.recurrent import Recurrent, Rnn
from archspec.ops.reshaping import ChannelShuffle, Crop, Pad, Slice, Upsample
from archspec.ops.sampling import GridSample
from archspec.ops.spectrogram import Spectrogram
from archspec.ops.weighted import Conv, ConvTranspose
from archspec.ops.windows import Sliding, Window
from archspec.views.tabular import show_count

_POOL_FAMILIES = (Pool, AdaptivePool, GlobalPool, ChannelPool)


class OpTitle(NamedTuple):
    text: str
    notes: Sequence[str] = ()  # The empty ones are left out.
    has_stride: bool = False
    formula: Program | None = None


def cost_notes(costs: Costs) -> list[str]:
    """`9.41 k params` and `118 M MACs`, without a cost that is zero."""
    notes = []
    for count, unit in ((costs.parameters, "param"), (costs.macs, "MAC")):
        if count:
            notes.append(f"1 {unit}" if count == 1 else f"{show_count(count)} {unit}s")
    return notes


def signature(op: Op) -> Hashable:
    """It is equal for ops that one box can stand for: any two activations, or formulas that differ only in numbers."""
    if isinstance(op, Formula):
        return tuple(map(_without_numbers, op.program.walk()))
    if op.kind == "activation":
        return op.kind
    return next((family for family in _POOL_FAMILIES if isinstance(op, family)), op.key)


def _without_numbers(term: Term) -> Hashable:
    if isinstance(term, Constant | Index):
        return type(term).__name__, None  # The tuple sets it apart from a name.
    return term.name if isinstance(term, Name) else replace(term, arguments=(), shape=())


def formula_text(op: Op) -> str:
    assert isinstance(op, Formula)
    steps = [f"{name} = {text(term)}" for name, term in op.let]
    return "; ".join([*steps, text(op.result)])


def input_names(op: Op) -> Sequence[str]:
    """What an op calls its inputs, where their order matters."""
    if isinstance(op, Formula):
        return op.operands
    if isinstance(op, GridSample):
        return ("", "grid")
    return ("q", "k", "v") if isinstance(op, Attention) else ()


def short_title(op: Op) -> str:
    """The words for an op that is mentioned in passing, such as `BN` or `dropout 0.5`."""
    if op.size_inputs:
        return "match size"
    if op.kind == "regularization":
        return f"{op.title} {number_text(op.model_dump()['p'], digits=2)}"
    if isinstance(op, Scale) and not op.learn and not isinstance(op.by, tuple) and not isinstance(op.shift, tuple):
        return _scale_title(op.by, op.shift)
    return op.title


def _scale_title(factor: float | None, shift: float | None) -> str:
    if factor == -1 and shift:
        return f"{number_text(shift)} − x"
    words = []
    if factor is not None:
        words.append(f"× {number_text(factor)}")
    if shift is not None:
        words.append(f"{'−' if shift < 0 else '+'} {number_text(abs(shift))}")
    return " ".join(words)


def op_title(graph: Graph, uses: Sequence[Node], sizes: Sequence[str], levels: Sequence[int]) -> OpTitle:
    """The words for the main op of a box. `sizes` are those of its result, as the figure writes them."""
    op = uses[0].op
    if op.size_inputs and all(use.shape == graph.input_shapes(use)[0] for use in uses):
        return OpTitle(short_title(op))
    match op:
        case Sliding() | ConvTranspose():
            return _window_title(graph, uses, channels=sizes[0])
        case Formula():
            return _formula_title(op, uses)
        case Attention():
            return _attention_title(graph, op, uses)
        case Recurrent():
            return _recurrent_title(graph, op, uses, channels=sizes[0])
        case Spectrogram():
            return _spectrogram_title(op)
        case Upsample():
            return _upsample_title(graph, op, uses, sizes, levels)
    return _plain_title(graph, uses, sizes)


def _plain_title(graph: Graph, uses: Sequence[Node], sizes: Sequence[str]) -> OpTitle:
    op = uses[0].op
    if isinstance(op, AdaptivePool):
        pools = either(use.op.title.removeprefix("adaptive ") for use in uses)
        return OpTitle(f"{pools} to {times(sizes[1:])}")
    if isinstance(op, Embedding):
        return OpTitle(f"{op.title} {sizes[0]}", [f"{op.count:,} ids"])
    match op.kind:
        case "shape":
            return _shape_op_title(graph, uses, sizes)
        case "linear":
            return OpTitle(f"{op.title} {sizes[0]}")
        case "custom":
            return OpTitle(shorten(op.title), [shorten(given_fields(op))])
    return OpTitle(either(short_title(use.op) for use in uses))


def given_fields(op: Op) -> str:
    """The fields that differ from their defaults, as a spec would write them."""
    return ", ".join(f"{name}: {show(value)}" for name, value in op.model_dump(exclude_defaults=True).items())


def _window_title(graph: Graph, uses: Sequence[Node], channels: str) -> OpTitle:
    """`conv 3x3 /2, 64` or `max pool 3x3`, with notes on a stride that varies, the dilation and the groups."""
    op = uses[0].op
    windows = [_windows(graph, use) for use in uses]
    strides = {tuple(window.stride for window in axes) for axes in windows}
    dilations = {tuple(window.dilation for window in axes) for axes in windows}
    groups = sorted({_groups(graph, use) for use in uses})

    title = _window_name(graph, uses)
    notes = []
    stride, *other_strides = {step for axes in strides for step in axes}
    has_stride = not other_strides and stride > 1
    if has_stride:
        title += f" /{stride}"
    if other_strides:
        notes.append(f"stride {_per_axis(strides)}")
    if max(map(max, dilations)) > 1:
        notes.append(f"dilation {_per_axis(dilations)}")
    if groups[-1] > 1:
        notes.append(f"{either(map(str, groups))} groups")
    if isinstance(op, Conv) and op.connections:
        notes.append("partly connected")
    if op.kind == "convolution":
        title += f", {channels}"
    return OpTitle(title, [" · ".join(notes)], has_stride)


def _window_name(graph: Graph, uses: Sequence[Node]) -> str:
    """`conv 3x3`. A 1-D kernel is `k3`, and a convolution of `k1`, as on tokens, is `pointwise`."""
    kernels = sorted({tuple(window.kernel for window in _windows(graph, use)) for use in uses})
    if kernels == [(1,)] and all(isinstance(use.op, Conv) and not _is_depthwise(graph, use) for use in uses):
        return "pointwise"
    names = either(_window_op_name(graph, use) for use in uses)
    return f"{names} {either(times(kernel) if len(kernel) > 1 else f'k{kernel[0]}' for kernel in kernels)}"


def _window_op_name(graph: Graph, node: Node) -> str:
    name = "depthwise" if _is_depthwise(graph, node) else node.op.title
    return f"causal {name}" if isinstance(node.op, Conv) and node.op.padding == "causal" else name


def _windows(graph: Graph, node: Node) -> tuple[Window, ...]:
    assert isinstance(node.op, Sliding | ConvTranspose)
    return node.op.windows(graph.input_shapes(node)[0])


def _is_depthwise(graph: Graph, node: Node) -> bool:
    return isinstance(node.op, Conv) and 1 < node.op.groups == graph.input_shapes(node)[0][0]


def _groups(graph: Graph, node: Node) -> int:
    """The groups that are worth a note, which those of a depthwise convolution are not."""
    if isinstance(node.op, Conv | ConvTranspose) and not _is_depthwise(graph, node):
        return node.op.groups
    return 1


def _per_axis(options: Iterable[tuple[float, ...]]) -> str:
    """Values for each axis, with one number where all axes agree: `1 or 2`, or `1x2`."""
    return either(times(values[:1] if len(set(values)) == 1 else values) for values in sorted(options))


def _upsample_title(
    graph: Graph, op: Upsample, uses: Sequence[Node], sizes: Sequence[str], levels: Sequence[int]
) -> OpTitle:
    """`upsample x2` where the factor is whole and holds at any image size, and else `resize to 7x7`."""
    node, source = uses[0], graph.nodes[uses[0].inputs[0]]
    factors = set()
    for use in uses:
        size_pairs = zip(use.shape[1:], graph.input_shapes(use)[0][1:], strict=True)
        factors.add(tuple(new / old for new, old in size_pairs))
    is_whole = all(factor.is_integer() for axes in factors for factor in axes)
    is_from_bins = bool(op.size_inputs) and node.shape != source.shape and levels[source.id] == levels[node.id]
    if is_whole and not is_from_bins and max(source.shape[1:]) > 1:
        title = f"upsample ×{_per_axis(factors)}"
    else:
        title = f"resize to {times(sizes[1:])}"
    return OpTitle(title, [] if op.mode == "nearest" else [op.mode])


def _shape_op_title(graph: Graph, uses: Sequence[Node], sizes: Sequence[str]) -> OpTitle:
    node, op = uses[0], uses[0].op
    input = graph.input_shapes(node)[0]
    match op:
        case Slice():
            return _slice_title(op, node, input)
        case Pad():
            smallest_margin = min(map(min, op.margins(input)))
            return OpTitle("crop" if smallest_margin < 0 else "pad", [] if op.mode == "constant" else [op.mode])
        case Crop():
            return OpTitle(f"crop to {times(sizes[1:])}", [] if op.keep == "center" else [f"keeps the {op.keep}"])
        case Rearrange():
            patterns = (" ".join(pattern.replace("->", " → ").split()) for pattern in _field(uses, "pattern"))
            given = ", ".join(f"{name} = {size}" for name, size in op.sizes)
            return OpTitle(shorten(either(patterns), 60), [shorten(given)])
        case GridSample():
            return OpTitle(op.title, [either(_field(uses, "mode"))])
        case ChannelShuffle():
            return OpTitle(op.title, [f"{either(_field(uses, 'groups'))} groups"])
    return OpTitle(short_title(op))


def _slice_title(op: Slice, node: Node, input: tuple[int, ...]) -> OpTitle:
    if node.scope.parent and node.scope.parent.role == "slice" and node.scope.name == "part":
        return OpTitle(f"part {node.scope.parent.name}")
    kept, axis = op.kept(input), op.axis(input)
    return OpTitle(f"slice {kept.start}:{kept.stop}", [f"of dimension {axis}"] if axis else [])


def _formula_title(op: Formula, uses: Sequence[Node]) -> OpTitle:
    notes = []
    for word, weights in (("learned", op.trained), ("fixed", op.fixed)):
        if weights:
            notes.append(shorten(f"{word}: {', '.join(symbol(weight.name) for weight in weights)}", 48))
    if len({formula_text(use.op) for use in uses}) > 1:
        notes.append("its numbers vary by use")
    return OpTitle(shorten(formula_text(op), 200), notes, formula=op.program)


def _attention_title(graph: Graph, op: Attention, uses: Sequence[Node]) -> OpTitle:
    ops = [use.op for use in uses if isinstance(use.op, Attention)]
    title = either(f"causal {each.title}" if each.causal else each.title for each in ops)
    if any(each.heads > 1 for each in ops):
        title += f", {either(_field(uses, 'heads'))} heads"
    notes = []
    if op.over:
        axes = op.layout(*graph.input_shapes(uses[0])).over
        notes.append(f"along axis {', '.join(map(str, axes))}")
    return OpTitle(title, notes)


def _recurrent_title(graph: Graph, op: Recurrent, uses: Sequence[Node], channels: str) -> OpTitle:
    """`LSTM 64`, or `BiLSTM 2x64` for one that runs both ways."""
    ops = [use.op for use in uses if isinstance(use.op, Recurrent)]
    name = either(f"Bi{each.title}" if each.bidirectional else each.title for each in ops)
    input = graph.input_shapes(uses[0])[0]
    notes = []
    if len(input) > 2:
        notes.append(f"along axis {op.axis(input)}")
    if isinstance(op, Rnn) and op.nonlinearity != "tanh":
        notes.append(op.nonlinearity)
    if any(each.last for each in ops):
        notes.append(either("last state" if each.last else "every step" for each in ops))
    return OpTitle(f"{name} 2×{op.out}" if op.bidirectional else f"{name} {channels}", notes)


def _spectrogram_title(op: Spectrogram) -> OpTitle:
    title = f"mel spectrogram, {op.mels}" if op.mels else op.title
    return OpTitle(title, [f"window {op.size} · hop {op.stride}"])


def _field(uses: Sequence[Node], name: str) -> list[str]:
    return [str(getattr(use.op, name)) for use in uses]
