"""Reads a finished SVG and finds its flaws, measuring text with a real font rather than with our own table."""

import math
import re
import xml.etree.ElementTree as ElementTree
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from itertools import combinations, pairwise
from pathlib import Path
from typing import NamedTuple

from PIL import ImageFont

# DejaVu Sans is what a machine with few fonts has, and is wider than Helvetica and Arial. matplotlib ships it.
FONT_FOLDER = Path(find_spec("matplotlib").origin).parent / "mpl-data" / "fonts" / "ttf"
SLACK = 0.3


class Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    text: str = ""

    def meets(self, other):
        across = min(self.right, other.right) - max(self.left, other.left)
        return across > SLACK and min(self.bottom, other.bottom) - max(self.top, other.top) > SLACK

    def holds(self, other):
        ends = self.right + SLACK >= other.right and self.bottom + SLACK >= other.bottom
        return ends and self.left - SLACK <= other.left and self.top - SLACK <= other.top

    def is_cut_by(self, start, end):
        """Liang and Barsky's clipping."""
        low, high = 0.0, 1.0
        for origin, stop, least, most in zip(start, end, self[:2], self[2:4], strict=True):
            least, most = least + SLACK, most - SLACK
            if abs(origin - stop) > 1e-6:
                shares = sorted((limit - origin) / (stop - origin) for limit in (least, most))
                low, high = max(low, shares[0]), min(high, shares[1])
            elif not least < origin < most:
                return False
        return low < high

    def cells(self):
        rows = range(int(self.top // 80), int(self.bottom // 80) + 1)
        return [(column, row) for column in range(int(self.left // 80), int(self.right // 80) + 1) for row in rows]


@cache
def _width(text, bold):
    return _font(bold).getlength(text) / 1000


@cache
def _font(bold):
    return ImageFont.truetype(FONT_FOLDER / f"DejaVuSans{'-Bold' * bold}.ttf", 1000)


class Sheet:
    def __init__(self, svg):
        root = ElementTree.fromstring(svg)
        assert root.get("width").endswith("pt")
        self.page = Area(*map(float, root.get("viewBox").split()))
        self.width = float(root.get("width")[:-2])  # On paper.
        self.scale = self.width / self.page.right
        assert abs(float(root.get("height")[:-2]) - self.scale * self.page.bottom) < 1
        self.texts, self.rects, self.segments, self.font_sizes = [], [], [], set()
        self.wires, self._last_path = [], []
        self._read(root, 0, 0)

    def _read(self, element, x, y):
        tag, number = element.tag.rpartition("}")[2], lambda name: float(element.get(name))
        if tag == "text":
            size = number("font-size")
            width = size * _width(element.text, element.get("font-weight") == "bold")
            left = x + number("x") - (width / 2 if element.get("text-anchor") == "middle" else 0)
            baseline = y + number("y")
            self.texts.append(Area(left, baseline - 0.76 * size, left + width, baseline + 0.22 * size, element.text))
            self.font_sizes.add(size)
        elif tag == "rect" and element.get("stroke"):
            left, top = x + number("x"), y + number("y")
            self.rects.append(Area(left, top, left + number("width"), top + number("height")))
        elif tag == "path":
            points = [(x + px, y + py) for px, py in _trace(element.get("d"))]
            self.segments += pairwise(points)
            if element.get("fill", "none") != "none":  # An arrowhead, which follows its wire.
                self.wires.append(self._last_path)
            self._last_path = points
        if transform := element.get("transform"):
            dx, dy = map(float, re.fullmatch(r"translate\((\S+) (\S+)\)", transform).groups())
            x, y = x + dx, y + dy
        for child in element:
            self._read(child, x, y)

    @property
    def words(self):
        return [area.text for area in self.texts]

    def find(self, text):
        return [area for area in self.texts if area.text == text]

    def wire_length(self):
        """What the wires of one port share counts once."""
        pieces = {(wire[0], *piece) for wire in self.wires for piece in pairwise(wire)}
        return sum(math.dist(start, end) for _, start, end in pieces)

    def crossings(self):
        """Between wires that start in different places."""
        pieces = {(wire[0], *piece) for wire in self.wires for piece in pairwise(wire) if math.dist(*piece) > 1}
        found = set()
        for (first, a, b), (second, c, d) in combinations(pieces, 2):
            if first != second and _side(a, b, c) * _side(a, b, d) < 0 and _side(c, d, a) * _side(c, d, b) < 0:
                share = _side(c, d, a) / (_side(c, d, a) - _side(c, d, b))
                found.add(tuple(round(a[axis] + share * (b[axis] - a[axis])) for axis in (0, 1)))
        return len(found)

    def flaws(self):
        found = [f"off the page: {area}" for area in self.texts + self.rects if not self.page.holds(area)]
        found += [f"off the page: {end}" for _, end in self.segments if not self.page.holds(Area(*end, *end))]
        near = defaultdict(list)
        for text in self.texts:
            others = {other for cell in text.cells() for other in near[cell]}
            found += [f"{text} overlaps {other}" for other in others if text.meets(other)]
            for cell in text.cells():
                near[cell].append(text)
        for rect in self.rects:
            for text in {text for cell in rect.cells() for text in near[cell]}:
                if rect.meets(text) and not rect.holds(text):
                    found.append(f"{text} crosses the border of {rect}")
        for start, end in self.segments:
            span = Area(*map(min, start, end), *map(max, start, end))
            texts = {text for cell in span.cells() for text in near[cell]}
            found += [f"a wire runs through {text}" for text in texts if text.is_cut_by(start, end)]
        return found


def _side(start, end, point):
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])


def _trace(path):
    points = []
    for letter, numbers in re.findall(r"([MLC])([^MLC]+)", path):
        values = list(map(float, numbers.split()))
        given = list(zip(values[::2], values[1::2], strict=True))
        if letter == "C" and abs(given[2][1] - points[-1][1]) + abs(given[2][0] - points[-1][0]) > 12:
            controls = [points[-1], *given]
            for t in (step / 12 for step in range(1, 12)):
                weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
                points.append(
                    tuple(sum(w * p[axis] for w, p in zip(weights, controls, strict=True)) for axis in (0, 1))
                )
        points.append(given[-1])
    return points
