"""A difference between two networks as text and as data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from archspec.analysis import analyze
from archspec.analysis.analysis import MACS_NOTE
from archspec.analysis.changes import Change, Detail, describe
from archspec.analysis.differences import Difference
from archspec.diagnostics import printable
from archspec.language.expand.edit_counts import EditCount
from archspec.ops.fields import Fields, show
from archspec.views.tabular import Cell, counted, formatted, show_count, text_table

SIGNS = {"added": "+", "removed": "-", "changed": "~"}


def recipe_changes(before: Fields, after: Fields) -> list[Detail]:
    former = dict(before)
    return [Detail(name, value, former[name]) for name, value in after if value != former[name]]


def difference_text(
    difference: Difference, names: tuple[str, str], recipe: list[Detail], edits: Sequence[EditCount], html: bool = False
) -> str:
    heading = printable(f"{names[0]} → {names[1]}")
    others = [_line(detail) for detail in difference.interface]
    if recipe:
        others.append(f"~ train: {describe([recipe])}")
    if difference.moved:
        old, new = difference.moved[0]
        count = len(difference.moved)
        others.append(f"{counted(count, 'layer')} with weights changed path, such as {old.path} → {new.path}")
    rows = _rows(difference)
    if not rows:
        if not others:
            return formatted([], [heading, "no difference"], "html") if html else f"{heading}\nno difference\n"
        others.append("the layers are the same")
    others += [printable(f"{counted(edit.places, 'place')}: {edit.text}") for edit in edits]
    totals = [_total(name, *values) for name, values in _totals(difference).items()]
    if html:
        return formatted([], [heading], "html") + formatted(rows, [*others, *totals], "html")
    parts = [heading, text_table(rows).rstrip(), "\n".join(others), "\n".join([*totals, f"(MACs: {MACS_NOTE})"])]
    return "\n\n".join(part for part in parts if part) + "\n"


def _rows(difference: Difference) -> list[Mapping[str, Cell]]:
    rows: list[dict[str, Cell]] = [
        {
            "": SIGNS[change.status],
            "in block": change.block,
            "layer": change.path,
            "change": change_text(change),
            "times": len(change.paths),
            "parameters": change.params,
            "MACs": change.macs,
        }
        for change in difference.changes
    ]
    if difference.resized:
        resized = _resized(difference)
        cells: dict[str, Cell] = {"": "", "in block": "", "layer": "other layers", "change": "get other shapes"}
        rows.append(cells | {"times": resized["layers"], "parameters": resized["params"], "MACs": resized["macs"]})
    in_blocks = any(row["in block"] for row in rows)
    return [{title: cell for title, cell in row.items() if in_blocks or title != "in block"} for row in rows]


def change_text(change: Change) -> str:
    if change.detail.startswith("op "):
        return change.detail.removeprefix("op ")
    return f"{change.layer}: {change.detail}" if change.detail else change.layer


def _resized(difference: Difference) -> dict[str, int]:
    costs = [difference.cost(old, new) for old, new in difference.resized]
    return {"layers": len(costs), "params": sum(params for params, _ in costs), "macs": sum(macs for _, macs in costs)}


def _line(detail: Detail) -> str:
    if detail.former is None:
        return f"+ {detail.name}: {show(detail.value)}"
    if detail.value is None:
        return f"- {detail.name}: {show(detail.former)}"
    return f"~ {detail.name}: {show(detail.former)} → {show(detail.value)}"


def _totals(difference: Difference) -> dict[str, tuple[int, int]]:
    before, after = analyze(difference.before), analyze(difference.after)
    return {"parameters": (before.params, after.params), "MACs": (before.macs, after.macs)}


def _total(name: str, before: int, after: int) -> str:
    if before == after:
        return f"{name}: {after:,}, unchanged"
    share = f", {after / before - 1:+.2%}" if before else ""
    return f"{name}: {before:,} → {after:,}, {after - before:+,}{share}"


def difference_caption(difference: Difference, name: str) -> str:
    """One line for a diagram of the second network."""
    costs = []
    for unit, (before, after) in _totals(difference).items():
        if after == before:
            costs.append(f"same {unit}")
        else:
            costs.append(f"{'+' if after > before else '−'}{show_count(abs(after - before))} {unit}")
    return f"against {name}: {', '.join(costs)}"


def difference_data(
    difference: Difference, names: tuple[str, str], recipe: list[Detail], edits: Sequence[EditCount]
) -> dict[str, Any]:
    """Ready for JSON. The costs of `changes` and `resized` add up to the change in the totals."""
    before, after = analyze(difference.before), analyze(difference.after)
    return {
        "before": {"name": names[0], "params": before.params, "macs": before.macs},
        "after": {"name": names[1], "params": after.params, "macs": after.macs},
        "changes": [asdict(change) for change in difference.changes],
        "resized": _resized(difference),
        "moved": {old.path: new.path for old, new in difference.moved},
        "interface": {name: {"before": old, "after": new} for name, new, old in difference.interface},
        "edits": [{"edit": edit.text, "position": str(edit.position), "places": edit.places} for edit in edits],
        "train": {name: {"before": old, "after": new} for name, new, old in recipe},
    }
