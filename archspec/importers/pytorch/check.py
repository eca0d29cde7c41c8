"""The check that a spec, given a model's tensors, computes what the model does."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node
from archspec.graph.sizes import SizeRefused, resized
from archspec.importers.pytorch.match_layers import Pairing
from archspec.importers.pytorch.mismatch import difference_message, unpaired_message
from archspec.importers.pytorch.probe import TOLERANCE, Fingerprint, Fingerprints, Values, probe, random_values
from archspec.importers.trace import ModelTensor, Trace
from archspec.ops.base import Shape
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Reduce
from archspec.ops.joins import Join
from archspec.verification import GAINS, other_sizes, random_inputs, relative_error

_SAMPLES = 2  # Several, so that mixing them shows; and not as many as were traced, so that a frozen batch size does.


class _InconclusiveError(ArchspecError):
    """A run shows nothing either way."""


@dataclass(frozen=True, eq=False)
class Check:
    """Each check runs both networks in float64, and compares their outputs and those of every layer with weights."""

    model: nn.Module
    trace: Trace
    graph: Graph
    pairing: Pairing

    def tensors(self) -> Iterator[tuple[str, ModelTensor, Shape]]:
        """Our `state_dict` keys, each with the model's tensor and our shape for it."""
        for (node, name), tensor in self.pairing.tensors.items():
            if node.shares is None:
                yield f"{node.path}.{name}", tensor, self.graph.stored(node)[name].shape

    def with_random_weights(self) -> float:
        """The largest difference of an output, relative to its size. Raises if the networks differ."""
        for gain in self._gains[:-1]:
            with suppress(_InconclusiveError):
                return self._check(random_values(self.trace, gain), must_vary=True)
        return self._check(random_values(self.trace, GAINS[-1]), must_vary=True)

    def with_own_weights(self) -> float:
        return self._check(lambda tensor: tensor, must_vary=False)

    def at_another_size(self) -> bool | None:
        """Whether the two also agree at a second size that both take; None if there is none."""
        graphs = other_sizes(self.graph)
        if self.trace.second_inputs:  # They are slow to run, so they come first only if the model did something else.
            with suppress(SizeRefused):
                graphs.insert(0 if self.trace.frozen else len(graphs), resized(self.graph, self.trace.second_inputs))
        return self.agrees_at(graphs)

    def agrees_at(self, graphs: Sequence[Graph]) -> bool | None:
        """The verdict at the first of these sizes that the model takes."""
        for graph in graphs:
            inputs = random_inputs([node.shape for node in graph.inputs], _SAMPLES, dtype=torch.float64)
            for gain in self._gains:
                values = random_values(self.trace, gain)
                try:
                    expected = [tensor for _, tensor in probe(self.model, inputs, values, False)]
                except Exception:  # The model is the user's code, and may refuse a size in any way.
                    break
                if all(tensor.isfinite().all() for tensor in expected):
                    actual = probe(self._module, inputs, self._our_values(values), False)
                    return all(min(relative_error(own, other) for other in expected) <= TOLERANCE for _, own in actual)
        return None

    @cached_property
    def _gains(self) -> Sequence[float]:
        """At the first gain, scores can grow until a softmax only picks the largest, whatever its scale and bias."""
        ops = [node.op for node in self.graph.nodes[:-1]]
        terms = (term for op in ops if isinstance(op, Formula) for term in op.program.walk())
        names = {op.key for op in ops} | {term.function for term in terms if isinstance(term, Reduce)}
        return GAINS[1:] if names & {"attention", "softmax"} else GAINS

    @cached_property
    def _module(self) -> nn.Module:
        return build_module(self.graph, device="meta", max_parameters=None)

    def _check(self, values: Values, must_vary: bool) -> float:
        inputs = random_inputs([node.shape for node in self.graph.inputs], _SAMPLES, dtype=torch.float64)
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
            raise _InconclusiveError("the model's output is not finite, so nothing can be compared")
        if must_vary and any(torch.equal(tensor[:1], tensor[1:2]) for tensor in expected):
            raise _InconclusiveError(
                "the model's output does not depend on its input, so a comparison would show nothing"
            )
        actual, marks = self._run_spec(inputs, values, training)
        differing = {node for node, mark in marks.items() if mark not in seen and self.graph.nodes[node].inputs}
        visible = {node for node, step in self.pairing.partners.items() if step.visible}
        for node in self.graph.nodes:
            if node is self.pairing.unpaired or (node.id in differing and node in visible):
                if node.id in marks:
                    raise ArchspecError(difference_message(self.graph, self.trace, self.pairing, node, differing))
                return 0.0  # It is in a head, which the run in training mode will come to.
        if self.pairing.instead:
            raise ArchspecError(unpaired_message(self.graph, self.pairing))
        errors = {node: min(relative_error(tensor, other) for other in expected) for node, tensor in actual.items()}
        for node, error in errors.items():
            if not error <= TOLERANCE:
                raise ArchspecError(self._output_message(node, differing, expected))
        if not training and any(
            min(relative_error(own, other) for own in actual.values()) > TOLERANCE for other in expected
        ):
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

    def _our_values(self, values: Values) -> Values:
        """The values for our module's tensors, given those for the model's."""
        own = self._module.state_dict(keep_vars=True)
        sources = {id(own[key]): tensor for key, tensor, _ in self.tensors()}

        def ours(tensor: Tensor) -> Tensor:
            if source := sources.get(id(tensor)):
                return source.of(values(source.source)).reshape(tensor.shape)
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")  # Past the first unpaired layer.

        return ours

    def _run_spec(
        self, inputs: Sequence[Tensor], values: Values, training: bool
    ) -> tuple[dict[Node, Tensor], dict[int, Fingerprint]]:
        """The spec's outputs, and the fingerprint of every node that ran."""
        graph, module = self.graph, self._module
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
            results = dict(probe(module, inputs, self._our_values(values), training))
        finally:
            for hook in hooks:
                hook.remove()
        nodes = {output.name: graph.nodes[output.node] for output in graph.outputs}
        actual = {nodes[name or graph.outputs[0].name]: tensor for name, tensor in results.items()}
        return actual, marks | {node.id: Fingerprint.of(tensor) for node, tensor in actual.items()}
