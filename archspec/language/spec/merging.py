"""Merges the files of a spec from the first parent on, and applies the edits of each."""

from collections.abc import Mapping
from dataclasses import replace

from archspec.diagnostics import Position, SpecError, error, quoted, suggest
from archspec.language.spec import limits
from archspec.language.spec.document import Document
from archspec.language.spec.edits import WrittenEdit, apply_edit, displaced_variables, locate_edit
from archspec.language.spec.parts import callable_blocks, values_of
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import signature
from archspec.language.spec.syntax import Block, Edit, Entry, Replay, Subnetwork, walk


class Merger:
    def __init__(self, position: Position, standard: Mapping[str, Block], report: Report) -> None:
        self.report = report
        self.merged = Document(position, blocks=dict(standard))
        self.edits: list[Edit] = []
        self.count = 0
        self.start: Replay | None = None  # The spec before its first deferred edit.
        self.first_deferred = 0

    def merge(self, document: Document, is_own: bool) -> None:
        merged = self.merged
        merged.inputs = document.inputs or merged.inputs
        merged.layers = document.layers or merged.layers
        merged.params |= document.params
        merged.defaults += document.defaults
        merged.blocks |= document.blocks
        merged.train |= document.train
        self.edits = [edit for edit in self.edits if not _is_overwritten(edit, document)]
        if self.start is not None:
            self.start = Replay(document.layers or self.start.layers, {**self.start.blocks, **document.blocks}, ())
        visits = limits.Budget(limits.VISITS, "layer visits")
        for written in document.edits:
            self.count += 1
            try:
                self.apply(written._replace(edit=replace(written.edit, number=self.count, is_own=is_own)), visits)
            except SpecError as failure:
                self.report.recover(failure)
                self.report.unreadable = True

    def apply(self, written: WrittenEdit, visits: limits.Budget) -> None:
        merged, edit, name = self.merged, written.edit, written.edit.block
        if name is not None and name not in merged.blocks:
            hint = suggest(name, merged.blocks, "blocks")
            if any(isinstance(layer.body, Subnetwork) for _, layer in walk(merged.layers or ())):
                hint = f"the blocks of a `network` are changed by its own `edits`; here, {hint}"
            raise error(name.position, f"no block is named {quoted(name)}", hint)
        if edit.is_deferred and self.start is None:
            self.start, self.first_deferred = self.replay(), edit.number
        if edit.every:
            self.edits.append(written.for_key(edit.target, edit.is_op))
            return
        layers = merged.layers or () if name is None else merged.blocks[name].layers
        edit, target = locate_edit(written, layers, self.blocks_with)
        spared = displaced_variables(edit, target)
        layers = apply_edit(edit, layers, spared, self.report)
        visits.spend(edit.position, sum(1 + len(layer.edits) for _, layer in walk(layers)))
        self.edits.append(edit)
        if name is None:
            merged.layers = layers
        else:
            once_used = merged.blocks[name].once_used | spared
            merged.blocks[name] = replace(merged.blocks[name], layers=layers, standard=False, once_used=once_used)

    def blocks_with(self, name: str) -> list[str]:
        """The blocks that the network can call and that have a layer of this name, the spec's own first."""
        merged = self.merged
        called = callable_blocks((*(merged.layers or ()), *values_of(merged.params)), merged.blocks)
        found = [key for key in called if any(layer.name == name for _, layer in walk(merged.blocks[key].layers))]
        return sorted(found, key=lambda key: merged.blocks[key].standard)

    def replay(self) -> Replay:
        if self.start is None:
            return Replay(self.merged.layers or (), dict(self.merged.blocks), ())
        return self.start._replace(edits=tuple(edit for edit in self.edits if edit.number >= self.first_deferred))

    def defaults(self) -> dict[str, dict[str, Entry]]:
        defaults: dict[str, dict[str, Entry]] = {}
        for position, call in self.merged.defaults:
            with self.report.recovering():
                arguments = signature(call.key, position, self.merged.blocks).arguments(call)
                defaults.setdefault(call.key, {}).update(arguments)
        return defaults


def _is_overwritten(edit: Edit, document: Document) -> bool:
    return edit.block in document.blocks if edit.block else document.layers is not None and not edit.every
