"""Matplotlib figures in one style, without pyplot's global state or a display."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from archspec.diagnostics import ArchspecError, printable, require
from archspec.files import replacing

SUFFIXES = (".png", ".svg", ".pdf")

# Paul Tol's "muted" colours and a black, which colour-blind readers tell apart.
COLORS = ("#332288", "#cc6677", "#117733", "#88ccee", "#ddcc77", "#882255", "#44aa99", "#999933", "#aa4499", "#222222")

_STYLE = {
    "text.parse_math": False,  # A `$` in a name or a class label is text.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}


def check_picture_path(path: Path) -> None:
    """Refuse, before any slow work, what `figure` would refuse after it."""
    if path.suffix.lower() not in SUFFIXES:
        raise ArchspecError(f"cannot write {path}: a plot's name ends in .png, .svg or .pdf")
    require("matplotlib.figure", "plots")


@contextmanager
def figure(path: Path, width: float, height: float, force: bool = False, receipt: bool = True) -> Iterator[Any]:
    """Yield an empty Figure of a size in inches, and write it to `path` if the block succeeds."""
    check_picture_path(path)
    with require("matplotlib", "plots").rc_context(_STYLE):
        canvas = require("matplotlib.figure", "plots").Figure(figsize=(width, height), layout="constrained")
        yield canvas
        with replacing(path, force, receipt=receipt) as temporary:
            canvas.savefig(temporary, dpi=150, bbox_inches="tight")


def caption(text: str, length: int = 40) -> str:
    """Users' text on one line, cut to a length that leaves room for the plot."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"
