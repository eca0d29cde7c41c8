"""Colouring boxes by cost or by change instead of by kind. Each also says in words what its colour means."""

from collections.abc import Sequence

from archspec.analysis.differences import Marks
from archspec.diagram.content.boxes import Box
from archspec.diagram.content.chart import Chip, Face
from archspec.diagram.content.merging import Marked
from archspec.diagram.content.wiring import Wiring
from archspec.diagram.content.wording import shorten
from archspec.diagram.style import share_color

_MOST_LISTED = 3


def color_by_share(wiring: Wiring, face: Face, uses: Sequence[Box], measure: str) -> None:
    """By the share of the network's params or MACs that all the uses of a box have together."""
    cost, unit = (wiring.params, "params") if measure == "params" else (wiring.macs, "MACs")
    share = sum(cost(use.nodes) for use in uses) / max(1, cost(range(len(wiring.graph.nodes))))
    _recolor(face, share_color(share))
    if share:
        face.notes.append(f"{'<0.1%' if share < 0.001 else f'{share:.1%}'} of {unit}")


def marked_nodes(marks: Marks | None) -> Marked:
    if marks is None:
        return {}
    return dict.fromkeys([*marks.removed, *marks.changed], "changed") | dict.fromkeys(marks.added, "added")


def color_by_change(face: Face, marks: Marks, marked: Marked) -> None:
    box = face.box
    if all(id in marks.added for id in box.nodes):
        _recolor(face, "added")
        face.notes.append("+ added")
    elif face.is_block:
        parts = box.parts if box.form == "run" and len(box.period) == 1 else (box,)
        added = sum(all(id in marks.added for id in part.nodes) for part in parts)
        changed = sum(any(id in marked for id in part.nodes) for part in parts) - added
        counts = [f"+ {added} added"] * bool(added) + [f"~ {changed} changed"] * bool(changed)
        _recolor(face, "changed" if counts else "neutral")
        face.notes += ["~ changed"] if changed == len(parts) else [", ".join(counts)] * bool(counts)
    else:
        notes = dict.fromkeys(f"~ {shorten(marks.changed[id], 48)}" for id in box.nodes if id in marks.changed)
        _recolor(face, "changed" if notes else "neutral")
        face.notes += list(notes)[:_MOST_LISTED]
        for row in (face.before, face.after):
            row[:] = [chip._replace(color="changed") if chip.node in marks.changed else chip for chip in row]
    if not face.is_block:
        gone = list(dict.fromkeys(label for id in box.nodes for label in marks.removed.get(id, ())))
        if len(gone) > _MOST_LISTED:
            gone[_MOST_LISTED - 1 :] = [f"{len(gone) - _MOST_LISTED + 1} more"]
        face.removed = [Chip(f"− {shorten(label, 24)}", "removed") for label in gone]


def _recolor(face: Face, color: str) -> None:
    face.color = color
    face.before = [chip._replace(color="neutral") for chip in face.before]
    face.after = [chip._replace(color="neutral") for chip in face.after]
