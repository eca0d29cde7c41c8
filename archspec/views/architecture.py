"""The architecture table of papers: a row for each stage, a column for each network, and their costs below."""

import difflib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from archspec.analysis import GraphAnalysis
from archspec.graph.graph import Graph
from archspec.ops.base import show_shape
from archspec.views.latex import latex_text, tabular
from archspec.views.stages import StageEntry, TableStage, stages
from archspec.views.tabular import Cell, Format, Table, show_count


@dataclass(frozen=True, repr=False)
class ArchitectureTable(Table):
    _latex: str = field(kw_only=True)

    def format(self, form: Format = "text") -> str:
        return self._latex if form == "latex" else super().format(form)


class _StageRow(NamedTuple):
    halvings: int | None  # How often the input has been halved. It is None once a map is pooled to one value.
    stages: list[TableStage | None]  # One for each network.

    def heading(self) -> tuple[str, str]:
        """The stage's name in the first network that has it, and its output size in each."""
        present = [stage for stage in self.stages if stage]
        sizes = dict.fromkeys(", ".join(map(show_shape, stage.sizes)) for stage in present)
        return present[0].name, " / ".join(sizes)

    def entries(self) -> list[tuple[StageEntry, ...]]:
        return [stage.entries if stage else () for stage in self.stages]


def architecture_table(networks: Sequence[tuple[str, GraphAnalysis]], notes: Sequence[str] = ()) -> Table:
    titles = ["stage", "output size"]
    for number, (name, _) in enumerate(networks, start=1):
        titles.append(f"{name} ({number})" if name in titles else name)  # They are keys, so none may stand twice.
    rows = _aligned([analysis.graph for _, analysis in networks])

    # Programs get one line for each stage, and people one for each entry.
    data: list[Sequence[Cell]] = []
    cells: list[Sequence[Cell]] = []
    for row in rows:
        name, size = row.heading()
        columns = [list(map(_text, entries)) for entries in row.entries()]
        data.append([name, size, *map(" then ".join, columns)])
        cells += itertools.zip_longest([name], [size], *columns)
    totals = []
    for name, attribute in (("parameters", "params"), ("MACs", "macs")):
        counts = [getattr(analysis, attribute) for _, analysis in networks]
        data.append([name, None, *counts])
        totals.append([name, "", *map(show_count, counts)])

    alignment = "l" + "c" * (len(titles) - 1)
    latex = tabular(alignment, [list(map(latex_text, titles))], *([_latex_row(row)] for row in rows), totals)
    return ArchitectureTable(
        [dict(zip(titles, line, strict=True)) for line in data],
        [dict(zip(titles, line, strict=True)) for line in (*cells, *totals)],
        notes=notes,
        _latex=latex,
    )


def _aligned(graphs: Sequence[Graph]) -> list[_StageRow]:
    """Stages share a row if they have halved their input equally often, so 35 of 299 stands beside 28 of 224."""
    rows: list[_StageRow] = []
    for earlier, graph in enumerate(graphs):
        own = [_StageRow(_halvings(graph, stage), [stage]) for stage in stages(graph)]
        keys = [[row.halvings for row in side] for side in (rows, own)]
        merged: list[_StageRow] = []
        for tag, start, stop, own_start, own_stop in difflib.SequenceMatcher(
            None, keys[0], keys[1], False
        ).get_opcodes():
            left, right = rows[start:stop], own[own_start:own_stop]
            if tag == "equal":
                merged += [_StageRow(a.halvings, a.stages + b.stages) for a, b in zip(left, right, strict=True)]
            else:
                merged += [_StageRow(row.halvings, [*row.stages, None]) for row in left]
                merged += [_StageRow(row.halvings, [*[None] * earlier, *row.stages]) for row in right]
        rows = merged
    return rows


def _halvings(graph: Graph, stage: TableStage) -> int | None:
    input_size, size = graph.inputs[0].shape[1:] or (1,), stage.sizes[0]
    return round(math.log2(input_size[0] / size[0])) if max(size) > 1 else None


def _text(entry: StageEntry) -> str:
    text = "; ".join(entry.lines).replace("×", "x")
    return f"[{text}] x {entry.times}" if entry.has_brackets else text


def _latex_row(row: _StageRow) -> list[str]:
    name, size = row.heading()
    columns = [_stacked(list(map(_latex, entries))) if entries else "" for entries in row.entries()]
    return [latex_text(name), latex_text(size.replace("x", "×")), *columns]


def _latex(entry: StageEntry) -> str:
    text = _stacked(list(map(latex_text, entry.lines)))
    return rf"$\left[\mbox{{{text}}}\right]\times {entry.times}$" if entry.has_brackets else text


def _stacked(lines: Sequence[str]) -> str:
    body = r" \\ ".join(lines)
    return body if len(lines) == 1 else rf"\begin{{tabular}}{{@{{}}c@{{}}}}{body}\end{{tabular}}"
