"""Networks side by side: their differences, their costs, their stages, and the scores of their runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archspec.analysis.changes import Change
from archspec.analysis.differences import Difference
from archspec.api.loading import Spec, as_variant, distinct, holds_runs, load
from archspec.api.network import File, Network
from archspec.diagnostics import ArchspecError, argument
from archspec.language.spec.loader import InputOverride, spec_files
from archspec.variants.sweeps import Sweep, load_variants, sweep_axes, sweep_variants
from archspec.variants.variant import Variant, as_text
from archspec.views import comparison, differences
from archspec.views.architecture import architecture_table
from archspec.views.comparison import Comparison
from archspec.views.tabular import Table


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
        """Write a diagram of the second network with the changes marked. The options are those of `Network.draw`."""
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
        (before, after), notes = _networks([a, b], params, input, patches)
        return Diff(before, after, notes)
    network = Network(as_variant(a, None, ()).load())
    if params or input or patches:
        changed = Network(replace(as_variant(a, input, patches), params=params or {}).load())
        return Diff((network.name, network), (_changed_name(network.name, params, input, patches), changed))
    if isinstance(a, Network) or len(files := spec_files(a)) < 2:
        changes = f"{argument('params')}, {argument('input')} or {argument('patches')}"
        raise ArchspecError(f"{network.name} extends nothing; name a second spec, or a change with {changes}")
    parent = load(files[1])
    return Diff((parent.name, parent), (network.name, network))


def _changed_name(
    name: str, params: Mapping[str, object] | None, input: InputOverride | None, patches: Sequence[File]
) -> str:
    """Such as `resnet50 with se width=8`."""
    settings = dict(params or {})
    if input:
        settings |= input if isinstance(input, Mapping) else {"input": input}
    words = [f"with {Path(patch).stem}" for patch in patches]
    return " ".join([name, *words, *(f"{key}={as_text(value)}" for key, value in settings.items())])


def compare(
    specs: Sequence[Spec],
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
    *,
    sweep: Sweep | None = None,
    batch: int = 1,
    baseline: str | None = None,
) -> Comparison:
    """The costs of several networks, or the scores of several runs with their differences from the baseline."""
    specs = distinct(specs)
    if any(map(holds_runs, specs)):
        for_specs = {"params": params, "input": input, "patches": patches, "sweep": sweep, "batch": batch != 1}
        for name in filter(for_specs.get, for_specs):
            raise ArchspecError(f"{argument(name)} is for specs; a run is as it was trained")
        return _compare_runs(specs, baseline)
    if baseline is not None:
        raise ArchspecError(f"{argument('baseline')} is for runs; specs are compared with the first")
    networks, notes = _networks(specs, params, input, patches, sweep, outline=True)
    summaries = [comparison.summarize(name, network.analyze(batch)) for name, network in networks]
    return comparison.compare_costs(summaries, notes)


def _compare_runs(specs: Sequence[Spec], baseline: str | None) -> Comparison:
    from archspec.training.comparison import compare_runs
    from archspec.training.runs import STUDY

    folders = [Path(str(spec)) for spec in specs if holds_runs(spec)]
    for spec in specs:
        if not holds_runs(spec) and Path(str(spec)).name != STUDY:  # The shell puts that into `runs/study/*`.
            raise ArchspecError(f"{folders[0]} holds runs, but {spec} does not; compare runs or specs")
    return compare_runs(folders, baseline)


def table(
    specs: Sequence[Spec],
    params: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
    *,
    sweep: Sweep | None = None,
) -> Table:
    """The architecture table of papers: a row for each stage, and a column for each network."""
    networks, notes = _networks(distinct(specs), params, input, patches, sweep, outline=True)
    return architecture_table([(name, network.analyze()) for name, network in networks], notes)


def _networks(
    specs: Sequence[Spec],
    params: Mapping[str, object] | None,
    input: InputOverride | None,
    patches: Sequence[File],
    sweep: Sweep | None = None,
    outline: bool = False,
) -> tuple[list[tuple[str, Network]], list[str]]:
    """Each variant with its name, and notes. An ONNX file's `outline` will do if nothing edits it."""
    bases: list[Variant] = []
    for spec in specs:
        bases.append(as_variant(spec, input, patches, bases, outline and not (params or patches or sweep)))
    variants, notes = sweep_variants(bases, params or {}, sweep_axes(sweep))
    loaded = zip(variants, load_variants(variants), strict=True)
    return [(f"{name} {variant.label}".strip(), Network(expansion)) for variant, (name, expansion) in loaded], notes
