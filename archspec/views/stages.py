"""A network as the stages of an architecture table: runs of blocks that give one size, in the words of papers.

The second stage of ResNet-50 is `[1x1, 128; 3x3, 128; 1x1, 512] x 4`. As in papers, norms, activations, dropout,
reshaping, projection shortcuts and the strides inside a block are left out.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.attention import Attention
from archspec.ops.base import Shape
from archspec.ops.embedding import Embedding
from archspec.ops.formula.op import Formula
from archspec.ops.formula.terms import Apply, Constant, Name
from archspec.ops.recurrent import Recurrent
from archspec.ops.reshaping import Upsample
from archspec.ops.sampling import GridSample
from archspec.ops.spectrogram import Spectrogram
from archspec.ops.weighted import Conv, ConvTranspose, Linear
from archspec.ops.windows import Sliding

_PARALLEL = ("add", "concat", "multiply", "bundle")
_MOST_LINES, _MOST_WIDTH = 6, 44  # A block that needs more is told by its name.

Lines = tuple[str, ...]


class StageEntry(NamedTuple):
    """A layer or a block, and how often it stands in a row."""

    lines: Lines
    times: int = 1
    is_block: bool = False

    @property
    def has_brackets(self) -> bool:
        return self.is_block or self.times > 1


class TableStage(NamedTuple):
    name: str
    sizes: tuple[Shape, ...]  # There are several where it gives a bundle.
    entries: tuple[StageEntry, ...]


def is_activation_formula(node: Node) -> bool:
    """Whether it is a formula of each value alone, with at most a weight for each channel."""
    op = node.op
    if not isinstance(op, Formula) or len(op.operands) > 1:
        return False
    is_elementwise = all(isinstance(term, Name | Constant | Apply) for term in op.program.walk())
    return is_elementwise and all(math.prod(weight.shape[1:]) == 1 for weight in op.own_weights)


def stages(graph: Graph) -> list[TableStage]:
    flat = (1,) * max(1, len(graph.inputs[0].shape) - 1)

    def output_sizes(placed: tuple[Scope, StageEntry]) -> tuple[Shape, ...]:
        scope, _ = placed
        return tuple(graph.nodes[output].shape[1:] or flat for output in scope.outputs)

    found = []
    for sizes, placed in itertools.groupby(_entries(graph, graph.root), output_sizes):
        scopes, entries = zip(*placed, strict=True)
        found.append(TableStage(_stage_name(graph, scopes), sizes, _merge_repeats(entries)))
    return found


def _merge_repeats(entries: Sequence[StageEntry]) -> tuple[StageEntry, ...]:
    merged = []
    for entry, equal in itertools.groupby(entries, lambda entry: entry._replace(times=1)):
        merged.append(entry._replace(times=sum(each.times for each in equal)))
    return tuple(merged)


def _stage_name(graph: Graph, scopes: Sequence[Scope]) -> str:
    """A stage is named for its layers with weights: `stem`, `conv1, conv2`, or `conv1 to conv5`."""
    weighted = [scope for scope in scopes if graph.costs(scope).parameters]
    names = list(dict.fromkeys(map(_outer_name, weighted or scopes)))
    return ", ".join(names) if len(names) < 3 else f"{names[0]} to {names[-1]}"


def _outer_name(scope: Scope) -> str:
    """The outermost name on a scope's path, and the next too if that is a loop or a nested network: `stage.1`."""
    names = []
    for outer in reversed(list(scope.lineage())):
        names.append(outer.name)
        if outer.kind not in ("loop", "network"):
            break
    return ".".join(names)


def _entries(graph: Graph, scope: Scope) -> Iterator[tuple[Scope, StageEntry]]:
    """The entries for what a scope holds, each with the scope whose output it gives."""
    for child in _trunk(scope):
        lines = _lines(graph, child)
        if not lines:
            continue
        passes = _trunk(child)
        if child.kind in ("loop", "dense_block") and _are_alike(graph, passes):
            yield child, _entry(graph, passes[0])._replace(times=len(passes))
        elif child.kind == "dense_block":
            yield from ((each, _entry(graph, each)) for each in passes)
        elif child.kind == "bundle":
            yield from ((child, entry) for _, entry in _entries(graph, child))
        elif len(lines) == 1 or _is_block(child):
            yield child, _entry(graph, child)
        else:
            yield from _entries(graph, child)


def _are_alike(graph: Graph, passes: list[Scope]) -> bool:
    """Whether one entry with a count can stand for all the passes of a loop."""
    distinct = {(_entry(graph, each), graph.nodes[each.output].shape[1:]) for each in passes}
    return len(distinct) == 1 and not any(inner.kind == "loop" for inner in _chain(passes[0]))


def _trunk(scope: Scope) -> list[Scope]:
    return [child for child in scope.layers if child.kind != "head"]


def _chain(scope: Scope) -> Iterator[Scope]:
    """The layers that follow each other in a scope, looking through groups."""
    for child in _trunk(scope):
        if child.kind == "group":
            yield from _chain(child)
        else:
            yield child


def _is_block(scope: Scope) -> bool:
    """Whether it is a construct with branches, or a call that is more than a row of other blocks."""
    branching = {*_PARALLEL, "split"}
    if scope.kind != "block":
        return scope.kind in branching
    inside = {child.kind for child in _chain(scope)}
    return not inside.isdisjoint(branching) or inside.isdisjoint(["loop", "dense_block"])


def _entry(graph: Graph, scope: Scope) -> StageEntry:
    lines = _lines(graph, scope)
    is_too_large = len(lines) > _MOST_LINES or max(map(len, lines), default=0) > _MOST_WIDTH
    if is_too_large or len(scope.outputs) > 1:
        channels = " / ".join(str(graph.nodes[id].shape[0]) for id in scope.outputs)
        return StageEntry((f"{_block_name(scope)}, {channels}",))
    if len(lines) > 1 or any(inner.kind == "add" for inner in scope.walk()):
        return StageEntry(lines, is_block=True)  # Its output size shows its stride.
    return StageEntry(_lines(graph, scope, with_strides=True))


def _block_name(scope: Scope) -> str:
    """The block that a scope calls, or else the nearest name that the user wrote."""
    calls = [inner.label for inner in scope.walk() if inner.kind == "block" and inner.node_ids == scope.node_ids]
    names = [outer.name for outer in scope.lineage() if outer.is_named]
    return [*calls, *names, scope.label][0]


def _lines(graph: Graph, scope: Scope, with_strides: bool = False) -> Lines:
    """A line for each layer in a scope. Branches that run side by side share one."""
    if scope.kind == "op":
        words = _op_words(graph, graph.nodes[scope.stop - 1], with_strides)
        return (words,) if words else ()
    if scope.kind == "block" and _is_gate(graph, scope):
        return (scope.label,)
    parts = {child: lines for child in _trunk(scope) if (lines := _lines(graph, child, with_strides))}
    if scope.kind == "add":
        parts = _without_projection(graph, scope, parts)
    if scope.kind == "split" and parts:
        return (_split_line(graph, scope, parts),)
    if scope.kind in _PARALLEL and len(parts) > 1:
        return _branch_lines(list(parts.values()), " + " if scope.kind == "add" else " | ")
    return tuple(itertools.chain(*parts.values()))


def _branch_lines(branches: list[Lines], sign: str) -> Lines:
    """A layer that ends every branch is said once: `k3, 100 | k4, 100`, and then `each: global max pool`."""
    if min(map(len, branches)) > 1 and len({lines[-1] for lines in branches}) == 1:
        return _side_by_side([lines[:-1] for lines in branches], sign), f"each: {branches[0][-1]}"
    return (_side_by_side(branches, sign),)


def _side_by_side(branches: list[Lines], sign: str) -> str:
    return sign.join(lines[0] if len(lines) == 1 else f"({'; '.join(lines)})" for lines in branches)


def _split_line(graph: Graph, split: Scope, lines_of: dict[Scope, Lines]) -> str:
    """`3 of 4 slices: 3x3, 26`, or with each slice's layers if those differ."""
    # A slice that is only pooled, to keep up with the others' stride, goes unmentioned as strides do.
    parts = [lines for child, lines in lines_of.items() if graph.costs(child).macs] or list(lines_of.values())
    slices = len(split.children)
    count = f"{len(parts)} of {slices}" if len(parts) < slices else str(slices)
    layers = "; ".join(parts[0]) if len(set(parts)) == 1 else _side_by_side(parts, " | ")
    return f"{count} slices: {layers}"


def _without_projection(graph: Graph, add: Scope, branches: dict[Scope, Lines]) -> dict[Scope, Lines]:
    """Leave out the shortcut of a residual block: one 1x1 convolution of the block's input, beside a longer branch."""
    if len(branches) != 2:
        return branches
    shorter, longer = sorted(branches, key=lambda branch: len(branches[branch]))
    if len(branches[longer]) > 1 and _is_projection(graph, add, shorter):
        return {longer: branches[longer]}
    return branches


def _is_projection(graph: Graph, add: Scope, branch: Scope) -> bool:
    nodes = graph.nodes[branch.start : branch.stop]
    layer, *others = [node for node in nodes if _op_words(graph, node, with_strides=False)] or nodes
    read = {source for node in nodes for source in node.value_inputs if source < branch.start}
    if others or not isinstance(layer.op, Conv) or read != {add.input}:
        return False
    return all(window.kernel == 1 for window in layer.op.windows(graph.input_shapes(layer)[0]))


def _is_gate(graph: Graph, scope: Scope) -> bool:
    """Whether a block keeps its input's shape and ends in a product or a formula, as attention modules do."""
    last = [scope, *_chain(scope)][-1]
    result = graph.nodes[scope.output]
    is_formula = result.op.kind == "formula" and not is_activation_formula(result)
    return result.shape == graph.nodes[scope.input].shape and (last.kind == "multiply" or is_formula)


def _op_words(graph: Graph, node: Node, with_strides: bool) -> str:
    """The words for one op. There are none for what papers leave out."""
    op, input = node.op, graph.input_shapes(node)[0]
    channels = node.shape[0]
    match op:
        case Sliding() | ConvTranspose():
            return _window_words(op, input, channels, with_strides)
        case Linear():
            return f"fc, {channels}"
        case Attention():
            heads = "1 head" if op.heads == 1 else f"{op.heads} heads"
            return f"{'causal attention' if op.causal else 'attention'}, {heads}"
        case Recurrent():
            return f"{'Bi' if op.bidirectional else ''}{op.title}, {op.out}"
        case Embedding():
            return f"embedding of {op.count} ids, {channels}"
        case Spectrogram():
            return f"spectrogram, {op.mels} mels" if op.mels else f"spectrogram, {op.frequencies} frequencies"
    if op.kind == "linear":
        return f"{op.title}, {channels}"
    if op.kind == "custom" or isinstance(op, GridSample):
        return op.title
    # A resize that keeps the shape does something only at other image sizes.
    is_resize = op.kind == "pooling" or isinstance(op, Upsample)
    return op.title if is_resize and node.shape != input else ""


def _window_words(op: Sliding | ConvTranspose, input: Shape, channels: int, with_strides: bool) -> str:
    """`3x3, 64, stride 2`, or `3x3 max pool`."""
    windows = op.windows(input)
    kernel = _kernel_text([window.kernel for window in windows])
    stride = _unless_one("stride", [window.stride for window in windows]) if with_strides else []
    dilation = _unless_one("dilation", [window.dilation for window in windows])
    if not isinstance(op, Conv | ConvTranspose):
        return ", ".join([f"{kernel} {op.title}", *dilation, *stride])
    name, notes = [kernel], []
    if isinstance(op, ConvTranspose):
        name.append("transposed")
    elif op.padding == "causal":
        name.append("causal")
    if 1 < op.groups == input[0]:
        name.append("depthwise")
    elif op.groups > 1:
        notes.append(f"{op.groups} groups")
    return ", ".join([" ".join(name), str(channels), *notes, *dilation, *stride])


def _kernel_text(sizes: list[int]) -> str:
    """A 1-D kernel is `k3`, since a bare number would read as channels. A pointwise one is `1x1` on tokens too."""
    if sizes == [1]:
        return "1×1"
    return f"k{sizes[0]}" if len(sizes) == 1 else "×".join(map(str, sizes))


def _unless_one(name: str, values: list[int]) -> list[str]:
    if max(values) == 1:
        return []
    shown = values[:1] if len(set(values)) == 1 else values
    return [f"{name} {'×'.join(map(str, shown))}"]
