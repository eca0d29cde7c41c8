"""Everything that is known about a network without running it. Each part is worked out on first use."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

from archspec.analysis.advice import advise
from archspec.analysis.fields.measure import measure_fields
from archspec.analysis.layer import LayerAnalysis, describe
from archspec.analysis.memory import MemoryUse, measure_memory
from archspec.diagnostics import ArchspecError, Diagnostic
from archspec.graph.graph import Graph
from archspec.ops.base import Shape

MACS_NOTE = "multiplies of convolutions, linear layers, attention and einsum, for one sample in eval mode"


class GraphAnalysis:
    """A network's costs, receptive fields, memory and likely design slips."""

    def __init__(self, graph: Graph, batch: int = 1) -> None:
        if isinstance(batch, bool) or not isinstance(batch, int) or not 1 <= batch < 2**63:
            raise ArchspecError("the batch size must be a whole number, at least 1 and below 2^63")
        self.graph, self.batch, self.name = graph, batch, graph.name

    def __repr__(self) -> str:
        return f"<Analysis of {self.name}: {self.params:,} parameters, {self.macs:,} MACs>"

    @cached_property
    def params(self) -> int:
        """Trainable values, each once, training-only heads included."""
        return sum(map(self.graph.parameters, self.graph.nodes))

    @property
    def inference_params(self) -> int:
        """Those that eval mode uses."""
        return self.graph.inference_parameters

    @cached_property
    def macs(self) -> int:
        """Multiplies of convolutions, linear layers, attention and einsum, for one sample in eval mode."""
        return sum(map(self.graph.macs, self.graph.nodes))

    @property
    def inputs(self) -> dict[str, Shape]:
        return {node.path: node.shape for node in self.graph.inputs}

    @property
    def outputs(self) -> dict[str, Shape]:
        return {output.name: self.graph.nodes[output.node].shape for output in self.graph.outputs}

    @cached_property
    def _nodes(self) -> tuple[LayerAnalysis, ...]:
        pairs = zip(self.graph.nodes, measure_fields(self.graph), strict=True)
        return tuple(describe(self.graph, node, fields) for node, fields in pairs)

    @cached_property
    def layers(self) -> tuple[LayerAnalysis, ...]:
        """The ops, joins included, in execution order."""
        return self._nodes[len(self.graph.inputs) :]

    def layer(self, node: int) -> LayerAnalysis:
        """The figures of the node with this id, which may be an input."""
        return self._nodes[node]

    @cached_property
    def feature_map(self) -> LayerAnalysis | None:
        """The last tensor on the way to the main output that has a receptive field."""
        needed = {self.graph.outputs[0].node}
        for layer in reversed(self.layers):
            if layer.id in needed:
                if layer.receptive_field:
                    return layer
                needed.update(self.graph.nodes[layer.id].inputs)
        return None

    @cached_property
    def memory(self) -> MemoryUse:
        return measure_memory(self.graph, self.batch)

    @cached_property
    def advice(self) -> tuple[Diagnostic, ...]:
        return advise(self.graph, self._nodes)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return {
            "name": self.name,
            "params": self.params,
            "inference_params": self.inference_params,
            "macs": self.macs,
            "macs_note": MACS_NOTE,
            "inputs": {name: list(shape) for name, shape in self.inputs.items()},
            "outputs": {name: list(shape) for name, shape in self.outputs.items()},
            "memory": asdict(self.memory),
            "layers": [layer.to_dict(self.graph) for layer in self.layers],
        }


def analyze(graph: Graph, batch: int = 1) -> GraphAnalysis:
    """`batch` is the batch size that the memory figures are for."""
    return GraphAnalysis(graph, batch)
