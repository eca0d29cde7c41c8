"""The flat graph that a spec expands to, and that everything else reads."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from archspec.diagnostics import ArchspecError, suggest
from archspec.graph import ids
from archspec.graph.scope import Scope, node_ids_of
from archspec.ops.base import Op, Shape, Stored
from archspec.ops.embedding import Embedding

MAIN_OUTPUT = "out"

OutputKind = Literal["logits", "log_probabilities", "softmax", "sigmoid"]
_OUTPUT_KINDS: dict[str, OutputKind] = {"softmax": "softmax", "log_softmax": "log_probabilities", "sigmoid": "sigmoid"}


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One op applied to tensors; it also stands for its result."""

    id: int  # Its place in execution order.
    path: str
    op: Op
    inputs: tuple[int, ...]  # In order, and with repeats.
    shape: Shape
    scope: Scope  # An op's own scope, a join's construct, or the root for an input.
    shares: int | None = None  # The earlier node whose weights and buffers it uses.

    @property
    def value_inputs(self) -> tuple[int, ...]:
        """The inputs whose values it reads. The others lend only their size."""
        return self.inputs[: len(self.inputs) - self.op.size_inputs]


class Costs(NamedTuple):
    parameters: int
    macs: int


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

    def __deepcopy__(self, memo: object) -> "Graph":
        return self  # Nothing changes it.

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        """Each has its name as its path; a single unnamed one is `input`."""
        return tuple(itertools.takewhile(lambda node: not node.inputs, self.nodes))

    @cached_property
    def id_counts(self) -> dict[int, int]:
        """For each input that holds ids, how many of them all its embeddings take. Such an input holds integers."""
        return ids.id_counts(self.nodes)

    @cached_property
    def id_sequences(self) -> frozenset[int]:
        """The flat inputs that an embedding reads whole. Their one axis is a length, and not channels."""
        read = (self.nodes[node.inputs[0]] for node in self.nodes if isinstance(node.op, Embedding))
        return frozenset(node.id for node in read if not node.inputs and len(node.shape) == 1)

    def spatial_axes(self, input: Node) -> range:
        """The axes of an input whose size may vary, unless it is one of the `fixed_inputs`."""
        return range(0 if input.id in self.id_sequences else 1, len(input.shape))

    @cached_property
    def _readers(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.nodes]
        for node in self.nodes:
            for source in set(node.inputs):
                readers[source].append(node.id)
        return readers

    def readers(self, node: int) -> list[int]:
        """The nodes that have this one as an input, each once and in order."""
        return list(self._readers[node])

    @cached_property
    def value_readers(self) -> list[list[Node]]:
        """For each node, those that read its values, once for each time that they do."""
        readers: list[list[Node]] = [[] for _ in self.nodes]
        for node in self.nodes:
            for source in node.value_inputs:
                readers[source].append(node)
        return readers

    @cached_property
    def last_use(self) -> dict[int, int]:
        """The last reader of each node that has one. Outputs live on after it."""
        return {source: node.id for node in self.nodes for source in node.inputs}

    def ancestors(self, node: int) -> set[int]:
        return self.needed_for([node]) - {node}

    @cached_property
    def depth(self) -> int:
        """The convolutions, linear and recurrent layers on the longest path to the main output: ResNet-50's 50."""
        depths: list[int] = []
        for node in self.nodes:
            deepest = max((depths[source] for source in node.value_inputs), default=0)
            depths.append(deepest + 1 if node.op.kind in ("convolution", "linear", "recurrent") else deepest)
        return depths[self.outputs[0].node]

    def output_activation(self, index: int = 0) -> Node | None:
        """The softmax, log-softmax or sigmoid whose values an output gives in eval mode. Its input is the logits."""
        node = self._final_activation(index, lambda op: op.passes_values)
        return node if node and node.op.is_activation else None

    def output_kind(self, index: int = 0) -> OutputKind:
        """What an output's values are. `softmax` and `sigmoid` are probabilities, also once pooled, cut or resized."""
        node = self._final_activation(index, lambda op: op.kind in ("shape", "pooling", "regularization"))
        return _OUTPUT_KINDS[node.op.final_activation] if node else "logits"

    def _final_activation(self, index: int, passes: Callable[[Op], bool]) -> Node | None:
        node = self.nodes[self.outputs[index].node]
        while node.inputs and passes(node.op):
            node = self.nodes[node.inputs[0]]
        return node if node.op.final_activation else None

    def needed_for(self, results: Iterable[int]) -> set[int]:
        """The nodes that must run to give `results`, those included."""
        needed = set(results)
        pending = list(needed)
        while pending:
            sources = set(self.nodes[pending.pop()].inputs) - needed
            needed |= sources
            pending += sources
        return needed

    @cached_property
    def training_only(self) -> frozenset[int]:
        """The nodes that do not run in eval mode."""
        live = [output.node for output in self.outputs if not output.training_only]
        if len(live) == len(self.outputs):
            return frozenset()
        return frozenset(range(len(self.inputs), len(self.nodes))) - self.needed_for(live)

    def input_shapes(self, node: Node) -> tuple[Shape, ...]:
        return tuple(self.nodes[source].shape for source in node.inputs)

    def stored(self, node: Node) -> dict[str, Stored]:
        """The weights and buffers that a node uses, whether its own or another's."""
        return node.op.stored(self.nodes[node.inputs[0]].shape) if node.inputs else {}

    def owner(self, node: Node) -> Node:
        """The node whose layer runs this one: itself, unless it reuses another's weights."""
        return node if node.shares is None else self.nodes[node.shares]

    @cached_property
    def inference_parameters(self) -> int:
        """Those that eval mode uses, which may include weights that a training-only head was the first to use."""
        return sum(map(self.parameters, {self.owner(node) for node in self.nodes if node.id not in self.training_only}))

    def parameters(self, node: Node) -> int:
        """The trainable values that a node owns: none if it reuses another's."""
        return node.op.parameters(self.nodes[node.inputs[0]].shape) if node.inputs and node.shares is None else 0

    def macs(self, node: Node) -> int:
        """A node's multiplies for one sample in eval mode."""
        if not node.inputs or node.id in self.training_only:
            return 0
        return node.op.macs(self.input_shapes(node), node.shape)

    def costs(self, nodes: Scope | range) -> Costs:
        """The parameters and MACs of a scope, or of a run of nodes."""
        parameters, macs = self._running_costs
        return Costs(parameters[nodes.stop] - parameters[nodes.start], macs[nodes.stop] - macs[nodes.start])

    @cached_property
    def _running_costs(self) -> tuple[list[int], list[int]]:
        parameters = itertools.accumulate(map(self.parameters, self.nodes), initial=0)
        macs = itertools.accumulate(map(self.macs, self.nodes), initial=0)
        return list(parameters), list(macs)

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
        return self.nodes[node_ids_of(self.scope(path).results)[0]]
