"""Finds a block's params: what differs between its uses and does not follow from the channels or from another param."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count

from archspec.importers.recovery.tree import SpecLayer, Value
from archspec.language.spec.keywords import LOOP_VARIABLES, SHAPE_VARIABLES

Column = Mapping[SpecLayer, Value]  # A value for each use of the block in which it matters.

WIDTH = "width"  # The family of every field that counts channels. Other fields are a family each.
_UNAVAILABLE = {*LOOP_VARIABLES, *SHAPE_VARIABLES, "in_channels", "classes"}


@dataclass
class Parameter:
    family: str
    values: dict[SpecLayer, Value]
    natural: Value | None = None  # The default of the field that it fills.

    def default(self, uses: int) -> Value | None:
        """None if it is to be required."""
        values = list(self.values.values())
        if self.natural in values and self.family != WIDTH:
            return self.natural
        if self.family == "p":  # Chances mostly differ from use to use, so that none is typical.
            return Fraction(0)
        return None if self.family in (WIDTH, "count") and len(values) == uses else Counter(values).most_common(1)[0][0]


@dataclass
class Parameters:
    """The params of one block. The network's own layers have one use and no `$in_channels`, and so get none."""

    uses: Sequence[SpecLayer]
    in_block: bool
    found: dict[str, Parameter] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)  # Of loops.

    def express(
        self,
        column: Column,
        family: str,
        names: Sequence[str],
        natural: Value | None = None,
        channels: Column | None = None,
    ) -> Value:
        """What to write for a column. `names` are those to try for a new param; `channels` is `$channels` there."""
        known = self._known(column, family, channels)
        if known is not None:
            return known
        inputs = self._in_channels()
        ratios = {
            use: Fraction(value, inputs[use]) for use, value in column.items() if type(value) is int and inputs[use]
        }
        whole = len(ratios) == len(column) and all(ratio.denominator == 1 for ratio in ratios.values())
        if (
            family == WIDTH
            and names[0] != "out"
            and whole
            and 2 * len(set(ratios.values())) <= len(set(column.values()))
        ):
            factors = {use: int(ratio) for use, ratio in ratios.items()}
            return f"{self.express(factors, 'expansion', ['expansion'])} * $in_channels"
        name = self._free(names)
        self.found[name] = Parameter(family, dict(column), natural)
        return f"${name}"

    def complete_strides(self) -> None:
        """A use that lacks the strided layers has the stride 1, so that their `when` can follow from the stride."""
        for parameter in self.found.values():
            if parameter.family == "stride" and parameter.natural == 1:
                parameter.values = dict.fromkeys(self.uses, 1) | parameter.values

    def variable(self, name: str) -> str:
        """A name for a loop's variable that hides nothing."""
        name = name if name in self.variables else self._free([name, f"each_{name}"])
        self.variables.add(name)
        return name

    def condition(self, column: Mapping[SpecLayer, bool], name: str, by_width: bool) -> str:
        """What to write for `when`. With `by_width` it may follow from the channels, as a shortcut's should."""
        for text, negation, truth in self._tests(by_width):
            if all(use in truth for use in column):
                if all(truth[use] == value for use, value in column.items()):
                    return text
                if all(truth[use] != value for use, value in column.items()):
                    return negation
        name = self._free([name])
        self.found[name] = Parameter("flag", dict(column))
        return f"${name}"

    def _tests(self, by_width: bool) -> Iterator[tuple[str, str, Mapping[SpecLayer, bool]]]:
        """Conditions that are at hand, each with its negation and its truth in each use."""
        strides = [
            (f"${name} > 1", f"${name} == 1", {use: value != 1 for use, value in parameter.values.items()})
            for name, parameter in self.found.items()
            if parameter.family == "stride" and all(type(value) is int for value in parameter.values.values())
        ]
        plain = all(use.gives.shape[0] and use.reads[0].shape[0] for use in self.uses)  # Neither is a bundle.
        out = self._known({use: use.gives.shape[0] for use in self.uses}, WIDTH, None) if by_width and plain else None
        if out not in (None, "$in_channels"):
            widens = {use: use.gives.shape[0] != use.reads[0].shape[0] for use in self.uses}
            for strided, unstrided, truth in strides:
                either = {use: value or widens[use] for use, value in truth.items()}
                yield f"{strided} or $in_channels != {out}", f"{unstrided} and $in_channels == {out}", either
            yield f"$in_channels != {out}", f"$in_channels == {out}", widens
        yield from strides
        for name, parameter in self.found.items():
            if parameter.family == "flag":
                yield f"${name}", f"not ${name}", {use: bool(value) for use, value in parameter.values.items()}

    def _in_channels(self) -> dict[SpecLayer, int]:
        return {use: use.reads[0].shape[0] for use in self.uses}

    def _known(self, column: Column, family: str, channels: Column | None) -> Value | None:
        """An expression for a column that needs no new param."""
        inputs, distinct = self._in_channels(), set(column.values())
        if family == WIDTH and self.in_block and all(value == inputs[use] for use, value in column.items()):
            kept = all(use.gives.shape[0] == inputs[use] for use in column)
            if kept or len(distinct) > 1:
                return "$in_channels"
        relatives = {name: parameter.values for name, parameter in self.found.items() if parameter.family == family}
        if len(distinct) == 1:
            # A layer that only some uses have, such as a projection, takes the block's stride and width.
            same = (name for name, values in relatives.items() if column.items() <= values.items())
            own = (name for name in same if name == "out" or (family == "stride" and 1 not in distinct))
            return next((f"${name}" for name in own), *distinct)
        for name, values in relatives.items():
            shared = [use for use in column if use in values]
            if all(values[use] == column[use] for use in shared) and len({column[use] for use in shared}) > 1:
                values.update(column)
                return f"${name}"
        if family in ("factor", "scale") and self.in_block:
            return self._by_fan_in(column)
        bases: dict[str, Column] = {}
        if family == WIDTH:
            bases = {f"${name}": values for name, values in relatives.items()} | {"$in_channels": inputs}
        if family in (WIDTH, "groups") and channels:
            bases["$channels"] = channels
        pairs = {text: [(value, base.get(use)) for use, value in column.items()] for text, base in bases.items()}
        return next(filter(None, (in_proportion(each, text, 64) for text, each in pairs.items())), None)

    def _by_fan_in(self, column: Column) -> str | None:
        """An expression for factors that fall with the root of a filter's or a head's width."""
        widths = {use: Fraction(count) for use, count in self._in_channels().items()}
        text = "$in_channels"
        for name, power in (("", 0), ("groups", -1), ("heads", -1), ("kernel", 2)):
            values = self.found[name].values if name in self.found else {}
            if values and all(type(values.get(use)) is int for use in column):
                widths = {use: widths[use] * Fraction(values[use]) ** power for use in column}  # type: ignore[arg-type]
                text += f" / ${name}" if power < 0 else f" * ${name} ** 2"
            factors = [value * math.sqrt(widths[use]) for use, value in column.items() if isinstance(value, float)]
            if (
                len(factors) == len(column)
                and min(factors) > 0
                and math.isclose(min(factors), max(factors), rel_tol=1e-13)
            ):
                return f"{float(f'{factors[0]:.14g}')} / sqrt({text})".replace("1.0 /", "1 /")
        return None

    def _free(self, names: Sequence[str]) -> str:
        taken = {*self.found, *self.variables, *_UNAVAILABLE}
        names = [name if name[0].isalpha() else f"for_{name}" for name in names]
        numbered = (f"{names[-1]}_{number}" for number in count(2))
        return next(name for choices in (names, numbered) for name in choices if name not in taken)


def in_proportion(pairs: Sequence[tuple[Value | None, Value | None]], base: str, most: int) -> str | None:
    """An expression in `base`, if each value is the same simple share or multiple of its base."""
    ratios = {
        Fraction(value, whole) if type(value) is int and type(whole) is int and whole else None
        for value, whole in pairs
    }
    ratio = ratios.pop()
    if ratios or not ratio:
        return None
    times, parts = ratio.as_integer_ratio()
    if max(times, parts) > (most if 1 in (times, parts) else 8):
        return None
    return f"{times} * " * (times > 1) + base + f" // {parts}" * (parts > 1)
