"""Chooses a variable for each tensor in a `forward`, so that `x` is used again wherever it can be.

t1 = conv(x); t2 = relu(t1); t3 = t2 + x   ->   identity = x; x = conv(x); x = relu(x); x = x + identity
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from archspec.exporters.python.names import Names
from archspec.exporters.python.printer import Code, Line

_LONGEST_TARGETS = 60


class ListItem(NamedTuple):
    """The place of a tensor in a list that a loop has collected."""

    list_name: str
    place: int
    length: int


@dataclass(eq=False, slots=True)
class Local:
    """A tensor. It is held in the variable of its `chain`, such as `x`, unless it is needed after the next one."""

    hint: str  # A name for it, if it needs one of its own.
    chain: str | None = None
    name: str = ""
    last_use: int = -1
    item: ListItem | None = None


@dataclass(slots=True)
class Draft:
    """A statement whose variables are yet to be chosen."""

    path: str
    targets: list[Local]
    sources: list[Local]
    write: Callable[[list[str], list[str]], list[Line]]  # From the names of the targets and of the sources.

    def lines(self) -> tuple[Line, ...]:
        targets = [target.name for target in self.targets]
        sources = [source.name for source in self.sources]
        return tuple(self.write(targets, sources))


def assignment(targets: list[str], code: Code) -> list[Line]:
    joined = ", ".join(targets)
    if len(joined) <= _LONGEST_TARGETS or len(targets) == 1:
        return [Line(f"{joined} = ", code)]
    return [Line("("), *(Line(f"{target},", depth=1) for target in targets), Line(") = ", code)]


def choose_variables(drafts: list[Draft], names: Names, input: Local, saved_input: str) -> bool:
    """Names every tensor. Returns whether the `input` must be saved, for statements after its variable changes."""
    for place, draft in enumerate(drafts):
        for source in draft.sources:
            source.last_use = place
    first_changes = _use_chains(drafts)
    for draft in drafts:
        for target in draft.targets:
            target.name = target.name or names.variable(target.hint)

    change = first_changes.get(input.name, len(drafts))
    saved = Local(saved_input, name=saved_input)
    for draft in drafts[change + 1 :]:
        draft.sources = [saved if source is input else source for source in draft.sources]
    return input.last_use > change


def _use_chains(drafts: list[Draft]) -> dict[str, int]:
    """Puts each tensor that can be in its chain's variable there. Returns where each such variable first changes."""
    next_changes: dict[str, int] = {}
    for place in reversed(range(len(drafts))):
        for target in drafts[place].targets:
            if target.chain is None or target.last_use > next_changes.get(target.chain, len(drafts)):
                continue
            # `x` is what the next statement goes on from. A tensor that waits for later reads better under its name.
            if target.chain != "x" or target in drafts[place + 1].sources:
                target.name = target.chain
                next_changes[target.chain] = place
    return next_changes
