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
        self.before_deferred: Replay | None = None  # The layers and blocks before the first deferred edit.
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
        if self.before_deferred is not None:
            layers, blocks, _ = self.before_deferred
            self.before_deferred = Replay(document.layers or layers, {**blocks, **document.blocks}, ())
        visits = limits.Budget(limits.VISITS, "layer visits")
        for written in document.edits:
            self.count += 1
            numbered = replace(written.edit, number=self.count, is_own=is_own)
            try:
                self.apply(written._replace(edit=numbered), visits)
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
        if edit.is_deferred and self.before_deferred is None:
            self.before_deferred, self.first_deferred = self.replay(), edit.number
        if edit.every:
            self.edits.append(written.for_key(edit.target, edit.is_op))
            return
        layers = merged.blocks[name].layers if name else (merged.layers or ())
        edit, target = locate_edit(written, layers, self.blocks_with)
        spared = displaced_variables(edit, target)
        layers = apply_edit(edit, layers, spared, self.report)
        visits.spend(edit.position, sum(1 + len(layer.edits) for _, layer in walk(layers)))
        self.edits.append(edit)
        if name is None:
            merged.layers = layers
        else:
            block = merged.blocks[name]
            merged.blocks[name] = block.with_layers(layers, spared)

    def blocks_with(self, name: str) -> list[str]:
        """The blocks that the network can call and that have a layer of this name, the spec's own first."""
        merged = self.merged
        called = callable_blocks((*(merged.layers or ()), *values_of(merged.params)), merged.blocks)
        found = [key for key in called if any(layer.name == name for _, layer in walk(merged.blocks[key].layers))]
        return sorted(found, key=lambda key: merged.blocks[key].standard)

    def replay(self) -> Replay:
        if self.before_deferred is None:
            return Replay(self.merged.layers or (), dict(self.merged.blocks), ())
        later = tuple(edit for edit in self.edits if edit.number >= self.first_deferred)
        return self.before_deferred._replace(edits=later)

    def defaults(self) -> dict[str, dict[str, Entry]]:
        defaults: dict[str, dict[str, Entry]] = {}
        for position, call in self.merged.defaults:
            with self.report.recovering():
                arguments = signature(call.key, position, self.merged.blocks).arguments(call)
                defaults.setdefault(call.key, {}).update(arguments)
        return defaults


def _is_overwritten(edit: Edit, document: Document) -> bool:
    """An edit is lost when a later file writes its block, or the `layers` that it changed, anew."""
    if edit.block:
        return edit.block in document.blocks
    return document.layers is not None and not edit.every
