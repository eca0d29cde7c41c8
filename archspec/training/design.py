"""The design of a study: which variants it trains, into which folders. The first is the baseline."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archspec.diagnostics import ArchspecError, argument, quoted, suggest
from archspec.language.expand import Expansion
from archspec.recipe import Recipe
from archspec.training.overrides import SHORT_NAMES, full_names, parse_value
from archspec.variants.budgets import UNITS, Vary
from archspec.variants.sweeps import (
    MAX_COMBINATIONS,
    Axes,
    Sweep,
    combinations,
    load_variants,
    sweep_axes,
    sweep_variants,
)
from archspec.variants.variant import INPUT, File, Variant, as_text, patch_names


@dataclass(frozen=True, kw_only=True)
class Design:
    """What varies from run to run, beside the specs."""

    params: Mapping[str, object] = field(default_factory=dict)  # For each spec that has them.
    ablate: Sequence[File] = ()
    sweep: Sweep | None = None
    seeds: int | None = None
    match: str | None = None
    vary: Vary = ()

    def __post_init__(self) -> None:
        if self.seeds is not None and self.seeds not in range(1, MAX_COMBINATIONS + 1):
            raise ArchspecError(f"{argument('seeds')} must be from 1 to {MAX_COMBINATIONS:,}, not {self.seeds}")
        if isinstance(self.ablate, str | Path):
            raise ArchspecError(f"{argument('ablate')} takes a list of patches")
        if self.match not in (None, *UNITS):
            raise ArchspecError(f"{argument('match')} is params or macs, not {quoted(str(self.match))}")
        if self.match and not self.vary:
            raise ArchspecError(f"{argument('match')} needs the param to change, as in {argument('vary', 'width')}")
        if self.vary and not self.match:
            raise ArchspecError(f"{argument('vary')} would have no effect without {argument('match')}")


@dataclass(frozen=True)
class Arm:
    """One variant of a study, which is trained once for each seed."""

    variant: Variant
    expansion: Expansion
    spec: str  # The name of its spec, which no other spec of the study has.
    patches: tuple[str, ...]  # The names of all that it has, ablated or not.
    overrides: Mapping[str, object]  # The swept fields of the recipe.
    folder: str  # Within the study's, or "" for the study's own.


def make_arms(bases: Sequence[Variant], design: Design, overrides: Mapping[str, object]) -> tuple[list[Arm], list[str]]:
    """Each spec, with each set of patches, with each combination of swept values; and notes for the user."""
    names = patch_names([*bases[0].patches, *design.ablate])
    ablations = [replace(base, patches=[*base.patches, *more]) for base in bases for more in _subsets(design.ablate)]
    axes = sweep_axes(design.sweep)
    fields = _recipe_fields(ablations, axes, overrides, design)
    variants, notes = sweep_variants(
        ablations, design.params, {name: axes[name] for name in axes if name not in fields}
    )
    recipes = combinations({name: axes[name] for name in fields})
    if (count := len(variants) * len(recipes)) > MAX_COMBINATIONS:
        raise ArchspecError(f"this study has {count:,} variants, over the limit of {MAX_COMBINATIONS:,}")

    arms: dict[str, Arm] = {}
    for variant, (spec, expansion) in zip(variants, load_variants(variants), strict=True):
        patches = tuple(names[str(patch)] for patch in variant.patches)
        words = _words(spec if len(bases) > 1 else None, patches[len(bases[0].patches) :], design)
        for recipe in recipes:
            folder = _folder(words, axes, {**variant.swept, **recipe}, arms)
            arms[folder.lower()] = Arm(variant, expansion, spec, patches, _as_overrides(recipe, fields), folder)
    return list(arms.values()), notes


def _subsets(patches: Sequence[File]) -> list[Sequence[File]]:
    """None of the patches, each alone, and all together."""
    for index, patch in enumerate(patches):
        if Path(patch) in map(Path, patches[:index]):
            raise ArchspecError(f"{argument('ablate')} names {patch} twice")
    subsets: list[Sequence[File]] = [(), *([patch] for patch in patches)]
    return [*subsets, patches] if len(patches) > 1 else subsets


def _recipe_fields(
    bases: Sequence[Variant], axes: Axes, overrides: Mapping[str, object], design: Design
) -> dict[str, str]:
    """The field of the recipe for each swept name that is not a param of a spec, or its input."""
    params = {INPUT}.union(*(base.declared() for base in bases)) if axes else set()
    fields = {name: SHORT_NAMES.get(name, name.replace("-", "_")) for name in axes if name not in params}
    for name, recipe_field in fields.items():
        if recipe_field not in Recipe.model_fields:
            hint = suggest(name, [*sorted(params), *Recipe.model_fields], "names")
            raise ArchspecError(
                f"{argument('sweep')}: {quoted(name)} is neither a param of the spec nor a field of the recipe; {hint}"
            )
        other = "seeds" if recipe_field == "seed" and design.seeds else recipe_field
        if other == "seeds" or other in overrides:
            raise ArchspecError(f"{quoted(name)} is given by both {argument(other)} and {argument('sweep')}")
    return fields


def _as_overrides(swept: Mapping[str, object], fields: Mapping[str, str]) -> dict[str, object]:
    values = {fields[name]: parse_value(value) if isinstance(value, str) else value for name, value in swept.items()}
    return full_names(values)


def _words(spec: str | None, ablated: Sequence[str], design: Design) -> list[str]:
    """What a variant's folder begins with. `spec` is None where the study has only one."""
    words = [] if spec is None else [re.sub(r"\.(ya?ml|json|onnx)$", "", spec)]
    if design.ablate or not (words or design.sweep or design.seeds):
        words.append("+".join(ablated) or "baseline")
    return words


def _folder(words: Sequence[str], axes: Axes, values: Mapping[str, object], taken: Mapping[str, object]) -> str:
    """Such as `resnet20,se,width=8`. Two labels can differ only in what a file name cannot hold."""
    settings = [f"{name}={as_text(values[name])}" for name in axes if name in values]
    label = ",".join([*words, *settings])
    folder = re.sub(r"[^\w.,=+-]+|^\.+|\.$", "_", label)[:100]
    while folder.lower() in taken:
        folder += "_"
    return folder
