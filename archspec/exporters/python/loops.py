"""`for` statements, for the loops whose passes read or give more than the tensor that they pass on."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from archspec.exporters.python.layout import Code, Line, bracketed, call, indented
from archspec.exporters.python.names import Names
from archspec.exporters.python.parts import Part
from archspec.exporters.python.steps import Step, Value, assignment


@dataclass(frozen=True)
class Run:
    """Passes in a row that are all called alike."""

    passes: list[Part]
    total: int  # The passes of the whole loop.
    lags: dict[int, tuple[int, int]]  # For an argument that the run itself makes: which result, how many passes ago.

    def steps(
        self,
        path: str,
        layers: str,
        carried: Value,
        values: dict[int, Value],
        names: Names,
        hint: Callable[[int], str],
        readers: Sequence[int],
    ) -> list[Step]:
        """The steps that leave the last output in `carried`. What later steps read is entered in `values`."""
        first, last = self.passes[0], self.passes[-1]
        start, *columns = zip(*map(_arguments, self.passes), strict=True)
        given = [[values[id] for id in column if id < first.start] for column in columns]
        variables = [
            None if len(set(column)) == 1 else names.variable("history" if place in self.lags else hint(column[-1]))
            for place, column in enumerate(columns)
        ]
        extras = [names.variable(hint(id)) for id in first.results[1:]]
        lists = {}
        for slot, made in enumerate(zip(*(part.results for part in self.passes), strict=True)):
            if any(readers[id] >= last.scope.stop for id in made if id != last.results[0]):
                name = lists[slot] = names.variable(f"{extras[slot - 1]}s" if slot else "outputs")
                for index, id in enumerate(made):
                    values[id] = Value(name, name=f"{name}[{index}]", item=(name, index, len(made)))
        source, values[last.results[0]] = values[start[0]], carried

        def write(_: list[str], sources: list[str]) -> list[Line]:
            remaining = iter(sources)
            results = [next(remaining), *extras]
            before = [Line(f"{name} = []") for name in lists.values()]
            after = [Line("", call(f"{name}.append", results[slot])) for slot, name in lists.items()]
            arguments, zipped = results[:1], {}
            for place, (column, variable) in enumerate(zip(given, variables, strict=True)):
                texts = [next(remaining) for _ in column]
                if variable and place in self.lags:
                    slot, distance = self.lags[place]
                    before.append(Line(f"{variable} = ", bracketed(texts)))
                    after.append(Line("", call(f"{variable}.append", results[slot])))
                    arguments.append(f"{variable}[-{distance}]")
                elif variable:
                    zipped[variable] = _sequence(column, texts)
                    arguments.append(variable)
                else:
                    arguments.append(texts[0])
            body = assignment(results, call(layers if first.original else "layer", *arguments))
            return [*before, self.header(layers, zipped), *indented([*body, *after])]

        return [
            Step(path, [carried], [source], lambda new, old: [] if new == old else assignment(new, old[0])),
            Step(path, [], [carried, *(value for column in given for value in column)], write),
        ]

    def header(self, layers: str, zipped: dict[str, Code]) -> Line:
        if self.passes[0].original:
            sequences = {"_": f"range({len(self.passes)})", **zipped}
        else:
            sequences = {"layer": layers + _cut(int(self.passes[0].name), len(self.passes), self.total), **zipped}
        items = list(sequences.values())
        return Line(f"for {', '.join(sequences)} in ", call("zip", *items, "strict=True") if zipped else items[0], ":")


def find_runs(loop: Part, optional: Container[int]) -> dict[Part, Run]:
    """The runs of two or more passes, by their first. `optional` are the nodes that need a test of the mode."""
    rows: list[list[Part]] = [[]]
    for part in loop.children:
        if part.form in ("absent", "inline") or (len(part.results) == 1 and part.results[0] in optional):
            rows.append([])
        elif rows[-1] and _continues(rows[-1][-1], part):
            rows[-1].append(part)
        else:
            rows.append([part])
    runs = {}
    for passes in rows:
        if len(passes) > 1 and (lags := _lags(passes)) is not None:
            runs[passes[0]] = Run(passes, len(loop.children), lags)
    return runs


def _arguments(part: Part) -> Sequence[int]:
    return part.inputs if part.children else part.own[0].inputs


def _continues(before: Part, part: Part) -> bool:
    alike = len(_arguments(part)) == len(_arguments(before)) and len(part.results) == len(before.results)
    return alike and part.original is before.original and _arguments(part)[0] == before.results[0]


def _lags(passes: list[Part]) -> dict[int, tuple[int, int]] | None:
    """None if the passes read each other in no steady pattern."""
    slots = {id: slot for slot, id in enumerate(passes[0].results)}
    lags = {}
    for place, column in enumerate(list(zip(*map(_arguments, passes), strict=True))[1:]):
        distance = next((index for index, id in enumerate(column) if id >= passes[0].start), None)
        if distance is None:
            continue
        slot = slots.get(column[distance])
        if slot is None or list(column[distance:]) != [part.results[slot] for part in passes[:-distance]]:
            return None
        lags[place] = (slot, distance)
    return lags


def _cut(start: int, count: int, total: int) -> str:
    return "" if count == total else f"[{start or ''}:{'' if start + count == total else start + count}]"


def _sequence(values: list[Value], texts: list[str]) -> Code:
    """A list that an earlier loop collected, forwards or backwards, if that is what the values are."""
    for order, template in ((values, "{}"), (values[::-1], "reversed({})")):
        if order[0].item:
            name, start, total = order[0].item
            if [value.item for value in order] == [(name, start + index, total) for index in range(len(order))]:
                return template.format(name + _cut(start, len(order), total))
    return bracketed(texts)
