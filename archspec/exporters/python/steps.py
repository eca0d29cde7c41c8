"""The steps of a `forward`, and the choice of a variable for each tensor that they make."""

from collections.abc import Callable
from dataclasses import dataclass

from archspec.exporters.python.layout import Code, Line
from archspec.exporters.python.names import Names

_LONGEST_TARGETS = 60


@dataclass(eq=False, slots=True)
class Value:
    """A tensor. It is held in the variable of its `chain`, such as `x`, unless it is needed after the next one."""

    hint: str
    chain: str | None = None
    name: str = ""
    last_use: int = -1
    item: tuple[str, int, int] | None = None  # For one that a loop collects: the list, the index and the length.


@dataclass(slots=True)
class Step:
    path: str
    targets: list[Value]
    sources: list[Value]
    write: Callable[[list[str], list[str]], list[Line]]  # From the names of the targets and of the sources.

    def lines(self) -> tuple[Line, ...]:
        return tuple(self.write([value.name for value in self.targets], [value.name for value in self.sources]))


def assignment(targets: list[str], code: Code) -> list[Line]:
    if len(", ".join(targets)) <= _LONGEST_TARGETS or len(targets) == 1:
        return [Line(f"{', '.join(targets)} = ", code)]
    return [Line("("), *(Line(f"{target},", depth=1) for target in targets), Line(") = ", code)]


def choose_variables(steps: list[Step], names: Names, input: Value, saved_input: str) -> bool:
    """Name every value. Returns whether the `input`, which is `x`, must be saved for the steps after `x` changes."""
    for index, step in enumerate(steps):
        for source in step.sources:
            source.last_use = index
    changes: dict[str, int] = {}
    for index, step in reversed(list(enumerate(steps))):
        for target in step.targets:
            # `x` is what the next step goes on from; a tensor that waits for later reads better under its name.
            goes_on = target.chain != "x" or target in steps[index + 1].sources
            if target.chain is not None and goes_on and target.last_use <= changes.get(target.chain, len(steps)):
                target.name, changes[target.chain] = target.chain, index
    for step in steps:
        for target in step.targets:
            target.name = target.name or names.variable(target.hint)

    change = changes.get(input.name, len(steps))
    saved = Value(saved_input, name=saved_input)
    for step in steps[change + 1 :]:
        step.sources = [saved if source is input else source for source in step.sources]
    return input.last_use > change
