"""Colouring boxes by cost or by change instead of by kind. Each also says in words what its colour means."""

from collections.abc import Sequence

from archspec.analysis.differences import Marks
from archspec.diagram.content.boxes import Box
from archspec.diagram.content.chart import Chip, Vertex
from archspec.diagram.content.runs import Marked
from archspec.diagram.content.titles import shorten
from archspec.diagram.content.topology import Wiring
from archspec.diagram.style import share_color

_MOST_LISTED = 3


def color_by_share(wiring: Wiring, vertex: Vertex, uses: Sequence[Box], measure: str) -> None:
    """By the share of the network's params or MACs that all the uses of a box have together."""
    cost, unit = (wiring.params, "params") if measure == "params" else (wiring.macs, "MACs")
    share = sum(cost(use.nodes) for use in uses) / max(1, cost(range(len(wiring.graph.nodes))))
    _recolor(vertex, share_color(share))
    if share:
        vertex.notes.append(f"{'<0.1%' if share < 0.001 else f'{share:.1%}'} of {unit}")


def marked_nodes(marks: Marks | None) -> Marked:
    if marks is None:
        return {}
    return dict.fromkeys([*marks.removed, *marks.changed], "changed") | dict.fromkeys(marks.added, "added")


def color_by_change(vertex: Vertex, marks: Marks, marked: Marked) -> None:
    box = vertex.box
    if all(id in marks.added for id in box.nodes):
        _recolor(vertex, "added")
        vertex.notes.append("+ added")
    elif vertex.is_block:
        parts = box.parts if box.form == "run" and len(box.period) == 1 else (box,)
        added = sum(all(id in marks.added for id in part.nodes) for part in parts)
        changed = sum(any(id in marked for id in part.nodes) for part in parts) - added
        counts = [f"+ {added} added"] * bool(added) + [f"~ {changed} changed"] * bool(changed)
        _recolor(vertex, "changed" if counts else "neutral")
        vertex.notes += ["~ changed"] if changed == len(parts) else [", ".join(counts)] * bool(counts)
    else:
        notes = dict.fromkeys(f"~ {shorten(marks.changed[id], 48)}" for id in box.nodes if id in marks.changed)
        _recolor(vertex, "changed" if notes else "neutral")
        vertex.notes += list(notes)[:_MOST_LISTED]
        for row in (vertex.before, vertex.after):
            row[:] = [chip._replace(color="changed") if chip.node in marks.changed else chip for chip in row]
    if not vertex.is_block:
        gone = list(dict.fromkeys(label for id in box.nodes for label in marks.removed.get(id, ())))
        if len(gone) > _MOST_LISTED:
            gone[_MOST_LISTED - 1 :] = [f"{len(gone) - _MOST_LISTED + 1} more"]
        vertex.removed = [Chip(f"− {shorten(label, 24)}", "removed") for label in gone]


def _recolor(vertex: Vertex, color: str) -> None:
    vertex.color = color
    vertex.before = [chip._replace(color="neutral") for chip in vertex.before]
    vertex.after = [chip._replace(color="neutral") for chip in vertex.after]
