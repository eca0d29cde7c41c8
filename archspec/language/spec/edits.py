"""A variant's changes to the layers that it inherits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from archspec.diagnostics import Position, SpecError, error, quoted, suggest
from archspec.language.spec.layers import LayerParser, as_branch, mismatch
from archspec.language.spec.names import name_layers
from archspec.language.spec.reader import Element, Scalar
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Call, Constant, Construct, Layer, Reference, Reuse, Value, walk

_PAYLOAD_KEYS = {"after": "insert", "before": "insert", "replace": "with", "remove": None}
_FORMS = "an edit is {after|before: PATH, insert: LAYERS}, {replace: PATH, with: LAYERS} or {remove: PATH}"

Layers = tuple[Layer, ...]


@dataclass(frozen=True)
class Edit:
    action: str
    path: Scalar
    block: Scalar | None
    layers: Layers  # Not yet numbered. A replacement is one layer, which may be a group.


def parse_edit(element: Element, parser: LayerParser) -> Edit:
    table = parser.table(element, "an edit", [*_PAYLOAD_KEYS, "insert", "with", "in"])
    actions = [key for key in table.values if key in _PAYLOAD_KEYS]
    payload = _PAYLOAD_KEYS[actions[0]] if actions else None
    if len(actions) != 1 or set(table.values) - {"in"} != {actions[0], payload} - {None}:
        if len(table.keys) > len(table.values):
            raise SpecError  # An unknown key explains it, and has been reported.
        raise error(table.position, f"this edit has {', '.join(table.values) or 'nothing'}", _FORMS)
    layers: list[Layer] = []
    if payload is not None:
        written = table.values[payload]
        layers = parser.unnamed_layers(written) if payload == "insert" else [parser.layer(written)]
    block = _word(table.values["in"], "`in` names one block") if "in" in table.values else None
    return Edit(actions[0], _word(table.values[actions[0]], f"`{actions[0]}` takes one path"), block, tuple(layers))


def _word(element: Element, message: str) -> Scalar:
    if not isinstance(element, Scalar) or element.empty or not element.text.isascii():
        raise mismatch(element, message)
    return element


def apply_edit(edit: Edit, layers: Layers, report: Report, blocks_with: Callable[[str], list[str]]) -> Layers:
    """The layers after one edit. `blocks_with` gives the blocks that have a layer of some name, for a hint."""
    return _change(layers, _find(edit, layers, blocks_with), edit, False, report, _referenced(layers))


def _referenced(layers: Layers) -> set[str]:
    """The names that references start from. An inserted layer that got one by counting would take their place."""
    values: list[Value | None] = []
    for _, layer in walk(layers):
        values.append(layer.source)
        if isinstance(layer.body, Reuse):
            values.append(layer.body.target)
        elif isinstance(layer.body, Call):
            values += (entry.value for entry in layer.body.arguments.values())
    return {str(value.parts[0]) for value in values if isinstance(value, Reference)}


def _find(edit: Edit, layers: Layers, blocks_with: Callable[[str], list[str]]) -> tuple[str, ...]:
    """The whole path of the edit's target."""
    position = edit.path.position
    first, *rest = edit.path.text.split(".")
    written = dict(walk(layers))
    starts = [(first,)] if (first,) in written else [path for path in written if path[-1] == first]
    where = f"the block `{edit.block.text}`" if edit.block else "`layers`"
    if not starts:
        hint = suggest(first, dict.fromkeys(path[-1] for path in written), "names there")
        if owners := blocks_with(first):
            hint = f"it is in a block: write {' or '.join(f'`in: {owner}`' for owner in owners[:4])}"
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
        hint = "an edit follows the text, so its path has no loop indexes; `when` can limit a layer to some passes"
    elif isinstance(layer.body, Call):
        hint = "an edit never goes through a call; change the block itself, with `in: BLOCK`"
    return error(position, f"`{'.'.join(path)}` has no layer {quoted(part)}", hint)


def _change(
    layers: Layers, path: tuple[str, ...], edit: Edit, are_branches: bool, report: Report, referenced: set[str]
) -> Layers:
    index = next(index for index, layer in enumerate(layers) if layer.name == path[0])
    before, old, after = layers[:index], layers[index], layers[index + 1 :]
    new: Layers
    if len(path) > 1:
        assert isinstance(old.body, Construct)
        inner = _change(old.body.layers, path[1:], edit, old.body.has_branches, report, referenced)
        new = (replace(old, body=replace(old.body, layers=inner)),)
    elif are_branches:
        new = (_changed_branch(old, edit, report),)
    elif edit.action == "replace":
        new = name_layers([_replacement(old, edit.layers[0])], report, (*before, *after))
    elif edit.action == "remove":
        new = ()
    else:
        inserted = name_layers((replace(each, inserted=True) for each in edit.layers), report, layers, referenced)
        new = (old, *inserted) if edit.action == "after" else (*inserted, old)
    if len(path) == 1 and edit.action != "replace":
        kept = {id(layer) for layer in layers if not layer.inherited}
        return tuple(replace(each, inherited=True) if id(each) in kept else each for each in (*before, *new, *after))
    return (*before, *new, *after)


def _replacement(old: Layer, new: Layer) -> Layer:
    return replace(
        new,
        name=new.name if new.named else old.name,
        named=True,
        when=new.when or old.when,
        source=new.source or old.source,
        loop=new.loop or (old.loop if new.body else None),
    )


def _changed_branch(old: Layer, edit: Edit, report: Report) -> Layer:
    position = edit.path.position
    if edit.action == "replace":
        return _replacement(old, as_branch(edit.layers[0], old.name, report))
    if edit.action == "remove":
        # It stays as a branch that is never live, so that the numbered ones after it keep their paths.
        return Layer(old.position, old.name, Construct("layers", ()), named=True, when=Constant(position, False))
    inner = old.body.layers if isinstance(old.body, Construct) else ()
    end = f", such as `{old.name}.{inner[-1 if edit.action == 'after' else 0].name}`" if inner else ""
    message = f"`{old.name}` is a branch, so an insert {edit.action} it could mean a longer branch or a new one"
    raise error(position, message, f"name a layer inside the branch{end}; for a new branch, replace the join")
