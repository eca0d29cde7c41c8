"""Writes the rows of an Ultralytics model as a spec whose layers are named by their role and pyramid level."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from archspec.diagnostics import Position, SpecError, error
from archspec.graph.graph import Graph
from archspec.importers.pipeline import Imported
from archspec.importers.ultralytics.config import INPUT, Config, Row, compose_yaml, read_config
from archspec.importers.ultralytics.modules import HEADS, MODULES, Fields, Layer, Translator, activation
from archspec.language.expand import Expansion, load_text
from archspec.ops.base import Shape

_POOLING = ("SPP", "SPPF", "SPPELAN")  # The neck starts with these, so that another backbone keeps them.
_ROLES = {**dict.fromkeys(_POOLING, "sppf"), "PSA": "psa", "C2PSA": "psa"}
_LEVELLED_ROLES = {"Concat": "join", "CBFuse": "fuse", "CBLinear": "route", "nn.Upsample": "upsample"}
_WITHOUT_WEIGHTS = ("Concat", "nn.Upsample", "nn.MaxPool2d", "nn.AvgPool2d", "nn.ZeroPad2d", "nn.Identity")
_LONE_REFERENCE = re.compile(r"\{(from: \w+)\}")  # In a list it needs no braces.
_LINE_WIDTH = 120


@dataclass(frozen=True)
class Written:
    text: str
    expansion: Expansion
    rows: tuple[Row, ...]  # Those that the head depends on.
    notes: tuple[str, ...]


def import_yaml(path: Path, input: Shape | None, patches: Sequence[Path]) -> Imported:
    config = read_config(path)
    written = write_spec(config, path, input or (config.settings.channels, 640, 640), patches, {})
    return Imported(written.text, written.expansion, {}, None, written.notes)


def write_spec(
    config: Config, origin: Path, input: Shape, patches: Sequence[Path], overrides: Mapping[int, Fields]
) -> Written:
    """`overrides` has fields by the row's number. A draft with numbered names gives the strides for the real names."""
    writer = _Writer(config, origin, input, patches, overrides)
    _, draft = writer.load({row.number: f"row{row.number}" for row in writer.rows}, every_name=True)
    scopes = {
        scope.name: scope for section in draft.graph.root.children.values() for scope in section.children.values()
    }
    outputs = {row.number: scopes[f"row{row.number}"].output for row in writer.rows[:-1]}
    *body, head = writer.rows

    # Ultralytics sizes its head by the first level, and `detect` by the narrowest.
    widths = [draft.graph.nodes[outputs[source]].shape[0] for source in head.sources]
    if widths[0] != min(widths):
        writer.overrides[head.number] = {"width": widths[0], **overrides.get(head.number, {})}
    levels = {number: _level(draft.graph, node) for number, node in outputs.items()}
    text, expansion = writer.load(_names(body, levels | {INPUT: 0}, writer.neck_start), every_name=False)

    notes = [*config.notes, *writer.translator.notes]
    if unread := [str(row.number) for row in config.rows if row not in writer.rows]:
        notes.append(f"left out the rows {', '.join(unread)}, since the head does not depend on them")
    return Written(text, expansion, writer.rows, tuple(notes))


class _Writer:
    def __init__(
        self, config: Config, origin: Path, input: Shape, patches: Sequence[Path], overrides: Mapping[int, Fields]
    ) -> None:
        self.config, self.origin, self.input, self.overrides = config, origin, input, dict(overrides)
        self.blocks = _read_blocks(patches)
        self.translator = Translator(config, {name: _keys(block, "params") for name, block in self.blocks.items()})
        self.rows = _needed_rows(config)
        pooling = [row.number for row in self.rows if row.module in _POOLING]
        self.neck_start = min([len(config.settings.backbone), *pooling])

    def load(self, names: Mapping[int, str], every_name: bool) -> tuple[str, Expansion]:
        """A mistake is shown at the row that it comes from."""
        lines, row_of_line = self._heading(), dict[int, Row]()
        for row, own in self._row_lines({INPUT: "input", **names}, every_name):
            row_of_line |= {len(lines) + 1 + offset: row for offset in range(len(own))}
            lines += own
        text = "\n".join(lines) + "\n"
        try:
            return text, load_text(text, name=self.origin.stem)
        except SpecError as failure:
            first = failure.diagnostics[0]
            named = [row for row in self.rows if f".{names.get(row.number)}." in f".{first.path}."]
            if first.position.source.text == text and first.position.line in row_of_line:
                named.append(row_of_line[first.position.line])
            where = named[0].position if named else first.position
            raise error(where, first.message, None if named else first.hint) from None

    def _heading(self) -> list[str]:
        params: dict[str, Any] = {"classes": self.config.settings.classes}
        if (act := activation(self.config)) != "silu":
            params["act"] = act
            if any(row.module in ("RepNCSPELAN4", "C2fCIB") for row in self.rows):
                params["rep_act"] = "silu"
        lines = [
            _flow({"description": f"Imported from {self.origin.name}."})[1:-1],
            "extends: yolo_blocks",
            f"input: {_flow(list(self.input))}",
            f"params: {_flow(params)}",
        ]
        if self.blocks:
            entries = [(yaml.ScalarNode("tag:yaml.org,2002:str", name), block) for name, block in self.blocks.items()]
            text = yaml.serialize(yaml.MappingNode("tag:yaml.org,2002:map", entries), width=_LINE_WIDTH)
            lines += ["blocks:", *(f"  {line}" for line in text.splitlines())]
        return [*lines, "layers:"]

    def _row_lines(self, names: Mapping[int, str], every_name: bool) -> list[tuple[Row, list[str]]]:
        unnamed = set() if every_name else _unnamed_rows(self.rows)
        written, section, previous = [], "", INPUT
        for row in self.rows:
            layers = self.translator.layers(row, names, previous, self.overrides.get(row.number, {}))
            if row.module in HEADS:
                written.append((row, [line for layer in layers for line in _layer_lines(layer, "  ")]))
                break
            layer = layers[0] if row.number in unnamed else {"name": names[row.number], **layers[0]}
            own_section = "backbone" if row.number < self.neck_start else "neck"
            heading = [] if own_section == section else [f"  - name: {own_section}", "    layers:"]
            written.append((row, [*heading, *_layer_lines(layer, "      ")]))
            section, previous = own_section, row.number
        return written


def _unnamed_rows(rows: Sequence[Row]) -> set[int]:
    """Those without weights that only the next row reads, and not by name."""
    numbers = {row.number for row in rows if row.module in _WITHOUT_WEIGHTS}
    for row in rows:
        reads_by_name = row.module in (*HEADS, "CBFuse")
        numbers -= {source for source in row.sources if reads_by_name or source != row.number - 1}
    return numbers


def _needed_rows(config: Config) -> tuple[Row, ...]:
    head = config.rows[-1]
    if early := next((row for row in config.rows[:-1] if row.module in HEADS), None):
        raise error(early.position, f"`{early.module}` must be the last row")
    if head.module in MODULES or INPUT in head.sources:
        raise error(head.position, "the last row must be a Detect that reads other rows")
    needed = {head.number}
    for row in reversed(config.rows):
        if row.number in needed:
            needed.update(row.sources)
    return tuple(row for row in config.rows if row.number in needed)


def _read_blocks(patches: Sequence[Path]) -> dict[str, yaml.Node]:
    """The blocks of the user's files by name. They are copied into the spec, so that it needs no other file."""
    blocks: dict[str, yaml.Node] = {}
    for path in patches:
        source, root = compose_yaml(path)
        entries = {key.value: value for key, value in root.value if key.value not in ("description", "source")}
        if list(entries) != ["blocks"] or not isinstance(entries["blocks"], yaml.MappingNode):
            raise error(Position(source), "for an import, this file must hold `blocks` and nothing else")
        blocks |= {key.value: value for key, value in entries["blocks"].value}
    return blocks


def _keys(block: yaml.Node, entry: str) -> list[str]:
    """The keys of the mapping that a block has under `entry`."""
    values = [value for key, value in block.value if key.value == entry] if isinstance(block, yaml.MappingNode) else []
    return [key.value for value in values if isinstance(value, yaml.MappingNode) for key, _ in value.value]


def _level(graph: Graph, node: int) -> int:
    """P3 has stride 8."""
    return max(0, round(math.log2(graph.inputs[0].shape[-1] / graph.nodes[node].shape[-1])))


def _names(rows: Sequence[Row], levels: Mapping[int, int], neck_start: int) -> dict[int, str]:
    """A name for each row, such as `stem`, `down3`, `stage3`, `sppf`, `top_down4` or `bottom_up5`."""
    names, taken, direction = {}, Counter[str](), "top_down"
    for row in rows:
        level, before = levels[row.number], levels[row.sources[0]]
        if row.number >= neck_start and level != before:
            direction = "top_down" if level < before else "bottom_up"
        if row.module in _ROLES:
            name = _ROLES[row.module]
        elif row.sources == (INPUT,) and row.module in ("Conv", "Focus"):
            name = "stem"
        else:
            name = f"{_role(row, level > before, row.number < neck_start, direction)}{level}"
        taken[name] += 1
        names[row.number] = name if taken[name] == 1 else f"{name}_{taken[name]}"
    return names


def _role(row: Row, shrinks: bool, in_backbone: bool, direction: str) -> str:
    if row.module in _LEVELLED_ROLES:
        return _LEVELLED_ROLES[row.module]
    if shrinks:
        return "down" if in_backbone else "downsample"
    if row.module not in MODULES or row.module.startswith("nn."):
        return row.module.removeprefix("nn.").lower().strip("_") + "_p"
    return "stage" if in_backbone else direction


def _layer_lines(layer: Layer, indent: str) -> list[str]:
    """One line, but for YOLOv9's long sums, which get a line for each part."""
    if "add" in layer:
        *parts, last = map(_flow, layer["add"])
        lines = [f"{indent}- {{name: {layer['name']}, add: [", *(f"{indent}    {part}," for part in parts)]
        return [*lines[:-1], f"{lines[-1]} {last}]}}"]
    text = _flow(layer) if len(layer) > 1 else _flow(layer)[1:-1]
    return [f"{indent}- " + _LONE_REFERENCE.sub(r"\1", text)]


def _flow(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=math.inf).strip()[1:-1]
