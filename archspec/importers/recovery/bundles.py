"""Puts bundles where several tensors travel together, so that every op and module takes one thing and gives one.

y = cell(a, b)   ->   both = bundle(a, b); y = cell(both)    and inside the cell, `a` becomes pick(both, 0)
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from archspec.importers.blocks import RelativeAttention
from archspec.importers.recovery.tree import BUNDLE_SHAPE
from archspec.importers.trace import ModuleCall, Trace, TracedOp, TracedOutput
from archspec.ops.attention import Attention
from archspec.ops.base import Op
from archspec.ops.formula import Formula
from archspec.ops.joins import Concat

_MOST_MEMBERS = 6

CallStack = tuple[ModuleCall, ...]


class Bundle(Op):
    """Stands for the construct while a spec is recovered."""

    key = "bundle"
    kind = "join"

    names: tuple[str, ...] = ()


class PendingPick(Op):
    """Stands for the construct while a spec is recovered."""

    key = "pick"
    kind = "shape"

    member: int


def with_bundles(trace: Trace, for_modules: bool) -> Trace:
    """Gives a copy with a bundle before each op that reads one, and if asked round each module of several tensors."""
    bundler = _Bundler(trace)
    if for_modules:
        for call in bundler.modules_to_bundle():
            bundler.bundle_module(call)
    for step in bundler.steps:
        if step.op is not None and step.op.reads_bundle and len(step.inputs) > 1:
            bundle = Bundle(names=_member_names(step.op))
            step.inputs = (TracedOp(bundle, step.inputs, BUNDLE_SHAPE, step.calls),)
    results = [replace(result, step=end.inputs[0]) for result, end in zip(trace.results, bundler.ends, strict=True)]
    inputs = {name: bundler.copies[step] for name, step in trace.inputs.items()}
    return Trace(inputs, _in_order(bundler.steps, bundler.closing, results), results)


def has_modules_to_bundle(trace: Trace) -> bool:
    return bool(_Bundler(trace).modules_to_bundle())


def weight_sharers(steps: Iterable[TracedOp]) -> dict[TracedOp, list[TracedOp]]:
    """Maps each step that runs with the same weights as another to all the steps that do."""
    users: dict[tuple[object, ...], list[TracedOp]] = defaultdict(list)
    for step in steps:
        # Each step has its own copy of a fixed table.
        if weights := [tensor.identity for tensor in step.tensors.values() if tensor.trainable]:
            users[step.op, *weights].append(step)
    return {step: sharers for sharers in users.values() if len(sharers) > 1 for step in sharers}


def _member_names(op: Op) -> tuple[str, ...]:
    if isinstance(op, Formula):
        return op.operands
    if isinstance(op, Attention | RelativeAttention):
        return "query", "key", "value"
    return "x", "grid"


def _chain_concats(steps: list[TracedOp]) -> None:
    """Rewrites `cat(a, b), cat(a, b, c)` as `ab = cat(a, b), cat(ab, c)`, outside the modules that they feed."""
    earlier: dict[tuple[TracedOp, ...], TracedOp] = {}
    for step in steps:
        if not isinstance(step.op, Concat):
            continue
        earlier[step.inputs] = step
        if shorter := earlier.get(step.inputs[:-1]):
            step.inputs = (shorter, step.inputs[-1])
        while len(step.calls) > 1 and not any(step.calls[-1] in source.calls for source in step.inputs):
            step.calls = step.calls[:-1]


class _Bundler:
    """Holds a copy of a trace's steps, which it rewires."""

    def __init__(self, trace: Trace) -> None:
        self.ports = trace.ports
        self.copies: dict[TracedOp, TracedOp] = {}
        for step in trace.steps:
            self.copies[step] = replace(step, inputs=tuple(self.copies[source] for source in step.inputs))
        self.steps = list(self.copies.values())
        _chain_concats(self.steps)
        # Each result is read by a step for now, so that it is rewired like any other reader.
        self.ends = [TracedOp(None, (self.copies[each.step],), (), each.step.calls[:1]) for each in trace.results]
        self.read_by: dict[TracedOp, list[TracedOp]] = {}
        self.steps_in: dict[ModuleCall, list[TracedOp]] = defaultdict(list)
        for step in (*self.steps, *self.ends):
            self._register(step)
        self.closing: dict[TracedOp, list[TracedOp]] = defaultdict(list)  # The bundles after a module's last step.
        self.latest_input: TracedOp | None = None  # The bundle that the last module was given.

    def _register(self, step: TracedOp) -> None:
        self.read_by[step] = []
        for source in step.inputs:
            self.read_by[source].append(step)
        for call in step.calls[1:]:
            self.steps_in[call].append(step)

    def _taken(self, call: ModuleCall) -> list[TracedOp]:
        sources = [source for step in self.steps_in[call] for source in step.inputs]
        return [source for source in dict.fromkeys(sources) if call not in source.calls]

    def _given(self, call: ModuleCall) -> list[TracedOp]:
        return [step for step in self.steps_in[call] if any(call not in each.calls for each in self.read_by[step])]

    def modules_to_bundle(self) -> list[ModuleCall]:
        """Finds the modules of several tensors that may become blocks, and the containers of those."""
        sharers = weight_sharers(self.steps)
        candidates = [call for call in self.steps_in if self._can_be_bundled(call, sharers)]
        uses = Counter((call.kind, call.variant) for call in self.steps_in)
        blocks = set()
        for call in candidates:
            is_cell = len(self._taken(call)) == 2 and len(self._given(call)) == 1
            if not call.container and (is_cell or uses[call.kind, call.variant] > 1):
                blocks.add(call)
        return [call for call in candidates if call in blocks or self._holds_only(call, blocks)]

    def _can_be_bundled(self, call: ModuleCall, sharers: dict[TracedOp, list[TracedOp]]) -> bool:
        members = max(len(self._taken(call)), len(self._given(call)))
        weighted = [step for step in self.steps_in[call] if step.tensors]
        shares_outside = any(call not in other.calls for step in weighted for other in sharers.get(step, ()))
        return 1 < members <= _MOST_MEMBERS and len(weighted) > 1 and not shares_outside

    def _holds_only(self, call: ModuleCall, blocks: set[ModuleCall]) -> bool:
        """Tells whether a module only passes several tensors through several `blocks`."""
        children = set()
        for step in self.steps_in[call]:
            inner_calls = step.calls[step.calls.index(call) + 1 :]
            if not inner_calls or inner_calls[0] not in blocks:
                return False
            children.add(inner_calls[0])
        return min(len(children), len(self._taken(call)), len(self._given(call))) > 1

    def bundle_module(self, call: ModuleCall) -> None:
        ports = [self.copies.get(step) for step in self.ports.get(call, ())]

        def argument_order(step: TracedOp) -> int:
            source = _behind_picks(step)
            return ports.index(source) if source in ports else len(ports)

        taken, given = self._taken(call), self._given(call)
        calls = self.steps_in[call][-1].calls
        stack = calls[: calls.index(call) + 1]
        if len(taken) > 1:
            members = [self._handed_on(step, taken, stack) for step in sorted(taken, key=argument_order)]
            self.latest_input = self._add(Bundle(), members, stack[:-1])
            self._add_picks(self.latest_input, stack, inside=True)
        if len(given) > 1:
            bundle = self._add(Bundle(), sorted(given, key=argument_order), stack)
            self.closing[given[-1]].insert(0, bundle)
            self._add_picks(bundle, stack, inside=False)

    def _handed_on(self, member: TracedOp, taken: list[TracedOp], stack: CallStack) -> TracedOp:
        """In a row of cells that each read the two before, picks the older from what the last cell was given."""
        previous = self.latest_input
        if previous is None or previous.calls != stack[:-1]:
            return member
        earlier = [_behind_picks(step) for step in previous.inputs]
        if member not in earlier or len(set(taken) - set(earlier)) != 1:
            return member
        pick = self._add(PendingPick(member=earlier.index(member)), [previous], stack[:-1])
        for reader in list(self.read_by[member]):
            if stack[-1] in reader.calls:
                self._rewire(reader, member, pick)
        return pick

    def _add_picks(self, bundle: TracedOp, stack: CallStack, inside: bool) -> None:
        """Lets the readers of each member, inside or outside the module, read a pick from the bundle instead.

        Each layer or module gets a pick of its own, which can then stand in its branch.
        """
        home = stack if inside else stack[:-1]
        for number, member in enumerate(bundle.inputs):
            read_by = [reader for reader in self.read_by[member] if (stack[-1] in reader.calls) == inside]
            # A `like` needs a name to refer to, and then one pick serves all.
            lends_size = any(member in _size_inputs(reader) for reader in read_by)
            picks: dict[object, TracedOp] = {}
            for reader in read_by:
                owner: object = None
                if home[-1] in reader.calls and not lends_size:
                    inner_calls = reader.calls[len(home) :]
                    owner = inner_calls[0] if inner_calls else reader
                if owner not in picks:
                    picks[owner] = self._add(PendingPick(member=number), [bundle], home)
                self._rewire(reader, member, picks[owner])

    def _add(self, op: Bundle | PendingPick, inputs: Sequence[TracedOp], calls: CallStack) -> TracedOp:
        shape = inputs[0].inputs[op.member].shape if isinstance(op, PendingPick) else BUNDLE_SHAPE
        step = TracedOp(op, tuple(inputs), shape, calls)
        self._register(step)
        return step

    def _rewire(self, reader: TracedOp, old: TracedOp, new: TracedOp) -> None:
        reader.inputs = tuple(new if source is old else source for source in reader.inputs)
        self.read_by[old].remove(reader)
        self.read_by[new].append(reader)


def _size_inputs(step: TracedOp) -> tuple[TracedOp, ...]:
    return step.inputs[len(step.value_inputs) :]


def _behind_picks(step: TracedOp) -> TracedOp:
    """Gives `b` for `pick(bundle(a, b), 1)`."""
    while isinstance(step.op, PendingPick):
        step = step.inputs[0].inputs[step.op.member]
    return step


def _without_repacking(step: TracedOp) -> TracedOp:
    """Gives `both` for `bundle(pick(both, 0), pick(both, 1))`, and any other step as it is."""
    picks_in_order = [PendingPick(member=number) for number in range(len(step.inputs))]
    if step.op != Bundle() or [source.op for source in step.inputs] != picks_in_order:
        return step
    whole, *others = {_without_repacking(pick.inputs[0]) for pick in step.inputs}
    return whole if not others and len(whole.inputs) == len(step.inputs) else step


def _in_order(
    steps: list[TracedOp], closing: dict[TracedOp, list[TracedOp]], results: list[TracedOutput]
) -> list[TracedOp]:
    """Gives the steps with each bundle and pick just before its first reader, or after the module that it closes."""
    placed: dict[TracedOp, None] = {}

    def place(step: TracedOp) -> None:
        if step not in placed:
            step.inputs = tuple(map(_without_repacking, step.inputs))
            for source in (*_size_inputs(step), *step.inputs):
                place(source)
            placed[step] = None

    for step in steps:
        place(step)
        for bundle in closing.get(step, ()):
            place(_without_repacking(bundle))
    for result in results:
        place(result.step)
    return list(placed)
