"""Recognises a detector, which is a network that ends in the standard `detect` block."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

from archspec.analysis.analysis import analyze
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Output
from archspec.graph.sizes import SizeRefused, resized


@dataclass(frozen=True)
class Detector:
    """Each level is an output whose channels are 4 x `bins` logits for a box, and then a logit for each class."""

    graph: Graph
    classes: int
    bins: int
    features: tuple[int, ...]  # The node that each level reads.
    levels: tuple[Output, ...]
    one_to_many: tuple[Output, ...]  # The levels of the head that a detector without NMS has for training.

    @property
    def nms_free(self) -> bool:
        return bool(self.one_to_many)

    @cached_property
    def strides(self) -> tuple[tuple[float, float], ...]:
        """For each level, the input pixels from one position to the next along x and along y."""
        analysis, strides = analyze(self.graph), []
        for level in self.levels:
            stride = analysis.layer(level.node).stride
            if stride is None or len(stride) != 2 or 0 in stride:
                raise ArchspecError(f"the positions of level {level.name} of `detect` have no place in an image")
            strides.append((stride[1], stride[0]))
        return tuple(strides)

    @cached_property
    def size_step(self) -> int | None:
        """Its largest stride, if it takes smaller inputs whose sides are multiples of that."""
        channels, *size = self.graph.inputs[0].shape
        step = math.ceil(max(map(max, self.strides)))
        try:
            for smaller in ((step, size[1]), (size[0], step), (max(step, size[0] - step), size[1])):
                resized(self.graph, [(channels, *smaller)])
        except SizeRefused:
            return None
        return step


@lru_cache(maxsize=8)
def find_detector(graph: Graph) -> Detector | None:
    """A block of the user's own that is called `detect` counts if it keeps the params and the outputs."""
    last = graph.nodes[graph.outputs[0].node]
    block = next((scope for scope in last.scope.lineage() if scope.label == "detect"), None)
    params = (block.params or {}) if block else {}
    classes, bins = params.get("classes"), params.get("bins")
    if block is None or not isinstance(classes, int | float) or not isinstance(bins, int | float):
        return None
    outputs = [output for output in graph.outputs if output.node in block.node_ids]
    if any(graph.nodes[output.node].shape[0] != 4 * bins + classes for output in outputs):
        return None
    levels = tuple(output for output in outputs if not output.training_only)
    one_to_many = tuple(output for output in outputs if output.training_only)
    return Detector(graph, int(classes), int(bins), block.inputs, levels, one_to_many)
