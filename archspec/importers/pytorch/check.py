"""The check that a spec, given a model's tensors, computes what the model does."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node
from archspec.graph.sizes import SizeRefused, resized
from archspec.importers.pytorch.formula_names import weight_roles
from archspec.importers.pytorch.match_layers import Matching
from archspec.importers.pytorch.match_outputs import Outputs, match_outputs
from archspec.importers.pytorch.mismatch import difference_message, ending_message, unmatched_message
from archspec.importers.pytorch.probe import TOLERANCE, Fingerprint, Fingerprints, Values, probe
from archspec.importers.trace import ModelTensor, Trace
from archspec.ops.base import Op, Shape, Stored
from archspec.ops.formula import Formula
from archspec.ops.joins import Join
from archspec.verification import GAINS, other_sizes, random_batch, random_weights, relative_error

_SAMPLES = 2  # Several, so that mixing them shows; and not as many as were traced, so that a frozen batch size does.

Trial = tuple[Sequence[Tensor], Values]  # A batch for each input, and the weights.


class _InconclusiveError(ArchspecError):
    """A run shows nothing either way."""


@dataclass(frozen=True, eq=False)
class Check:
    """Each check runs both networks in float64, and compares their outputs and those of every layer with weights."""

    model: nn.Module
    trace: Trace
    graph: Graph
    matching: Matching

    def tensors(self) -> Iterator[tuple[str, ModelTensor, Shape]]:
        """Our `state_dict` keys, each with the model's tensor and our shape for it."""
        for (node, name), tensor in self.matching.tensors.items():
            if node.shares is None:
                yield f"{node.path}.{name}", tensor, self.graph.stored(node)[name].shape

    def state(self) -> dict[str, Tensor]:
        """The model's values under our keys. Fixed tables were worked out in float64, and are stored in float32."""
        state = {}
        for key, tensor, shape in self.tensors():
            values = tensor.of(tensor.source.detach()).reshape(shape)
            state[key] = values if tensor.trainable else values.float()
        return state

    def with_random_weights(self) -> float:
        """The largest difference of an output, relative to its size. Raises if the networks differ."""
        return self._first_conclusive(list(self._trials(self.graph)), must_vary=True)

    def with_own_weights(self) -> float:
        return self._first_conclusive([(inputs, lambda own: own) for inputs in _batches(self.graph)], must_vary=False)

    def at_another_size(self) -> bool | None:
        """Whether the two also agree at a second size that both take; None if there is none."""
        graphs = other_sizes(self.graph)
        if self.trace.second_inputs:  # They are slow to run, so they come first only if the model did something else.
            with suppress(SizeRefused):
                graphs.insert(0 if self.trace.frozen else len(graphs), resized(self.graph, self.trace.second_inputs))
        verdicts = (self.agrees_at(graph) for graph in graphs)
        return next((verdict for verdict in verdicts if verdict is not None), None)

    def agrees_at(self, graph: Graph) -> bool | None:
        """The verdict for the spec at another size; None if the model does not take it."""
        for inputs, values in self._trials(graph):
            try:
                expected = probe(self.model, inputs, values, training=False)
            except Exception:  # The model is the user's code, and may refuse a size in any way.
                return None
            if _are_finite(expected):
                actual = probe(self._module, inputs, self._our_values(values), training=False)
                pairs = match_outputs(self.graph, self.trace, actual, expected)
                return all(relative_error(ours, theirs) <= TOLERANCE for _, ours, theirs in pairs)
        return None

    def _trials(self, graph: Graph) -> Iterator[Trial]:
        """Ever milder weights and inputs, for a network whose output overflows."""
        # At the first gain, scores can grow until a softmax only picks the largest, whatever its scale and bias.
        gains = GAINS[1:] if any(_has_softmax(node.op) for node in graph.nodes[:-1]) else GAINS
        for gain, inputs in itertools.product(gains, _batches(graph)):
            yield inputs, random_weights(_weight_uses(self.trace), gain, torch.float64)

    @cached_property
    def _module(self) -> nn.Module:
        return build_module(self.graph, device="meta", max_parameters=None)

    def _first_conclusive(self, trials: Sequence[Trial], must_vary: bool) -> float:
        for trial in trials[:-1]:
            with suppress(_InconclusiveError):
                return self._check(*trial, must_vary)
        return self._check(*trials[-1], must_vary)

    def _check(self, inputs: Sequence[Tensor], values: Values, must_vary: bool) -> float:
        has_heads = bool(self.graph.training_only) and not self.matching.missing
        modes = (False, True) if has_heads else (False,)
        errors = [self._compare(inputs, values, training, must_vary) for training in modes]
        if not self.matching.complete:
            raise ArchspecError(unmatched_message(self.graph, self.matching))
        return max(errors)

    def _compare(self, inputs: Sequence[Tensor], values: Values, training: bool, must_vary: bool) -> float:
        seen = Fingerprints()
        expected = probe(self.model, inputs, values, training, seen)
        if not _are_finite(expected):
            raise _InconclusiveError("the model's output is not finite, so nothing can be compared")
        if must_vary and any(torch.equal(tensor[:1], tensor[1:2]) for _, tensor in expected):
            raise _InconclusiveError(
                "the model's output does not depend on its input, so a comparison would show nothing"
            )
        actual, marks = self._run_spec(inputs, values, training)
        differing = {node for node, mark in marks.items() if mark not in seen and self.graph.nodes[node].inputs}
        if culprit := self._first_wrong_layer(differing):
            if culprit.id not in marks:
                return 0.0  # It is in a head, which the run in training mode will come to.
            raise ArchspecError(difference_message(self.graph, self.trace, self.matching, culprit, differing))
        if self.matching.instead:
            raise ArchspecError(unmatched_message(self.graph, self.matching))
        return self._compare_outputs(actual, expected, differing, training)

    def _first_wrong_layer(self, differing: set[int]) -> Node | None:
        """The first layer that has no partner, or whose result the model should have computed and has not."""
        visible = {node for node, step in self.matching.partners.items() if step.visible}
        for node in self.graph.nodes:
            if node is self.matching.unmatched or (node in visible and node.id in differing):
                return node
        return None

    def _compare_outputs(self, actual: Outputs, expected: Outputs, differing: set[int], training: bool) -> float:
        if len(actual) > len(expected) or (len(actual) < len(expected) and not training):
            raise ArchspecError(f"the model gives {len(expected)} outputs, but {self.graph.name} gives {len(actual)}")
        errors = []
        for node, ours, theirs in match_outputs(self.graph, self.trace, actual, expected):
            errors.append(relative_error(ours, theirs))
            if errors[-1] <= TOLERANCE:
                continue
            if node.id in differing:
                raise ArchspecError(difference_message(self.graph, self.trace, self.matching, node, differing))
            is_misplaced = any(relative_error(ours, other) <= TOLERANCE for _, other in expected)
            raise ArchspecError(ending_message(self.graph, node, tuple(theirs.shape[1:]), is_misplaced))
        return max(errors)

    def _our_values(self, values: Values) -> Values:
        """The values for our module's tensors, given those for the model's."""
        own = self._module.state_dict(keep_vars=True)
        sources = {id(own[key]): tensor for key, tensor, _ in self.tensors()}

        def ours(tensor: Tensor) -> Tensor:
            if source := sources.get(id(tensor)):
                return source.of(values(source.source)).reshape(tensor.shape)
            return torch.zeros(tensor.shape, dtype=torch.float64, device="cpu")  # Past the first unmatched layer.

        return ours

    def _run_spec(
        self, inputs: Sequence[Tensor], values: Values, training: bool
    ) -> tuple[Outputs, dict[int, Fingerprint]]:
        """The spec's outputs, and the fingerprint of every node that ran."""
        graph, module = self.graph, self._module
        # A layer that is reused runs once for each of its nodes, in their order.
        turns: dict[nn.Module, list[Node]] = defaultdict(list)
        for node in graph.nodes[len(graph.inputs) :]:
            if not isinstance(node.op, Join) and (training or node.id not in graph.training_only):
                owner = node if node.shares is None else graph.nodes[node.shares]
                turns[module.get_submodule(owner.path)].append(node)
        marks: dict[int, Fingerprint] = {}

        def note(layer: nn.Module, arguments: tuple[Tensor, ...], result: Tensor) -> None:
            node = turns[layer].pop(0)
            for number, tensor in zip((*node.inputs, node.id), (*arguments, result), strict=True):
                if number not in marks:
                    marks[number] = Fingerprint.of(tensor)

        with ExitStack() as hooks:
            for layer in turns:
                hooks.enter_context(layer.register_forward_hook(note))
            results = probe(module, inputs, self._our_values(values), training)
        nodes = {output.name: output.node for output in graph.outputs}
        for name, tensor in results:
            marks[nodes[name or graph.outputs[0].name]] = Fingerprint.of(tensor)
        return results, marks


def _batches(graph: Graph) -> list[tuple[Tensor, ...]]:
    """Random inputs, and then the same between 0 and 1, for a model that takes their logarithm or root."""
    inputs = random_batch(graph, _SAMPLES, dtype=torch.float64)
    return [inputs, tuple(x.sigmoid() if x.is_floating_point() else x for x in inputs)]


def _are_finite(outputs: Outputs) -> bool:
    return all(math.isfinite(Fingerprint.of(tensor).norm) for _, tensor in outputs)


def _has_softmax(op: Op) -> bool:
    return op.program.uses("softmax") if isinstance(op, Formula) else op.key in ("attention", "softmax")


def _weight_uses(trace: Trace) -> Iterator[tuple[Tensor, Op, Stored]]:
    """The model's tensors, each with the op that stores it and its role there."""
    for step in trace.steps:
        if step.op is not None and step.tensors:
            roles = weight_roles(step.op) if isinstance(step.op, Formula) else {}
            for name, stored in step.op.stored(step.inputs[0].shape).items():
                if name in roles:
                    stored = stored._replace(role=roles[name], fan_in=max(stored.shape))
                yield step.tensors[name].source, step.op, stored
