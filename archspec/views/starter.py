"""What a variant can change: the commented file that `archspec new` writes, and the text of `archspec show`."""

import re
from collections.abc import Callable, Collection, Iterator

from archspec.diagnostics import printable
from archspec.language.expand import Expansion
from archspec.language.expand.edit_counts import block_calls
from archspec.language.spec.edits import edit_paths
from archspec.language.spec.syntax import (
    Block,
    Call,
    Construct,
    Entries,
    Entry,
    Expression,
    Layer,
    Pick,
    Reuse,
    Subnetwork,
    Value,
)
from archspec.language.spec.writer import dump, value_text
from archspec.ops.base import show_shape
from archspec.ops.fields import show

_MAX_NAMES = 200  # For each list of layers; an imported network can have thousands.

BLANK = """\
description: A small residual network.
input: [3, 32, 32]  # One sample: channels, height, width.

# Used as $name. `--set name=value` overrides one.
params:
  classes: 10
  widths: [16, 32, 64]
  depth: 2

blocks:
  residual:
    params: {out: required, stride: 1}
    layers:
      - add:  # Each branch starts from the incoming tensor. `concat` and `multiply` work alike.
          main:
            - conv_bn: {out: $out, kernel: 3, stride: $stride}
            - conv_bn: {out: $out, kernel: 3, act: identity}
          shortcut:
            - projection: {out: $out, stride: $stride}
      - relu

# Each layer reads the one before, and infers its input channels.
layers:
  - {name: stem, conv_bn: {out: 16, kernel: 3}}
  - name: stage
    for: {width: $widths}
    layers:
      - residual: {out: $width, stride: 2 if $width != $channels else 1}
        repeat: $depth
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
"""


def variant_text(
    parent: Expansion, extends: list[str], set_params: Collection[str], set_input: bool, works: Callable[[str], bool]
) -> str:
    """A variant that spells out the params and the input that were set, and offers the rest as comments.

    `works` tells whether a variant with some lines after `extends` loads, so that nothing is offered that would not.
    """
    spec = parent.spec
    parents = extends[0] if len(extends) == 1 else extends
    lines = [_assignment("description", f"A variant of {printable(spec.name)}."), _assignment("extends", parents), ""]
    shapes = {name: _inline(entry.value) for name, entry in spec.inputs.items()}
    if set_input:
        shapes = {node.path: show(node.shape) for node in parent.graph.inputs}
    shape = shapes.get("input") or f"{{{', '.join(f'{name}: {text}' for name, text in shapes.items())}}}"
    lines += [f"{'' if set_input else '# '}input: {shape}", ""]
    if params := list(_params(spec.params, set_params, works)):
        lines += ["# The inherited values. Remove a `#` to change one.", "params:", *params, ""]
    lines += [
        "# Edits, in order: {after|before: PATH, insert: LAYERS}, {replace: PATH, with: LAYERS}, {remove: PATH}",
        "# or {change: PATH, set: FIELDS}. With `in: BLOCK`, one changes a block, and so every use of it.",
        '# `at: "stage[2:]"` limits one to some places, and {every: relu} can stand for a PATH.',
        "edits:",
        *(f"  # - {edit}" for edit in _examples(parent, works)),
        "",
        *(f"# {line}".rstrip() for line in _paths(parent)),
    ]
    return "\n".join(lines) + "\n"


def spec_summary(expansion: Expansion) -> str:
    """What a variant of a spec can change."""
    spec = expansion.spec
    shapes = ", ".join(show_shape(node.shape) for node in expansion.graph.inputs)
    lines = [printable(f"{spec.name}: {spec.description}".removesuffix(": ")), "", f"Input: {shapes}", ""]
    if spec.params:
        params = {name: f"{name}: {_inline(entry.value)}" for name, entry in spec.params.items()}
        lines.append("Params, for `--set` or a variant's `params`:")
        lines += [*(f"  {line}" for line in _remarked(params, spec.params).values()), ""]
    return "\n".join([*lines, *_paths(expansion)]) + "\n"


def _paths(expansion: Expansion) -> list[str]:
    lines = ["The paths that edits can use, in `layers`:", *_names(expansion.spec.layers)]
    for name, block in _called_blocks(expansion).items():
        lines += ["", f"With `in: {name}`{_signature(block.params)}:", *_names(block.layers)]
    return lines


def _assignment(key: str, value: str | list[str]) -> str:
    return dump({key: value}, flow=None if isinstance(value, list) else False, width=10**6).strip()


def _inline(value: Value) -> str:
    """A value as it can stand after a key, with the quotes that YAML needs."""
    text = " ".join(value_text(value).split())
    return _assignment("key", text).removeprefix("key: ") if isinstance(value, Expression) else text


def _params(params: Entries, set_params: Collection[str], works: Callable[[str], bool]) -> Iterator[str]:
    # A param that the parent inherits, but has no more use for, would be refused. One trial usually clears them all.
    lines = {name: f"{name}: {_inline(entry.value)}" for name, entry in params.items()}
    if not works("\n  ".join(["params:", *lines.values()])):
        lines = {name: line for name, line in lines.items() if works(f"params:\n  {line}")}
    for name, line in _remarked(lines, params).items():
        yield f"  {line}" if name in set_params else f"  # {line}"


def _remarked(lines: dict[str, str], params: Entries) -> dict[str, str]:
    """Each param's line, followed by its author's comment if there is one."""
    remarks = {name: remark for name in lines if (remark := _remark(params[name]))}
    width = max((len(lines[name]) for name in remarks), default=0)
    return lines | {name: f"{lines[name].ljust(width)}  # {remark}" for name, remark in remarks.items()}


def _remark(entry: Entry) -> str:
    """The comment that the author put after a param that has a line to itself."""
    line, column = entry.position.text, entry.position.column - 1
    found = None if line[:column].strip() else re.fullmatch(r"[^\"'#]*\s#(.*)", line)
    return printable(found[1]).strip() if found else ""


def _called_blocks(parent: Expansion) -> dict[str, Block]:
    """The spec's own first, then the standard ones."""
    called = block_calls(parent.graph.root)
    blocks = sorted(parent.spec.blocks.items(), key=lambda item: item[1].standard)
    return {name: block for name, block in blocks if name in called}


def _signature(params: Entries) -> str:
    return f", where layers can use {', '.join(f'${name}' for name in params)}" if params else ""


def _names(layers: tuple[Layer, ...]) -> list[str]:
    paths = edit_paths(layers)
    told = {id(inner) for path in paths if (inner := _trivial_content(path.layer))}
    paths = [path for path in paths if id(path.layer) not in told]
    rows = [("  " * len(path.whole) + path.shortest, _summary(path.layer)) for path in paths[:_MAX_NAMES]]
    width = max((len(name) for name, _ in rows), default=0)
    lines = [f"{name.ljust(width)}  {summary}".rstrip() for name, summary in rows]
    if len(paths) > len(rows):
        lines.append(f"  and {len(paths) - len(rows):,} more")
    return lines


def _trivial_content(layer: Layer) -> Layer | None:
    """The lone `identity` or `from` of a branch, which needs no line of its own."""
    if isinstance(layer.body, Construct) and layer.body.key == "layers" and len(layer.body.layers) == 1:
        inner = layer.body.layers[0]
        return inner if inner.name in ("identity", "ref") else None
    return None


def _summary(layer: Layer) -> str:
    """What a layer is, as far as its name does not say so."""
    body = _body_summary(layer)
    parts = [body] if body and body != layer.name else []
    if layer.loop is not None:
        variables = ", ".join(f"${name}" for name in layer.loop.lists)
        parts.append(f"repeat: {value_text(layer.loop.count)}" if layer.loop.count else f"for {variables}")
    parts += [f"{key}: {value_text(value)}" for key, value in (("from", layer.reads), ("when", layer.when)) if value]
    text = printable(", ".join(parts))
    return text if len(text) <= 80 else f"{text[:77]}..."


def _body_summary(layer: Layer) -> str:
    if inner := _trivial_content(layer):
        return _summary(inner) or inner.name
    match body := layer.body:
        case Call(first=None) if body.arguments:
            fields = ", ".join(f"{name}: {value_text(entry.value)}" for name, entry in body.arguments.items())
            return f"{body.key}: {{{fields}}}"
        case Call(first=value) | Reuse(value) | Pick(value) | Subnetwork(extends=value):
            return f"{body.key}: {value_text(value)}" if value else body.key
        case Construct() if body.key != "layers":
            return body.key
    return ""


def _examples(parent: Expansion, works: Callable[[str], bool]) -> list[str]:
    """An edit of each usual kind that this network takes, alone or with the others."""
    places = {f"in: {name}, ": block.layers for name, block in _called_blocks(parent).items() if not block.standard}
    places[""] = parent.spec.layers
    calls = [
        (block, path, layer.body.key.removeprefix("$"))
        for block, layers in places.items()
        for _, path, layer in reversed(edit_paths(layers))
        if isinstance(layer.body, Call)
    ]
    classifiers = [path for block, path, key in calls if key == "linear" and not block]
    kinds = [
        [f"{{{block}after: {path}, insert: se}}" for block, path, key in calls if key in ("conv_bn", "conv")],
        [f"{{{block}replace: {path}, with: gelu}}" for block, path, key in calls if key in ("relu", "act", "tanh")],
        [f"{{before: {path}, insert: {{dropout: 0.2}}}}" for path in classifiers],
        [f"{{{block}remove: {path}}}" for block, path, key in calls if key in ("dropout", "lrn", "max_pool")],
    ]
    chosen: list[str] = []
    for candidates in kinds:
        for edit in candidates[:2]:
            if works(f"edits: [{', '.join([*chosen, edit])}]"):
                chosen.append(edit)
                break
    return chosen
