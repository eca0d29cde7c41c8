"""Training several variants and seeds that are meant to be compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from archspec.api.loading import Spec, as_network, as_variant, distinct, is_onnx
from archspec.api.network import File, Network
from archspec.diagnostics import ArchspecError, argument
from archspec.language.spec.loader import InputOverride
from archspec.training.design import Design
from archspec.variants.variant import Variant

if TYPE_CHECKING:
    from archspec.training.study import Study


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
    bases: list[Variant] = []
    imported = {}
    for spec in distinct(specs):
        if isinstance(spec, Network) or is_onnx(spec):
            spec = as_network(spec, input)
        bases.append(as_variant(spec, input, patches, taken=bases))
        if isinstance(spec, Network) and (weights := spec.own_weights()):
            imported[bases[-1].title] = weights
    return run_study(bases, design, data, out, options, imported)
