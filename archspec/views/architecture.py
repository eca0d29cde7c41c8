"""The architecture table of papers: a row for each stage, a column for each network, and their costs below."""

import difflib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from archspec.analysis import Analysis
from archspec.ops.base import show_shape
from archspec.views.latex import latex_text, tabular
from archspec.views.stages import Stage, Unit, stages
from archspec.views.tabular import Cell, Format, Table, show_count

_Row = list[Stage | None]  # With an item for each network.


@dataclass(frozen=True, repr=False)
class ArchitectureTable(Table):
    _latex: str = field(kw_only=True)

    def format(self, form: Format = "text") -> str:
        return self._latex if form == "latex" else super().format(form)


def architecture_table(networks: Sequence[tuple[str, Analysis]], notes: Sequence[str] = ()) -> Table:
    # The titles are keys, so none may stand twice.
    titles = ["stage", "output size"]
    for name, _ in networks:
        titles.append(f"{name} ({len(titles) - 1})" if name in titles else name)
    costs = {
        "parameters": [analysis.params for _, analysis in networks],
        "MACs": [analysis.macs for _, analysis in networks],
    }
    data: list[list[Cell]] = []
    cells: list[Sequence[Cell]] = []
    typeset = []
    for row in _aligned([analysis for _, analysis in networks]):
        present = [stage for stage in row if stage]
        sizes = dict.fromkeys(", ".join(map(show_shape, stage.sizes)) for stage in present)
        heading = [present[0].name, " / ".join(sizes)]
        lines = [list(map(_text, stage.units)) if stage else [] for stage in row]
        data.append([*heading, *(" then ".join(column) for column in lines)])
        cells += itertools.zip_longest(*([text] for text in heading), *lines)
        columns = (_stacked(list(map(_latex, stage.units))) if stage else "" for stage in row)
        typeset.append([[latex_text(heading[0]), latex_text(heading[1].replace("x", "×")), *columns]])
    totals = [[name, "", *map(show_count, values)] for name, values in costs.items()]
    data += [[name, None, *values] for name, values in costs.items()]
    return ArchitectureTable(
        [dict(zip(titles, line, strict=True)) for line in data],
        [dict(zip(titles, line, strict=True)) for line in (*cells, *totals)],
        notes=notes,
        _latex=tabular("l" + "c" * (len(titles) - 1), [list(map(latex_text, titles))], *typeset, totals),
    )


def _aligned(networks: Sequence[Analysis]) -> list[_Row]:
    """Stages share a row if they have halved their input equally often, so 35 of 299 stands beside 28 of 224."""
    rows: list[tuple[int | None, _Row]] = []
    for index, analysis in enumerate(networks):
        side, own = (*analysis.graph.inputs[0].shape, 1)[1], stages(analysis.graph)
        keys = [round(math.log2(side / stage.sizes[0][0])) if max(stage.sizes[0]) > 1 else None for stage in own]
        matcher = difflib.SequenceMatcher(None, [key for key, _ in rows], keys, autojunk=False)
        merged: list[tuple[int | None, _Row]] = []
        for tag, start, stop, first, last in matcher.get_opcodes():
            if tag == "equal":
                merged += [(key, [*row, own[first + step]]) for step, (key, row) in enumerate(rows[start:stop])]
            else:
                merged += [(key, [*row, None]) for key, row in rows[start:stop]]
                merged += [(keys[place], [*[None] * index, own[place]]) for place in range(first, last)]
        rows = merged
    return [row for _, row in rows]


def _text(unit: Unit) -> str:
    text = "; ".join(unit.layers).replace("×", "x")
    return f"[{text}] x {unit.times}" if unit.is_block or unit.times > 1 else text


def _latex(unit: Unit) -> str:
    text = _stacked(list(map(latex_text, unit.layers)))
    return rf"$\left[\mbox{{{text}}}\right]\times {unit.times}$" if unit.is_block or unit.times > 1 else text


def _stacked(lines: Sequence[str]) -> str:
    body = r" \\ ".join(lines)
    return body if len(lines) == 1 else rf"\begin{{tabular}}{{@{{}}c@{{}}}}{body}\end{{tabular}}"
