"""`archspec.fit`: the variant of a spec that a budget of MACs or parameters pays for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from archspec.analysis.fit import Values
from archspec.api.loading import Spec, as_network, as_variant
from archspec.api.network import File, Network
from archspec.diagnostics import ArchspecError, argument
from archspec.files import write_text
from archspec.language.spec.loader import InputOverride
from archspec.variants.budgets import UNITS, Budget, Vary, as_ranges, costs_of, fit_budget, parse_amount
from archspec.variants.variant import Variant


@dataclass(frozen=True)
class Fit:
    values: Values  # Of the params that were varied.
    network: Network
    params: int
    macs: int
    budget: Budget
    _variant: Variant = field(repr=False)

    def save(self, path: File, force: bool = False) -> None:
        """Write it as a spec, which extends the one that was fitted."""
        path = Path(path)
        if path.suffix.lower() not in (".yaml", ".yml"):
            raise ArchspecError(f"cannot write {path}: a spec's name ends in .yaml")
        write_text(path, self._variant.text_for(path), force, receipt=False)


def fit(
    spec: Spec,
    vary: Vary,
    *,
    macs: float | Spec | None = None,
    params: float | Spec | None = None,
    overrides: Mapping[str, object] | None = None,
    input: InputOverride | None = None,
    patches: Sequence[File] = (),
) -> Fit:
    """The values of the params in `vary` whose cost is nearest to a budget without passing it.

    A budget is a number, a text such as "600M", or another spec, for its cost. `vary` may give each param's values.
    """
    budget = {kind: _amount(kind, given) for kind, given in (("macs", macs), ("params", params)) if given is not None}
    if not budget:
        raise ArchspecError(f"give a budget, with {argument('macs')} or as a number of parameters")
    base = replace(as_variant(spec, input, patches), params=overrides or {})
    values = fit_budget(base, as_ranges(vary), budget)
    variant = base.with_values(values)
    network = Network(variant.load())
    return Fit(values, network, budget=budget, _variant=variant, **costs_of(network.graph))


def _amount(kind: str, given: float | Spec) -> int:
    if isinstance(given, str) and (written := parse_amount(given)) is not None:
        given = written
    amount = given if isinstance(given, int | float) else costs_of(as_network(given).graph)[kind]
    if not 1 <= amount < 2**63:
        raise ArchspecError(f"a budget of {UNITS[kind]} is at least 1 and below 2^63, not {amount}")
    return int(amount)
