"""Merges a spec with those that it extends, and applies its edits and the user's overrides."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from archspec.diagnostics import Position, Source, SpecError, error, quoted, suggest
from archspec.language.spec import limits
from archspec.language.spec.document import Document, parse_document, read_document
from archspec.language.spec.edits import Edit, apply_edit
from archspec.language.spec.inheritance import Lineage
from archspec.language.spec.layers import LayerParser
from archspec.language.spec.reader import read
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import signature
from archspec.language.spec.sources import SpecFile, open_spec
from archspec.language.spec.syntax import Block, Entry, Layer, Spec, walk

# A shape, or for several inputs a shape by name. Text is read as a spec's own would be.
InputOverride = Sequence[int] | str | Mapping[str, Sequence[int] | str]

Patches = Sequence[str | os.PathLike[str]]

STANDARD_FILE = Path(__file__).with_name("standard.yaml")


@cache
def standard_blocks() -> Mapping[str, Block]:
    source, report = Source("standard blocks", STANDARD_FILE.read_text("utf-8"), standard=True), Report()
    return parse_document(read_document(source, report), LayerParser(report)).blocks


def spec_files(spec: str | os.PathLike[str], patches: Patches = ()) -> list[Path]:
    """The files that a spec is made of, as far as they can be followed while it has mistakes."""
    lineage = Lineage(Report())
    for name in (spec, *patches):
        with suppress(SpecError):
            lineage.add(open_spec(name))
    return lineage.opened


def load_spec(
    file: SpecFile, params: Mapping[str, object], input: InputOverride | None, report: Report, patches: Patches = ()
) -> Spec:
    """Mistakes go to `report`; those that leave nothing to go on with are raised."""
    lineage = Lineage(report)
    lineage.add(file)
    place = len(lineage.files) - 1
    for patch in patches:
        lineage.add(open_spec(patch))
    documents = lineage.documents()
    own, inherited, written = documents[place], documents[:place], documents[place:]
    for document in written[1:]:
        if document.layers is not None:
            hint = "a patch holds blocks, params, defaults, edits or a recipe"
            raise error(document.position, "this file has `layers`, so it is a network and not a patch", hint)
    merged = Document(own.position, blocks=dict(standard_blocks()))
    for document in documents:
        _merge(merged, document, report)
    own_params = {name: entry.position for document in written for name, entry in document.params.items()}
    own_params |= _override_params(merged, params, lineage.parser())
    if input is not None:
        _override_input(merged, input, report)
    if merged.inputs is None or merged.layers is None:
        if report.unreadable:
            raise SpecError  # The key is probably misspelt or broken, which has been reported.
        key, example = ("layers", "[conv: {out: 8, kernel: 3}]") if merged.inputs else ("input", "[3, 224, 224]")
        raise error(own.position, f"this spec has no `{key}`", f"add `{key}: {example}`, or `extends` another spec")
    return Spec(
        position=own.position,
        name=own.text("name") or Path(file.source.name).stem,
        description=own.text("description"),
        source=own.text("source"),
        inputs=merged.inputs,
        params=merged.params,
        defaults=_fold_defaults(merged, report),
        blocks=merged.blocks,
        layers=merged.layers,
        train=merged.train,
        own_params=own_params,
        own_defaults={call.key: position for document in written for position, call in document.defaults},
        own_blocks=tuple(name for name in own.blocks if not any(name in other.blocks for other in inherited)),
        edited_blocks={edit.block.text: edit.block.position for each in written for edit in each.edits if edit.block},
    )


def _merge(merged: Document, document: Document, report: Report) -> None:
    merged.inputs = document.inputs or merged.inputs
    merged.layers = document.layers or merged.layers
    merged.params |= document.params
    merged.defaults += document.defaults
    merged.blocks |= document.blocks
    merged.train |= document.train
    visits = limits.Budget(limits.VISITS, "layer visits")
    for edit in document.edits:
        try:
            visits.spend(edit.path.position, sum(1 for _ in walk(_edit(merged, edit, report))))
        except SpecError as failure:
            report.recover(failure)
            report.unreadable = True


def _edit(merged: Document, edit: Edit, report: Report) -> tuple[Layer, ...]:
    """Apply an edit in place, and return the layers that it changed."""

    def blocks_with(name: str) -> list[str]:
        blocks = sorted(merged.blocks.items(), key=lambda item: item[1].standard)
        return [key for key, block in blocks if any(layer.name == name for _, layer in walk(block.layers))]

    if edit.block is None:
        merged.layers = apply_edit(edit, merged.layers or (), report, blocks_with)
        return merged.layers
    name = edit.block.text
    if name not in merged.blocks:
        raise error(edit.block.position, f"no block is named {quoted(name)}", suggest(name, merged.blocks, "blocks"))
    layers = apply_edit(edit, merged.blocks[name].layers, report, blocks_with)
    merged.blocks[name] = replace(merged.blocks[name], layers=layers, standard=False)
    return layers


def _fold_defaults(merged: Document, report: Report) -> dict[str, dict[str, Entry]]:
    defaults: dict[str, dict[str, Entry]] = {}
    for position, call in merged.defaults:
        with report.recovering():
            arguments = signature(call.key, position, merged.blocks).arguments(call)
            defaults.setdefault(call.key, {}).update(arguments)
    return defaults


def _override_params(merged: Document, params: Mapping[str, object], parser: LayerParser) -> dict[str, Position]:
    positions, report = {}, parser.report
    for name, value in params.items():
        entry = _override("--set", name, value, parser)
        if name in merged.params:
            merged.params[name], positions[name] = entry, entry.position
        elif not report.unreadable:
            hint = "use `--input`" if name == "input" else suggest(name, merged.params, "params")
            report.error(entry.position, f"the spec has no param {quoted(name)}", hint)
    return positions


def _override_input(merged: Document, input: InputOverride, report: Report) -> None:
    inputs = dict(merged.inputs or {})
    first = next(iter(inputs), "input")
    for name, shape in (input if isinstance(input, Mapping) else {first: input}).items():
        entry = _override("--input", name, shape, LayerParser(report))
        if inputs and name not in inputs:
            report.error(entry.position, f"the spec has no input {quoted(name)}", suggest(name, inputs, "inputs"))
        elif len(inputs) > 1 and not isinstance(input, Mapping):
            report.error(
                entry.position, "the spec has several inputs", f"name each one, as in `--input {first}=3,32,32`"
            )
        else:
            inputs[name] = entry
    merged.inputs = inputs


def _override(option: str, name: str, value: object, parser: LayerParser) -> Entry:
    """A value from outside goes through a file's reader, so it means the same and its errors have a place."""
    text = value if isinstance(value, str) else json.dumps(value, default=_plain)
    source = Source(f"{option} {name}", text)
    return Entry(Position(source, length=len(text)), parser.value(read(source, parser.report)))


def _plain(value: object) -> object:
    """Numbers and arrays from numpy or torch, as JSON takes them."""
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, range) else repr(value)
