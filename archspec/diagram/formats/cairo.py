"""PNG and PDF, painted by the Cairo and Pango that come inside pygraphviz.

Graphviz paints any xdot drawing that it is given as a graph's background, so the picture goes in as that.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from pathlib import Path

from archspec.diagnostics import ArchspecError, argument
from archspec.diagram.graphics.shapes import Curve, Picture, Point, Rect, TextShape, flatten, towards
from archspec.diagram.style import DASHES, FONTS, MATH_FONTS

_DPI = 150
_MOST_PIXELS = 60e6
_LONGEST_SIDE = 32_000  # Cairo's limit, in pixels.
_LEAST_DPI = 60
_SECONDS = 120
_ZOOM = 8  # Pango puts letters on whole pixels of the unscaled drawing, which at 9 points spaces them unevenly.
_FONT_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts")
_ASCII = str.maketrans({"×": "x", "−": "-", "–": "-", "→": ">", "′": "'", "″": '"', "≤": "<=", "≥": ">=", "≠": "!="})

# A process of its own, because the font settings are read from the environment, once.
_PAINTER = """
import json, sys, pygraphviz
job = json.load(sys.stdin)
graph = pygraphviz.AGraph()
graph.graph_attr.update(job["graph"])
graph.add_node("page", **job["page"])
sys.stdout.buffer.write(graph.draw(format=job["format"], prog="nop2"))
"""


def print_picture(picture: Picture, format: str) -> bytes:
    dpi = _png_dpi(picture) if format == "png" else 72.0
    width, height = picture.width * _ZOOM, picture.height * _ZOOM
    page = {"pos": f"{width / 2},{height / 2}", "width": width / 72, "height": height / 72}
    with tempfile.TemporaryDirectory() as folder:
        settings, lacks_fonts = _font_settings(Path(folder))
        drawing = " ".join(_operations(graphic, picture.height, lacks_fonts) for graphic in flatten(picture.shapes))
        job = {
            "format": format,
            "graph": {"_background": drawing, "pad": 0, "margin": 0, "dpi": dpi * picture.scale / _ZOOM},
            "page": {**page, "shape": "box", "style": "invis", "label": ""},
        }
        result = _run_painter(json.dumps(job), settings)
    if result.returncode or not result.stdout:
        last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"status {result.returncode}"
        raise ArchspecError(f"Graphviz could not write {format.upper()} ({cause}); .svg needs no Graphviz")
    return result.stdout


def _png_dpi(picture: Picture) -> float:
    within_area = 72 * math.sqrt(_MOST_PIXELS / (picture.width * picture.height))
    within_side = 72 * _LONGEST_SIDE / max(picture.width, picture.height)
    dpi = min(_DPI, within_area, within_side)
    if dpi < _LEAST_DPI:
        hint = f"write .svg or .pdf, or use {argument('block')}"
        raise ArchspecError(f"the diagram is too large to read as a PNG: {hint}")
    return dpi


def _run_painter(job: str, font_settings: Path) -> subprocess.CompletedProcess[bytes]:
    command = [sys.executable, "-P", "-c", _PAINTER]
    variables = {**os.environ, "FONTCONFIG_FILE": str(font_settings)}
    try:
        return subprocess.run(
            command, input=job.encode(), env=variables, capture_output=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        hint = f"write .svg, or use {argument('block')}"
        raise ArchspecError(f"painting took over {_SECONDS} seconds: {hint}") from None


def _font_settings(folder: Path) -> tuple[Path, bool]:
    """Write a fontconfig file, since the wheel's fontconfig cannot read a newer system's.

    Also says whether the machine has no font at all, as slim containers do. Pillow's own then stands in.
    """
    folders = [Path(os.path.expanduser(name)) for name in _FONT_FOLDERS]  # noqa: PTH111 - It never raises.
    lacks_fonts = sys.platform == "linux" and not any(any(each.rglob("*.[ot]t[fc]")) for each in folders)
    if lacks_fonts:
        from PIL import ImageFont

        (folder / "font.ttf").write_bytes(ImageFont.load_default(10).font_bytes)  # type: ignore[union-attr]
    folders += [folder] if lacks_fonts else [Path("/System/Library/Fonts")]
    settings = folder / "fonts.conf"
    settings.write_text(
        f"<fontconfig>{''.join(f'<dir>{escape(str(each))}</dir>' for each in folders)}"
        '<cachedir prefix="xdg">fontconfig</cachedir>'
        '<match target="font"><edit name="hinting"><bool>false</bool></edit></match></fontconfig>',
        encoding="utf-8",
    )
    return settings, lacks_fonts


def _operations(shape: Rect | Curve | TextShape, height: float, lacks_fonts: bool) -> str:
    """One shape in xdot, whose y grows upwards."""

    def points(steps: list[Point]) -> str:
        return f"{len(steps)} " + " ".join(f"{x * _ZOOM:.1f} {(height - y) * _ZOOM:.1f}" for x, y in steps)

    if isinstance(shape, TextShape):
        text = shape.text.translate(_ASCII) if lacks_fonts else shape.text
        font = _string(_pango_font(shape))
        place = f"{shape.x * _ZOOM:.1f} {(height - shape.baseline) * _ZOOM:.1f} {0 if shape.anchor == 'middle' else -1}"
        pen = f"c {_string(shape.color)} F {shape.size * _ZOOM} {font}"
        return f"{pen} T {place} {shape.width * _ZOOM:.1f} {_string(text)}"
    curve = _outline(shape) if isinstance(shape, Rect) else _curve(shape)
    operations = [f"S {_string(f'setlinewidth({shape.thickness * _ZOOM})')}"]
    if shape.fill:
        operations.append(f"c {_string('#00000000')} C {_string(shape.fill)} b {points(curve)}")
    if shape.stroke:
        operations.append(f"c {_string(shape.stroke)}")
        if shape.dash == "solid":
            operations.append(f"B {points(curve)}")
        else:
            operations += [f"L {points(dash)}" for dash in _dashes(curve, *DASHES[shape.dash])]
    return " ".join(operations)


def _pango_font(text: TextShape) -> str:
    font = ",".join(FONTS if text.font == "text" else MATH_FONTS)
    if text.bold:
        font += ", Bold"
    if text.font == "variable":
        font += ", Italic"
    return font


def _dashes(curve: list[Point], dash: float, gap: float) -> Iterator[list[Point]]:
    """Graphviz's own dashes have one length, which does not zoom."""
    done = 0.0
    for start, stop in pairwise(_polyline(curve)):
        length = math.dist(start, stop)
        begin = -(done % (dash + gap))
        while begin < length:
            if length and begin + dash > 0:
                yield [towards(start, stop, max(begin, 0)), towards(start, stop, min(begin + dash, length))]
            begin += dash + gap
        done += length


def _polyline(curve: list[Point]) -> Iterator[Point]:
    """The ends and the middle of each cubic piece."""
    yield curve[0]
    for first in range(0, len(curve) - 1, 3):
        xs, ys = zip(*curve[first : first + 4], strict=True)
        yield (xs[0] + 3 * (xs[1] + xs[2]) + xs[3]) / 8, (ys[0] + 3 * (ys[1] + ys[2]) + ys[3]) / 8
        yield curve[first + 3]


def _string(text: str) -> str:
    # Graphviz leaves a backslash out of its count and reads on, so each gets a space to read instead of an operation.
    return f"{len(text.encode())} -{text}" + " " * text.count("\\")


def _curve(path: Curve) -> list[Point]:
    curve = list(path.steps[0])
    for step in path.steps[1:]:
        curve += step if len(step) == 3 else [curve[-1], step[0], step[0]]
    return curve


def _outline(rect: Rect) -> list[Point]:
    radius = min(rect.radius, rect.width / 2, rect.height / 2)
    near = radius * 0.4477  # The control points of a quarter circle.
    left, top, right, bottom = rect.x, rect.y, rect.x + rect.width, rect.y + rect.height
    steps = [
        [(left + radius, top)],
        [(right - radius, top)],
        [(right - near, top), (right, top + near), (right, top + radius)],
        [(right, bottom - radius)],
        [(right, bottom - near), (right - near, bottom), (right - radius, bottom)],
        [(left + radius, bottom)],
        [(left + near, bottom), (left, bottom - near), (left, bottom - radius)],
        [(left, top + radius)],
        [(left, top + near), (left + near, top), (left + radius, top)],
    ]
    return _curve(Curve(steps))
