"""The ablation table of papers: a row for each variant, a column of check marks for each patch, the best in bold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from archspec.diagnostics import printable
from archspec.views.latex import latex_text, tabular
from archspec.views.tabular import markdown_text, show_count

# amssymb has a better mark, and a document without it still compiles.
_LATEX_PREAMBLE = "\\providecommand{\\checkmark}{\\ensuremath{\\surd}}%\n"


@dataclass(frozen=True)
class AblationRow:
    """Scores are rounded for print already."""

    name: str
    patches: Sequence[str]
    settings: Mapping[str, str]
    params: int
    macs: int
    score: str
    spread: str | None
    is_best: bool
    difference: str | None
    interval: tuple[str, str] | None


@dataclass(frozen=True)
class _Markup:
    text: Callable[[str], str]
    number: Callable[[str], str]
    bold: Callable[[str], str]
    check: str


@dataclass(frozen=True)
class _Column:
    title: str
    align: str  # LaTeX's l, c or r.
    cells: list[str]


_LATEX = _Markup(latex_text, lambda text: text.replace("-", "$-$"), lambda text: f"\\textbf{{{text}}}", r"\checkmark")
_MARKDOWN = _Markup(markdown_text, str, lambda text: f"**{text}**", "✓")


@dataclass(frozen=True)
class AblationTable:
    heading: str  # That of the scores.
    rows: Sequence[AblationRow]

    def latex(self, footnotes: Sequence[str]) -> str:
        """The footnotes are comments, to be used in a caption."""
        columns = self._columns(_LATEX)
        titles = [latex_text(column.title) for column in columns]
        body = list(zip(*(column.cells for column in columns), strict=True))
        table = tabular("".join(column.align for column in columns), [titles], body)
        preamble = _LATEX_PREAMBLE if any(row.patches for row in self.rows) else ""
        return preamble + table + "".join(f"% {printable(line)}\n" for line in footnotes)

    def markdown(self, footnotes: Sequence[str]) -> str:
        padded = []
        for column in self._columns(_MARKDOWN):
            title = markdown_text(column.title)
            width = max(3, len(title), *map(len, column.cells))
            rule = {"l": "-" * width, "c": f":{'-' * (width - 2)}:", "r": f"{'-' * (width - 1)}:"}[column.align]
            pad = {"l": str.ljust, "c": str.center, "r": str.rjust}[column.align]
            padded.append([pad(text, width) for text in (title, rule, *column.cells)])
        table = "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded, strict=True))
        return table + "".join(f"\n{markdown_text(line)}\n" for line in footnotes)

    def _columns(self, markup: _Markup) -> list[_Column]:
        rows = self.rows
        columns = [
            _Column("Model", "l", [markup.text(row.name) for row in rows]),
            *self._patch_columns(markup),
            *self._setting_columns(markup),
            _Column("Parameters", "r", [show_count(row.params) for row in rows]),
            _Column("MACs", "r", [show_count(row.macs) for row in rows]),
            _Column(self.heading, "r", [_score(row, markup) for row in rows]),
            _Column("Difference", "r", [markup.number(row.difference or "") for row in rows]),
            _Column("95% interval", "r", [_interval(row, markup) for row in rows]),
        ]
        return [column for column in columns if any(column.cells)]

    def _patch_columns(self, markup: _Markup) -> list[_Column]:
        names = dict.fromkeys(name for row in self.rows for name in row.patches)
        return [
            _Column(name, "c", [markup.check if name in row.patches else "" for row in self.rows]) for name in names
        ]

    def _setting_columns(self, markup: _Markup) -> list[_Column]:
        """`base_width=23` is a 23 under "Base width"."""
        columns = []
        for name in dict.fromkeys(name for row in self.rows for name in row.settings):
            values = [markup.text(row.settings.get(name, "")) for row in self.rows]
            columns.append(_Column(name.replace("_", " ").capitalize(), "r", values))
        return columns


def _score(row: AblationRow, markup: _Markup) -> str:
    score = markup.number(row.score)
    if row.is_best:
        score = markup.bold(score)
    return f"{score} {markup.text('±')} {markup.number(row.spread)}" if row.spread else score


def _interval(row: AblationRow, markup: _Markup) -> str:
    return " to ".join(map(markup.number, row.interval or ()))
