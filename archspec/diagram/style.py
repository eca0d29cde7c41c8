"""The colours, fonts, type sizes and spacing of diagrams."""

from bisect import bisect_right
from typing import NamedTuple

FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans", "sans-serif")
MATH_FONTS = ("DejaVu Sans", "Verdana", "sans-serif")  # Formulas are set glyph by glyph, in these fonts' widths.
HEADING, TITLE, SMALL = 16.0, 10.5, 9.0  # Points.
LEAST_SCALE = 7 / SMALL  # At this scale the smallest text has 7 points, the least that journals take.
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


class Spacing(NamedTuple):
    """The gaps of a figure. Lengths are in points."""

    panel_gap: int
    panel_padding: float
    heading_gap: float  # Between a panel's title and its chart.
    box_padding: float  # Above and below the text of a box.
    side_share: float  # The share of a box's padding at the sides that is left in a figure of a given width.
    branch_gap: float  # Between the branches of a column.
    lead: float  # The straight start of a wire in a column.
    turn: float  # How much further it runs if it then turns.
    stub: float  # Its straight end, which holds the arrowhead.
    lane_lead: float  # In lanes, the straight start of a level wire.
    lane_stub: float  # In lanes, the straight end of a wire.
    row_gap: float  # In lanes, between a label and the next row.
    band_margin: float  # How far a lane's band reaches beyond its boxes.


ROOMY = Spacing(
    panel_gap=14,
    panel_padding=11.0,
    heading_gap=17.0,
    box_padding=3.5,
    side_share=0.6,
    branch_gap=14.0,
    lead=5.0,
    turn=5.0,
    stub=11.0,
    lane_lead=6.0,
    lane_stub=13.0,
    row_gap=10.0,
    band_margin=7.0,
)
COMPACT = Spacing(
    panel_gap=5,
    panel_padding=4.0,
    heading_gap=6.0,
    box_padding=1.5,
    side_share=0.3,
    branch_gap=8.0,
    lead=1.0,
    turn=3.0,
    stub=9.0,
    lane_lead=0.0,
    lane_stub=11.0,
    row_gap=5.0,
    band_margin=4.0,
)


class Swatch(NamedTuple):
    fill: str
    stroke: str
    meaning: str = ""  # For the legend.


_SHARE_STEPS = (0.01, 0.05, 0.1, 0.2, 0.4)

# Tints of Okabe and Ito's colours for kinds. Every box also says in words what its colour says.
PALETTE = {
    "convolution": Swatch("#b3d7f2", "#0072b2", "convolution"),
    "linear": Swatch("#e2b3d0", "#9c4678", "linear"),
    "attention": Swatch("#cfc6f0", "#5a48a8", "attention"),
    "recurrent": Swatch("#b8e3e8", "#14707d", "recurrent"),
    "embedding": Swatch("#ecd9c0", "#8a6430", "embedding"),
    "transform": Swatch("#e6ecb4", "#76801c", "spectrogram"),
    "pooling": Swatch("#94d6bf", "#007a59", "pooling"),
    "normalization": Swatch("#fbf5b7", "#9a8f12", "norm, scale"),
    "activation": Swatch("#f9c877", "#b07400", "activation"),
    "regularization": Swatch("#ef9f78", "#b04a00", "dropout"),
    "shape": Swatch("#f1f1f1", "#858585", "reshaping"),
    "formula": Swatch("#fde9e2", "#b0604a", "formula"),
    "custom": Swatch("#dcebb8", "#5f7d1c", "op in Python"),
    "block": Swatch("#dde2ea", "#39465c", "block"),
    "join": Swatch(PAPER, INK),
    "terminal": Swatch(PAPER, WIRE),
    "tag": Swatch("#39465c", "#39465c"),
    "neutral": Swatch("#f6f7f8", "#8d949e"),
    "quiet": Swatch("#fbfbfc", QUIET_WIRE),
    "added": Swatch("#94d6bf", "#007a59", "+ added"),
    "changed": Swatch("#fbe38a", "#9a7400", "~ changed"),
    "removed": Swatch("#ef9f78", "#b04a00", "− removed after this"),
    "share0": Swatch("#fffaf2", "#a39a8c", "under 1%"),
    "share1": Swatch("#feebcd", "#a8875a", "1–5%"),
    "share2": Swatch("#fdd49e", "#a8733a", "5–10%"),
    "share3": Swatch("#fdbb84", "#a55a24", "10–20%"),
    "share4": Swatch("#fda068", "#96400f", "20–40%"),
    "share5": Swatch("#fb8a5c", "#7f2704", "40% or more"),
}


SHARE_COLORS = ("share0", "share1", "share2", "share3", "share4", "share5")


def share_color(share: float) -> str:
    """The palette's key for a share of the network's parameters or MACs."""
    return SHARE_COLORS[bisect_right(_SHARE_STEPS, share)]
