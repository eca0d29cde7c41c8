"""The palette, the type sizes, and how wide text is."""

import unicodedata
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans", "sans-serif")
MATH_FONTS = ("DejaVu Sans", "Verdana", "sans-serif")  # Its pieces are placed one by one, by these fonts' widths.
HEADING, TITLE, SMALL = 16.0, 10.5, 9.0  # Points.
LEAST_SCALE = 7 / SMALL  # At which the smallest text is still fit for print.
DASHES = {"dashed": (4.0, 2.5), "dotted": (1.5, 2.0)}  # The lengths of a dash and of a gap.

INK = "#1b2028"
FAINT_INK = "#343b46"
WIRE = "#4a525e"
SKIP = "#0072b2"  # Skip connections.
RULE = "#c3c9d1"
PAPER = "#ffffff"
FRAME = "#f7f8fa"
LANE = "#f1f3f6"
ACCENT = "#d55e00"  # What is pointed out.
QUIET_INK = "#6c737e"
QUIET_WIRE = "#b4bac3"


class Color(NamedTuple):
    fill: str
    stroke: str
    meaning: str = ""  # For the legend.


_SHARE_STEPS = (0.01, 0.05, 0.1, 0.2, 0.4)

# Tints of Okabe and Ito's colours for kinds. Every box also says in words what its colour says.
PALETTE = {
    "convolution": Color("#b3d7f2", "#0072b2", "convolution"),
    "linear": Color("#e2b3d0", "#9c4678", "linear"),
    "attention": Color("#cfc6f0", "#5a48a8", "attention"),
    "pooling": Color("#94d6bf", "#007a59", "pooling"),
    "normalization": Color("#fbf5b7", "#9a8f12", "norm, scale"),
    "activation": Color("#f9c877", "#b07400", "activation"),
    "regularization": Color("#ef9f78", "#b04a00", "dropout"),
    "shape": Color("#f1f1f1", "#858585", "reshaping"),
    "formula": Color("#fde9e2", "#b0604a", "formula"),
    "recurrent": Color("#b8e3e8", "#14707d", "recurrent"),
    "embedding": Color("#e2b3d0", "#9c4678", "embedding"),
    "transform": Color("#fde9e2", "#b0604a", "transform"),
    "custom": Color("#dcebb8", "#5f7d1c", "op in Python"),
    "block": Color("#dde2ea", "#39465c", "block"),
    "join": Color(PAPER, INK),
    "terminal": Color(PAPER, WIRE),
    "tag": Color("#39465c", "#39465c"),
    "neutral": Color("#f6f7f8", "#8d949e"),
    "quiet": Color("#fbfbfc", QUIET_WIRE),
    "added": Color("#94d6bf", "#007a59", "+ added"),
    "changed": Color("#fbe38a", "#9a7400", "~ changed"),
    "removed": Color("#ef9f78", "#b04a00", "− removed after this"),
    "share0": Color("#fffaf2", "#a39a8c", "under 1%"),
    "share1": Color("#feebcd", "#a8875a", "1–5%"),
    "share2": Color("#fdd49e", "#a8733a", "5–10%"),
    "share3": Color("#fdbb84", "#a55a24", "10–20%"),
    "share4": Color("#fda068", "#96400f", "20–40%"),
    "share5": Color("#fb8a5c", "#7f2704", "40% or more"),
}


def share_color(share: float) -> str:
    return f"share{bisect_right(_SHARE_STEPS, share)}"


# The reader's machine picks the font, so boxes are sized for the widest that it is likely to pick, DejaVu Sans.
# These are its advances in hundredths of an em, rounded up. Any other character is given the room of the widest.
_ADVANCES = {
    30: "'IJijl′",
    32: " ,.·",
    37: "/:;\\|-f",
    42: "()[]t!r″₀₁₂₃₄₅₆₇₈₉",
    53: "_sz",
    55: '"*`?c–',
    60: "FLkvxy",
    62: "aeo",
    64: "$0123456789EPSTYbdghnpqu{}",
    70: "ABCKRVXZΣαβγδεζηθικλμνξπρστυφχψ",
    79: "NU&DGHOQ",
    87: "#+<=>^w~×→−M",
    98: "m",
}
_ADVANCE = {character: width for width, characters in _ADVANCES.items() for character in characters}
_WIDEST = 110
_BOLD = 1.16


@lru_cache(maxsize=4096)
def text_width(text: str, size: float, bold: bool = False) -> float:
    letters = [letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter)]
    return sum(_ADVANCE.get(letter, _WIDEST) for letter in letters) / 100 * size * (_BOLD if bold else 1)
