"""Puts bundles where several tensors travel together, so that every op and module takes one thing and gives one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from archspec.importers.trace import ModuleCall, Result, Trace, TracedOp, readers
from archspec.ops.base import Op
from archspec.ops.formula import Formula
from archspec.ops.joins import Concat

_MOST_MEMBERS = 6
NO_SHAPE = (0,)  # A bundle's: nothing can be said in terms of its channels.


class Bundle(Op):
    """Stands for the construct while a spec is recovered."""

    key = "bundle"
    kind = "join"

    names: tuple[str, ...] = ()


class Pick(Op):
    """Stands for the construct while a spec is recovered."""

    key = "pick"
    kind = "shape"

    member: int


def bundled(trace: Trace) -> Trace:
    """A copy with bundles and picks among its steps."""
    copies: dict[TracedOp, TracedOp] = {}
    for step in trace.steps:
        copies[step] = replace(step, inputs=tuple(copies[source] for source in step.inputs))
    steps = list(copies.values())
    # Each result is read by a step for now, so that it is rewired like any other reader.
    ends = [TracedOp(None, (copies[result.step],), NO_SHAPE, result.step.calls[:1]) for result in trace.results]
    _chain_concats(steps)
    bundler = _Bundler([*steps, *ends])
    for call in bundler.chosen():
        bundler.bundle(call, [copies.get(step) for step in trace.ports.get(call, ())])
    for step in bundler.steps:
        if step.op is not None and step.op.reads_bundle and step.inputs[1:]:
            names = step.op.operands if isinstance(step.op, Formula) else ("query", "key", "value")
            step.inputs = (TracedOp(Bundle(names=names), step.inputs, NO_SHAPE, step.calls),)
    results = [replace(result, step=end.inputs[0]) for result, end in zip(trace.results, ends, strict=True)]
    inputs = {name: copies[step] for name, step in trace.inputs.items()}
    return Trace(inputs, _in_order(steps, bundler.closing, results), results)


def sharers(steps: Iterable[TracedOp]) -> dict[TracedOp, list[TracedOp]]:
    """The steps that run with the same weights, each mapped to all of them."""
    users: dict[tuple[object, ...], list[TracedOp]] = defaultdict(list)
    for step in steps:
        if step.tensors:
            users[step.op, *(tensor.identity for tensor in step.tensors.values())].append(step)
    return {step: same for same in users.values() if len(same) > 1 for step in same}


def _chain_concats(steps: list[TracedOp]) -> None:
    """Lets each concatenation of a growing list extend the one before, outside the module that it feeds."""
    earlier: dict[tuple[TracedOp, ...], TracedOp] = {}
    for step in steps:
        if isinstance(step.op, Concat):
            earlier[step.inputs] = step
            if step.inputs[:-1] in earlier:
                step.inputs = (earlier[step.inputs[:-1]], step.inputs[-1])
            while len(step.calls) > 1 and not any(step.calls[-1] in source.calls for source in step.inputs):
                step.calls = step.calls[:-1]


class _Bundler:
    def __init__(self, steps: list[TracedOp]) -> None:
        self.steps = steps
        self.read_by: dict[TracedOp, list[TracedOp]] = readers(steps, [])  # type: ignore[assignment]
        self.members: dict[ModuleCall, list[TracedOp]] = defaultdict(list)
        # The bundles that follow a module's last step, and the one that the last module was given.
        self.closing: dict[TracedOp, list[TracedOp]] = defaultdict(list)
        self.latest: TracedOp | None = None
        for step in steps:
            for call in step.calls[1:]:
                self.members[call].append(step)

    def _ends(self, call: ModuleCall) -> tuple[list[TracedOp], list[TracedOp]]:
        inside = self.members[call]
        taken = dict.fromkeys(source for step in inside for source in step.inputs if call not in source.calls)
        return list(taken), [step for step in inside if any(call not in each.calls for each in self.read_by[step])]

    def chosen(self) -> list[ModuleCall]:
        """The modules of several tensors whose class recurs or that make one of two, and those that only hold such."""
        shared = sharers(self.steps)
        able = [
            call
            for call, inside in self.members.items()
            if 1 < max(map(len, self._ends(call))) <= _MOST_MEMBERS
            and sum(bool(step.tensors) for step in inside) > 1
            and all(call in other.calls for step in inside for other in shared.get(step, ()))
        ]
        counts = Counter(call.kind for call in self.members)
        cells = {call for call in able if len(self._ends(call)[1]) == 1 and len(self._ends(call)[0]) == 2}
        blocks = {call for call in able if (counts[call.kind] > 1 or call in cells) and not call.container}

        def holds_blocks(call: ModuleCall) -> bool:
            inner = {step.calls[step.calls.index(call) + 1 :][:1] for step in self.members[call]}
            return min(len(inner), *map(len, self._ends(call))) > 1 and all(
                each and each[0] in blocks for each in inner
            )

        return [call for call in able if call in blocks or holds_blocks(call)]

    def bundle(self, call: ModuleCall, ports: list[TracedOp | None]) -> None:
        """`ports` are the module's arguments and results, whose order the members keep."""

        def place(step: TracedOp) -> int:
            return ports.index(_picked(step)) if _picked(step) in ports else len(ports)

        (taken, given), last = self._ends(call), self.members[call][-1]
        path = last.calls[: last.calls.index(call) + 1]
        if taken[1:]:
            members = [self._handed_on(each, taken, path) for each in sorted(taken, key=place)]
            self.latest = self._add(Bundle(), members, path[:-1])
            self._pick(self.latest, path, inside=True)
        if given[1:]:
            self.closing[given[-1]].insert(0, bundle := self._add(Bundle(), sorted(given, key=place), path))
            self._pick(bundle, path, inside=False)

    def _handed_on(self, member: TracedOp, taken: list[TracedOp], path: tuple[ModuleCall, ...]) -> TracedOp:
        """In a row of cells that each read the two before, the older is picked from what the last cell was given."""
        earlier = list(map(_picked, self.latest.inputs)) if self.latest and self.latest.calls == path[:-1] else []
        if self.latest is None or member not in earlier or len(set(taken) - set(earlier)) != 1:
            return member
        pick = self._add(Pick(member=earlier.index(member)), [self.latest], path[:-1])
        for reader in [each for each in self.read_by[member] if path[-1] in each.calls]:
            self._rewire(reader, member, pick)
        return pick

    def _rewire(self, reader: TracedOp, old: TracedOp, new: TracedOp) -> None:
        reader.inputs = tuple(new if each is old else each for each in reader.inputs)
        self.read_by[old].remove(reader)
        self.read_by[new].append(reader)

    def _add(self, op: Op, inputs: Sequence[TracedOp], calls: tuple[ModuleCall, ...]) -> TracedOp:
        step = TracedOp(
            op, tuple(inputs), inputs[0].inputs[op.member].shape if isinstance(op, Pick) else NO_SHAPE, calls
        )
        self.read_by[step] = []
        for source in inputs:
            self.read_by[source].append(step)
        for call in calls[1:]:
            self.members[call].append(step)
        return step

    def _pick(self, bundle: TracedOp, path: tuple[ModuleCall, ...], inside: bool) -> None:
        """Each layer or module that read a member gets a pick of its own, which can then stand in its branch."""
        calls = path if inside else path[:-1]
        for member, source in enumerate(bundle.inputs):
            picks: dict[object, TracedOp] = {}
            others = [each for each in self.read_by[source] if (path[-1] in each.calls) == inside]
            lends_size = any(source in each.inputs[len(each.value_inputs) :] for each in others)  # Then it has a name.
            for reader in others:
                own = calls[-1] in reader.calls and not lends_size
                key = (reader.calls[len(calls) :][:1] or reader) if own else None
                if key not in picks:
                    picks[key] = self._add(Pick(member=member), [bundle], calls)
                self._rewire(reader, source, picks[key])


def _picked(step: TracedOp) -> TracedOp:
    while isinstance(step.op, Pick):
        step = step.inputs[0].inputs[step.op.member]
    return step


def _as_given(step: TracedOp) -> TracedOp:
    """For a bundle of all the members of another in their order, that other."""
    if step.op == Bundle() and [each.op for each in step.inputs] == [Pick(member=at) for at in range(len(step.inputs))]:
        whole, *others = {_as_given(each.inputs[0]) for each in step.inputs}
        if not others and len(whole.inputs) == len(step.inputs):
            return whole
    return step


def _in_order(steps: list[TracedOp], closing: dict[TracedOp, list[TracedOp]], results: list[Result]) -> list[TracedOp]:
    """The steps, each after the bundles and picks that it reads."""
    placed: dict[TracedOp, None] = {}

    def place(step: TracedOp) -> None:
        if step not in placed:
            step.inputs = tuple(map(_as_given, step.inputs))
            for source in (*step.inputs[len(step.value_inputs) :], *step.inputs):
                place(source)
            placed[step] = None

    for step in steps:
        for each in (step, *closing.get(step, ())):
            place(_as_given(each))
    for result in results:
        place(result.step)
    return list(placed)
