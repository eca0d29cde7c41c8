"""The `forward` of one use of a class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from archspec.exporters.python.layout import Brackets, Code, Line, Prefixed, bracketed, call, conditional, literal
from archspec.exporters.python.loops import Run, find_runs
from archspec.exporters.python.names import Names, is_attribute
from archspec.exporters.python.parts import NO_PREVIOUS, Part, last_readers
from archspec.exporters.python.steps import Step, Value, assignment, choose_variables
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.graph.sizes import may_broadcast
from archspec.ops.joins import Add, Concat
from archspec.ops.reshaping import Slice

_LONGEST_SUM = 60
_LONGEST_REFERENCE = 60


class Statement(NamedTuple):
    path: str  # The layer's, from the class; with the lines it tells this statement from all others.
    lines: tuple[Line, ...]


@dataclass(frozen=True, slots=True)
class Forward:
    parameters: tuple[str, ...]  # With their annotations.
    annotation: str
    saved_input: str | None  # The variable that keeps `x`, if it is needed after `x` has changed.
    statements: tuple[Statement, ...]
    ending: tuple[Line, ...]


class ForwardWriter:
    """Holds what the classes of one graph have in common."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, last_readers(graph)
        self.checks_sums = bool(may_broadcast(graph))  # All or none, so that the uses of a block stay alike.
        self.input_names: dict[object, list[str]] = {}

    def write(self, unit: Part, family: object) -> Forward:
        return _Body(self, unit).forward(family)


class _Body:
    def __init__(self, writer: ForwardWriter, unit: Part) -> None:
        self.writer, self.graph, self.unit = writer, writer.graph, unit
        self.is_root = unit.scope.parent is None
        # A class with one result runs whole or not at all, so the test of the mode is its caller's.
        self.optional = self.graph.training_only if self.is_root or len(unit.results) > 1 else frozenset()
        self.names = Names()
        self.values: dict[int, Value] = {}
        self.references: dict[Scope, str] = {unit.scope: "self"}
        self.steps: list[Step] = []

    def forward(self, family: object) -> Forward:
        inputs = [node.id for node in self.graph.inputs] if self.is_root else self.unit.inputs
        parent = self.unit.scope.parent
        is_slice = parent is not None and parent.label == "split"
        hints = ["previous" if is_slice and len(inputs) == 2 else self.hint(id) for id in inputs[1:]]
        hints = self.writer.input_names.setdefault((family, len(inputs)), hints)
        first = self.names.variable(self.hint(inputs[0])) if self.is_root and hints else "x"
        names = [first, *map(self.names.variable, hints)]
        self.values = {id: Value(name, name=name) for id, name in zip(inputs, names, strict=True)}
        saved_input = self.names.variable("part" if is_slice else "identity")
        input = self.values[inputs[0]]

        checks = []
        for node, name in zip(self.graph.inputs if self.is_root else (), names, strict=False):
            checks.append(Statement(node.path, (Line(f"{name} = ", call(f"self._check_{node.path}", name)),)))
        self.inline(self.unit, "x")
        results = [output.node for output in self.graph.outputs] if self.is_root else self.unit.results
        self.steps.append(Step("", [], [self.values[id] for id in results], lambda _, names: self.ending(names)))
        saves = choose_variables(self.steps, self.names, input, saved_input)

        *statements, ending = (Statement(step.path, step.lines()) for step in self.steps)
        optional = " | None" if hints == ["previous"] else ""
        return Forward(
            (f"{first}: Tensor", *(f"{name}: Tensor{optional}" for name in names[1:])),
            self.annotation(results),
            saved_input if saves else None,
            (*checks, *(statement for statement in statements if statement.lines)),
            ending.lines,
        )

    def annotation(self, results: list[int]) -> str:
        if len(results) == 1:
            return "Tensor"
        if self.is_root:
            live = sum(not output.training_only for output in self.graph.outputs)
            return "dict[str, Tensor]" if live > 1 else "Tensor | dict[str, Tensor]"
        return "tuple[Tensor | None, ...]" if self.optional.intersection(results) else "tuple[Tensor, ...]"

    def ending(self, names: list[str]) -> list[Line]:
        if len(names) == 1:
            return [Line("return ", names[0])]
        if not self.is_root:
            text = ", ".join(names)
            return [Line("return ", text if len(text) <= 105 else Brackets("(", tuple(names), ")"))]
        named = list(zip(self.graph.outputs, names, strict=True))
        entries = {output: Prefixed(f"{literal(output.name)}: ", name) for output, name in named}
        live = tuple(entry for output, entry in entries.items() if not output.training_only)
        last = Line("return ", Brackets("{", live, "}") if len(live) > 1 else names[0])
        if len(live) == len(entries):
            return [last]
        return [Line("if self.training:"), Line("return ", Brackets("{", tuple(entries.values()), "}"), depth=1), last]

    def inline(self, part: Part, chain: str) -> None:
        """Add the steps of all that is inside a part."""
        is_list = part.has_passes and part is not self.unit
        for child in part.children:
            self.references[child.scope] = self.member(part.scope, child.scope, is_list)
        runs = find_runs(part, self.optional) if is_list and part.kind == "loop" else {}
        forks = len(part.children) > 1 and part.kind in ("add", "multiply", "concat", "bundle", "split", "dense_block")
        own, done = part.own[::-1], part.start
        for child in part.children:
            if child.form == "absent" or child.start < done:
                continue
            while own and own[-1].id < child.start:
                self.operation(own.pop(), None)
            if child in runs:
                self.loop(part, runs[child], chain)
                done = runs[child].passes[-1].scope.stop
                continue
            name = f"{part.name}_{child.name}" if child.name.isdigit() else child.name
            self.run(child, self.names.variable(name) if forks or child.kind == "head" else chain)
        for node in reversed(own):
            self.operation(node, chain if node.id == part.scope.output else None)

    def run(self, part: Part, chain: str) -> None:
        if part.form == "inline":
            self.inline(part, chain)
            return
        function = self.reference(part.original or part)
        sources = [self.values[id] for id in (part.inputs if part.children else part.own[0].inputs)]
        passed_on = part.results[0] if part.kind == "head" else part.scope.output
        self.define(part.scope, part.results, sources, chain, passed_on, lambda names: call(function, *names))

    def operation(self, node: Node, chain: str | None) -> None:
        """A join, or the slice for a copy in a split."""
        sources = [self.values[id] for id in node.inputs]
        is_checked = self.writer.checks_sums and node.op.needs_equal_shapes
        self.define(node.scope, [node.id], sources, chain, node.id, lambda names: _operation(node, names, is_checked))

    def define(
        self,
        scope: Scope,
        results: list[int],
        sources: list[Value],
        chain: str | None,
        passed_on: int,
        code: Callable[[list[str]], Code],
    ) -> None:
        is_optional = len(results) == 1 and results[0] in self.optional

        def write(targets: list[str], names: list[str]) -> list[Line]:
            return assignment(
                targets, conditional(code(names), "self.training", "None") if is_optional else code(names)
            )

        self.values |= {id: Value(self.hint(id), chain if id == passed_on else None) for id in results}
        self.steps.append(Step(self.path(scope), [self.values[id] for id in results], sources, write))

    def loop(self, part: Part, run: Run, chain: str) -> None:
        first = run.passes[0]
        layers = self.reference(first.original or part)
        carried = Value(self.hint(run.passes[-1].results[0]), chain)
        self.steps += run.steps(
            self.path(first.scope), layers, carried, self.values, self.names, self.hint, self.writer.readers
        )

    def member(self, parent: Scope, child: Scope, is_list: bool) -> str:
        outer = self.references[parent]
        if len(outer) + len(child.name) > _LONGEST_REFERENCE and outer != "self":
            return f'self.get_submodule("{self.path(child)}")'
        if is_list:
            return f"{outer}[{child.name}]"
        return f"{outer}.{child.name}" if is_attribute(child.name) else f'self.get_submodule("{self.path(child)}")'

    def reference(self, part: Part) -> str:
        """A reused layer may lie inside another module."""
        if part.scope in self.references:
            return self.references[part.scope]
        path = self.path(part.scope)
        return f"self.{path}" if all(map(is_attribute, path.split("."))) else f'self.get_submodule("{path}")'

    def path(self, scope: Scope) -> str:
        names = []
        while scope is not self.unit.scope and scope.parent is not None:
            names.append(scope.name)
            scope = scope.parent
        return ".".join(reversed(names))

    def hint(self, id: int) -> str:
        """The name of the outermost layer that gives a node, short of this class and of any loop."""
        if id == NO_PREVIOUS or id < len(self.graph.inputs):
            return "previous" if id == NO_PREVIOUS else self.graph.nodes[id].path
        scope = self.graph.nodes[id].scope
        while (outer := scope.parent) and outer.parent and outer is not self.unit.scope:
            if outer.output != id and not (outer.kind == "head" and outer.stop == id + 1):
                break
            if outer.name.isdigit() and outer.input < self.unit.start <= id:
                break
            scope = outer
        return f"{scope.parent.name}_{scope.name}" if scope.name.isdigit() and scope.parent else scope.name


def _operation(node: Node, names: list[str], is_checked: bool) -> Code:
    if is_checked:
        return call("add", bracketed(names))
    if isinstance(node.op, Slice):
        is_simple = node.op.start == 0
        return f"{names[0]}[:, {'' if is_simple else node.op.start}:{'' if node.op.stop is None else node.op.stop}]"
    if isinstance(node.op, Concat):
        return call("torch.cat", bracketed(names), "1")
    text = (" + " if isinstance(node.op, Add) else " * ").join(names)
    return (
        text
        if len(text) <= _LONGEST_SUM
        else call("sum" if isinstance(node.op, Add) else "math.prod", bracketed(names))
    )
