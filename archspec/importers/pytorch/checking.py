"""The check that a spec, given a model's tensors, computes what the model does."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node
from archspec.importers.pytorch.differences import difference_message, unpaired_message
from archspec.importers.pytorch.pairing import Pairing, stored_shapes
from archspec.importers.pytorch.probe import TOLERANCE, Fingerprint, Fingerprints, Values, probe, random_values
from archspec.importers.pytorch.views import BATCH
from archspec.importers.trace import Trace
from archspec.ops.joins import Join

# The first keeps the signal's size through ReLUs. The others are for networks that would overflow with it.
_GAINS = (2.0, 0.5, 0.05)


class _InconclusiveError(ArchspecError):
    """A run shows nothing either way."""


@dataclass(frozen=True, eq=False)
class Check:
    """Each check runs both networks in float64, and compares their outputs and those of every layer with weights."""

    model: nn.Module
    trace: Trace
    graph: Graph
    pairing: Pairing

    def tensors(self) -> Iterator[tuple[str, Tensor, tuple[int, ...]]]:
        """Our `state_dict` keys, each with the model's tensor and our shape for it."""
        for node, step in self.pairing.partners.items():
            if node.shares is None:
                for name, shape in stored_shapes(self.graph, node).items():
                    yield f"{node.path}.{name}", step.tensors[name], shape

    def with_random_weights(self) -> float:
        """The largest difference of an output, relative to its size. Raises if the networks differ."""
        for gain in _GAINS[:-1]:
            try:
                return self._check(random_values(self.trace, gain), must_vary=True)
            except _InconclusiveError:
                continue
        return self._check(random_values(self.trace, _GAINS[-1]), must_vary=True)

    def with_own_weights(self) -> float:
        return self._check(lambda tensor: tensor, must_vary=False)

    @cached_property
    def _module(self) -> nn.Module:
        return build_module(self.graph, device="meta", max_parameters=None)

    def _check(self, values: Values, must_vary: bool) -> float:
        generator = torch.Generator().manual_seed(0)
        shapes = [(BATCH, *node.shape) for node in self.graph.inputs]
        inputs = [torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu") for shape in shapes]
        heads = bool(self.graph.training_only) and not self.pairing.missing
        modes = (False, True) if heads else (False,)
        errors = [self._compare(inputs, values, training, must_vary) for training in modes]
        if not self.pairing.complete:
            raise ArchspecError(unpaired_message(self.graph, self.pairing))
        return max(errors)

    def _compare(self, inputs: Sequence[Tensor], values: Values, training: bool, must_vary: bool) -> float:
        seen = Fingerprints()
        expected = [tensor for _, tensor in probe(self.model, inputs, values, training, seen)]
        if not all(math.isfinite(Fingerprint.of(tensor).norm) for tensor in expected):
            raise _InconclusiveError("the model's output is not finite, so nothing can be checked about it")
        if must_vary and any(torch.equal(tensor[:1], tensor[1:]) for tensor in expected):
            raise _InconclusiveError("the model's output does not depend on its input, so nothing can be checked")
        actual, marks = self._run_spec(inputs, values, training)
        differing = {node for node, mark in marks.items() if mark not in seen and self.graph.nodes[node].inputs}
        for node in self.graph.nodes:
            if node is self.pairing.unpaired or (node in self.pairing.partners and node.id in differing):
                if node.id in marks:
                    raise ArchspecError(difference_message(self.graph, self.trace, self.pairing, node, differing))
                return 0.0  # It is in a head, which the run in training mode will come to.
        if self.pairing.instead:
            raise ArchspecError(unpaired_message(self.graph, self.pairing))
        errors = {node: min(_error(tensor, other) for other in expected) for node, tensor in actual.items()}
        for node, error in errors.items():
            if not error <= TOLERANCE:
                raise ArchspecError(self._output_message(node, differing, expected))
        if not training and any(min(_error(own, other) for own in actual.values()) > TOLERANCE for other in expected):
            raise ArchspecError(f"the model gives {len(expected)} outputs, but {self.graph.name} gives {len(actual)}")
        return max(errors.values())

    def _output_message(self, node: Node, differing: set[int], expected: Sequence[Tensor]) -> str:
        if node.id in differing:
            return difference_message(self.graph, self.trace, self.pairing, node, differing)
        shapes = " and ".join(str(list(tensor.shape[1:])) for tensor in expected)
        return (
            f"{self.graph.name} ends at `{node.path}` with {list(node.shape)}, "
            f"but the model goes on from there, or rearranges it, and gives {shapes}"
        )

    def _run_spec(
        self, inputs: Sequence[Tensor], values: Values, training: bool
    ) -> tuple[dict[Node, Tensor], dict[int, Fingerprint]]:
        """The spec's outputs, and the fingerprint of every node that ran."""
        graph, module = self.graph, self._module
        own = module.state_dict(keep_vars=True)
        sources = {id(own[key]): tensor for key, tensor, _ in self.tensors()}

        def our_values(tensor: Tensor) -> Tensor:
            if id(tensor) in sources:
                return values(sources[id(tensor)]).reshape(tensor.shape)
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")  # Past the first unpaired layer.

        # A layer that is reused runs once for each of its nodes, in their order.
        turns: dict[nn.Module, list[Node]] = defaultdict(list)
        for node in graph.nodes[len(graph.inputs) :]:
            if not isinstance(node.op, Join) and (training or node.id not in graph.training_only):
                turns[module.get_submodule(graph.nodes[node.id if node.shares is None else node.shares].path)] += [node]
        marks: dict[int, Fingerprint] = {}

        def note(layer: nn.Module, arguments: tuple[Tensor, ...], result: Tensor) -> None:
            node = turns[layer].pop(0)
            for number, tensor in zip((*node.inputs, node.id), (*arguments, result), strict=True):
                if number not in marks:
                    marks[number] = Fingerprint.of(tensor)

        hooks = [layer.register_forward_hook(note) for layer in turns]
        try:
            results = dict(probe(module, inputs, our_values, training))
        finally:
            for hook in hooks:
                hook.remove()
        nodes = {output.name: graph.nodes[output.node] for output in graph.outputs}
        actual = {nodes[name or graph.outputs[0].name]: tensor for name, tensor in results.items()}
        return actual, marks | {node.id: Fingerprint.of(tensor) for node, tensor in actual.items()}


def _error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    error = float((actual - expected).abs().max()) / (float(expected.abs().max()) or 1.0)
    return math.inf if math.isnan(error) else error
