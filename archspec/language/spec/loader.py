"""Merges a spec with those that it extends, and applies its edits and the user's overrides."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from archspec.diagnostics import Diagnostic, Position, Source, SpecError, closest, error, quoted, suggest
from archspec.language.spec import limits
from archspec.language.spec.document import Document
from archspec.language.spec.inheritance import Lineage
from archspec.language.spec.merging import Merger
from archspec.language.spec.names import is_typo
from archspec.language.spec.parser import LayerParser
from archspec.language.spec.reader import read
from archspec.language.spec.report import Report
from archspec.language.spec.sources import open_spec
from archspec.language.spec.standard import standard_blocks
from archspec.language.spec.syntax import Entry, Spec

# A shape, or for several inputs a shape by name. Text is read as a spec's own would be.
InputOverride = Sequence[int] | str | Mapping[str, Sequence[int] | str]

Patches = Sequence[str | os.PathLike[str]]


class IncompleteError(SpecError):
    """A spec lacks `layers` or `input`, as a patch does. An editor can still use the rest of it."""

    spec: Spec
    patch: Document | None = None  # Its own file, if that holds something to give to a network.


def spec_files(spec: str | os.PathLike[str], patches: Patches = ()) -> list[Path]:
    """A spec's file and those that it extends, as far as they can be followed while it has mistakes."""
    lineage = Lineage(Report())
    for name in (spec, *patches):
        with suppress(SpecError):
            lineage.add(open_spec(name))
    return lineage.report.files.paths


def load_spec(
    file: Source, params: Mapping[str, object], input: InputOverride | None, report: Report, patches: Patches = ()
) -> Spec:
    """Mistakes go to `report`; those that leave nothing to go on with are raised."""
    lineage = Lineage(report, standard_blocks())
    lineage.add(file)
    place = len(lineage.roots) - 1
    for patch in patches:
        lineage.add(open_spec(patch))
    spec = merge_lineage(lineage, place, Path(file.name).stem)
    if input is not None:
        spec = _override_input(spec, input, report)
    if not spec.inputs:
        raise _lacks("input", "add `input: [3, 224, 224]`, or `extends` another spec", spec, report)
    return _override_params(spec, params, lineage.parser())


def merge_lineage(lineage: Lineage, place: int, name: str) -> Spec:
    """The spec of the file at `place`. Those before it are its parents, and those after it patches."""
    report, documents = lineage.report, lineage.documents()
    own, inherited, written = documents[place], documents[:place], documents[place:]
    _check_patches(written[1:])
    has_layers = any(document.layers for document in documents)
    # Without layers, the edits would fail only for that reason.
    merger = Merger(own.position, standard_blocks(), report if has_layers else Report())
    for index, document in enumerate(documents):
        merger.merge(document, is_own=index >= place or index in lineage.listed_patches)
    merged = merger.merged
    own_params = _near_misses(documents, lineage.listed_patches)
    own_defaults: dict[str, Position] = {}
    for document in written:
        own_params |= {name: entry.position for name, entry in document.params.items()}
        own_defaults |= {call.key: position for position, call in document.defaults}
    inherited_blocks = {name for document in inherited for name in document.blocks}
    spec = Spec(
        position=own.position,
        name=own.text("name") or name,
        description=own.text("description"),
        source=own.text("source"),
        inputs=merged.inputs or {},
        params=merged.params,
        defaults=merger.defaults(),
        blocks=merged.blocks,
        layers=merged.layers or (),
        train=merged.train,
        edits=tuple(merger.edits),
        replay=merger.replay(),
        overrides={},
        enclosing=(),
        own_params=own_params,
        own_defaults=own_defaults,
        own_blocks=tuple(name for name in own.blocks if name not in inherited_blocks),
    )
    if not has_layers:
        hint = "add `layers: [conv: {out: 8, kernel: 3}]`; a file without is a patch, for `extends` or `--with`"
        failure = _lacks("layers", hint, spec, report)
        if own.edits or own.blocks or own.params or own.defaults or own.train or inherited:
            failure.patch = own
        raise failure
    return spec


def _check_patches(patches: list[Document]) -> None:
    for patch in patches:
        if patch.layers is not None:
            hint = "a patch holds blocks, params, defaults, edits or a recipe"
            raise error(patch.position, "this file has `layers`, so it is a network and not a patch", hint)


def _lacks(key: str, hint: str, spec: Spec, report: Report) -> IncompleteError:
    # If some text is unreadable, the key is probably misspelt or broken, which has been reported.
    diagnostics = [] if report.unreadable else [Diagnostic(spec.position, f"this spec has no `{key}`", hint)]
    failure = IncompleteError(*diagnostics)
    failure.spec = spec
    return failure


def _near_misses(documents: list[Document], patches: set[int]) -> dict[str, Position]:
    """A patch may offer params that this network has no use for, but not ones that look like a typo of its own."""
    found = {}
    for place in patches:
        earlier = {name for document in documents[:place] for name in document.params}
        for name, entry in list(documents[place].params.items())[: limits.ERRORS]:
            if name not in earlier and (match := closest(name, earlier)) and is_typo(name, match):
                found[name] = entry.position
    return found


def _override_params(spec: Spec, params: Mapping[str, object], parser: LayerParser) -> Spec:
    entries = {}
    for name, value in params.items():
        entry = _override("--set", name, value, parser)
        if name in spec.params:
            entries[name] = entry
        elif not parser.report.unreadable:
            hint = "use `--input`" if name == "input" else suggest(name, spec.params, "params")
            parser.report.error(entry.position, f"the spec has no param {quoted(name)}", hint)
    overrides = {name: entry.position.source.text for name, entry in entries.items()}
    return replace(with_params(spec, entries), overrides=overrides)


def with_params(spec: Spec, entries: Mapping[str, Entry]) -> Spec:
    """Params that are set from outside must have an effect, as the file's own must."""
    positions = {name: entry.position for name, entry in entries.items()}
    return replace(spec, params={**spec.params, **entries}, own_params={**spec.own_params, **positions})


def _override_input(spec: Spec, input: InputOverride, report: Report) -> Spec:
    inputs = dict(spec.inputs)
    first = next(iter(inputs), "input")
    shapes = input if isinstance(input, Mapping) else {first: input}
    for name, shape in shapes.items():
        entry = _override("--input", name, shape, LayerParser(report))
        if inputs and name not in inputs:
            report.error(entry.position, f"the spec has no input {quoted(name)}", suggest(name, inputs, "inputs"))
        elif len(inputs) > 1 and not isinstance(input, Mapping):
            hint = f"name each one, as in `--input {first}=3,32,32`"
            report.error(entry.position, "the spec has several inputs", hint)
        else:
            inputs[name] = entry
    return replace(spec, inputs=inputs)


def _override(option: str, name: str, value: object, parser: LayerParser) -> Entry:
    """A value from outside goes through a file's reader, so it means the same and its errors have a place."""
    text = value if isinstance(value, str) else json.dumps(value, default=_plain)
    if text.startswith("@"):
        text = json.dumps(text)  # The shell has taken the quotes that YAML needs round a stride.
    source = Source(f"{option} {name}", text)
    return Entry(Position(source, length=len(text)), parser.value(read(source, parser.report)))


def _plain(value: object) -> object:
    """Numbers and arrays from numpy or torch, as JSON takes them."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, range) else repr(value)
