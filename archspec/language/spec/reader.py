"""YAML to a tree of located text. YAML's own guesses at types (`no`, `010`, `1:30`) are never made."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from archspec.diagnostics import Extent, Point, Position, Source, error, quoted
from archspec.language.spec import limits, typos
from archspec.language.spec.report import Report

# One level of layers takes up to three of YAML: the layer's mapping, a mapping of branches, and a list.
_YAML_DEPTH = 3 * limits.DEPTH + 8


@dataclass(slots=True)
class Element:
    """The base of the tree. A plain Element stands where an error has already been reported."""

    position: Position
    size: int = field(default=1, kw_only=True)  # Roughly its bytes, with aliases expanded.
    height: int = field(default=0, kw_only=True)
    end: Point | None = field(default=None, kw_only=True)

    @property
    def extent(self) -> Extent | None:
        return self.end and Extent(Point(self.position.line, self.position.column), self.end)


@dataclass(slots=True)
class Scalar(Element):
    text: str
    empty: bool = False  # Nothing, or YAML's null.
    folded: bool = False  # Unquoted text over several lines, which is usually a mistake in indentation.


@dataclass(slots=True)
class Items(Element):
    items: list[Element]


@dataclass(slots=True)
class YamlMapping(Element):
    values: dict[str, Element]
    keys: dict[str, Position]


def as_list(element: Element) -> list[Element]:
    """One item may stand without a list round it."""
    return element.items if isinstance(element, Items) else [element]


def read(source: Source, report: Report) -> Element:
    """The file's one document. Raises SpecError if it is not YAML."""
    reader = _Reader(source, report)
    try:
        documents = list(reader.documents())
    except (yaml.YAMLError, UnicodeEncodeError) as failure:  # Half of a surrogate pair cannot be encoded.
        raise typos.explain(failure, source, reader.line) from None
    if len(documents) > 1:
        raise error(documents[1].position, "a second YAML document starts here", "a file holds one spec")
    return documents[0] if documents else Scalar(Position(source), "", empty=True)


class _Reader:
    """Works from the parser's events, since its composer would follow aliases and nesting without bound."""

    def __init__(self, source: Source, report: Report) -> None:
        self.source, self.report = source, report
        self.events: Iterator[yaml.Event] = yaml.parse(source.text, Loader=yaml.CSafeLoader)
        self.anchors: dict[str, Element] = {}
        self.line = 1
        self.end = Point(1, 1)  # Of the last text that was read.

    def documents(self) -> Iterator[Element]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                document = self.element(event, 0)
                if not (isinstance(document, Scalar) and document.empty):
                    yield document

    def element(self, event: yaml.NodeEvent, depth: int) -> Element:
        limits.stop_if_cancelled()
        position = self.position(event)
        self.line = position.line
        if depth > _YAML_DEPTH:
            raise limits.exceeded(position, f"nesting {limits.DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            self.passed(event)
            return self.alias(str(event.anchor), position, depth)
        element: Element
        if isinstance(event, yaml.ScalarEvent):
            empty = not event.style and event.value in ("", "~", "null")
            folded = not event.style and position.length < len(event.value)
            element = Scalar(position, event.value, empty, folded, size=len(event.value) + 1)
            self.passed(event)
        else:
            assert isinstance(event, yaml.CollectionStartEvent)
            element = self.collection(event, position, depth)
        if tag := getattr(event, "tag", None):
            hint = "write `not` for negation" if tag[:2] in ("!", "!$") else "remove it: a spec has no tags"
            element = self.broken(position, f"{quoted(tag)} is a YAML tag", hint)
        element.end = self.end
        if event.anchor is not None:
            self.anchors[event.anchor] = element
        return element

    def position(self, event: yaml.Event) -> Position:
        start, end = event.start_mark, event.end_mark
        assert start is not None and end is not None
        length = end.column - start.column if end.line == start.line else 1
        column = start.column + 1
        if isinstance(event, yaml.ScalarEvent) and event.style in ("'", '"') and length > 2:
            column, length = column + 1, length - 2  # Without the quotes.
        return Position(self.source, start.line + 1, column, max(1, length))

    def passed(self, event: yaml.Event) -> None:
        assert event.end_mark is not None
        self.end = Point(event.end_mark.line + 1, event.end_mark.column + 1)

    def alias(self, name: str, position: Position, depth: int) -> Element:
        if name not in self.anchors:
            return self.broken(position, f"no anchor {quoted('&' + name)} is complete before this alias")
        if depth + self.anchors[name].height > _YAML_DEPTH:
            raise limits.exceeded(position, f"nesting {limits.DEPTH} deep")
        return self.anchors[name]

    def collection(self, start: yaml.CollectionStartEvent, position: Position, depth: int) -> Element:
        is_list = isinstance(start, yaml.SequenceStartEvent)
        children, size = [], 1
        while isinstance(event := next(self.events), yaml.NodeEvent):
            children.append(self.element(event, depth + 1))
            size += children[-1].size
            if size > limits.FILE_BYTES:
                raise limits.exceeded(self.position(event), "1 MB for a file, with its aliases expanded")
            if len(children) > limits.LIST_ITEMS * (1 if is_list else 2):
                raise limits.too_long(position)
        if start.flow_style:
            self.passed(event)  # The closing bracket. Without brackets, a collection ends with its last item.
            for child in filter(self.is_cut_at_comma, children):
                return self.broken(child.position, typos.QUOTES_NEEDED, 'as in "max(8, $channels)"; a list is [3, 3]')
        height = 1 + max((child.height for child in children), default=0)
        collection = Items(position, children) if is_list else self.table(position, children)
        collection.size, collection.height = size, height
        return collection

    def is_cut_at_comma(self, element: Element) -> bool:
        """YAML reads `{out: max(8, $channels)}` as the two entries `out: max(8` and `$channels)`."""
        if not isinstance(element, Scalar) or element.text.count("(") <= element.text.count(")"):
            return False
        end = element.position.column - 1 + element.position.length
        return element.position.text[end : end + 8].lstrip().startswith(",")

    def table(self, position: Position, children: list[Element]) -> YamlMapping:
        table = YamlMapping(position, {}, {})
        merged: list[Element] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self.broken(key.position, "a key must be a word", "check the brackets and colons on this line")
            elif typo := typos.foreign_character(key.text, key.position):
                raise typo
            elif key.text == "<<":
                merged += as_list(value)
            elif key.text in table.keys:
                hint = f"it is first given on line {table.keys[key.text].line}; a new layer starts with `- `"
                self.broken(key.position, f"duplicate key {quoted(key.text)}", hint)
            else:
                table.keys[key.text], table.values[key.text] = key.position, value
        return self.merge(table, merged) if merged else table

    def merge(self, own: YamlMapping, others: list[Element]) -> YamlMapping:
        """Merged keys come first, as in PyYAML, since order matters for branches and a block's params."""
        table = YamlMapping(own.position, {}, {})
        for other in others:
            if not isinstance(other, YamlMapping):
                self.broken(other.position, "`<<` merges mappings only")
                continue
            for key in other.keys:
                if key not in table.keys:
                    table.keys[key], table.values[key] = other.keys[key], other.values[key]
        table.keys |= own.keys
        table.values |= own.values
        return table

    def broken(self, position: Position, message: str, hint: str | None = None) -> Element:
        self.report.error(position, message, hint)
        self.report.unreadable = True
        return Element(position)
