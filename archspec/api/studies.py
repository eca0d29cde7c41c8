"""Training several variants and seeds that are meant to be compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from archspec.api.loading import Spec, as_variant, distinct, is_onnx, load
from archspec.api.network import File, Network
from archspec.diagnostics import ArchspecError, argument
from archspec.language.spec.loader import InputOverride
from archspec.training.design import Design
from archspec.variants.variant import Variant

if TYPE_CHECKING:
    from archspec.training.study import Study
    from archspec.weights import WeightsFile


def study(
    specs: Spec | Sequence[Spec] | None = None,
    data: Any = None,
    out: File | None = None,
    *,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
    **options: Any,
) -> Study:
    """Train each spec with each patch, swept value and seed into a folder below `out`. The first is the baseline.

    `params`, `ablate`, `sweep`, `seeds`, `match` and `vary` say what varies, as for `archspec train`. The other options
    are those of `Network.train`. With `resume=True` and no specs, it finishes the study in `out`.
    """
    if out is None:
        raise ArchspecError(f"{argument('out')} is missing; it names the study's folder")
    varied: Mapping[str, Any] = {each.name: options.pop(each.name, None) for each in fields(Design)}
    varied = {name: value for name, value in varied.items() if value is not None}
    design = Design(**varied)

    from archspec.training.study import resume_study, run_study

    if specs is None:
        if not options.get("resume"):
            raise ArchspecError(f"name the specs to train, or finish a study with {argument('resume', True)}")
        for name, value in {**varied, "seeds": None, "input": input, "patches": patches}.items():
            if value:
                raise ArchspecError(f"{argument(name)} changes the study, so repeat its specs and options too")
        return resume_study(out, design.seeds, data, options)
    bases, imported = _bases(distinct(specs), input, patches)
    return run_study(bases, design, data, out, options, imported)


def _bases(
    specs: Sequence[Spec], input: InputOverride | None, patches: Sequence[File]
) -> tuple[list[Variant], dict[str, WeightsFile]]:
    """A variant for each spec, and by their titles the weights that imported models bring."""
    bases: list[Variant] = []
    imported = {}
    for spec in specs:
        if isinstance(spec, Network):
            base, weights = as_variant(spec, input, patches, taken=bases), spec.own_weights()
        elif is_onnx(spec):
            network = load(spec, input=input)
            base, weights = Variant(network.expansion, str(spec), patches=patches), network.own_weights()
        else:
            base, weights = as_variant(spec, input, patches), None
        bases.append(base)
        if weights:
            imported[base.title] = weights
    return bases, imported
