"""What to draw of a network, and how."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from archspec.analysis.differences import Marks
from archspec.diagnostics import ArchspecError, argument, quoted, suggest

_ACROSS = {"down": False, "right": True, "tb": False, "lr": True}  # Graphviz's words are understood too.
_COLORS = ("kind", "params", "macs")
POINTS = {"pt": 1.0, "in": 72.0, "cm": 72 / 2.54, "mm": 72 / 25.4}
_LENGTH = re.compile(r"\s*(\d{1,9}[.,]?\d*|\.\d+)\s*(pt|in|cm|mm|)\s*", re.IGNORECASE)
_WIDEST = 14_400  # Points; the limit of a PDF page.


@dataclass(frozen=True)
class DiagramView:
    """The checked options of `archspec draw`."""

    depth: int | None = None  # Without one, blocks are opened in panels.
    block: str | None = None
    across: bool = False  # Data flows to the right, and not down.
    color: str = "kind"  # Or params, macs or change.
    marks: Marks | None = None
    bare: bool = False
    highlight: tuple[str, ...] = ()
    symbolic: bool = False
    width: float | None = None  # Points.


def make_view(
    *,
    depth: int | None = None,
    all: bool = False,
    block: str | None = None,
    direction: str = "down",
    color: str = "kind",
    marks: Marks | None = None,
    bare: bool = False,
    highlight: str | Sequence[str] | None = None,
    symbolic: bool = False,
    width: float | str | None = None,
) -> DiagramView:
    """Check the options of `archspec draw`. `marks` colours the changes from another network."""
    if depth is not None and (not isinstance(depth, int) or depth < 1):
        raise ArchspecError(f"{argument('depth')} must be a whole number of at least 1, not {depth}")
    if all and depth is not None:
        raise ArchspecError(f"give only one of {argument('all', True)} and {argument('depth')}")
    color = choice("color", color, _COLORS)
    if marks is not None and color != "kind":
        raise ArchspecError(f"a diff is coloured by its changes, so it takes no {argument('color')}")
    return DiagramView(
        depth=sys.maxsize if all else depth,
        block=block,
        across=_ACROSS[choice("direction", direction, tuple(_ACROSS))],
        color=color if marks is None else "change",
        marks=marks,
        bare=bare,
        highlight=(highlight,) if isinstance(highlight, str) else tuple(highlight or ()),
        symbolic=symbolic,
        width=None if width is None else _points(width),
    )


def choice(option: str, value: str, known: tuple[str, ...]) -> str:
    if str(value).lower() not in known:
        raise ArchspecError(f"unknown {option} {quoted(str(value))}: {suggest(str(value), known, 'choices')}")
    return value.lower()


def _points(width: float | str) -> float:
    match = _LENGTH.fullmatch(str(width))
    points = 0.0
    if match:
        number, unit = match.groups()
        points = float(number.replace(",", ".")) * POINTS[unit.lower() or "pt"]
    if not 0 < points <= _WIDEST:
        hint = "give up to 200in, as in 8.5cm, 85mm, 3.3in or 240pt"
        raise ArchspecError(f"{argument('width')} cannot be {quoted(str(width))}: {hint}")
    return points
