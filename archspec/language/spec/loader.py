"""Merges a spec with those that it extends, and applies its edits and the user's overrides."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from archspec.diagnostics import Position, Source, SpecError, error, quoted, suggest
from archspec.language.spec import limits
from archspec.language.spec.document import Document, parse_document
from archspec.language.spec.edits import Edit, apply_edit
from archspec.language.spec.layers import LayerParser
from archspec.language.spec.reader import read
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import signature
from archspec.language.spec.sources import SUFFIXES, SpecFile, locate, open_spec, read_file
from archspec.language.spec.syntax import Block, Entry, Layer, Spec, walk

# A shape, or for several inputs a shape by name. Text is read as a spec's own would be.
InputOverride = Sequence[int] | str | Mapping[str, Sequence[int] | str]

STANDARD_FILE = Path(__file__).with_name("standard.yaml")


@cache
def standard_blocks() -> Mapping[str, Block]:
    return parse_document(Source("standard blocks", STANDARD_FILE.read_text("utf-8"), standard=True), Report()).blocks


def spec_files(spec: str | os.PathLike[str]) -> list[Path]:
    """The files that a spec is made of, as far as they can be followed while it has mistakes."""
    paths: list[Path] = []
    with suppress(SpecError):
        paths.extend(file.path for file in _files(open_spec(spec), Report(), []) if file.path)
    return paths


def load_spec(file: SpecFile, params: Mapping[str, object], input: InputOverride | None, report: Report) -> Spec:
    """Mistakes go to `report`; those that leave nothing to go on with are raised."""
    documents: list[Document] = []
    for _ in _files(file, report, documents):
        pass
    own = documents[0]
    merged = Document(own.position, blocks=dict(standard_blocks()))
    for document in reversed(documents):
        _merge(merged, document, report)
    own_params = {name: entry.position for name, entry in own.params.items()}
    own_params |= _override_params(merged, params, report)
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
        own_defaults={call.key: position for position, call in own.defaults},
        own_blocks=tuple(name for name in own.blocks if not any(name in other.blocks for other in documents[1:])),
        edited_blocks={edit.block.text: edit.block.position for edit in own.edits if edit.block},
    )


def _files(file: SpecFile, report: Report, documents: list[Document]) -> Iterator[SpecFile]:
    """Yield a file and then those that it extends, each before it is parsed into `documents`."""
    seen: list[Path] = []
    while True:
        yield file
        documents.append(parse_document(file.source, report))
        if (extends := documents[-1].texts.get("extends")) is None:
            return
        if file.path:
            seen.append(file.path.resolve())
        # A backslash is how Windows users write the path, and the spec should work wherever it is taken.
        path = locate(extends.text.replace("\\", "/"), file.path.parent if file.path else Path(), extends.position)
        if path.suffix.lower() not in SUFFIXES:
            raise error(
                extends.position, f"{quoted(extends.text)} is not a spec: its name must end in .yaml, .yml or .json"
            )
        if path.resolve() in seen:
            cycle = " -> ".join(each.name for each in (*seen, path))
            raise error(extends.position, f"a cycle of `extends`: {cycle}")
        if len(documents) > limits.DEPTH:
            raise limits.exceeded(extends.position, f"`extends` {limits.DEPTH} deep")
        file = read_file(path, extends.position)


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


def _override_params(merged: Document, params: Mapping[str, object], report: Report) -> dict[str, Position]:
    positions = {}
    for name, value in params.items():
        entry = _override("--set", name, value, report)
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
        entry = _override("--input", name, shape, report)
        if inputs and name not in inputs:
            report.error(entry.position, f"the spec has no input {quoted(name)}", suggest(name, inputs, "inputs"))
        elif len(inputs) > 1 and not isinstance(input, Mapping):
            report.error(
                entry.position, "the spec has several inputs", f"name each one, as in `--input {first}=3,32,32`"
            )
        else:
            inputs[name] = entry
    merged.inputs = inputs


def _override(option: str, name: str, value: object, report: Report) -> Entry:
    """A value from outside goes through a file's reader, so it means the same and its errors have a place."""
    text = value if isinstance(value, str) else json.dumps(value, default=_plain)
    source = Source(f"{option} {name}", text)
    return Entry(Position(source, length=len(text)), LayerParser(report).value(read(source, report)))


def _plain(value: object) -> object:
    """Numbers and arrays from numpy or torch, as JSON takes them."""
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, range) else repr(value)
