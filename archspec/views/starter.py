"""The commented file that `archspec new` writes."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from archspec.diagnostics import printable
from archspec.language.expand import Expansion
from archspec.language.expand.edit_counts import block_calls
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
    walk,
)
from archspec.language.spec.writer import dump, value_text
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
    spec, parents = parent.spec, extends if extends[1:] else extends[0]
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
        "# The paths that edits can use, in `layers`:",
        *_names(spec.layers),
    ]
    for name, block in _called_blocks(parent).items():
        lines += ["#", f"# With `in: {name}`{_signature(block.params)}:", *_names(block.layers)]
    return "\n".join(lines) + "\n"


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
    width = max((len(line) for name, line in lines.items() if _remark(params[name])), default=0)
    for name, line in lines.items():
        remark = _remark(params[name])
        yield f"  {'' if name in set_params else '# '}{line.ljust(width) + '  # ' + remark if remark else line}"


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


def _edit_paths(layers: tuple[Layer, ...]) -> list[tuple[int, str, Layer]]:
    """Each layer's depth and the shortest path by which an edit finds it."""
    written = list(walk(layers))
    uses = Counter(path[-1] for path, _ in written)
    found = []
    for path, layer in written:
        start = max((index for index, part in enumerate(path) if uses[part] == 1), default=0)
        found.append((len(path), ".".join(path[start:]), layer))
    return found


def _names(layers: tuple[Layer, ...]) -> list[str]:
    paths = _edit_paths(layers)
    told = {id(inner) for _, _, layer in paths if (inner := _trivial_content(layer))}
    paths = [(depth, path, layer) for depth, path, layer in paths if id(layer) not in told]
    rows = [("  " * depth + path, _summary(layer)) for depth, path, layer in paths[:_MAX_NAMES]]
    width = max((len(name) for name, _ in rows), default=0)
    lines = [f"# {name.ljust(width)}  {summary}".rstrip() for name, summary in rows]
    if len(paths) > len(rows):
        lines.append(f"#   and {len(paths) - len(rows):,} more")
    return lines


def _trivial_content(layer: Layer) -> Layer | None:
    """The lone `identity` or `from` of a branch, which needs no line of its own."""
    if isinstance(layer.body, Construct) and layer.body.key == "layers" and len(layer.body.layers) == 1:
        inner = layer.body.layers[0]
        return inner if inner.name in ("identity", "ref") else None
    return None


def _summary(layer: Layer) -> str:
    """What a layer is, as far as its name does not say so."""
    body, parts = layer.body, []
    if isinstance(body, Call):
        fields = ", ".join(f"{name}: {value_text(entry.value)}" for name, entry in body.arguments.items())
        argument = value_text(body.first) if body.first else f"{{{fields}}}" if fields else ""
        parts.append(f"{body.key}: {argument}" if argument else body.key)
    elif inner := _trivial_content(layer):
        parts.append(_summary(inner) or inner.name)
    elif isinstance(body, Construct) and body.key != "layers":
        parts.append(body.key)
    elif isinstance(body, Reuse):
        parts.append(f"reuse: {value_text(body.target)}")
    elif isinstance(body, Pick):
        parts.append(f"pick: {value_text(body.member)}")
    elif isinstance(body, Subnetwork):
        parts.append(f"network: {value_text(body.extends)}" if body.extends else "network")
    parts = [part for part in parts if part != layer.name]
    if layer.loop is not None:
        variables = ", ".join(f"${name}" for name in layer.loop.lists)
        parts.append(f"repeat: {value_text(layer.loop.count)}" if layer.loop.count else f"for {variables}")
    parts += [f"{key}: {value_text(value)}" for key, value in (("from", layer.reads), ("when", layer.when)) if value]
    text = printable(", ".join(parts))
    return text if len(text) <= 80 else f"{text[:77]}..."


def _examples(parent: Expansion, works: Callable[[str], bool]) -> list[str]:
    """An edit of each usual kind that this network takes, alone or with the others."""
    places = {f"in: {name}, ": block.layers for name, block in _called_blocks(parent).items() if not block.standard}
    places[""] = parent.spec.layers
    calls = [
        (block, path, layer.body.key.removeprefix("$"))
        for block, layers in places.items()
        for _, path, layer in reversed(_edit_paths(layers))
        if isinstance(layer.body, Call)
    ]
    kinds = [
        [f"{{{block}after: {path}, insert: se}}" for block, path, key in calls if key in ("conv_bn", "conv")],
        [f"{{{block}replace: {path}, with: gelu}}" for block, path, key in calls if key in ("relu", "act", "tanh")],
        [
            f"{{{block}before: {path}, insert: {{dropout: 0.2}}}}"
            for block, path, key in calls
            if key == "linear" and not block
        ],
        [f"{{{block}remove: {path}}}" for block, path, key in calls if key in ("dropout", "lrn", "max_pool")],
    ]
    chosen: list[str] = []
    for candidates in kinds:
        for edit in candidates[:2]:
            if works(f"edits: [{', '.join([*chosen, edit])}]"):
                chosen.append(edit)
                break
    return chosen
