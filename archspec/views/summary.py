"""An analysis as a table of layers, folded to a depth, with the totals below it."""

from archspec.analysis import GraphAnalysis, LayerAnalysis
from archspec.analysis.analysis import MACS_NOTE
from archspec.diagnostics import in_command, printable
from archspec.ops.base import show_shape
from archspec.views.rows import FoldedLayer, fold, readable_depth
from archspec.views.tabular import Cell, formatted, markdown_table, markdown_text, show_bytes, show_count, text_table


def analysis_text(analysis: GraphAnalysis, depth: int | None = None, wide: bool = False) -> str:
    """For the terminal. `wide` adds neurons, connections, the smallest field and the offset."""
    cells, notes = _table(analysis, depth, wide)
    totals = _totals(analysis)
    width = max(map(len, totals))
    parts = [
        printable(_title(analysis)) + "\n",
        text_table(cells) + "".join(f"{note}\n" for note in notes),
        "".join(f"{name:{width}}  {value}\n" for name, value in totals.items()),
    ]
    return "\n".join(filter(None, parts))


def analysis_markdown(analysis: GraphAnalysis, depth: int | None = None, wide: bool = False) -> str:
    cells, notes = _table(analysis, depth, wide)
    parts = [
        f"### {markdown_text(_title(analysis))}\n",
        markdown_table(cells),
        *(f"{markdown_text(note)}\n" for note in notes),
        "".join(f"- **{name}:** {markdown_text(value)}\n" for name, value in _totals(analysis).items()),
    ]
    return "\n".join(filter(None, parts))


def analysis_html(analysis: GraphAnalysis) -> str:
    cells, notes = _table(analysis, None, False)
    totals = [f"{name}: {value}" for name, value in _totals(analysis).items()]
    return formatted([], [_title(analysis)], "html") + formatted(cells, [*notes, *totals], "html")


def analysis_latex(analysis: GraphAnalysis, depth: int | None = None, wide: bool = False) -> str:
    cells, notes = _table(analysis, depth, wide)
    total: dict[str, Cell] = {"Layer": "Total", "Params": analysis.params, "MACs": analysis.macs}
    return formatted([*cells, total], [_title(analysis), *notes, f"MACs: {MACS_NOTE}."], "latex")


def _title(analysis: GraphAnalysis) -> str:
    def listed(shapes: dict[str, tuple[int, ...]]) -> str:
        return ", ".join(f"{name} {show_shape(shape)}" for name, shape in shapes.items())

    return f"{analysis.name}: {listed(analysis.inputs)} to {listed(analysis.outputs)}"


def _table(analysis: GraphAnalysis, depth: int | None, wide: bool) -> tuple[list[dict[str, Cell]], list[str]]:
    """The cells, and the notes that explain them."""
    depth = depth or readable_depth(analysis)
    rows = fold(analysis, depth)
    notes = []
    if any(row.result.is_global and row.result.receptive_field for row in rows):
        notes.append("A field with + is that of the local paths; a global path also feeds the layer.")
    if any(row.result.receptive_field and not row.result.exact for row in rows):
        notes.append("A field with ~ is an estimate.")
    if len(rows) < len(analysis.layers):
        ops = f"{len(analysis.layers):,} ops"
        more = f"--depth N goes deeper, and --all shows all {ops}" if in_command.get() else f"`layers` has all {ops}"
        notes.append(f"Folded to depth {depth}; {more}.")
    return [_cells(row, wide) for row in rows], notes


def _cells(row: FoldedLayer, wide: bool) -> dict[str, Cell]:
    layer = row.result
    cells: dict[str, Cell] = {
        "Layer": row.path,
        "Type": f"{row.label} (training)" if layer.training_only else row.label,
        "Output": show_shape(layer.shape),
        "Params": row.params,
        "MACs": row.macs,
        "Field": _field_text(layer),
        "Stride": _per_axis(layer.stride),
    }
    if wide:
        cells["Smallest"] = "x".join(_numbers(layer.smallest_field))
        cells["Offset"] = _per_axis(layer.offset)
        cells["Neurons"], cells["Connections"] = row.neurons, row.connections
    return cells


def _field_text(layer: LayerAnalysis) -> str:
    """The receptive field: `7x7`, with `+` if a global path also feeds the layer, and with `~` if it is an estimate."""
    field = "x".join(_numbers(layer.receptive_field))
    if layer.is_global:
        field = f"{field}+" if field else "global"
    if layer.exact:
        return field
    return f"~{field}" if field else "unknown"


def _per_axis(values: tuple[float, ...] | None) -> str:
    """One number if all axes agree, and else one for each."""
    texts = _numbers(values)
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)


def _numbers(values: tuple[float, ...] | None) -> list[str]:
    return [str(value) if isinstance(value, int) else f"{value:.6g}" for value in values or ()]


def _totals(analysis: GraphAnalysis) -> dict[str, str]:
    def in_full(count: int) -> str:
        return f"{count:,} ({show_count(count)})" if count >= 1000 else str(count)

    params, memory = in_full(analysis.params), analysis.memory
    if analysis.inference_params != analysis.params:
        params += f"; {in_full(analysis.inference_params)} without the training-only heads"
    batch = f"at batch {memory.batch:,}"
    return {
        "Parameters": params,
        "MACs": f"{in_full(analysis.macs)}: {MACS_NOTE}",
        "Weights": f"{show_bytes(memory.weights)} in float32",
        "Inference": f"{show_bytes(memory.inference)} of activations at the peak, {batch}",
        "Training": f"{show_bytes(memory.training)} of activations kept for the backward pass, {batch}",
    }
