"""One spec file, before anything is inherited."""

from collections.abc import Collection
from dataclasses import dataclass, field

from archspec.diagnostics import Position, Source, SpecError, error
from archspec.language.spec import names
from archspec.language.spec.edits import WrittenEdit, parse_edit
from archspec.language.spec.keywords import BLOCK_KEYS, FILE_KEYS, FORMAT
from archspec.language.spec.parser import LayerParser, is_empty, mismatch
from archspec.language.spec.reader import Element, Scalar, YamlMapping, as_list, read
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Block, Call, Entry, Layer, Word


@dataclass
class Document:
    position: Position
    texts: dict[str, Scalar] = field(default_factory=dict)
    inputs: dict[str, Entry] | None = None
    params: dict[str, Entry] = field(default_factory=dict)
    defaults: list[tuple[Position, Call]] = field(default_factory=list)
    blocks: dict[str, Block] = field(default_factory=dict)
    layers: tuple[Layer, ...] | None = None
    edits: list[WrittenEdit] = field(default_factory=list)
    train: dict[str, Entry] = field(default_factory=dict)

    def text(self, key: str) -> str:
        return self.texts[key].text.strip() if key in self.texts else ""


def read_document(source: Source, report: Report) -> YamlMapping:
    root = read(source, report)
    if is_empty(root):
        raise error(root.position, "this spec is empty", "a spec needs `input` and `layers`, or `extends`")
    if not isinstance(root, YamlMapping):
        raise mismatch(root, "a spec is a mapping with `input` and `layers`, or with `extends`")
    if "backbone" in root.values and "head" in root.values and not root.values.keys() & {"layers", "extends"}:
        raise error(root.position, "this is a model of Ultralytics, not a spec", "`archspec import` makes a spec of it")
    _check_format(root)
    return root


def parents_of(root: YamlMapping) -> list[Word]:
    """What a file `extends`, in order."""
    if (element := root.values.get("extends")) is None:
        return []
    names = (_text(item, "extends") for item in as_list(element))
    return [Word.at(name.text, name.position) for name in names]


def block_names(root: YamlMapping) -> Collection[str]:
    blocks = root.values.get("blocks")
    return blocks.values if isinstance(blocks, YamlMapping) else ()


def parse_document(root: YamlMapping, parser: LayerParser) -> Document:
    document = Document(root.position._replace(length=1))
    for key, element in parser.table(root, "a spec", FILE_KEYS).values.items():
        try:
            _parse_key(document, key, root.keys[key], element, parser)
        except SpecError as failure:
            parser.invalid(failure, element.position)
    return document


def _check_format(root: YamlMapping) -> None:
    written = root.values.get("format")
    if written is not None and not (isinstance(written, Scalar) and written.text == str(FORMAT)):
        raise error(written.position, f"this release reads specs of format {FORMAT} only", "upgrade archspec")


def _parse_key(document: Document, key: str, position: Position, element: Element, parser: LayerParser) -> None:
    match key:
        case "name" | "description" | "source" if not is_empty(element):
            document.texts[key] = _text(element, key)
        case "input":
            document.inputs = _inputs(element, position, parser)
        case "params":
            document.params = parser.variables(element, "`params`")
        case "defaults":
            table = parser.table(element, "`defaults`")
            document.defaults = [(table.keys[name], parser.call(name, body)) for name, body in table.values.items()]
        case "blocks":
            table = parser.table(element, "`blocks`")
            for name, body in table.values.items():
                document.blocks[name] = _block(name, table.keys[name], body, parser)
        case "layers":
            if is_empty(element) or not as_list(element):
                raise error(position, "`layers` is empty")
            document.layers = parser.layers(element)
        case "edits" if not is_empty(element):
            document.edits = _edits(element, parser)
        case "train":
            document.train = parser.entries(parser.table(element, "`train`"))


def _edits(element: Element, parser: LayerParser) -> list[WrittenEdit]:
    edits = []
    for item in as_list(element):
        try:
            edits.append(parse_edit(item, parser))
        except SpecError as failure:
            parser.invalid(failure, item.position)
    return edits


def _text(element: Element, key: str) -> Scalar:
    if not isinstance(element, Scalar):
        raise mismatch(element, f"`{key}` must be text", "put it in quotes")
    return element


def _inputs(element: Element, position: Position, parser: LayerParser) -> dict[str, Entry]:
    if not isinstance(element, YamlMapping):
        return {"input": Entry(position, parser.value(element, position))}
    if not element.keys:
        raise error(position, "`input` is empty")
    for name, name_position in element.keys.items():
        with parser.report.recovering():
            names.check_input_name(name, name_position)
    return parser.entries(element)


def _block(name: str, position: Position, element: Element, parser: LayerParser) -> Block:
    with parser.report.recovering():
        names.check_block_name(name, position)
    try:
        table = parser.table(element, f"the block `{name}`", BLOCK_KEYS)
        values = table.values
        params = parser.variables(values["params"], "`params`") if "params" in values else {}
        description = _text(values["description"], "description").text if "description" in values else ""
        if len(table.keys) > len(values):
            raise SpecError  # An unknown key has been reported, and the block cannot be trusted without it.
        if "layers" not in values:
            raise error(position, f"the block `{name}` needs `layers`")
        layers = parser.layers(values["layers"])
        return Block(position, params, layers, description, element.extent, position.source.standard)
    except SpecError as failure:
        invalid = Layer(position, "invalid", parser.invalid(failure, position))
        return Block(position, {}, (invalid,), extent=element.extent, broken=True)
