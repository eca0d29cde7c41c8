"""Loads a spec from start to end: its files, the checks of its text, and its run on shapes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from archspec.collector import collector_paused
from archspec.diagnostics import Diagnostic, Position, Source, SpecError
from archspec.graph.graph import Graph
from archspec.language.expand.edit_counts import EditCount, check_edits_have_effect, count_places
from archspec.language.expand.outputs import check_graph, graph_of
from archspec.language.expand.pruning import without_stranded_nodes
from archspec.language.expand.rounds import evaluate_recipe, expand
from archspec.language.expand.sizes import suggest_sizes
from archspec.language.spec.checks import check_patch
from archspec.language.spec.effects import check_variables_are_used
from archspec.language.spec.loader import IncompleteError, InputOverride, Patches, load_spec
from archspec.language.spec.report import Report, SpecFiles
from archspec.language.spec.sources import open_spec, sealed, text_spec
from archspec.language.spec.subnetworks import check_spec
from archspec.language.spec.symbols import Symbols, resolve
from archspec.language.spec.syntax import Spec
from archspec.language.spec.writer import spec_text

if TYPE_CHECKING:
    from archspec.recipe import Recipe


@dataclass(frozen=True)
class Expansion:
    """A spec without mistakes, and what it stands for."""

    spec: Spec
    graph: Graph
    written_recipe: Recipe | None
    edits: tuple[EditCount, ...] = ()  # In order, with the inherited ones and those of the specs inside it.
    has_idle_parts: bool = False  # Something stored or inherited has no effect, and would be refused if written anew.

    @property
    def recipe(self) -> Recipe:
        from archspec.recipe import Recipe

        return self.written_recipe or Recipe()

    @property
    def params(self) -> Mapping[str, object]:
        """The values of the spec's params."""
        return self.graph.root.params or {}

    def text(self) -> str:
        """The spec as one file that needs no other."""
        return self._text

    @cached_property
    def _text(self) -> str:
        """Kept, since a run writes it with its weights after every epoch."""
        recipe = self.written_recipe
        train = recipe.model_dump(mode="json", exclude_unset=True, exclude={*recipe.idle_fields()}) if recipe else {}
        text = spec_text(self.spec, train)
        return sealed(text) if self.has_idle_parts else text


@dataclass
class Findings:
    """All that a check found out. The further it got, the more of this is filled in."""

    files: SpecFiles
    failure: SpecError | None = None
    spec: Spec | None = None
    symbols: Symbols | None = None
    graph: Graph | None = None  # After a mistake, it lacks the nodes that depend on the wrong layer.
    is_complete: bool = False  # Whether every layer ran, so that the graph lacks nothing.
    targets: Mapping[Position, Position] = field(default_factory=dict)  # From each reference to what it names.
    edits: tuple[EditCount, ...] = ()
    expansion: Expansion | None = None  # Only if there is no mistake.

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.failure.diagnostics if self.failure else ()

    def result(self) -> Expansion:
        if self.failure is not None:
            raise self.failure
        assert self.expansion is not None
        return self.expansion


def load_file(
    spec: str | os.PathLike[str],
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Patches = (),
) -> Expansion:
    """Load a file, or a bundled spec by its name. Raises SpecError with all the mistakes that can be told apart."""
    return check_file(open_spec(spec), params, input, patches).result()


def load_text(
    text: str,
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Patches = (),
    name: str = "network",
    stored: bool = False,
) -> Expansion:
    """As `load_file`, for a spec's text. `name` stands in for the file's name.

    `stored` says that the text comes from a file that archspec wrote, such as a weights file.
    """
    return check_file(text_spec(text, name, stored), params, input, patches).result()


def files_read(
    spec: str | os.PathLike[str], params: Mapping[str, object] | None = None, patches: Patches = ()
) -> list[Path]:
    """All the files that a spec needs, also for its `network` layers, as far as its mistakes let them be found."""
    try:
        file = open_spec(spec)
    except SpecError:
        return []
    return list(dict.fromkeys(check_file(file, params, None, patches).files.paths))


def check_file(
    file: Source,
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Patches = (),
    unsaved: Mapping[Path, str] | None = None,
    may_be_patch: bool = False,
) -> Findings:
    """As `load_file`, but the mistakes are returned. `unsaved` are texts that stand in for the files at their paths.

    If it `may_be_patch` and is one, it gets only the mistakes that it would have with any network, and no graph.
    """
    findings = Findings(SpecFiles(unsaved))
    report = Report(findings.files)
    try:
        with report.raising(file), collector_paused():
            try:
                spec = load_spec(file, params or {}, input, report, patches)
            except IncompleteError as incomplete:
                findings.spec, findings.symbols = incomplete.spec, resolve(incomplete.spec)
                if not (may_be_patch and incomplete.patch):
                    raise
                check_patch(incomplete.spec, incomplete.patch, report)
            else:
                _check_and_run(spec, report, findings)
    except SpecError as failure:
        findings.failure = failure
    return findings


def _check_and_run(spec: Spec, report: Report, findings: Findings) -> None:
    symbols = resolve(spec)
    findings.spec, findings.symbols = spec, symbols
    check_spec(spec, symbols, report)
    expander = expand(spec, report)
    findings.graph, findings.is_complete = graph_of(expander), expander.is_complete
    findings.targets = expander.references.targets
    findings.edits = count_places(expander)
    suggest_sizes(expander)
    if expander.is_complete and not report.unreadable:
        if ended := [top.scope for top in expander.networks if top.scope.path in expander.references.strides.ends]:
            findings.graph = without_stranded_nodes(findings.graph, ended)
        check_graph(expander, findings.graph)
        check_edits_have_effect(expander, findings.edits)
    recipe = evaluate_recipe(expander)
    check_variables_are_used(spec, symbols, report)
    if expander.is_complete and not report:
        findings.expansion = Expansion(spec, findings.graph, recipe, findings.edits, report.has_spared)
