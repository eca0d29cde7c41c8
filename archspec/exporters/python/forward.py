"""Writes the `forward` of one use of a class: a statement for each submodule that it calls, and for each join."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from archspec.exporters.python.loops import ForLoop, find_for_loops
from archspec.exporters.python.names import Names, is_attribute
from archspec.exporters.python.printer import Brackets, Code, Line, Prefixed, bracketed, call, conditional, literal
from archspec.exporters.python.units import NO_PREVIOUS, Unit, has_passes, last_readers
from archspec.exporters.python.variables import Draft, Local, assignment, choose_variables
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.graph.sizes import may_broadcast
from archspec.ops.joins import Add, Concat
from archspec.ops.reshaping import Slice

_LONGEST_SUM = 60
_LONGEST_REFERENCE = 60
_LONGEST_RETURN = 105
_FORKING = ("add", "multiply", "concat", "bundle", "split", "dense_block")


class Statement(NamedTuple):
    path: str  # The layer's, from the class. With the lines, it tells this statement from all others.
    lines: tuple[Line, ...]


@dataclass(frozen=True, slots=True)
class Forward:
    parameters: tuple[str, ...]  # With their annotations.
    annotation: str
    saved_input: str | None  # The variable that keeps `x`, if it is needed after `x` has changed.
    statements: tuple[Statement, ...]
    ending: tuple[Line, ...]
    input_checks: tuple[Line, ...] = ()  # They come first, since a check may turn ids into floats.


class ForwardWriter:
    """Holds what the classes of one graph have in common."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.last_readers = last_readers(graph)
        self.checks_sums = bool(may_broadcast(graph))  # All or none, so that the uses of a block stay alike.
        self.input_hints: dict[object, list[str]] = {}  # The first use of a class names its arguments for all.

    def write(self, unit: Unit, family: object) -> Forward:
        return _ForwardBody(self, unit).forward(family)


class _ForwardBody:
    def __init__(self, writer: ForwardWriter, owner: Unit) -> None:
        """`owner` is the unit that becomes the class."""
        self.writer = writer
        self.graph = writer.graph
        self.owner = owner
        self.is_root = owner.scope.role == "root"
        self.inputs = [node.id for node in self.graph.inputs] if self.is_root else owner.inputs
        self.results = [output.node for output in self.graph.outputs] if self.is_root else owner.results
        # A class with one result runs whole or not at all, so the test of the mode is its caller's.
        self.training_only = self.graph.training_only if self.is_root or len(owner.results) > 1 else frozenset()
        self.names = Names()
        self.tensors: dict[int, Local] = {}
        self.references: dict[Scope, str] = {owner.scope: "self"}
        self.drafts: list[Draft] = []

    def forward(self, family: object) -> Forward:
        parent = self.owner.scope.parent
        is_slice = parent is not None and parent.label == "split"
        names, parameters = self._parameters(family, is_slice)
        self.tensors = {id: Local(name, name=name) for id, name in zip(self.inputs, names, strict=True)}
        saved_input = self.names.variable("part" if is_slice else "identity")
        input = self.tensors[self.inputs[0]]

        self._inline(self.owner, "x")
        results = [self.tensors[id] for id in self.results]
        ending = Draft("", [], results, lambda _, names: self._return(names))
        saves_input = choose_variables([*self.drafts, ending], self.names, input, saved_input)

        statements = [Statement(draft.path, draft.lines()) for draft in self.drafts]
        return Forward(
            parameters,
            self._annotation(),
            saved_input if saves_input else None,
            tuple(statement for statement in statements if statement.lines),
            ending.lines(),
            self._input_checks(names),
        )

    def _parameters(self, family: object, is_slice: bool) -> tuple[list[str], tuple[str, ...]]:
        """Gives the names of the arguments, and their declarations."""
        first, *others = self.inputs
        hints = ["previous"] if is_slice and len(others) == 1 else [self._hint(id) for id in others]
        hints = self.writer.input_hints.setdefault((family, len(self.inputs)), hints)
        first_name = self.names.variable(self._hint(first)) if self.is_root and others else "x"
        other_names = [self.names.variable(hint) for hint in hints]
        annotation = "Tensor | None" if hints == ["previous"] else "Tensor"
        return [first_name, *other_names], (f"{first_name}: Tensor", *(f"{name}: {annotation}" for name in other_names))

    def _input_checks(self, names: list[str]) -> tuple[Line, ...]:
        if not self.is_root:
            return ()
        named = zip(self.graph.inputs, names, strict=True)
        return tuple(Line(f"{name} = ", call(f"self._check_{node.path}", name)) for node, name in named)

    def _annotation(self) -> str:
        if len(self.results) == 1:
            return "Tensor"
        if self.is_root:
            live = [output for output in self.graph.outputs if not output.training_only]
            return "dict[str, Tensor]" if len(live) > 1 else "Tensor | dict[str, Tensor]"
        return "tuple[Tensor | None, ...]" if self.training_only.intersection(self.results) else "tuple[Tensor, ...]"

    def _return(self, names: list[str]) -> list[Line]:
        if len(names) == 1:
            return [Line("return ", names[0])]
        if not self.is_root:
            text = ", ".join(names)
            return [Line("return ", text if len(text) <= _LONGEST_RETURN else Brackets("(", tuple(names), ")"))]
        named = zip(self.graph.outputs, names, strict=True)
        entries = {output: Prefixed(f"{literal(output.name)}: ", name) for output, name in named}
        live = tuple(entry for output, entry in entries.items() if not output.training_only)
        in_eval_mode = Line("return ", Brackets("{", live, "}") if len(live) > 1 else names[0])
        if len(live) == len(entries):
            return [in_eval_mode]
        in_training = Line("return ", Brackets("{", tuple(entries.values()), "}"), depth=1)
        return [Line("if self.training:"), in_training, in_eval_mode]

    def _inline(self, unit: Unit, chain: str) -> None:
        """Adds the statements for all that is inside a unit. `chain` is the variable that its layers pass along."""
        is_list = unit is not self.owner and has_passes(unit.scope)
        for child in unit.children:
            self.references[child.scope] = self._member(unit.scope, child.scope, is_list)
        loops = find_for_loops(unit, self.training_only) if is_list and unit.kind == "loop" else {}
        pending_nodes = unit.own_nodes[::-1]
        done = unit.start
        for child in unit.children:
            if child.form == "absent" or child.start < done:
                continue
            while pending_nodes and pending_nodes[-1].id < child.start:
                self._operation(pending_nodes.pop(), None)
            if child in loops:
                self._for_loop(unit, loops[child], chain)
                done = loops[child].passes[-1].scope.stop
            else:
                self._run(child, self._chain_of(child, unit, chain))
        for node in reversed(pending_nodes):
            self._operation(node, chain if node.id == unit.scope.output else None)

    def _chain_of(self, child: Unit, parent: Unit, chain: str) -> str:
        """A branch or a head gets a variable of its own, and a layer in a list goes on with the list's."""
        forks = len(parent.children) > 1 and parent.kind in _FORKING
        return self.names.variable(_qualified_name(child.scope)) if forks or child.kind == "head" else chain

    def _run(self, unit: Unit, chain: str) -> None:
        if unit.form == "inline":
            self._inline(unit, chain)
            return
        module = self._reference(unit.original or unit)
        passed_on = unit.results[0] if unit.kind == "head" else unit.scope.output
        chains = {id: chain if id == passed_on else None for id in unit.results}
        self._assign(unit.scope, chains, list(unit.arguments), lambda names: call(module, *names))

    def _operation(self, node: Node, chain: str | None) -> None:
        """Adds a join, or the slice for a copy in a split."""
        is_checked = self.writer.checks_sums and node.op.needs_equal_shapes
        self._assign(node.scope, {node.id: chain}, list(node.inputs), lambda names: _operation(node, names, is_checked))

    def _assign(
        self, scope: Scope, results: dict[int, str | None], sources: list[int], code: Callable[[list[str]], Code]
    ) -> None:
        """`results` has the chain, if any, of each node that the statement gives."""
        tests_mode = len(results) == 1 and results.keys() <= self.training_only

        def write(targets: list[str], names: list[str]) -> list[Line]:
            value = conditional(code(names), "self.training", "None") if tests_mode else code(names)
            return assignment(targets, value)

        arguments = [self.tensors[id] for id in sources]
        targets = {id: Local(self._hint(id), chain) for id, chain in results.items()}
        self.tensors |= targets
        self.drafts.append(Draft(self._path(scope), list(targets.values()), arguments, write))

    def _for_loop(self, unit: Unit, loop: ForLoop, chain: str) -> None:
        first, last = loop.passes[0], loop.passes[-1]
        layers = self._reference(first.original or unit)
        carried = Local(self._hint(last.results[0]), chain)
        path = self._path(first.scope)
        self.drafts += loop.drafts(
            path, layers, carried, self.tensors, self.names, self._hint, self.writer.last_readers
        )

    def _member(self, parent: Scope, child: Scope, is_list: bool) -> str:
        """Gives the expression for a submodule: `self.stage[0]`, `self.stage.conv`, or else a lookup by path."""
        outer = self.references[parent]
        is_short = outer == "self" or len(outer) + len(child.name) <= _LONGEST_REFERENCE
        if is_short and is_list:
            return f"{outer}[{child.name}]"
        if is_short and is_attribute(child.name):
            return f"{outer}.{child.name}"
        return f'self.get_submodule("{self._path(child)}")'

    def _reference(self, unit: Unit) -> str:
        """A reused layer may lie inside another module, and then has no expression yet."""
        if unit.scope in self.references:
            return self.references[unit.scope]
        path = self._path(unit.scope)
        return f"self.{path}" if all(map(is_attribute, path.split("."))) else f'self.get_submodule("{path}")'

    def _path(self, scope: Scope) -> str:
        names = []
        while scope is not self.owner.scope and scope.parent is not None:
            names.append(scope.name)
            scope = scope.parent
        return ".".join(reversed(names))

    def _hint(self, id: int) -> str:
        """Gives the name of the outermost layer whose result is a node, short of this class and of any loop."""
        if id == NO_PREVIOUS:
            return "previous"
        node = self.graph.nodes[id]
        if not node.inputs:
            return node.path
        scope = node.scope
        for outer in list(scope.lineage())[1:]:
            gives_node = outer.output == id or (outer.kind == "head" and outer.stop == id + 1)
            is_own_pass = outer.index is not None and outer.input < self.owner.start <= id
            if outer is self.owner.scope or not gives_node or is_own_pass:
                break
            scope = outer
        return _qualified_name(scope)


def _qualified_name(scope: Scope) -> str:
    """Gives `stage_2` for a pass that is only called `2`."""
    return f"{scope.parent.name}_{scope.name}" if scope.index is not None and scope.parent else scope.name


def _operation(node: Node, names: list[str], is_checked: bool) -> Code:
    op = node.op
    if is_checked:
        return call("add", bracketed(names))
    if isinstance(op, Slice):
        stop = "" if op.stop is None else op.stop
        return f"{names[0]}[:, {op.start or ''}:{stop}]"
    if isinstance(op, Concat):
        return call("torch.cat", bracketed(names), "1")
    operator, function = (" + ", "sum") if isinstance(op, Add) else (" * ", "math.prod")
    text = operator.join(names)
    return text if len(text) <= _LONGEST_SUM else call(function, bracketed(names))
