"""Reads an Ultralytics model description: its rows, its scale and its other settings."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import AliasChoices, BaseModel, Field, PositiveFloat, PositiveInt, TypeAdapter, ValidationError

from archspec.diagnostics import ArchspecError, Position, Source, error, quoted, validation_reason
from archspec.language.spec.sources import read_file

INPUT = -1  # In place of a row's number.

_SCALE_IN_NAME = re.compile(r"(yolo(?:e-)?v?\d+)([nsmlx])")
_ROW = TypeAdapter(tuple[int | list[int], PositiveInt, str, list[Any]])


class Settings(BaseModel):
    """The keys of a model YAML that decide the network."""

    classes: PositiveInt = Field(alias="nc")
    backbone: list[Any]
    head: list[Any] = Field(min_length=1)
    scales: dict[str, tuple[PositiveFloat, PositiveFloat, PositiveFloat]] = {}
    depth_multiple: PositiveFloat = 1.0
    width_multiple: PositiveFloat = 1.0
    channels: PositiveInt = Field(default=3, validation_alias=AliasChoices("channels", "ch"))
    activation: str | None = None
    end2end: bool = False
    reg_max: PositiveInt = 16


@dataclass(frozen=True)
class Row:
    number: int
    sources: tuple[int, ...]  # The numbers of the rows that it reads.
    repeats: int  # After scaling.
    module: str
    arguments: tuple[Any, ...]
    position: Position


@dataclass(frozen=True)
class Config:
    settings: Settings
    scale: str  # A letter, or empty.
    rows: tuple[Row, ...]
    position: Position
    notes: tuple[str, ...]

    def scaled_width(self, channels: float) -> int:
        _, width, most = _multiples(self.settings, self.scale)
        return 8 * math.ceil(min(channels, most) * width / 8)


def read_config(path: Path) -> Config:
    """As in Ultralytics, `yolov8s.yaml` stands for `yolov8.yaml` at the scale s if there is no such file."""
    named = _SCALE_IN_NAME.search(path.stem)
    unscaled = path.with_stem(_SCALE_IN_NAME.sub(r"\1", path.stem))
    if not path.exists() and unscaled.exists():
        path = unscaled
    source, root = compose_yaml(path)
    try:
        content = yaml.safe_load(source.text)
    except yaml.MarkedYAMLError as failure:
        raise _yaml_error(source, failure) from None
    sections = {key.value: value.value for key, value in root.value if isinstance(value, yaml.SequenceNode)}
    rows = [*sections.get("backbone", []), *sections.get("head", [])]
    positions = [Position(source, row.start_mark.line + 1, row.start_mark.column + 1) for row in rows]
    return parse_config(content, named[2] if named else "", source, positions)


def compose_yaml(path: Path) -> tuple[Source, yaml.MappingNode]:
    """A file's text, and its mapping with the place of each part."""
    source = read_file(path, Position(Source(str(path), "")))
    try:
        root = yaml.compose(source.text, yaml.SafeLoader)
    except yaml.YAMLError as failure:
        raise _yaml_error(source, failure) from None
    if not isinstance(root, yaml.MappingNode):
        raise error(Position(source), "this file holds no YAML mapping")
    return source, root


def _yaml_error(source: Source, failure: yaml.YAMLError) -> ArchspecError:
    if isinstance(failure, yaml.MarkedYAMLError) and (mark := failure.problem_mark):
        return error(Position(source, mark.line + 1, mark.column + 1), f"this is not YAML: {failure.problem}")
    return error(Position(source), "this is not YAML text")


def parse_config(content: Mapping[str, Any], scale: str, source: Source, positions: Sequence[Position]) -> Config:
    """`positions` has the place of each row."""
    start = Position(source)
    if "backbone" not in content:
        raise error(start, "this is no Ultralytics model: it has no `backbone`", "a spec needs no import")
    if "anchors" in content:
        raise error(start, "this is a YOLO with anchors", "only the models of the `ultralytics` package are imported")
    try:
        settings = Settings.model_validate(content)
    except ValidationError as failure:
        first = failure.errors()[0]
        raise error(start, f"`{first['loc'][0]}`: {validation_reason(first['msg']).lower()}") from None
    notes = []
    if settings.scales and not scale:
        scale = next(iter(settings.scales))
        if len(settings.scales) > 1:
            notes.append(f"the file's name gives no scale, as yolov8s.yaml would, so the first is taken: {scale}")
    if settings.scales and scale not in settings.scales:
        raise error(start, f"the file's name asks for the scale {scale}, and it has only {', '.join(settings.scales)}")
    written = zip([*settings.backbone, *settings.head], positions, strict=True)
    rows = (_parse_row(number, row, position, settings, scale) for number, (row, position) in enumerate(written))
    return Config(settings, scale, tuple(rows), start, tuple(notes))


def _multiples(settings: Settings, scale: str) -> tuple[float, float, float]:
    """The factors on depth and width, and the most channels before the factor."""
    return settings.scales.get(scale, (settings.depth_multiple, settings.width_multiple, math.inf))


def _parse_row(number: int, written: object, position: Position, settings: Settings, scale: str) -> Row:
    try:
        origin, repeats, module, arguments = _ROW.validate_python(written)
    except ValidationError:
        raise error(position, "a row is [from, repeats, module, [arguments]]") from None
    given = origin if isinstance(origin, list) else [origin]
    sources = tuple(number + source if source < 0 else source for source in given)
    if not sources or not all(INPUT <= source < number for source in sources):
        raise error(position, f"row {number} reads {quoted(str(origin))}, and only rows before it can be read")
    if repeats > 1:
        repeats = max(1, round(repeats * _multiples(settings, scale)[0]))
    values = tuple(settings.classes if argument == "nc" else literal(argument) for argument in arguments)
    return Row(number, sources, repeats, module.removeprefix("torch."), values, position)


def literal(argument: object) -> Any:
    """YAML reads Python's `None` and `1e-3` as text."""
    try:
        return ast.literal_eval(argument) if isinstance(argument, str) else argument
    except (ValueError, SyntaxError):
        return argument
