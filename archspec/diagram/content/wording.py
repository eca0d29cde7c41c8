"""The few words that a diagram has for an op, a name or a cost."""

from collections.abc import Iterable, Sequence

from archspec.diagnostics import printable
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Op
from archspec.ops.normalization import Scale
from archspec.ops.pooling import AdaptivePool
from archspec.ops.reshaping import Pad, Slice, Upsample
from archspec.ops.weighted import Conv, ConvTranspose
from archspec.ops.windows import Sliding, Window
from archspec.views.tabular import show_count

_NAMES = {
    "batch_norm": "BN",
    "conv_transpose": "transposed conv",
    "elu": "ELU",
    "gelu": "GELU",
    "leaky_relu": "leaky ReLU",
    "lrn": "LRN",
    "prelu": "PReLU",
    "rbf": "RBF",
    "relu": "ReLU",
    "relu6": "ReLU6",
    "silu": "SiLU",
}


def times(sizes: Iterable[object]) -> str:
    return "×".join(f"{size:g}" if isinstance(size, float) else str(size) for size in sizes)


def shorten(text: str, most: int = 36) -> str:
    """One line of users' text, with the middle left out if it is long."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"


def costs(params: int, macs: int) -> str:
    figures = ((params, "params"), (macs, "MACs"))
    return " · ".join(f"{show_count(value)} {unit}" for value, unit in figures if value)


def either(options: Iterable[str]) -> str:
    """The different values that the uses of one block have."""
    distinct = [option for option in dict.fromkeys(options) if option]
    return " or ".join(distinct) if len(distinct) <= 3 else f"{distinct[0]} … {distinct[-1]}"


def op_name(op: Op) -> str:
    return _NAMES.get(op.key, op.key.replace("_", " "))


def short_title(op: Op) -> str:
    """For an op that is mentioned in passing."""
    if op.kind == "regularization":
        return f"{op_name(op)} {op.model_dump()['p']:.2g}"
    if isinstance(op, Scale) and not op.learn and not isinstance(op.by, tuple) and not isinstance(op.shift, tuple):
        if op.by == -1 and op.shift:
            return f"{op.shift:.4g} − x"
        factor = "" if op.by is None else f"× {op.by:.4g} "
        offset = "" if op.shift is None else f"{'−' if op.shift < 0 else '+'} {abs(op.shift):.4g}"
        return (factor + offset).strip()
    return op_name(op)


def describe(graph: Graph, uses: Sequence[Node]) -> tuple[str, list[str]]:
    """A title and notes for the nodes that stand at one place in each use of a block. Widths are the first's."""
    node, op = uses[0], uses[0].op
    input = graph.nodes[node.inputs[0]].shape
    if isinstance(op, Sliding | ConvTranspose):
        return _describe_window(graph, uses)
    if isinstance(op, Slice):
        kept, axis = op.kept(input), op.axis(input)
        if node.scope.name == "part" and node.scope.parent is not None:
            return f"part {node.scope.parent.name}", []
        return f"slice {kept.start}:{kept.stop}", [f"of dimension {axis}"] * bool(axis)
    if isinstance(op, Upsample):
        if op.scale is None:
            return f"upsample to {times(node.shape[1:])}", [op.mode]
        return f"upsample ×{times(op.scale if isinstance(op.scale, tuple) else [op.scale])}", [op.mode]
    if isinstance(op, Pad):
        return "crop" if min(map(min, op.margins(input))) < 0 else "pad", [op.mode] * (op.mode != "constant")
    if isinstance(op, AdaptivePool):
        return f"{either(op_name(use.op).removeprefix('adaptive ') for use in uses)} to {times(node.shape[1:])}", []
    if op.kind == "linear":
        return f"{op_name(op)} {node.shape[0]}", []
    if op.key == "channel_shuffle":
        return op_name(op), [f"{op.model_dump()['groups']} groups"]
    return either(short_title(use.op) for use in uses), []


def _describe_window(graph: Graph, uses: Sequence[Node]) -> tuple[str, list[str]]:
    names, groups = [], []
    windows: list[tuple[Window, ...]] = []
    for use in uses:
        op, input = use.op, graph.nodes[use.inputs[0]].shape
        assert isinstance(op, Sliding | ConvTranspose)
        count = op.groups if isinstance(op, Conv | ConvTranspose) else 1
        is_depthwise = isinstance(op, Conv) and 1 < count == input[0]
        names.append("depthwise" if is_depthwise else op_name(op))
        groups.append(1 if is_depthwise else count)
        windows.append(op.windows(input))

    def varying(field: str) -> str:
        values = sorted({tuple(getattr(window, field) for window in axes) for axes in windows})
        return either(times(value[:1] if len(set(value)) == 1 else value) for value in values)

    kernels = sorted({tuple(window.kernel for window in axes) for axes in windows})
    title = f"{either(names)} {either(times(sizes) if len(sizes) > 1 else f'k{sizes[0]}' for sizes in kernels)}"
    notes = []
    stride, dilation = varying("stride"), varying("dilation")
    if stride.isdigit():
        title += f" /{stride}" * (stride != "1")
    else:
        notes.append(f"stride {stride}")
    if dilation != "1":
        notes.append(f"dilation {dilation}")
    if max(groups) > 1:
        notes.append(f"{either(map(str, sorted(groups)))} groups")
    first = uses[0].op
    if isinstance(first, Conv) and first.connections:
        notes.append("partly connected")
    if first.kind == "convolution":
        title += f", {uses[0].shape[0]}"
    return title, [" · ".join(notes)] if notes else []
