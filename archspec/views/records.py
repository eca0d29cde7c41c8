"""An analysis for programs to read: JSON and CSV."""

import json

from archspec.analysis import GraphAnalysis
from archspec.ops.base import show_shape
from archspec.views.rows import FoldedLayer, fold
from archspec.views.tabular import Cell, csv_table


def analysis_json(analysis: GraphAnalysis, depth: int | None = None, advice: bool = False) -> str:
    """`layers` always holds every op; a depth adds `folded`. Each entry of those takes one line."""
    document = analysis.to_dict()
    if depth is not None:
        document["folded"] = [row.result.to_dict(analysis.graph) | _sums(row) for row in fold(analysis, depth)]
    if advice:
        document["advice"] = [each.to_dict() for each in analysis.advice]

    def text(value: object) -> str:
        if isinstance(value, list) and value:
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f'  "{key}": {text(value)}' for key, value in document.items()) + "\n}\n"


def _sums(row: FoldedLayer) -> dict[str, Cell]:
    figures = {"params": row.params, "macs": row.macs, "neurons": row.neurons, "connections": row.connections}
    return {"path": row.path, "op": row.label, **figures}


def analysis_csv(analysis: GraphAnalysis, depth: int | None = None) -> str:
    """Every figure as a plain number, so with a column for each axis. Without a depth, every op has a row."""
    axes = range(max(len(node.shape) for node in analysis.graph.inputs) - 1)

    def cells_of(row: FoldedLayer) -> dict[str, Cell]:
        layer = row.result
        cells: dict[str, Cell] = {**_sums(row), "shape": show_shape(layer.shape)}
        for figure in ("receptive_field", "smallest_field", "stride", "offset"):
            values = getattr(layer, figure) or ()
            for axis in axes:
                cells[f"{figure}_{axis + 1}"] = values[axis] if axis < len(values) else None
        flags = {"global": layer.is_global, "exact": layer.exact, "training_only": layer.training_only}
        return cells | {name: json.dumps(flag) for name, flag in flags.items()}

    return csv_table([cells_of(row) for row in fold(analysis, depth)])
