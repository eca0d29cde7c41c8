"""Turns units into submodules, with one instance for each different use of a block or pass of a loop.

The 16 bottlenecks of ResNet-50 give 8 instances: the first of each stage, and the others of each stage.
"""

import functools
from typing import Any

from archspec.backend.boundary import CheckInput
from archspec.backend.lowering import Construction, lower
from archspec.backend.sizes import check_options
from archspec.exporters.python.formulas import formula_forward, rearrange_forward
from archspec.exporters.python.forward import Forward, ForwardWriter
from archspec.exporters.python.submodules import (
    CHANNELS,
    IDENTITY,
    Constructor,
    ConstructorCall,
    Instance,
    LoopContainer,
    NamedContainer,
    Parameter,
    Submodule,
    call_for,
    plugin_call,
)
from archspec.exporters.python.units import Unit, find_units, has_passes
from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.base import Op, Shape
from archspec.ops.custom import Custom
from archspec.ops.formula import Formula, Weight
from archspec.ops.rearranging import Rearrange

_PASS_WORDS = {"split": "slice", "dense_block": "layer", "loop": "pass"}
_TORCH_CONTAINERS = {"Chain": "nn.Sequential", "Layers": "nn.ModuleList"}  # For layers that are only numbered.


def find_instances(graph: Graph) -> list[Instance]:
    """Each instance comes after those that it uses, so the network itself is last."""
    parents_first = []
    pending = [find_units(graph)]
    while pending:
        unit = pending.pop()
        parents_first.append(unit)
        if unit.form != "reuse":
            pending += unit.children
    finder = _InstanceFinder(graph)
    for unit in reversed(parents_first):
        finder.submodules[unit] = finder.submodule(unit)
    return list(finder.instances.values())


class _InstanceFinder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.writer = ForwardWriter(graph)
        self.submodules: dict[Unit, Submodule | None] = {}
        self.layers: dict[tuple[Op, tuple[Shape, ...]], Submodule] = {}
        self.instances: dict[object, Instance] = {}

    def submodule(self, unit: Unit) -> Submodule | None:
        """Gives None for a unit that has no module of its own. Those of its children must be known."""
        if unit.form == "reuse":
            return None
        if unit.form == "layer":
            node = self.graph.owner(unit.own_nodes[0])
            key = node.op, self.graph.input_shapes(node)
            if key not in self.layers:
                self.layers[key] = self._layer(node)
            return self.layers[key]
        members = {child.name: self.submodules.pop(child) for child in unit.children}
        if unit.form == "class":
            return self._instance(unit, {name: member for name, member in members.items() if member})
        if unit.form == "container" or any(members.values()):
            return _container(unit, members)
        return None

    def _layer(self, node: Node) -> Submodule:
        op, shapes = node.op, self.graph.input_shapes(node)
        if isinstance(op, Formula):
            weights: dict[str, Submodule] = {weight.name: _weight(weight, "trained") for weight in op.trained}
            weights |= {weight.name: _weight(weight, "fixed") for weight in op.fixed}
            return self._written_out(node, formula_forward(op, shapes), weights, summary="")
        if isinstance(op, Rearrange):
            return self._written_out(node, rearrange_forward(op, shapes), {}, summary=op.pattern)
        if isinstance(op, Custom):
            return plugin_call(op.layer, op.arguments(shapes[0]))
        return call_for(lower(op, *shapes))

    def _written_out(self, node: Node, forward: Forward, weights: dict[str, Submodule], summary: str) -> Instance:
        """Gives an op whose code is written out. Those with the same code share a class."""
        owner = node.scope.name if node.scope.naming == "written" else _block_round(node.scope)
        hints = {"in_channels": self.graph.input_shapes(node)[0][0]} if weights else {}
        family = forward, tuple(weights)
        key = forward, tuple(weights.items()), hints.get("in_channels")
        instance = Instance(family, f"{owner} {node.op.key}", summary, weights, forward, hints, [])
        return self.instances.setdefault(key, instance)

    def _instance(self, unit: Unit, members: dict[str, Submodule]) -> Instance:
        is_root = unit.scope.role == "root"
        if is_root:
            members = self._input_checks() | members
        family = unit.scope.label if unit.kind == "block" else unit.site
        forward = self.writer.write(unit, family)
        hints = {} if is_root else self._hints(unit)
        key = family, tuple(members.items()), forward, hints.get("in_channels")
        if key not in self.instances:
            uses = [used for member in members.values() for used in _instances_in(member)]
            title, summary = _title_and_summary(unit)
            self.instances[key] = Instance(family, title, summary, members, forward, hints, uses)
        return self.instances[key]

    def _input_checks(self) -> dict[str, Submodule]:
        checks: dict[str, Submodule] = {}
        for node in self.graph.inputs:
            options = check_options(self.graph, node)
            checks[f"_check_{node.path}"] = call_for(Construction(CheckInput, node.path, node.shape, **options))
        return checks

    def _hints(self, unit: Unit) -> dict[str, Any]:
        """Offers the channels, and the numbers that a block was called with, as parameters of its class."""
        hints: dict[str, Any] = {"in_channels": self.graph.nodes[unit.inputs[0]].shape[0]}
        for name, value in (unit.scope.arguments or {}).items():
            if isinstance(value, float) and value.is_integer():
                hints[name] = int(value)
            elif isinstance(value, int | float):
                hints[name] = value
        hints.setdefault("out_channels", self.graph.nodes[unit.results[0]].shape[0])
        return hints


def _weight(weight: Weight, function: str) -> ConstructorCall:
    return ConstructorCall(_weight_constructor(function, len(weight.shape)), (*weight.shape, weight.init))


@functools.cache
def _weight_constructor(function: str, rank: int) -> Constructor:
    sizes = [Parameter("size" if axis else "channels", CHANNELS) for axis in range(rank)]
    return Constructor(function, (*sizes, Parameter("init", "init", "pytorch")), rank)


def _container(unit: Unit, members: dict[str, Submodule | None]) -> Submodule:
    name = unit.container if unit.form == "container" else "Layers"
    if has_passes(unit.scope):
        passes = tuple(member or IDENTITY for member in members.values())
        return LoopContainer(_TORCH_CONTAINERS.get(name, name), passes)
    if name in ("Chain", "Layers"):
        return NamedContainer(name, tuple((key, member) for key, member in members.items() if member))
    # A branch without layers still gives the join its input.
    return NamedContainer(name, tuple((key, member or IDENTITY) for key, member in members.items()))


def _instances_in(submodule: Submodule) -> list[Instance]:
    if isinstance(submodule, Instance):
        return [submodule]
    if isinstance(submodule, ConstructorCall):
        return []
    members = submodule.passes if isinstance(submodule, LoopContainer) else dict(submodule.members).values()
    return [instance for member in members for instance in _instances_in(member)]


def _block_round(scope: Scope) -> str:
    """Gives the name of the nearest block that a scope is or lies in, if any."""
    return next((outer.label for outer in scope.lineage() if outer.kind == "block"), "")


def _title_and_summary(unit: Unit) -> tuple[str, str]:
    """Gives the words for the name of a class, and its docstring."""
    scope, outer = unit.scope, unit.scope.parent
    if outer is None or unit.kind == "block":
        return scope.label, ""
    if scope.index is None:
        return scope.name, ""
    block = _block_round(outer)
    word = _PASS_WORDS.get(outer.kind, "branch")
    summary = f"One {word} of `{outer.name}` in the block `{block}`." if block else f"One {word} of `{outer.name}`."
    has_telling_name = outer.name.rstrip("_0123456789") not in ("group", outer.kind, scope.kind)
    if has_telling_name:
        title = outer.name if outer.kind == "loop" else f"{outer.name} {word}"
    elif outer.kind == "dense_block":
        title = "dense layer"
    else:
        title = f"{block or outer.kind} {word}"
    return title, summary
