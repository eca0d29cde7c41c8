"""From a spec to its graph: scopes, constructs, references and the work budget."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from archspec.diagnostics import SpecError
from archspec.graph.graph import Graph
from archspec.language.expand.edit_counts import EditCount, count_places
from archspec.language.expand.frames import UNKNOWN
from archspec.language.expand.network import evaluate_recipe, expand, finish_graph
from archspec.language.expand.sizes import suggest_sizes
from archspec.language.spec.effects import check_variables_are_used
from archspec.language.spec.loader import InputOverride, Patches, load_spec
from archspec.language.spec.report import Report
from archspec.language.spec.sources import SpecFile, open_spec, sealed, text_spec
from archspec.language.spec.subnetworks import check_spec
from archspec.language.spec.syntax import Spec
from archspec.language.spec.writer import spec_text
from archspec.recipe import Recipe

_DISPLACING = ("replace", "remove")


@dataclass(frozen=True)
class Expansion:
    """A spec without mistakes, and what it stands for."""

    spec: Spec
    graph: Graph
    written_recipe: Recipe | None
    edits: tuple[EditCount, ...] = ()  # In order, with the inherited ones and those of the specs inside it.

    @property
    def recipe(self) -> Recipe:
        return self.written_recipe or Recipe()

    @property
    def params(self) -> Mapping[str, object]:
        """The values of the spec's params."""
        return self.graph.root.params or {}

    def text(self, recipe: Recipe | None = None) -> str:
        """The spec as one file that needs no other, with `recipe`, if given, as its `train`."""
        recipe = recipe or self.written_recipe
        train = recipe.model_dump(mode="json", exclude_unset=True, exclude={*recipe.idle_fields()}) if recipe else {}
        text = spec_text(self.spec, train)
        try:
            if self.may_have_idle_parts():
                load_text(text)
        except SpecError:
            return sealed(text)
        return text

    def may_have_idle_parts(self) -> bool:
        """An inherited edit, argument or variable may have lost its effect, which one file of its own must not hold."""
        has_stored_text = any(scope.position.source.stored for scope in self.graph.root.walk())
        return has_stored_text or any(count.places == 0 or count.edit.action in _DISPLACING for count in self.edits)


def load_file(
    spec: str | os.PathLike[str],
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Patches = (),
) -> Expansion:
    """Load a file, or a bundled spec by its name. Raises SpecError with all the mistakes that can be told apart."""
    return _load(open_spec(spec), params or {}, input, patches, Report())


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
    return _load(text_spec(text, name, stored), params or {}, input, patches, Report())


def files_read(
    spec: str | os.PathLike[str], params: Mapping[str, object] | None = None, patches: Patches = ()
) -> list[Path]:
    """All the files that a spec needs, also for its `network` layers, as far as its mistakes let them be found."""
    report = Report()
    with suppress(SpecError):
        _load(open_spec(spec), params or {}, None, patches, report)
    return list(dict.fromkeys(report.files.paths))


def _load(
    file: SpecFile, params: Mapping[str, object], input: InputOverride | None, patches: Patches, report: Report
) -> Expansion:
    with report.raising(file.source), _collector_paused():
        spec = load_spec(file, params, input, report, patches)
        mentions = check_spec(spec, report)
        expander = expand(spec, report)
        suggest_sizes(expander)
        ends = (expander.root.gives, *expander.top.inputs.values())
        graph = None if expander.failed or report.unreadable or UNKNOWN in ends else finish_graph(expander)
        edits = count_places(expander) if graph else ()
        recipe = evaluate_recipe(expander)
        check_variables_are_used(spec, mentions, report)
    assert graph is not None
    return Expansion(spec, graph, recipe, edits)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Expansion makes many objects and frees none, so Python's cycle collector would double its time for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
