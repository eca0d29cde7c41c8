"""Writes `for` statements, for the loops whose passes read or give more than the tensor that they pass on.

x, skip_0 = self.down[0](x)          skips = []
x, skip_1 = self.down[1](x)    ->    for layer in self.down:
x, skip_2 = self.down[2](x)              x, skip = layer(x)
                                         skips.append(skip)
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from archspec.exporters.python.names import Names
from archspec.exporters.python.printer import Code, Line, bracketed, call, indented
from archspec.exporters.python.units import Unit
from archspec.exporters.python.variables import Draft, ListItem, Local, assignment


class _Lag(NamedTuple):
    """An argument that is a result of an earlier pass."""

    result: int  # Its place among that pass's results.
    passes_ago: int


class _PassArgument(NamedTuple):
    """One argument of the passes, after the tensor that they pass on."""

    outer: list[Local]  # What is passed there from before the loop, pass by pass.
    variable: str | None  # None if all passes get the same tensor.
    lag: _Lag | None


@dataclass(frozen=True)
class ForLoop:
    """Passes in a row that are all called alike."""

    passes: list[Unit]
    total: int  # The passes of the whole loop in the spec.
    lags: dict[int, _Lag]  # By the argument's place.

    def drafts(
        self,
        path: str,
        layers: str,
        carried: Local,
        tensors: dict[int, Local],
        names: Names,
        hint: Callable[[int], str],
        last_readers: Sequence[int],
    ) -> list[Draft]:
        """Gives statements that leave the last output in `carried`. What later ones read is entered in `tensors`."""
        arguments = self._arguments(tensors, names, hint)
        extras = [names.variable(hint(id)) for id in self.passes[0].results[1:]]
        lists = self._collect(tensors, names, ["output", *extras], last_readers)
        start = tensors[self.passes[0].arguments[0]]
        tensors[self.passes[-1].results[0]] = carried

        def write_start(targets: list[str], sources: list[str]) -> list[Line]:
            return [] if targets == sources else assignment(targets, sources[0])

        def write_loop(_: list[str], sources: list[str]) -> list[Line]:
            return self._lines(layers, [sources[0], *extras], lists, arguments, sources[1:])

        outer = [tensor for argument in arguments for tensor in argument.outer]
        return [Draft(path, [carried], [start], write_start), Draft(path, [], [carried, *outer], write_loop)]

    def _arguments(self, tensors: dict[int, Local], names: Names, hint: Callable[[int], str]) -> list[_PassArgument]:
        arguments = []
        for place in range(1, len(self.passes[0].arguments)):
            column = [unit.arguments[place] for unit in self.passes]
            lag = self.lags.get(place)
            variable = None
            if len(set(column)) > 1:
                variable = names.variable("history" if lag else hint(column[-1]))
            outer = [tensors[id] for id in column if id < self.passes[0].start]
            arguments.append(_PassArgument(outer, variable, lag))
        return arguments

    def _collect(
        self, tensors: dict[int, Local], names: Names, words: list[str], last_readers: Sequence[int]
    ) -> dict[int, str]:
        """Names a list for each result of the passes that is read after the loop, by the result's place."""
        last = self.passes[-1]
        lists = {}
        for place, word in enumerate(words):
            made = [unit.results[place] for unit in self.passes]
            if any(last_readers[id] >= last.scope.stop for id in made if id != last.results[0]):
                name = lists[place] = names.variable(f"{word}s")
                for index, id in enumerate(made):
                    tensors[id] = Local(name, name=f"{name}[{index}]", item=ListItem(name, index, len(made)))
        return lists

    def _lines(
        self, layers: str, results: list[str], lists: dict[int, str], arguments: list[_PassArgument], outer: list[str]
    ) -> list[Line]:
        """`results` are the variables that a pass gives, and `outer` those of all the arguments' outer tensors."""
        before = [Line(f"{name} = []") for name in lists.values()]
        after = [Line("", call(f"{name}.append", results[place])) for place, name in lists.items()]
        passed = [results[0]]
        zipped: dict[str, Code] = {}
        remaining = iter(outer)
        for tensors, variable, lag in arguments:
            texts = [next(remaining) for _ in tensors]
            if variable is None:
                passed.append(texts[0])
            elif lag is None:
                zipped[variable] = _sequence(tensors, texts)
                passed.append(variable)
            else:
                before.append(Line(f"{variable} = ", bracketed(texts)))
                after.append(Line("", call(f"{variable}.append", results[lag.result])))
                passed.append(f"{variable}[-{lag.passes_ago}]")
        function = layers if self.passes[0].original else "layer"
        body = assignment(results, call(function, *passed))
        return [*before, self._header(layers, zipped), *indented([*body, *after])]

    def _header(self, layers: str, zipped: dict[str, Code]) -> Line:
        first = self.passes[0]
        if first.original:  # All passes call one module.
            variable, sequence = "_", f"range({len(self.passes)})"
        else:
            variable, sequence = "layer", layers + _slice_text(int(first.name), len(self.passes), self.total)
        iterable = call("zip", sequence, *zipped.values(), "strict=True") if zipped else sequence
        return Line(f"for {', '.join([variable, *zipped])} in ", iterable, ":")


def find_for_loops(loop: Unit, training_only: Container[int]) -> dict[Unit, ForLoop]:
    """Finds the rows of two or more passes that one `for` can run, by their first pass."""
    rows: list[list[Unit]] = [[]]
    for unit in loop.children:
        tests_mode = len(unit.results) == 1 and unit.results[0] in training_only
        if unit.form in ("absent", "inline") or tests_mode:
            rows.append([])
        elif rows[-1] and _continues(rows[-1][-1], unit):
            rows[-1].append(unit)
        else:
            rows.append([unit])
    loops = {}
    for passes in rows:
        if len(passes) > 1 and (lags := _lags(passes)) is not None:
            loops[passes[0]] = ForLoop(passes, len(loop.children), lags)
    return loops


def _continues(before: Unit, unit: Unit) -> bool:
    is_called_alike = len(unit.arguments) == len(before.arguments) and len(unit.results) == len(before.results)
    return is_called_alike and unit.original is before.original and unit.arguments[0] == before.results[0]


def _lags(passes: list[Unit]) -> dict[int, _Lag] | None:
    """Gives None if the passes read each other in no steady pattern."""
    first = passes[0]
    lags = {}
    for place in range(1, len(first.arguments)):
        column = [unit.arguments[place] for unit in passes]
        passes_ago = next((index for index, id in enumerate(column) if id >= first.start), None)
        if passes_ago is None:
            continue
        if column[passes_ago] not in first.results:
            return None
        result = first.results.index(column[passes_ago])
        if column[passes_ago:] != [unit.results[result] for unit in passes[:-passes_ago]]:
            return None
        lags[place] = _Lag(result, passes_ago)
    return lags


def _slice_text(start: int, count: int, total: int) -> str:
    """Gives `[1:]` for all items but the first, and nothing for all of them."""
    if count == total:
        return ""
    stop = "" if start + count == total else start + count
    return f"[{start or ''}:{stop}]"


def _sequence(tensors: list[Local], texts: list[str]) -> Code:
    """Gives `skips` or `reversed(skips)` if the tensors are what an earlier loop collected, and else lists them."""
    if forwards := _collected(tensors):
        return forwards
    if backwards := _collected(tensors[::-1]):
        return f"reversed({backwards})"
    return bracketed(texts)


def _collected(tensors: list[Local]) -> str | None:
    first = tensors[0].item
    if first is None:
        return None
    if any(tensor.item != first._replace(place=first.place + index) for index, tensor in enumerate(tensors)):
        return None
    return first.list_name + _slice_text(first.place, len(tensors), first.length)
