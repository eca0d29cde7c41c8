"""Networks side by side: their differences, their costs, their stages, and the scores of their runs."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from archspec.analysis.changes import Change
from archspec.analysis.differences import Difference
from archspec.api.network import File, Network
from archspec.api.sweeps import Spec, Sweep, Variant, as_text, named_networks, variants
from archspec.diagnostics import ArchspecError, argument
from archspec.language.spec.loader import InputOverride, spec_files
from archspec.language.spec.sources import bundled_specs
from archspec.views import comparison, differences
from archspec.views.architecture import architecture_table
from archspec.views.tabular import Table


@dataclass(frozen=True, repr=False)
class Comparison(Table):
    _plot: Callable[[Path], None] = field(kw_only=True)

    def plot(self, path: File) -> None:
        """Write the costs, or the runs' scores and curves, as `.png`, `.svg` or `.pdf`."""
        self._plot(Path(path))


class Diff:
    """What changed from one network to another. It prints as `archspec diff` does."""

    def __init__(self, before: tuple[str, Network], after: tuple[str, Network], notes: Sequence[str] = ()) -> None:
        (old_name, old), (new_name, new) = before, after
        self.names, self.notes = (old_name, new_name), tuple(notes)
        self._difference = Difference(old.graph, new.graph)
        earlier = {reach.text for reach in old.expansion.edits}
        self.edits = [reach for reach in new.expansion.edits if reach.text not in earlier]
        self._recipe = differences.recipe_changes(old.expansion.recipe, new.expansion.recipe)

    @property
    def changes(self) -> Sequence[Change]:
        return self._difference.changes

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return differences.difference_data(self._difference, self.names, self._recipe, self.edits)

    def draw(self, path: File, **options: Any) -> None:
        """Write a diagram of the second network with the changes marked."""
        from archspec.diagram import draw

        marks = self._difference.marks(differences.difference_caption(self._difference, self.names[0]))
        draw(self._difference.after, Path(path), marks=marks, **options)

    def __repr__(self) -> str:
        return differences.difference_text(self._difference, self.names, self._recipe, self.edits)

    def _repr_html_(self) -> str:
        return differences.difference_text(self._difference, self.names, self._recipe, self.edits, html=True)


def diff(
    a: Spec,
    b: Spec | None = None,
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
) -> Diff:
    """From `a` to `b`, with the overrides on both. Without `b`: the overrides' changes, or else `a`'s own."""
    if b is not None:
        found, notes = variants([a, b], params, input, None, patches)
        before, after = named_networks(found)
        return Diff(before, after, notes)
    network = Variant(a).load()
    if params or input or patches:
        shapes = input if isinstance(input, Mapping) else {"input": input} if input else {}
        overrides = [f"{name}={as_text(value)}" for name, value in {**(params or {}), **shapes}.items()]
        name = " ".join([network.name, *(f"with {Path(patch).stem}" for patch in patches), *overrides])
        return Diff((network.name, network), (name, Variant(a, params or {}, input, patches).load()))
    if isinstance(a, Network) or len(files := spec_files(a)) < 2:
        changes = f"{argument('params')}, {argument('input')} or {argument('patches')}"
        raise ArchspecError(f"{network.name} extends nothing; name a second spec, or a change with {changes}")
    parent = Variant(files[1]).load()
    return Diff((parent.name, parent), (network.name, network))


def compare(
    specs: Sequence[Spec],
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
    *,
    sweep: Sweep | None = None,
    batch: int = 1,
) -> Comparison:
    """The costs of several networks, or the scores of several run folders with their spread over seeds."""
    specs = _distinct(specs)
    if folders := [Path(spec) for spec in specs if not isinstance(spec, Network) and _holds_runs(spec)]:
        if others := [spec for spec in specs if isinstance(spec, Network) or Path(spec) not in folders]:
            raise ArchspecError(f"{folders[0]} holds runs, but {others[0]} does not; compare runs or specs")
        options = {"params": params, "input": input, "patches": patches, "sweep": sweep, "batch": batch != 1}
        if given := [name for name, value in options.items() if value]:
            raise ArchspecError(f"{argument(given[0])} is for specs; a run is as it was trained")
        from archspec.training.comparison import compare_runs

        runs = compare_runs(folders)
        return Comparison(runs.rows(), runs.cells(), runs.footnotes(), runs.notes, _plot=runs.plot)
    found, notes = variants(specs, params, input, sweep, patches)
    summaries = [comparison.summarize(name, network.analyze(batch)) for name, network in named_networks(found)]
    costs = comparison.comparison_table(summaries, notes)
    return Comparison(**vars(costs), _plot=partial(comparison.plot_comparison, summaries))


def table(
    specs: Sequence[Spec],
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
    *,
    sweep: Sweep | None = None,
) -> Table:
    """The architecture table of papers: a row for each stage, and a column for each network."""
    found, notes = variants(_distinct(specs), params, input, sweep, patches)
    return architecture_table([(name, network.analyze()) for name, network in named_networks(found)], notes)


def _distinct(specs: Sequence[Spec]) -> list[Spec]:
    if isinstance(specs, str | os.PathLike | Network):
        return [specs]
    if not specs:
        raise ArchspecError("there is nothing to compare: give at least one spec")
    return list({id(spec) if isinstance(spec, Network) else spec: spec for spec in specs}.values())


def _holds_runs(spec: File) -> bool:
    # `train lenet5 --out lenet5` is a natural thing to type, but a bundled name means the spec in every command.
    if spec in bundled_specs() or not os.path.isdir(spec):  # noqa: PTH112 (Path.is_dir raises on a very long name)
        return False
    from archspec.training.runs import find_runs

    return bool(find_runs(Path(spec)))
