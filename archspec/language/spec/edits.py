"""A variant's changes to the layers that it inherits."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from archspec.diagnostics import Position, SpecError, error, quoted, suggest
from archspec.language.spec.keywords import BUILTIN, CONSTRUCTS, EDIT_KEYS, PAYLOAD_KEYS
from archspec.language.spec.names import name_layers
from archspec.language.spec.parser import LayerParser, as_branch, mismatch
from archspec.language.spec.parts import variables_in
from archspec.language.spec.paths import parse_pattern
from archspec.language.spec.reader import Element, Scalar, YamlMapping
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import model_signature
from archspec.language.spec.syntax import (
    Call,
    Constant,
    Construct,
    Edit,
    Layer,
    Loop,
    Reference,
    Reuse,
    Subnetwork,
    Value,
    Word,
    walk,
)
from archspec.ops import OPS

INSERTS = ("after", "before")
_FORMS = (
    "an edit is {after|before: PATH, insert: LAYERS}, {replace: PATH, with: LAYERS}, {change: PATH, set: FIELDS} "
    "or {remove: PATH}"
)
_NO_INDEXES = 'the path follows the text, without loop indexes; limit the edit to some passes with `at: "stage[2:]"`'

Layers = tuple[Layer, ...]


class WrittenEdit(NamedTuple):
    """Its `set` is parsed once the target is known, since a formula's fields are read unlike a block's."""

    edit: Edit
    fields: YamlMapping | None
    parser: LayerParser

    def for_key(self, key: str, is_op: bool) -> Edit:
        key = BUILTIN + key if is_op else key
        return replace(self.edit, fields=self.parser.call(key, self.fields).arguments) if self.fields else self.edit


def parse_edit(element: Element, parser: LayerParser) -> WrittenEdit:
    if isinstance(element, YamlMapping) and "every" in element.keys:
        hint = "it stands in the place of a path: `{replace: {every: relu}, with: silu}`"
        raise error(element.keys["every"], "`every` is no key of an edit", hint)
    table = parser.table(element, "an edit", EDIT_KEYS)
    values = table.values
    action = _action(table)
    edit = replace(_target(action, values[action], parser), extent=table.extent)
    if "in" in values:
        block = _word(values["in"], "`in` names one block")
        edit = replace(edit, block=Word.at(block.text, block.position))
    if "at" in values:
        at = _word(values["at"], "`at` takes one path")
        edit = replace(edit, at=parse_pattern(at.text, at.position))
    fields = None
    if "insert" in values:
        layers = parser.unnamed_layers(values["insert"])
        edit = replace(edit, layers=tuple(replace(layer, inserted=True) for layer in layers))
    elif "with" in values:
        layer = parser.layer(values["with"])
        if edit.is_deferred and layer.named:
            raise error(layer.position, "with `at` or `every`, a replaced layer keeps its name", "remove `name`")
        edit = replace(edit, layers=(layer,))
    elif "set" in values:
        fields = parser.table(values["set"], "`set`")
        if not fields.keys:
            raise error(table.keys["set"], "`set` is empty", "as in `set: {stride: 1}`")
    return WrittenEdit(edit, fields, parser)


def _action(table: YamlMapping) -> str:
    """An edit has one action and the key that goes with it, and perhaps `in` and `at`."""
    written = table.values.keys() - {"in", "at"}
    for action, payload in PAYLOAD_KEYS.items():
        if written == ({action, payload} if payload else {action}):
            return action
    if len(table.keys) > len(table.values):
        raise SpecError  # An unknown key explains it, and has been reported.
    raise error(table.position, f"this edit has {', '.join(table.values) or 'nothing'}", _FORMS)


def _target(action: str, element: Element, parser: LayerParser) -> Edit:
    if not (isinstance(element, YamlMapping) and list(element.values) == ["every"]):
        path = _word(element, f"`{action}` takes one path, or `{{every: KEY}}`")
        return Edit(path.position, action, path.text)
    written = _word(element.values["every"], "`every` names one op or block")
    if (builtin := parser.builtin(written.text)) in CONSTRUCTS:
        hint = "name it by its path, with `in: BLOCK` if it is in a block"
        raise error(written.position, f"`every` takes an op or a block, and `{builtin}` is a construct", hint)
    return Edit(written.position, action, builtin or written.text, every=True, is_op=builtin is not None)


def _word(element: Element, message: str) -> Scalar:
    if not isinstance(element, Scalar) or element.empty or not element.text.isascii():
        raise mismatch(element, message)
    return element


def locate_edit(written: WrittenEdit, layers: Layers, blocks_with: Callable[[str], list[str]]) -> tuple[Edit, Layer]:
    """The edit with its path and fields, and its target. `blocks_with` gives the blocks with a layer of some name."""
    by_path = dict(walk(layers))
    path = _find(written.edit, by_path, blocks_with)
    body = by_path[path].body
    edit = written.for_key(body.key, body.is_op) if isinstance(body, Call) else written.for_key("", False)
    return replace(edit, path=path, target_position=by_path[path].position), by_path[path]


def apply_edit(edit: Edit, layers: Layers, spared: frozenset[str], report: Report) -> Layers:
    """The layers after an edit that has been located. A deferred one is only attached to its target."""
    referenced = referenced_names(layers)

    def descend(layers: Layers, path: tuple[str, ...], are_branches: bool) -> Layers:
        index = next(index for index, layer in enumerate(layers) if layer.name == path[0])
        if len(path) == 1:
            return _edit_list(layers, index, edit, are_branches, report, referenced)
        old = layers[index]
        assert isinstance(old.body, Construct)
        inner = descend(old.body.layers, path[1:], old.body.has_branches)
        body = replace(old.body, layers=inner, fan_out=_sparing(old.body.fan_out, spared))
        return (*layers[:index], replace(old, body=body, loop=_sparing(old.loop, spared)), *layers[index + 1 :])

    return descend(layers, edit.path, False)


class EditPath(NamedTuple):
    whole: tuple[str, ...]
    shortest: str  # From the last name on the way that is unique.
    layer: Layer


def edit_paths(layers: Layers) -> list[EditPath]:
    """The paths by which an edit finds each of these layers and those inside them."""
    written = list(walk(layers))
    uses = Counter(path[-1] for path, _ in written)
    paths = []
    for path, layer in written:
        start = max((index for index, part in enumerate(path) if uses[part] == 1), default=0)
        paths.append(EditPath(path, ".".join(path[start:]), layer))
    return paths


def displaced_variables(edit: Edit, target: Layer) -> frozenset[str]:
    """The variables that may lose their only use by an edit, which is then no mistake of their author's."""
    is_displaced = edit.action in ("replace", "remove") and not edit.is_deferred
    return frozenset(name for name, _ in variables_in(target)) if is_displaced else frozenset()


def referenced_names(layers: Layers) -> set[str]:
    """The names that references start from. An inserted layer that got one by counting would take their place."""
    values: list[Value | None] = []
    for _, layer in walk(layers):
        values.append(layer.reads)
        if isinstance(layer.body, Reuse):
            values.append(layer.body.target)
        elif isinstance(layer.body, Call):
            values += (entry.value for entry in layer.body.arguments.values())
    return {str(value.parts[0]) for value in values if isinstance(value, Reference)}


def _find(
    edit: Edit, written: dict[tuple[str, ...], Layer], blocks_with: Callable[[str], list[str]]
) -> tuple[str, ...]:
    """The whole path of the edit's target."""
    position = edit.position
    if "[" in edit.target:
        raise error(position, f"{quoted(edit.target)} has a loop's index", _NO_INDEXES)
    first, *rest = edit.target.split(".")
    starts = [(first,)] if (first,) in written else [path for path in written if path[-1] == first]
    where = f"the block `{edit.block}`" if edit.block else "`layers`"
    if not starts:
        hint = suggest(first, dict.fromkeys(path[-1] for path in written), "names there")
        if owners := blocks_with(first):
            hint = f"it is in a block: write {' or '.join(f'`in: {owner}`' for owner in owners[:4])}"
        if first in OPS:
            hint = f"for each `{first}` that runs, write `{edit.action}: {{every: {first}}}`; else, {hint}"
        raise error(position, f"no layer in {where} is named {quoted(first)}", hint)
    if len(starts) > 1:
        choices = ", ".join(".".join(path) for path in starts[:6])
        raise error(position, f"`{first}` is ambiguous in {where}", f"give more of the path: {choices}")
    path = starts[0]
    for part in rest:
        if (*path, part) not in written:
            raise _missing(position, path, part, written[path])
        path = (*path, part)
    return path


def _missing(position: Position, path: tuple[str, ...], part: str, layer: Layer) -> SpecError:
    inner = [inner.name for inner in layer.body.layers] if isinstance(layer.body, Construct) else []
    hint = suggest(part, inner, "layers in it")
    if part.isdigit() and not any(name.isdigit() for name in inner):
        hint = _NO_INDEXES
    elif isinstance(layer.body, Call):
        hint = "an edit never goes through a call; change the block itself, with `in: BLOCK`"
    elif isinstance(layer.body, Subnetwork):
        hint = "a `network` takes `edits` of its own; from outside, only `{every: KEY}` reaches into it"
    return error(position, f"`{'.'.join(path)}` has no layer {quoted(part)}", hint)


def _edit_list(
    layers: Layers, index: int, edit: Edit, are_branches: bool, report: Report, referenced: set[str]
) -> Layers:
    """The list after an edit of the layer at `index`."""
    before, old, after = layers[:index], layers[index], layers[index + 1 :]
    if are_branches and edit.action in (*INSERTS, "change"):
        raise _on_a_branch(old, edit)
    if edit.action in INSERTS:
        only_at = (*old.only_at, (edit, old.name)) if edit.at else old.only_at
        inserted = name_layers((replace(each, only_at=only_at) for each in edit.layers), report, layers, referenced)
        if edit.at and old.loop:
            old = _deferring(old, edit)  # `at` may also single out passes of the target's own loop.
        return _inherited(layers, (*before, *beside((old,), inserted, edit), *after))
    if edit.is_deferred:
        _check_fields(old, edit)
        return (*before, _deferring(old, edit), *after)
    if edit.action == "replace":
        replaced = replacement(old, edit, are_branches, report)
        return (*before, *name_layers([replaced], report, (*before, *after)), *after)
    if are_branches:
        # It stays as a branch that is never live, so that the numbered ones after it keep their paths.
        dead = Layer(old.position, old.name, Construct("layers", ()), named=True, when=Constant(edit.position, False))
        return _inherited(layers, (*before, dead, *after))
    return _inherited(layers, (*before, *after))


def beside(old: Layers, inserted: Layers, edit: Edit) -> Layers:
    return (*old, *inserted) if edit.action == "after" else (*inserted, *old)


def _deferring(layer: Layer, edit: Edit) -> Layer:
    return replace(layer, edits=(*layer.edits, edit))


def _inherited(old: Layers, new: Layers) -> Layers:
    """Mark the layers that keep their names, though counting the new list afresh might give them others."""
    kept = {layer.name for layer in old if not layer.inherited}
    return tuple(replace(layer, inherited=True) if layer.name in kept else layer for layer in new)


def _sparing(loop: Loop | None, variables: frozenset[str]) -> Loop | None:
    return loop and replace(loop, spared=loop.spared | variables)


def replacement(old: Layer, edit: Edit, is_branch: bool, report: Report) -> Layer:
    """The edit's layer, with the old one's name and modifiers where it gives none of its own."""
    new = as_branch(edit.layers[0], old.name, report) if is_branch else edit.layers[0]
    loop = new.loop
    if loop is None and new.body is not None:
        loop = _sparing(old.loop, displaced_variables(edit, old))
    return replace(
        new,
        name=new.name if new.named else old.name,
        named=True,
        when=new.when or old.when,
        reads=new.reads or old.reads,
        loop=loop,
        edits=tuple(each for each in old.edits if each.action in INSERTS),
        only_at=old.only_at,
    )


def _check_fields(target: Layer, edit: Edit) -> None:
    body = target.body
    if isinstance(body, Construct) and body.type.fields:
        model_signature(body.key, body.type.fields).check_known(edit.fields)
    elif edit.action == "change" and not isinstance(body, Call):
        raise no_fields(target, edit)


def no_fields(target: Layer, edit: Edit) -> SpecError:
    inner = target.body.layers if isinstance(target.body, Construct) else ()
    hint = f"name a layer inside it, such as `{target.name}.{inner[0].name}`" if inner else "`replace` it"
    message = f"`{target.name}` is not the call of an op or block, so it has no fields to change"
    return error(edit.position, message, hint)


def _on_a_branch(old: Layer, edit: Edit) -> SpecError:
    if edit.action == "change":
        return no_fields(old, edit)
    inner = old.body.layers if isinstance(old.body, Construct) else ()
    example = ""
    if inner:
        neighbour = inner[-1] if edit.action == "after" else inner[0]
        example = f", such as `{old.name}.{neighbour.name}`"
    message = f"`{old.name}` is a branch, so an insert {edit.action} it could mean a longer branch or a new one"
    return error(edit.position, message, f"name a layer inside the branch{example}; for a new branch, replace the join")
