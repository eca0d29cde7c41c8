"""Converts between a spec's places, in characters from 1, and the editor's, in code units from 0."""

import itertools
import re
from bisect import bisect_right
from collections.abc import Sequence

from lsprotocol import types
from pygls.workspace import PositionCodec

from archspec.diagnostics import Extent, Point, Position
from archspec.language.spec.standard import STANDARD_FILE

_LINE_BREAK = re.compile(r"\r\n|\r|\n")


class DocumentText:
    """A document's text. YAML also ends a line at U+2028 and the like, and an editor does not."""

    def __init__(self, text: str, codec: PositionCodec) -> None:
        self.text, self.codec = text, codec
        first = 1 if text.startswith("\ufeff") else 0  # A spec is read without its byte order mark.
        self.yaml_starts = list(itertools.accumulate(map(len, text[first:].splitlines(keepends=True)), initial=first))
        self.lines = _LINE_BREAK.split(text)
        self.starts = [0, *(found.end() for found in _LINE_BREAK.finditer(text))]
        self.known_units: dict[int, list[int]] = {}

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self.lines):
            return len(self.text)
        return self.starts[position.line] + bisect_right(self.units(position.line), position.character) - 1

    def units(self, line: int) -> Sequence[int]:
        """The editor's column for each offset in a line, from its start to its end."""
        text = self.lines[line]
        if text.isascii():
            return range(len(text) + 1)
        if line not in self.known_units:
            self.known_units[line] = list(itertools.accumulate(map(self.codec.client_num_units, text), initial=0))
        return self.known_units[line]

    def point(self, position: types.Position) -> Point:
        offset = max(self.offset(position), self.yaml_starts[0])
        line = bisect_right(self.yaml_starts, offset)
        if line == len(self.yaml_starts) and line > 1 and self.lines[-1]:
            line -= 1  # The end of a last line that has no line break.
        return Point(line, offset - self.yaml_starts[line - 1] + 1)

    def position(self, point: Point) -> types.Position:
        """A point beyond its line's end, as in brackets that were closed for the user, is put at that end."""
        start = self.yaml_starts[min(point.line, len(self.yaml_starts)) - 1]
        line = bisect_right(self.starts, start) - 1
        offset = min(start - self.starts[line] + point.column - 1, len(self.lines[line]))
        return types.Position(line, self.units(line)[offset])

    def line_end(self, line: int) -> types.Position:
        return self.position(Point(line, len(self.text) + 1))

    def range(self, place: Position | Extent) -> types.Range:
        extent = place.extent if isinstance(place, Position) else place
        return types.Range(self.position(extent.start), self.position(extent.end))

    def changed(self, change: types.TextDocumentContentChangeEvent) -> "DocumentText":
        if not isinstance(change, types.TextDocumentContentChangePartial):
            return DocumentText(change.text, self.codec)
        start, end = self.offset(change.range.start), self.offset(change.range.end)
        return DocumentText(self.text[:start] + change.text + self.text[end:], self.codec)

    def location(self, position: Position) -> types.Location | None:
        """Of a place in another file."""
        path = STANDARD_FILE if position.source.standard else position.source.path
        if path is None:
            return None
        return types.Location(path.resolve().as_uri(), DocumentText(position.source.text, self.codec).range(position))
