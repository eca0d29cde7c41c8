"""Finds a block's params: what differs between its uses and does not follow from the channels or from another param.

out: 64 in one use and 128 in another     ->   `$width`, a new param
out: 256 and 512, in a later layer        ->   `4 * $width`
a layer that only the strided uses have   ->   `when: $stride > 1`
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, count
from typing import NamedTuple

from archspec.importers.recovery.fields import proportion_text
from archspec.importers.recovery.tree import SpecLayer, Value, is_bundle
from archspec.language.spec.keywords import LOOP_VARIABLES, SHAPE_VARIABLES

Column = Mapping[SpecLayer, Value]  # A value for each use of the block in which it matters.
Truths = Mapping[SpecLayer, bool]

# A value is only ever written in terms of others of its role. Most roles are a field's name, such as `stride`.
WIDTH = "width"  # The role of every field that counts channels.
COUNT = "count"  # The role of the number of passes of a loop.
_FLAG = "flag"
# The params that enter a fan-in, with their powers and their texts.
_FAN_IN_TERMS = {"groups": (-1, " / $groups"), "heads": (-1, " / $heads"), "kernel": (2, " * $kernel ** 2")}
_UNAVAILABLE = {*LOOP_VARIABLES, *SHAPE_VARIABLES, "in_channels", "classes"}


@dataclass
class Param:
    role: str
    values: dict[SpecLayer, Value]
    field_default: Value | None = None  # The default of the field that it fills.

    def default(self, uses: int) -> Value | None:
        """Gives None if the param is to be required."""
        values = list(self.values.values())
        if self.field_default in values and self.role != WIDTH:
            return self.field_default
        if self.role == "p":  # Probabilities mostly differ from use to use, so that none is typical.
            return Fraction(0)
        if self.role in (WIDTH, COUNT) and len(values) == uses:
            return None
        [(commonest, _)] = Counter(values).most_common(1)
        return commonest


class _Test(NamedTuple):
    """A condition that needs no new param."""

    text: str
    negation: str
    truths: Truths


@dataclass
class BlockParams:
    """The params of one block. The network's own layers have one use and no `$in_channels`, and so get none."""

    uses: Sequence[SpecLayer]
    in_block: bool
    found: dict[str, Param] = field(default_factory=dict)
    loop_variables: set[str] = field(default_factory=set)

    def express(
        self,
        column: Column,
        role: str,
        names: Sequence[str],
        field_default: Value | None = None,
        channels: Column | None = None,
    ) -> Value:
        """Gives what to write for a column. `names` are those to try for a new param; `channels` is `$channels`."""
        known = self._without_new_param(column, role, channels)
        if known is not None:
            return known
        if role == WIDTH and names[0] != "out" and (factors := _expansion_factors(column)):
            return f"{self.express(factors, 'expansion', ['expansion'])} * $in_channels"
        return self._add(names, Param(role, dict(column), field_default))

    def condition(self, column: Truths, name: str, by_width: bool) -> str:
        """Gives what to write for `when`. With `by_width` it may follow from the channels, as a shortcut's should."""
        for test in self._tests(by_width):
            if not column.keys() <= test.truths.keys():
                continue
            agreements = [test.truths[use] == runs for use, runs in column.items()]
            if all(agreements):
                return test.text
            if not any(agreements):
                return test.negation
        return self._add([name], Param(_FLAG, dict(column)))

    def complete_strides(self) -> None:
        """Gives the stride 1 to each use that lacks the strided layers, so that their `when` can test the stride."""
        for param in self._with_role("stride").values():
            if param.field_default == 1:
                param.values = dict.fromkeys(self.uses, 1) | param.values

    def loop_variable(self, name: str) -> str:
        """Gives a name for a loop's variable that hides nothing."""
        if name not in self.loop_variables:
            name = self._free_name([name, f"each_{name}"])
            self.loop_variables.add(name)
        return name

    def _add(self, names: Sequence[str], param: Param) -> str:
        name = self._free_name(names)
        self.found[name] = param
        return f"${name}"

    def _free_name(self, names: Sequence[str]) -> str:
        taken = {*self.found, *self.loop_variables, *_UNAVAILABLE}
        names = [name if name[0].isalpha() else f"for_{name}" for name in names]
        numbered = (f"{names[-1]}_{number}" for number in count(2))
        return next(name for name in chain(names, numbered) if name not in taken)

    def _with_role(self, role: str) -> dict[str, Param]:
        return {name: param for name, param in self.found.items() if param.role == role}

    def _tests(self, by_width: bool) -> Iterator[_Test]:
        """Yields the conditions that are at hand, the most telling first."""
        stride_tests = []
        for name, param in self._with_role("stride").items():
            if all(type(stride) is int for stride in param.values.values()):
                truths = {use: stride != 1 for use, stride in param.values.items()}
                stride_tests.append(_Test(f"${name} > 1", f"${name} == 1", truths))
        if by_width and (widens := self._width_test()):
            for strides in stride_tests:
                either = {use: is_strided or widens.truths[use] for use, is_strided in strides.truths.items()}
                yield _Test(f"{strides.text} or {widens.text}", f"{strides.negation} and {widens.negation}", either)
            yield widens
        yield from stride_tests
        for name, param in self._with_role(_FLAG).items():
            yield _Test(f"${name}", f"not ${name}", {use: bool(value) for use, value in param.values.items()})

    def _width_test(self) -> _Test | None:
        """Gives `$in_channels != $out`, if the block's params say how many channels it gives."""
        if any(is_bundle(use.gives) or is_bundle(use.reads[0]) for use in self.uses):
            return None
        out = self._without_new_param({use: use.out_channels for use in self.uses}, WIDTH, None)
        if out is None or out == "$in_channels":
            return None
        truths = {use: use.out_channels != use.in_channels for use in self.uses}
        return _Test(f"$in_channels != {out}", f"$in_channels == {out}", truths)

    def _without_new_param(self, column: Column, role: str, channels: Column | None) -> Value | None:
        varies = len(set(column.values())) > 1
        if role == WIDTH and self.in_block and all(value == use.in_channels for use, value in column.items()):
            keeps_width = all(use.out_channels == use.in_channels for use in column)
            if varies or keeps_width:
                return "$in_channels"
        if not varies:
            return self._constant(column, role)
        if name := self._equal_param(column, role):
            return name
        if role in ("factor", "scale") and self.in_block:
            return self._by_fan_in(column)
        return self._proportional(column, role, channels)

    def _constant(self, column: Column, role: str) -> Value:
        """A layer that only some uses have, such as a projection, still takes the block's stride and width."""
        value = next(iter(column.values()))
        for name, param in self._with_role(role).items():
            is_meant = name == "out" or (role == "stride" and value != 1)
            if is_meant and column.items() <= param.values.items():
                return f"${name}"
        return value

    def _equal_param(self, column: Column, role: str) -> str | None:
        """Finds a param that agrees with a column, in at least two different values, and extends it to all its uses."""
        for name, param in self._with_role(role).items():
            shared = {use: value for use, value in column.items() if use in param.values}
            if shared.items() <= param.values.items() and len(set(shared.values())) > 1:
                param.values.update(column)
                return f"${name}"
        return None

    def _by_fan_in(self, column: Column) -> str | None:
        """Gives `1.7 / sqrt($in_channels * $kernel ** 2)` for NFNet's gains, which must follow an edit of a width."""
        fan_ins = {use: float(use.in_channels) for use in column}
        text = "$in_channels"
        if expression := _over_root(column, fan_ins, text):
            return expression
        for name, (power, term) in _FAN_IN_TERMS.items():
            values = self.found[name].values if name in self.found else {}
            sizes = {use: value for use, value in values.items() if type(value) is int}
            if column.keys() <= sizes.keys():
                fan_ins = {use: fan_in * sizes[use] ** power for use, fan_in in fan_ins.items()}
                text += term
                if expression := _over_root(column, fan_ins, text):
                    return expression
        return None

    def _proportional(self, column: Column, role: str, channels: Column | None) -> str | None:
        bases: dict[str, Column] = {}
        if role == WIDTH:
            bases = {f"${name}": param.values for name, param in self._with_role(WIDTH).items()}
            bases["$in_channels"] = {use: use.in_channels for use in self.uses}
        if role in (WIDTH, "groups") and channels:
            bases["$channels"] = channels
        for name, base in bases.items():
            pairs = [(value, base.get(use)) for use, value in column.items()]
            if text := proportion_text(pairs, name, largest_factor=64):
                return text
        return None


def _over_root(column: Column, fan_ins: Mapping[SpecLayer, float], text: str) -> str | None:
    """Gives `gain / sqrt(text)`, if one gain fits all uses."""
    gains = [value * math.sqrt(fan_ins[use]) for use, value in column.items() if isinstance(value, float)]
    if len(gains) < len(column) or min(gains) <= 0 or not math.isclose(min(gains), max(gains), rel_tol=1e-13):
        return None
    return f"{gains[0]:.14g} / sqrt({text})"


def _expansion_factors(widths: Column) -> Column | None:
    """Gives each width as a multiple of its block's input, if far fewer factors than widths are needed."""
    factors = {}
    for use, width in widths.items():
        if type(width) is not int or is_bundle(use.reads[0]) or width % use.in_channels:
            return None
        factors[use] = width // use.in_channels
    return factors if 2 * len(set(factors.values())) <= len(set(widths.values())) else None
