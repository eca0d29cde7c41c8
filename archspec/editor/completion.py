"""What can be typed at a place."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from lsprotocol import types
from lsprotocol.types import CompletionItemKind as Kind

from archspec.diagnostics import Point, Source
from archspec.editor.cursor import Cursor, cursor_at
from archspec.editor.hover import BUILT_IN, KEYS
from archspec.editor.repairs import mended, tree_of
from archspec.editor.snapshot import Snapshot
from archspec.editor.text import DocumentText
from archspec.graph.scope import Scope
from archspec.language.expand.strides import Strides, whole_strides
from archspec.language.spec import limits
from archspec.language.spec.edits import edit_paths
from archspec.language.spec.functions import FUNCTIONS
from archspec.language.spec.keywords import CONSTRUCTS, MODIFIERS, WEIGHT_KEYS
from archspec.language.spec.sources import SUFFIXES, bundled_patches, bundled_specs
from archspec.language.spec.syntax import Construct, Layer, walk
from archspec.language.spec.writer import value_text
from archspec.ops import OPS
from archspec.ops.formula.primitives import PRIMITIVES
from archspec.views.reference import find_entry, summary_of

_FILLER = "x"  # Typed for the user, so that even an empty place is a word of the tree.
_VARIABLE = re.compile(r"\$\w*$")
_WORD = re.compile(r"\w*$")
_FILE = re.compile(r"[\w./\\-]*$")
_PATH = re.compile(r"(?:[\w.@~]|\[[^][]*\])*$")
_PATH_PART = re.compile(r"\w+|\[[^][]*\]")


class Offer(NamedTuple):
    word: str
    kind: Kind
    help: str = ""


def complete(snapshot: Snapshot, text: DocumentText, position: types.Position) -> list[types.CompletionItem]:
    """`text` is the newest. The snapshot may be older, if the check of that text takes long."""
    if len(text.text) > limits.FILE_BYTES:
        return []
    point = text.point(position)
    lines = text.text.removeprefix("\ufeff").splitlines()
    lines += [""] * (point.line - len(lines))
    before = lines[point.line - 1][: point.column - 1]
    cursor = _cursor(lines, point)
    if cursor is None:
        return []
    offers: Iterable[Offer]
    if _matched(_VARIABLE, before):
        typed, offers = _VARIABLE, _variables(snapshot, cursor)
    elif cursor.is_key:
        typed, offers = _WORD, (offer for offer in _keys(snapshot, cursor) if offer.word not in cursor.siblings)
    else:
        typed = _FILE if cursor.role in ("parent", "network") else _WORD
        offers = _values(snapshot, cursor, _matched(_PATH, before))
    start = Point(point.line, point.column - len(_matched(typed, before)))
    replaced = types.Range(text.position(start), text.position(point))
    unique = {offer.word: offer for offer in offers}
    return [_item(offer, replaced, rank) for rank, offer in enumerate(unique.values())]


def _matched(pattern: re.Pattern[str], before: str) -> str:
    found = pattern.search(before[-200:])
    return found[0] if found else ""


def _cursor(lines: list[str], point: Point) -> Cursor | None:
    line = lines[point.line - 1]
    before, after = line[: point.column - 1], line[point.column - 1 :]
    is_lone_word = re.fullmatch(r"\s*\w*", before) and re.fullmatch(r"\w*\s*", after)
    typed = f"{before}{_FILLER}:" if is_lone_word else f"{before}{_FILLER}{after}"
    root = tree_of(Source("", mended("\n".join([*lines[: point.line - 1], typed, *lines[point.line :]]))))
    return cursor_at(root, point) if root else None


def _item(offer: Offer, replaced: types.Range, rank: int) -> types.CompletionItem:
    return types.CompletionItem(
        offer.word,
        kind=offer.kind,
        documentation=types.MarkupContent(types.MarkupKind.Markdown, offer.help) if offer.help else None,
        sort_text=f"{rank:05}",
        text_edit=types.TextEdit(replaced, offer.word),
    )


def _keywords(table: Mapping[str, str]) -> Iterator[Offer]:
    return (Offer(word, Kind.Keyword, help) for word, help in table.items())


def _keys(snapshot: Snapshot, cursor: Cursor) -> Iterator[Offer]:
    yield from _keywords(KEYS.get(cursor.role, {}))
    match cursor.role:
        case "layer" if all(key in MODIFIERS for key in cursor.siblings):
            yield from _layers(snapshot, cursor)
        case "defaults":
            yield from _callables(snapshot, cursor)
        case "blocks":
            yield from _blocks(snapshot, cursor)
        case "branches":
            yield from _keywords({key: MODIFIERS[key] for key in ("for", "repeat")})
            yield Offer("layers", Kind.Keyword, "One branch for each pass.")
        case "call" | "changes":
            entry = find_entry(snapshot.callee(cursor), snapshot.blocks(cursor))
            for name, field in entry.fields.items() if entry else ():
                yield Offer(name, Kind.Field, field.summary)
        case "field" if cursor.field == "weights":
            yield from _keywords(WEIGHT_KEYS)
        case "params" if not cursor.block:
            yield from _inherited_params(snapshot, cursor)


def _inherited_params(snapshot: Snapshot, cursor: Cursor) -> Iterator[Offer]:
    """Those that a variant or a `network` layer can set."""
    spec = snapshot.spec(cursor) if cursor.networks else None
    if snapshot.parent and not cursor.networks:
        spec = snapshot.parent.spec
    for name, param in spec.params.items() if spec else ():
        yield Offer(name, Kind.Variable, f"`{value_text(param.value)}`")


def _values(snapshot: Snapshot, cursor: Cursor, path: str) -> Iterable[Offer]:
    """`path` is what has been typed of a path, such as `stage[2].blo`."""
    match cursor.role:
        case "layer":
            return [*_layers(snapshot, cursor), *_keywords(MODIFIERS)]
        case "edit" | "file" | "block":
            return _keywords(KEYS[cursor.role])
        case "callable":
            return _callables(snapshot, cursor)
        case "block name":
            return _blocks(snapshot, cursor)
        case "parent" | "network":
            return _parents(snapshot)
        case "target":
            return _targets(snapshot, cursor, path)
        case "reference":
            return _references(snapshot, cursor, path)
        case "at" | "until":
            return _patterns(snapshot, cursor, path)
        case "call" | "field":
            return _field_values(snapshot, cursor, path)
        case "value":
            return [*_variables(snapshot, cursor), *_functions(), *_callables(snapshot, cursor)]
    return []


def _blocks(snapshot: Snapshot, cursor: Cursor) -> Iterator[Offer]:
    """The spec's own come first."""
    for name, block in sorted(snapshot.blocks(cursor).items(), key=lambda item: item[1].standard):
        yield Offer(name, Kind.Class, block.description)


def _callables(snapshot: Snapshot, cursor: Cursor) -> Iterator[Offer]:
    yield from (Offer(key, Kind.Function, summary_of(op)) for key, op in OPS.items())
    yield from _blocks(snapshot, cursor)


def _layers(snapshot: Snapshot, cursor: Cursor) -> Iterator[Offer]:
    yield from _callables(snapshot, cursor)
    yield from (Offer(key, Kind.Keyword, construct.description) for key, construct in CONSTRUCTS.items())


def _functions() -> Iterator[Offer]:
    return (Offer(name, Kind.Function) for name in FUNCTIONS)


def _variables(snapshot: Snapshot, cursor: Cursor) -> Iterator[Offer]:
    if cursor.role in ("parent", "until") or (cursor.role == "value" and cursor.key == "network"):
        cursor = replace(cursor, networks=cursor.networks[:-1])  # These are evaluated at the call.
    namespace = snapshot.namespace(cursor)
    for name in [*(namespace.names() if namespace else ()), "channels", "size", "default", "run", "runs"]:
        is_declared = namespace is not None and namespace.declares(name)
        yield Offer(f"${name}", Kind.Variable, "" if is_declared else BUILT_IN[name])


def _field_values(snapshot: Snapshot, cursor: Cursor, path: str) -> Iterator[Offer]:
    entry = find_entry(snapshot.callee(cursor), snapshot.blocks(cursor))
    name = next(iter(entry.fields), "") if entry and cursor.role == "call" else cursor.field
    field = entry.fields.get(name) if entry else None
    if name == "like":
        yield from _references(snapshot, cursor, path)
        return
    if field is not None:
        yield from (Offer(word, Kind.EnumMember) for word in field.words)
    if entry and entry.name == "formula":
        functions = {name: primitive for name, primitive in PRIMITIVES.items() if name.isidentifier() and name != "neg"}
        yield from (Offer(name, Kind.Function, f"`{name}({each.form})`") for name, each in functions.items())
    yield from _variables(snapshot, cursor)
    if field is not None and field.takes_layer:
        yield from _callables(snapshot, cursor)


def _parents(snapshot: Snapshot) -> Iterator[Offer]:
    path = snapshot.source.path
    if path is not None:
        beside = {*path.parent.glob("*"), *(each for each in snapshot.unsaved if each.parent == path.parent)}
        names = sorted(each.name for each in beside - {path} if each.suffix in SUFFIXES)
        yield from (Offer(name, Kind.File) for name in names)
    yield from (Offer(name, Kind.Module, "A bundled spec.") for name in bundled_specs())
    yield from (Offer(name, Kind.Module, "A bundled patch.") for name in bundled_patches())


def _targets(snapshot: Snapshot, cursor: Cursor, path: str) -> Iterator[Offer]:
    """The shortest path of each layer, or after a dot, the names inside what stands before it."""
    outer = path.rpartition(".")[0]
    for each in edit_paths(snapshot.written_layers(cursor)):
        if each.layer.inserted and not _is_before(snapshot, each.layer, cursor):
            continue  # This edit, or a later one, puts it there.
        if not outer:
            yield Offer(each.shortest, Kind.Reference)
        elif f".{'.'.join(each.whole[:-1])}".endswith(f".{outer}"):
            yield Offer(each.layer.name, Kind.Reference)
    if not outer:
        yield Offer("{every: }", Kind.Keyword, KEYS["target"]["every"])


def _is_before(snapshot: Snapshot, layer: Layer, cursor: Cursor) -> bool:
    """Whether a layer ends before the cursor's own edit or word. One in another file does."""
    if layer.position.source is not snapshot.source or layer.extent is None or cursor.position is None:
        return True
    here = cursor.edit.position if cursor.edit and cursor.role == "target" else cursor.position
    return layer.extent.end <= here.extent.start


def _references(snapshot: Snapshot, cursor: Cursor, path: str) -> Iterator[Offer]:
    layers = [layer for _, layer in walk(snapshot.written_layers(cursor)) if not layer.name.isdigit()]
    if _WORD.fullmatch(path):
        names = [layer.name for layer in reversed(layers) if _can_be_read(snapshot, layer, cursor)]
        return (Offer(name, Kind.Reference) for name in (*names, *_tensor_words(snapshot, cursor, layers)))
    first = re.split(r"\W", path)[0]
    positions = {layer.position for layer in layers if layer.name == first}
    scopes = [scope for scope in _scopes(snapshot) if scope.position in positions and scope.name == first]
    return _inside(snapshot, scopes[:1], path.removeprefix(first))


def _can_be_read(snapshot: Snapshot, layer: Layer, cursor: Cursor) -> bool:
    """A layer can be read once it has ended, and a loop while it runs. The text does not show that for an edit."""
    is_round_cursor = layer.extent is not None and layer.extent.start in cursor.starts[:-1]
    return bool(cursor.edit or _is_before(snapshot, layer, cursor) or (layer.loop and is_round_cursor))


def _tensor_words(snapshot: Snapshot, cursor: Cursor, layers: list[Layer]) -> list[str]:
    spec = snapshot.spec(cursor)
    words = ["input", *(spec.inputs if spec else ())]
    if any(isinstance(layer.body, Construct) and layer.body.key == "split" for layer in layers):
        words += ["part", "previous"]
    return words


def _patterns(snapshot: Snapshot, cursor: Cursor, path: str) -> Iterator[Offer]:
    """The paths of `at` and `until` start at the top of their spec."""
    if _WORD.fullmatch(path):
        yield from (Offer(layer.name, Kind.Reference) for layer in snapshot.written_layers(replace(cursor, block="")))
        return
    roots = [scope for scope in _scopes(snapshot) if scope.kind == "network"]
    if cursor.networks:
        roots = [scope for scope in roots if scope.parent and scope.position.extent == cursor.networks[-1].extent]
    yield from _inside(snapshot, roots[:1], path)


def _scopes(snapshot: Snapshot) -> Iterable[Scope]:
    return snapshot.findings.graph.root.walk() if snapshot.findings.graph else ()


def _inside(snapshot: Snapshot, scopes: list[Scope], path: str) -> Iterator[Offer]:
    """What can follow a path from some scopes: the names inside after a dot, and the strides after `@`."""
    outer = _WORD.sub("", path)
    for part in _PATH_PART.findall(outer):
        children = (child for scope in scopes for child in scope.children.values())
        scopes = [child for child in children if child.name == part or (part[0] == "[" and child.index is not None)]
    graph = snapshot.findings.graph
    for scope in scopes:
        if graph is not None and outer.endswith(("@", "~")):
            features = Strides(graph.nodes, {}).features(scope, graph.root.reads)
            for stride in whole_strides(features):
                yield Offer(str(stride), Kind.Value, f"`{features[stride].scope.path}`")
        elif outer.endswith("."):
            members = scope.gives if isinstance(scope.gives, dict) else ()
            yield from (Offer(name, Kind.Reference) for name in (*scope.children, *members))
