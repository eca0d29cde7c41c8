"""Fair comparisons: the variant of a spec that a budget of MACs or parameters pays for."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from archspec.analysis.fit import Candidates, Values, nearest
from archspec.api.network import File, Network
from archspec.api.sweeps import INPUT, MAX_COMBINATIONS, Spec, Variant, as_text
from archspec.diagnostics import ArchspecError, SpecError, argument, quoted, suggest
from archspec.language.expand.sizes import without_suggestions
from archspec.language.spec.loader import InputOverride
from archspec.views.tabular import show_count

_AMOUNT = re.compile(r"(\d[\d_]{0,18}\.?\d{0,9}(?:e\+?\d\d?)?|\.\d{1,9}) ?([kmgbt]?)", re.IGNORECASE)
_POWERS = {"": 0, "k": 3, "m": 6, "g": 9, "b": 9, "t": 12}


@dataclass(frozen=True)
class Fit:
    values: Values  # Of the params that were varied.
    network: Network
    params: int
    macs: int
    budget: Mapping[str, int]  # Under `macs`, `params` or both.


def fit(
    spec: Spec,
    vary: str | Sequence[str] | Mapping[str, Iterable[object] | None],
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
    base = Variant(spec, overrides or {}, input, patches)
    network = base.load()
    ranges = vary if isinstance(vary, Mapping) else dict.fromkeys([vary] if isinstance(vary, str) else vary)
    scales = {name: _scale(network, name, values) for name, values in ranges.items()}
    if not scales:
        raise ArchspecError(f"{argument('vary')} must name a param")
    counts = sorted(scale.count if scale.is_given else math.inf for scale in scales.values())
    if math.prod(count for count in counts[:-1] if count < math.inf) > MAX_COMBINATIONS:
        raise ArchspecError(f"these ranges make more than {MAX_COMBINATIONS:,} combinations")

    costs: dict[str, dict[str, int] | None] = {}
    unit = math.prod(budget.values())

    def share(values: Values) -> int | None:
        """Of the tightest budget, in parts of `unit`."""
        variant = base.with_values(values, network)
        if variant.label not in costs:
            try:
                costs[variant.label] = _costs(variant.load())
            except SpecError:
                costs[variant.label] = None
        spent = costs[variant.label]
        return max(spent[kind] * unit // most for kind, most in budget.items()) if spent else None

    with without_suggestions():
        values, names = nearest(scales, share, unit), " and ".join(map(quoted, scales))
    tried = [spent for spent in costs.values() if spent]
    if not tried:
        base.with_values({name: scale.value(scale.start) for name, scale in scales.items()}).load()  # It raises why.
    if len(tried) > 1 and all(spent[kind] == tried[0][kind] for spent in tried for kind in budget):
        raise ArchspecError(f"the cost of {network.name} does not change with {names}")
    if values is None:
        least = " and ".join(f"{show_count(min(spent[kind] for spent in tried))} {UNITS[kind]}" for kind in budget)
        raise ArchspecError(f"no value of {names} brings {network.name} within the budget: the least is {least}")
    fitted = base.with_values(values).load()
    return Fit(values, fitted, budget=budget, **_costs(fitted))


UNITS = {"macs": "MACs", "params": "parameters"}


def _costs(network: Network) -> dict[str, int]:
    graph = network.graph
    return {"macs": sum(map(graph.macs, graph.nodes)), "params": sum(map(graph.parameters, graph.nodes))}


def _amount(kind: str, given: float | Spec) -> int:
    if isinstance(given, str) and (found := _AMOUNT.fullmatch(re.sub(r",(?=\d{3}\b)", "", given.strip()))):
        given = int(Decimal(found[1]).scaleb(_POWERS[found[2].lower()]))
    if isinstance(given, str) and re.match(r"-?\d[\d.,]* ?[a-zA-Z]*$", given):
        raise ArchspecError(f"{quoted(given)} is no budget; write it like 600M or 4.1G, or name a spec")
    amount = given if isinstance(given, int | float) else _costs(Variant(given).load())[kind]
    if not 1 <= amount < 2**63:
        raise ArchspecError(f"a budget of {UNITS[kind]} is at least 1 and below 2^63, not {amount}")
    return int(amount)


def _scale(network: Network, name: str, values: Iterable[object] | None) -> Candidates:
    known = {**network.expansion.params, INPUT: max(network.graph.inputs[0].shape[1:], default=None)}
    if name not in known:
        raise ArchspecError(f"{network.name} has no param {quoted(name)}: {suggest(name, known, 'params')}")
    if values is not None:
        given = [int(text) if isinstance(text, str) and text.isdecimal() else text for text in values]
        return Candidates.given(_in_order(name, given))
    if scale := Candidates.around(known[name]):
        return scale
    raise ArchspecError(f"{quoted(name)} is {as_text(known[name])}, which cannot be scaled; give the values to try")


def _in_order(name: str, values: list[object]) -> list[object]:
    """Numbers are sorted. Other values must be given in the order of their cost."""
    if not values:
        raise ArchspecError(f"{quoted(name)} has no values to try")
    try:
        return sorted(values, key=lambda value: float(as_text(value)))
    except ValueError:
        return values
