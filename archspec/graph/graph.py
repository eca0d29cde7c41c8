"""The flat graph that a spec expands to, and that everything else reads."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from archspec.diagnostics import ArchspecError, suggest
from archspec.graph.scope import Scope
from archspec.ops.base import Op, Shape

if TYPE_CHECKING:
    import networkx

MAIN_OUTPUT = "out"


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One op applied to tensors; it also stands for its result."""

    id: int  # Its place in execution order.
    path: str
    op: Op
    inputs: tuple[int, ...]  # Ordered and with repeats, neither of which networkx keeps.
    shape: Shape
    scope: Scope  # An op's own scope, a join's construct, or the root for an input.
    shares: int | None = None  # The earlier node whose weights and buffers it uses.


@dataclass(frozen=True)
class Output:
    name: str
    node: int
    training_only: bool = False
    loss_weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Graph:
    """The inputs come first among the nodes, and every node reaches an output. Identities make no node."""

    name: str
    nodes: tuple[Node, ...]
    outputs: tuple[Output, ...]  # The main output, then the heads in the order written.
    root: Scope
    fixed_inputs: frozenset[int] = frozenset()  # The inputs whose spatial size the spec relies on.
    description: str = ""
    source: str = ""

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        """Each has its name as its path; a single unnamed one is `input`."""
        return tuple(itertools.takewhile(lambda node: not node.inputs, self.nodes))

    @cached_property
    def digraph(self) -> "networkx.DiGraph[int]":
        """The dependencies between node ids. Treat it as read-only."""
        import networkx  # Here, because importing it takes longer than checking a spec.

        digraph: networkx.DiGraph[int] = networkx.DiGraph()
        digraph.add_nodes_from(range(len(self.nodes)))
        digraph.add_edges_from((source, node.id) for node in self.nodes for source in node.inputs)
        return digraph

    def needed_for(self, results: Iterable[int]) -> set[int]:
        """The nodes that must run to give `results`, those included."""
        import networkx

        layers = networkx.bfs_layers(self.digraph.reverse(copy=False), list(set(results)))
        return {node for layer in layers for node in layer}

    @cached_property
    def training_only(self) -> frozenset[int]:
        """The nodes that do not run in eval mode."""
        live = [output.node for output in self.outputs if not output.training_only]
        if len(live) == len(self.outputs):
            return frozenset()
        return frozenset(range(len(self.inputs), len(self.nodes))) - self.needed_for(live)

    def input_shapes(self, node: Node) -> tuple[Shape, ...]:
        return tuple(self.nodes[source].shape for source in node.inputs)

    def parameters(self, node: Node) -> int:
        """The trainable values that a node owns: none if it reuses another's."""
        return node.op.parameters(self.nodes[node.inputs[0]].shape) if node.inputs and node.shares is None else 0

    def macs(self, node: Node) -> int:
        """A node's multiplies for one sample in eval mode."""
        if not node.inputs or node.id in self.training_only:
            return 0
        return node.op.macs(self.nodes[node.inputs[0]].shape, node.shape)

    def scope(self, path: str) -> Scope:
        """The scope at a path that a user gave."""
        scope = self.root
        for part in path.split("."):
            if part not in scope.children:
                hint = suggest(part, scope.children, f"layers in {scope.path or self.name}")
                raise ArchspecError(f"{self.name} has no layer `{path}`: {hint}")
            scope = scope.children[part]
        return scope

    def result(self, path: str) -> Node:
        """The tensor that the layer at `path` gives; for a head, the head's own output."""
        scope = self.scope(path)
        if scope.kind == "head" and scope.children:
            scope = next(reversed(scope.children.values()))
        return self.nodes[scope.output]
