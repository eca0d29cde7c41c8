"""Where the name at a place is declared."""

from lsprotocol import types

from archspec.diagnostics import Point, Position
from archspec.editor.cursor import Cursor
from archspec.editor.snapshot import Snapshot
from archspec.language.spec.syntax import walk


def definition(snapshot: Snapshot, position: types.Position) -> types.Location | None:
    point = snapshot.text.point(position)
    for name, path in snapshot.findings.files.parents.items():
        if snapshot.holds(name, point):
            start = types.Position(0, 0)
            return types.Location(path.as_uri(), types.Range(start, start))
    declaration = _declaration(snapshot, point)
    if declaration is None:
        return None
    if declaration.source is snapshot.source:
        return types.Location(snapshot.uri, snapshot.text.range(declaration))
    return snapshot.text.location(declaration)


def _declaration(snapshot: Snapshot, point: Point) -> Position | None:
    if variable := snapshot.variable_at(point):
        return variable.declaration
    for reference, target in snapshot.findings.targets.items():
        if snapshot.holds(reference, point):
            return target
    cursor = snapshot.cursor(point)
    if cursor is None:
        return None
    return _of_key(snapshot, cursor) if cursor.is_key else _of_value(snapshot, cursor, point)


def _of_key(snapshot: Snapshot, cursor: Cursor) -> Position | None:
    blocks = snapshot.blocks(cursor)
    if cursor.role in ("layer", "defaults") and cursor.word in blocks:
        return blocks[cursor.word].position
    if cursor.role in ("call", "changes") and (block := blocks.get(snapshot.callee(cursor))):
        return block.params[cursor.word].position if cursor.word in block.params else None
    parent = snapshot.parent.spec if snapshot.parent and not cursor.networks and not cursor.block else None
    if parent and cursor.role == "params" and cursor.word in parent.params:
        return parent.params[cursor.word].position  # The one that this file overrides.
    if parent and cursor.role == "blocks" and cursor.word in parent.blocks:
        return parent.blocks[cursor.word].position
    return None


def _of_value(snapshot: Snapshot, cursor: Cursor, point: Point) -> Position | None:
    if cursor.role == "target":
        edits = (edit for program in snapshot.programs.values() for edit in program.spec.edits)
        for edit in edits:
            if snapshot.holds(edit.position, point):
                return edit.target_position
        layer = snapshot.edited_layer(cursor)  # The edit is incomplete, and so has not been applied.
        return layer.position if layer else None
    if cursor.role in ("reference", "at"):
        # The reference has not run, or the path is a pattern, so the first name is all that can be followed.
        first = cursor.word.replace("[", ".").replace("@", ".").partition(".")[0]
        spec = snapshot.spec(cursor)
        layers = spec.layers if spec and cursor.role == "at" else snapshot.written_layers(cursor)
        return next((layer.position for _, layer in walk(layers) if layer.name == first), None)
    block = snapshot.blocks(cursor).get(cursor.word)
    return block.position if block and cursor.role != "text" else None
