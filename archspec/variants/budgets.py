"""Fair comparisons: the variant of a spec that a budget of MACs or parameters pays for."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from archspec.analysis.fit import Candidates, Values, nearest
from archspec.diagnostics import ArchspecError, SpecError, argument, quoted, suggest
from archspec.graph.graph import Graph
from archspec.language.expand import Expansion
from archspec.language.expand.sizes import without_suggestions
from archspec.variants.sweeps import MAX_COMBINATIONS
from archspec.variants.variant import INPUT, Variant, as_text
from archspec.views.tabular import show_count

UNITS = {"macs": "MACs", "params": "parameters"}

Budget = Mapping[str, int]  # Under `macs`, `params` or both.
Ranges = Mapping[str, Iterable[object] | None]  # The params to vary, each with the values to try if they are given.
Vary = str | Sequence[str] | Ranges

_AMOUNT = re.compile(r"(\d[\d_]{0,18}\.?\d{0,9}(?:e\+?\d\d?)?|\.\d{1,9}) ?([kmgbt]?)", re.IGNORECASE)
_POWERS = {"": 0, "k": 3, "m": 6, "g": 9, "b": 9, "t": 12}


def costs_of(graph: Graph) -> dict[str, int]:
    parameters, macs = graph.costs(range(len(graph.nodes)))
    return {"macs": macs, "params": parameters}


def parse_amount(text: str) -> int | None:
    """`4.1G` is 4,100,000,000. None stands for a text that is no number, such as the name of a spec."""
    if found := _AMOUNT.fullmatch(re.sub(r",(?=\d{3}\b)", "", text.strip())):
        return int(Decimal(found[1]).scaleb(_POWERS[found[2].lower()]))
    if re.match(r"-?\d[\d.,]* ?[a-zA-Z]*$", text):
        raise ArchspecError(f"{quoted(text)} is no budget; write it like 600M or 4.1G, or name a spec")
    return None


def as_ranges(vary: Vary) -> Ranges:
    if isinstance(vary, Mapping):
        return {name: None if values is None else list(values) for name, values in vary.items()}
    return dict.fromkeys([vary] if isinstance(vary, str) else vary)


def fit_budget(base: Variant, ranges: Ranges, budget: Budget) -> Values:
    """The values of the params in `ranges` whose cost is nearest to the budget without passing it."""
    expansion = base.load()
    candidates = {name: _candidates(expansion, name, values) for name, values in ranges.items()}
    _check_size(candidates)
    search = _BudgetSearch(base, expansion.graph, budget)
    with without_suggestions():
        values = nearest(candidates, search.share, search.whole)
    if not search.spent():  # No value made a network, and loading one raises why.
        base.with_values({name: each.value(each.start) for name, each in candidates.items()}).load()
    network, names = expansion.graph.name, " and ".join(map(quoted, candidates))
    if search.is_constant():
        raise ArchspecError(f"the cost of {network} does not change with {names}")
    if values is None:
        raise ArchspecError(f"no value of {names} brings {network} within the budget: the least is {search.least()}")
    return values


class _BudgetSearch:
    """The costs of the values that have been tried."""

    def __init__(self, base: Variant, graph: Graph, budget: Budget) -> None:
        self.base, self.graph, self.budget = base, graph, budget
        self.whole = math.prod(budget.values())  # Shares of each budget are whole numbers in parts of this.
        self.costs: dict[str, dict[str, int] | None] = {}

    def share(self, values: Values) -> int | None:
        """The share of the tightest budget that the values take, or None if they make no network."""
        variant = self.base.with_values(values, self.graph)
        if variant.label not in self.costs:
            try:
                self.costs[variant.label] = costs_of(variant.load().graph)
            except SpecError:
                self.costs[variant.label] = None
        costs = self.costs[variant.label]
        if costs is None:
            return None
        return max(costs[kind] * self.whole // most for kind, most in self.budget.items())

    def spent(self) -> list[tuple[int, ...]]:
        """For each network that was tried, its costs in the order of the budget."""
        return [tuple(costs[kind] for kind in self.budget) for costs in self.costs.values() if costs]

    def is_constant(self) -> bool:
        return len(self.spent()) > 1 and len(set(self.spent())) == 1

    def least(self) -> str:
        columns = zip(self.budget, zip(*self.spent(), strict=True), strict=True)
        return " and ".join(f"{show_count(min(costs))} {UNITS[kind]}" for kind, costs in columns)


def _check_size(candidates: Mapping[str, Candidates]) -> None:
    """One param, or all those without given values, is bisected. Every combination of the others is tried."""
    if not candidates:
        raise ArchspecError(f"{argument('vary')} must name a param")
    counts = sorted(each.count for each in candidates.values() if each.is_given)
    if len(counts) == len(candidates):
        counts.pop()
    if math.prod(counts) > MAX_COMBINATIONS:
        raise ArchspecError(f"these ranges make more than {MAX_COMBINATIONS:,} combinations")


def _candidates(expansion: Expansion, name: str, values: Iterable[object] | None) -> Candidates:
    graph = expansion.graph
    known = {**expansion.params, INPUT: max(graph.inputs[0].shape[1:], default=None)}
    if name not in known:
        raise ArchspecError(f"{graph.name} has no param {quoted(name)}: {suggest(name, known, 'params')}")
    if values is not None:
        given = [int(text) if isinstance(text, str) and text.isdecimal() else text for text in values]
        return Candidates.given(_in_order(name, given))
    if candidates := Candidates.around(known[name]):
        return candidates
    raise ArchspecError(f"{quoted(name)} is {as_text(known[name])}, which cannot be scaled; give the values to try")


def _in_order(name: str, values: list[object]) -> list[object]:
    """Numbers are sorted. Other values must be given in the order of their cost."""
    if not values:
        raise ArchspecError(f"{quoted(name)} has no values to try")
    try:
        return sorted(values, key=lambda value: float(as_text(value)))
    except ValueError:
        return values
