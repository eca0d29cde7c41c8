"""A document's keys, params, blocks, layers and edits, as a tree."""

from contextlib import suppress

from lsprotocol import types
from lsprotocol.types import SymbolKind as Kind

from archspec.diagnostics import Extent, Position, SpecError
from archspec.editor.snapshot import Snapshot
from archspec.editor.text import DocumentText
from archspec.language.spec.document import Document, block_names, parse_document
from archspec.language.spec.parser import LayerParser
from archspec.language.spec.reader import YamlMapping
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Construct, Edit, Entries, Layer

Symbols = list[types.DocumentSymbol]


def outline(snapshot: Snapshot) -> Symbols:
    """Of the file as it is written, without what it inherits and before its edits."""
    root, text = snapshot.root, snapshot.text
    if not isinstance(root, YamlMapping):
        return []
    document = Document(root.position)
    with suppress(SpecError):
        document = parse_document(root, LayerParser(Report(), block_names(root)))
    blocks = []
    for name, block in document.blocks.items():
        inner = _params(text, block.params) + _layers(text, block.layers)
        blocks.append(_symbol(text, name, Kind.Class, block.position, block.extent, inner))
    contents = {
        "params": _params(text, document.params),
        "blocks": blocks,
        "layers": _layers(text, document.layers or ()),
        "edits": [_edit(text, written.edit) for written in document.edits],
    }
    return [
        _symbol(text, key, Kind.Namespace, position, root.values[key].extent, contents.get(key, []))
        for key, position in root.keys.items()
    ]


def _params(text: DocumentText, params: Entries) -> Symbols:
    return [_symbol(text, name, Kind.Variable, entry.position, None, []) for name, entry in params.items()]


def _layers(text: DocumentText, layers: tuple[Layer, ...]) -> Symbols:
    symbols = []
    for layer in layers:
        inner = _layers(text, layer.body.layers) if isinstance(layer.body, Construct) else []
        symbol = _symbol(text, layer.name, Kind.Function, layer.position, layer.extent, inner)
        key = getattr(layer.body, "key", layer.name)
        symbol.detail = None if key in (layer.name, "layers") else key
        symbols.append(symbol)
    return symbols


def _edit(text: DocumentText, edit: Edit) -> types.DocumentSymbol:
    name = f"{edit.action} every {edit.target}" if edit.every else f"{edit.action} {edit.target}"
    symbol = _symbol(text, name, Kind.Event, edit.position, edit.extent, _layers(text, edit.layers))
    symbol.detail = edit.block and f"in {edit.block}"
    return symbol


def _symbol(
    text: DocumentText, name: str, kind: Kind, position: Position, extent: Extent | None, children: Symbols
) -> types.DocumentSymbol:
    """Editors refuse a symbol without a name, and one whose range does not hold its name's."""
    own = position.extent
    whole = Extent(min(own.start, extent.start), max(own.end, extent.end)) if extent else own
    return types.DocumentSymbol(name.strip() or "?", kind, text.range(whole), text.range(own), children=children)
