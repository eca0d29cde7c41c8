"""The terms for a network: one instance for each different use of a block or pass of a loop."""

import functools
from typing import Any

from archspec.backend.boundary import CheckInput
from archspec.backend.lowering import Construction, lower
from archspec.backend.sizes import check_options
from archspec.exporters.python.formulas import formula_forward, rearrange_forward
from archspec.exporters.python.forward import Forward, ForwardWriter
from archspec.exporters.python.parts import Part, read_parts
from archspec.exporters.python.terms import (
    CHANNELS,
    IDENTITY,
    Call,
    Callee,
    Instance,
    Named,
    Parameter,
    Passes,
    Term,
    call_for,
    imported_call,
)
from archspec.graph.graph import Graph, Node
from archspec.ops.base import Op, Shape
from archspec.ops.custom import Custom
from archspec.ops.formula import Formula, Weight
from archspec.ops.rearranging import Rearrange

_PASS_WORDS = {"split": "slice", "dense_block": "layer", "loop": "pass"}


def read_instances(graph: Graph) -> list[Instance]:
    """Each comes after those that it uses, so the network itself is last."""
    reader = _Reader(graph)
    root = read_parts(graph)
    parts, pending = [], [root]
    while pending:
        parts.append(pending.pop())
        if parts[-1].form != "again":
            pending += parts[-1].children
    for part in reversed(parts):
        reader.read(part)
    return list(reader.instances.values())


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.writer = graph, ForwardWriter(graph)
        self.terms: dict[Part, Term | None] = {}
        self.layers: dict[tuple[Op, tuple[Shape, ...]], Term] = {}
        self.instances: dict[object, Instance] = {}

    def read(self, part: Part) -> None:
        term: Term | None = None
        if part.form == "layer":
            term = self.layer(part.own[0])
        elif part.form != "again":
            members = {child.name: self.terms.pop(child) for child in part.children}
            if part.form == "class":
                term = self.instance(part, {name: member for name, member in members.items() if member})
            elif any(members.values()) or part.form == "container":
                term = _container(part, members)
        self.terms[part] = term

    def layer(self, node: Node) -> Term:
        owner = self.graph.owner(node)
        op, shapes = key = (owner.op, self.graph.input_shapes(owner))
        if key not in self.layers:
            if isinstance(op, Formula):
                weights: dict[str, Term] = {weight.name: _weight(weight, "trained") for weight in op.trained}
                weights |= {weight.name: _weight(weight, "fixed") for weight in op.fixed}
                self.layers[key] = self.written(owner, formula_forward(op, shapes), weights, "")
            elif isinstance(op, Rearrange):
                self.layers[key] = self.written(owner, rearrange_forward(op, shapes), {}, op.pattern)
            elif isinstance(op, Custom):
                self.layers[key] = imported_call(op.layer, op.arguments(shapes[0]))
            else:
                self.layers[key] = call_for(lower(op, *shapes))
        return self.layers[key]

    def written(self, node: Node, forward: Forward, members: dict[str, Term], summary: str) -> Instance:
        """A layer whose code is written out. Those with the same code share a class."""
        scope = node.scope
        block = next((around.label for around in scope.lineage() if around.kind == "block"), "")
        title = f"{scope.name if scope.naming == 'written' else block} {node.op.key}"
        hints = {"in_channels": self.graph.input_shapes(node)[0][0]} if members else {}
        key = (forward, tuple(members.items()), hints.get("in_channels"))
        family = forward, tuple(members)
        return self.instances.setdefault(key, Instance(family, title, summary, members, forward, hints, []))

    def instance(self, part: Part, members: dict[str, Term]) -> Instance:
        if part.scope.parent is None:
            members = {**self.checks(), **members}
        family = part.scope.label if part.kind == "block" else part.site
        forward = self.writer.write(part, family)
        hints = self.hints(part)
        key = (family, tuple(members.items()), forward, hints.get("in_channels"))
        if (instance := self.instances.get(key)) is None:
            uses = [used for member in members.values() for used in _instances(member)]
            instance = Instance(family, *_description(part), members, forward, hints, uses)
            self.instances[key] = instance
        return instance

    def checks(self) -> dict[str, Term]:
        checks: dict[str, Term] = {}
        for node in self.graph.inputs:
            options = check_options(self.graph, node)
            checks[f"_check_{node.path}"] = call_for(Construction(CheckInput, node.path, node.shape, **options))
        return checks

    def hints(self, part: Part) -> dict[str, Any]:
        if part.scope.parent is None:
            return {}
        hints: dict[str, Any] = {"in_channels": self.graph.nodes[part.inputs[0]].shape[0]}
        for name, value in (part.scope.arguments or {}).items():
            if isinstance(value, int | float):
                hints[name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return {**hints, "out_channels": hints.get("out_channels", self.graph.nodes[part.results[0]].shape[0])}


def _weight(weight: Weight, maker: str) -> Call:
    return Call(_weight_maker(maker, len(weight.shape)), (*weight.shape, weight.init))


@functools.cache
def _weight_maker(name: str, rank: int) -> Callee:
    sizes = [Parameter("channels", CHANNELS), *[Parameter("size", CHANNELS)] * (rank - 1)]
    return Callee(name, (*sizes, Parameter("init", "init", "pytorch")), rank)


def _container(part: Part, members: dict[str, Term | None]) -> Term:
    name = part.container if part.form == "container" else "Layers"
    if part.has_passes:
        name = {"Chain": "nn.Sequential", "Layers": "nn.ModuleList"}.get(name, name)
        return Passes(name, tuple(member or IDENTITY for member in members.values()))
    # A branch without layers still gives the join its input.
    kept = {key: member or IDENTITY for key, member in members.items() if member or name not in ("Chain", "Layers")}
    return Named(name, tuple(kept.items()))


def _instances(term: Term) -> list[Instance]:
    if isinstance(term, Instance | Call):
        return [term] if isinstance(term, Instance) else []
    inner = term.passes if isinstance(term, Passes) else [member for _, member in term.members]
    return [instance for member in inner for instance in _instances(member)]


def _description(part: Part) -> tuple[str, str]:
    """Words for the name of the class, and its docstring."""
    scope, outer = part.scope, part.scope.parent
    if outer is None or part.kind == "block":
        return scope.label, ""
    if not scope.name.isdigit():
        return scope.name, ""
    block = next((around.label for around in outer.lineage() if around.kind == "block"), "")
    word = _PASS_WORDS.get(outer.kind, "branch")
    summary = f"One {word} of `{outer.name}`{f' in the block `{block}`' if block else ''}."
    if outer.name.rstrip("_0123456789") not in ("group", outer.kind, scope.kind):
        return outer.name if outer.kind == "loop" else f"{outer.name} {word}", summary
    return "dense layer" if outer.kind == "dense_block" else f"{block or outer.kind} {word}", summary
