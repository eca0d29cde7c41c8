"""What an editor shows for the word under the pointer, as Markdown."""

from collections.abc import Iterable, Mapping

from lsprotocol import types

from archspec.analysis.layer import LayerAnalysis
from archspec.diagnostics import Point
from archspec.editor.cursor import Cursor
from archspec.editor.hints import live_runs, output_shapes, results, shape_range
from archspec.editor.snapshot import Snapshot
from archspec.graph.scope import Scope
from archspec.language.expand.edit_counts import EditCount
from archspec.language.spec import keywords
from archspec.language.spec.symbols import Variable
from archspec.language.spec.syntax import Layer
from archspec.language.spec.writer import value_text
from archspec.ops.fields import show
from archspec.views.reference import find_entry, markdown

KEYS: dict[str, Mapping[str, str]] = {
    "file": keywords.FILE_KEYS,
    "network": keywords.NETWORK_KEYS,
    "block": keywords.BLOCK_KEYS,
    "edit": keywords.EDIT_KEYS,
    "layer": keywords.MODIFIERS,
    "target": {"every": "Each call of this op or block that runs."},
}
BUILT_IN = {**keywords.LOOP_VARIABLES, **keywords.SHAPE_VARIABLES, **keywords.LATER_VARIABLES}
_MOST_PLACES = 20


def hover(snapshot: Snapshot, position: types.Position) -> types.Hover | None:
    point = snapshot.text.point(position)
    cursor, layer, variable = snapshot.cursor(point), snapshot.layer_at(point), snapshot.variable_at(point)
    parts = []
    if variable is not None:
        parts.append(_variable(snapshot, variable))
    if layer is not None:
        parts.append(_figures(snapshot, layer))
    parts += [_places(count) for count in snapshot.findings.edits if _is_at(snapshot, count, point)]
    if cursor is not None:
        parts.append(_documentation(snapshot, cursor, layer))
    text = "\n\n---\n\n".join(filter(None, parts))
    if not text:
        return None
    word = variable or cursor
    span = snapshot.text.range(word.position) if word and word.position else None
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), span)


def _documentation(snapshot: Snapshot, cursor: Cursor, layer: Layer | None) -> str | None:
    if cursor.is_key and cursor.word in KEYS.get(cursor.role, {}):
        return f"`{cursor.word}`: {KEYS[cursor.role][cursor.word]}"
    entry = find_entry(_named_key(snapshot, cursor, layer), snapshot.blocks(cursor))
    return markdown(entry) if entry else _field(snapshot, cursor)


def _named_key(snapshot: Snapshot, cursor: Cursor, layer: Layer | None) -> str:
    """The word, if it stands where it may name an op or a block. For `$block`, what that param holds."""
    if cursor.role == "layer" and cursor.word.startswith("$") and layer is not None:
        return next((scope.label for scope in live_runs(snapshot, layer)), "")
    if cursor.role in ("layer", "defaults", "blocks"):
        return cursor.word
    return cursor.word if not cursor.is_key and cursor.role in ("value", "field", "callable", "block name") else ""


def _field(snapshot: Snapshot, cursor: Cursor) -> str | None:
    if cursor.role not in ("call", "changes", "field"):
        return None
    entry = find_entry(snapshot.callee(cursor), snapshot.blocks(cursor))
    name = cursor.word if cursor.is_key else cursor.field
    if entry is None or name not in entry.fields:
        return None
    return f"`{name}` of `{entry.name}`: {entry.fields[name].summary}"


def _variable(snapshot: Snapshot, variable: Variable) -> str | None:
    name, namespace = variable.name, variable.namespace
    if variable.declaration is None:
        return None if variable.origin == "unknown" else f"`${name}`: {BUILT_IN[name]}"
    if variable.origin == "loop":
        return f"`${name}`: a variable of the loop on line {variable.declaration.line}"
    if variable.origin == "block" and namespace.block:
        return f"`${name}`: a param of this block, declared as `{value_text(namespace.block.params[name].value)}`"
    written = value_text(namespace.params[name].value)
    graph, spec = snapshot.findings.graph, snapshot.findings.spec
    values = graph.root.params if graph and spec and namespace.params is spec.params else None
    if values and name in values and show(values[name]) != written:
        return f"`${name}` is `{written}`, which gives {show(values[name])}"
    return f"`${name}` is `{written}`"


def _figures(snapshot: Snapshot, layer: Layer) -> str | None:
    graph, analysis, runs = snapshot.findings.graph, snapshot.analysis, live_runs(snapshot, layer)
    if graph is None or analysis is None or not runs:
        return None
    costs = [graph.costs(scope) for scope in runs]
    lines = [
        f"`{runs[0].path}`" if len(runs) == 1 else f"{len(runs):,} runs, from `{runs[0].path}` to `{runs[-1].path}`",
        "",
        f"- Output shape: {output_shapes(snapshot, layer)}",
        f"- Parameters: {_spread([parameters for parameters, _ in costs])}",
        f"- MACs: {_spread([macs for _, macs in costs])}",
    ]
    if field := _receptive_field([analysis.layer(results(scope)[0]) for scope in runs]):
        lines.append(f"- Receptive field: {field}")
    return "\n".join(lines)


def _receptive_field(outputs: list[LayerAnalysis]) -> str:
    fields = [output.receptive_field for output in outputs if output.receptive_field]
    parts = [shape_range(fields)] if fields else []
    if any(output.is_global for output in outputs):
        parts.append("global")
    return ", and ".join(parts)


def _spread(counts: list[int]) -> str:
    if len(counts) == 1 or not any(counts):
        return f"{counts[0]:,}"
    each = f"{counts[0]:,}" if len(set(counts)) == 1 else f"{min(counts):,} to {max(counts):,}"
    return f"{each} in a run, {sum(counts):,} in all"


def _is_at(snapshot: Snapshot, count: EditCount, point: Point) -> bool:
    edit = count.edit
    return edit.position.source is snapshot.source and edit.extent is not None and point in edit.extent


def _places(count: EditCount) -> str:
    paths = list(_paths(count))
    lines = [f"This edit reaches {len(paths):,} {'place' if len(paths) == 1 else 'places'}.", ""]
    lines += [f"- `{path}`" for path in paths[:_MOST_PLACES]]
    if len(paths) > _MOST_PLACES:
        lines.append(f"- and {len(paths) - _MOST_PLACES:,} more, the last at `{paths[-1]}`")
    return "\n".join(lines)


def _paths(count: EditCount) -> Iterable[str]:
    """The path of the target at each place. An edit of a list has that list as its place."""
    edit = count.edit

    def is_list(scope: Scope) -> bool:
        if not edit.is_deferred:
            return True
        return not edit.every and edit.action in ("after", "before") and edit.path[-1] in scope.children

    for scope in count.scopes:
        yield f"{scope.path}.{edit.path[-1]}".removeprefix(".") if is_list(scope) else scope.path
