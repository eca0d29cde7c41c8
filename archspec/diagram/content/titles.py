"""The few words that a diagram has for an op, a name or a cost."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from archspec.diagnostics import printable
from archspec.graph.graph import Graph, Node
from archspec.ops.attention import Attention
from archspec.ops.base import Op
from archspec.ops.fields import show
from archspec.ops.formula.op import Formula
from archspec.ops.formula.terms import Program, text
from archspec.ops.normalization import Scale
from archspec.ops.pooling import AdaptivePool
from archspec.ops.rearranging import Rearrange
from archspec.ops.reshaping import Crop, Pad, Slice, Upsample
from archspec.ops.weighted import Conv, ConvTranspose
from archspec.ops.windows import Sliding, Window
from archspec.views.tabular import show_count

_NUMBER = re.compile(r"\b\d[\d.]*(e[-+]\d+)?")


class Words(NamedTuple):
    title: str
    notes: Sequence[str] = ()
    has_stride: bool = False
    formula: Program | None = None


def times(sizes: Iterable[object]) -> str:
    return "×".join(f"{size:g}" if isinstance(size, float) else str(size) for size in sizes)


def shorten(text: str, most: int = 36) -> str:
    """One line of users' text, with the middle left out if it is long."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"


def symbol(name: str) -> str:
    """The letter for `gamma` and its like."""
    with suppress(KeyError):
        return (
            unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}")
            if name.islower()
            else shorten(name, 24)
        )
    return shorten(name, 24)


def costs(params: int, macs: int) -> list[str]:
    figures = ((params, "param"), (macs, "MAC"))
    return [f"{show_count(value)} {unit}{'s' * (value > 1)}" for value, unit in figures if value]


def either(options: Iterable[str]) -> str:
    """The different values that the uses of one block have."""
    distinct = [option for option in dict.fromkeys(options) if option]
    if len(distinct) <= 3:
        return " or ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))
    return f"{distinct[0]} … {distinct[-1].removeprefix(distinct[0].rpartition(' ')[0] + ' ')}"


def signature(op: Op) -> str:
    """Equal for ops that one box can describe."""
    if isinstance(op, Formula):
        return _NUMBER.sub("", formula_text(op))
    return f"{op.kind} {type(op).__bases__[0].__name__}" if op.kind in ("activation", "pooling") else op.key


def formula_text(op: Op) -> str:
    assert isinstance(op, Formula)
    return "; ".join([*(f"{name} = {text(term)}" for name, term in op.let), text(op.result)])


def input_names(op: Op) -> Sequence[str]:
    return op.operands if isinstance(op, Formula) else ("q", "k", "v") if isinstance(op, Attention) else ()


def short_title(op: Op) -> str:
    """For an op that is mentioned in passing."""
    if op.size_inputs:
        return "match size"
    if op.kind == "regularization":
        return f"{op.title} {op.model_dump()['p']:.2g}"
    if isinstance(op, Scale) and not op.learn and not isinstance(op.by, tuple) and not isinstance(op.shift, tuple):
        if op.by == -1 and op.shift:
            return f"{op.shift:.4g} − x"
        factor = "" if op.by is None else f"× {op.by:.4g} "
        offset = "" if op.shift is None else f"{'−' if op.shift < 0 else '+'} {abs(op.shift):.4g}"
        return (factor + offset).strip()
    return op.title


def describe(graph: Graph, uses: Sequence[Node], sizes: Sequence[str], levels: Sequence[int]) -> Words:
    """The words for the nodes that stand at one place in each use of a block. `sizes` are those of the result."""
    node, op = uses[0], uses[0].op
    input = graph.nodes[node.inputs[0]].shape
    if op.size_inputs and all(use.shape == graph.input_shapes(use)[0] for use in uses):
        return Words(short_title(op))
    if isinstance(op, Sliding | ConvTranspose):
        return _describe_window(graph, uses, sizes[0])
    if isinstance(op, Slice):
        kept, axis = op.kept(input), op.axis(input)
        if node.scope.name == "part" and node.scope.parent is not None:
            return Words(f"part {node.scope.parent.name}")
        return Words(f"slice {kept.start}:{kept.stop}", [f"of dimension {axis}"] * bool(axis))
    if isinstance(op, Upsample):
        scales = [
            [new / old for new, old in zip(use.shape[1:], graph.input_shapes(use)[0][1:], strict=True)] for use in uses
        ]
        # From a few bins to a map, the factor holds only at this image size.
        is_binned = bool(op.size_inputs) and node.shape != input and levels[node.inputs[0]] == levels[node.id]
        if all(scale.is_integer() for row in scales for scale in row) and max(input[1:]) > 1 and not is_binned:
            title = f"upsample ×{either(times(row if len(set(row)) > 1 else row[:1]) for row in scales)}"
        else:
            title = f"resize to {times(sizes[1:])}"
        return Words(title, [op.mode] * (op.mode != "nearest"))
    if isinstance(op, Pad):
        return Words("crop" if min(map(min, op.margins(input))) < 0 else "pad", [op.mode] * (op.mode != "constant"))
    if isinstance(op, Crop):
        return Words(f"crop to {times(sizes[1:])}", [f"keeps the {op.keep}"] * (op.keep != "center"))
    if isinstance(op, AdaptivePool):
        return Words(f"{either(use.op.title.removeprefix('adaptive ') for use in uses)} to {times(sizes[1:])}")
    if op.kind == "linear":
        return Words(f"{op.title} {sizes[0]}")
    if isinstance(op, Formula):
        learned = [shorten(f"learned: {', '.join(symbol(weight.name) for weight in op.trained)}", 48)] * bool(
            op.trained
        )
        return Words(shorten(formula_text(op), 200), learned, formula=op.program)
    if isinstance(op, Rearrange):
        patterns = (" ".join(_field(use, "pattern").replace("->", " → ").split()) for use in uses)
        given = ", ".join(f"{name} = {size}" for name, size in op.sizes)
        return Words(shorten(either(patterns), 60), [shorten(given)] * bool(given))
    if isinstance(op, Attention):
        axes = ", ".join(map(str, op.layout(*graph.input_shapes(node)).over))
        heads = either(_field(use, "heads") for use in uses)
        return Words(op.title + f", {heads} heads" * (heads != "1"), [f"along axis {axes}"] * bool(op.over))
    if op.key == "channel_shuffle":
        return Words(op.title, [f"{_field(node, 'groups')} groups"])
    if op.kind == "custom":
        fields = ", ".join(f"{name}: {show(value)}" for name, value in op.model_dump(exclude_defaults=True).items())
        return Words(shorten(op.title), [shorten(fields)] * bool(fields))
    return Words(either(short_title(use.op) for use in uses))


def _field(node: Node, name: str) -> str:
    return str(getattr(node.op, name))


def _describe_window(graph: Graph, uses: Sequence[Node], channels: str) -> Words:
    names, groups = [], []
    windows: list[tuple[Window, ...]] = []
    for use in uses:
        op, input = use.op, graph.nodes[use.inputs[0]].shape
        assert isinstance(op, Sliding | ConvTranspose)
        count = op.groups if isinstance(op, Conv | ConvTranspose) else 1
        is_depthwise = isinstance(op, Conv) and 1 < count == input[0]
        names.append("depthwise" if is_depthwise else op.title)
        groups.append(1 if is_depthwise else count)
        windows.append(op.windows(input))

    def varying(field: str) -> str:
        values = sorted({tuple(getattr(window, field) for window in axes) for axes in windows})
        return either(times(value[:1] if len(set(value)) == 1 else value) for value in values)

    kernels = sorted({tuple(window.kernel for window in axes) for axes in windows})
    title = f"{either(names)} {either(times(sizes) if len(sizes) > 1 else f'k{sizes[0]}' for sizes in kernels)}"
    if title == "conv k1":
        title = "pointwise"  # As on tokens.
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
        title += f", {channels}"
    return Words(title, [" · ".join(notes)] if notes else [], stride.isdigit() and stride != "1")
