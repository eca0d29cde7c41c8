"""Matches a spec's outputs with a model's, by name and position."""

import re
from collections.abc import Iterator

from torch import Tensor

from archspec.graph.graph import Graph, Node
from archspec.importers.recovery import legal_name
from archspec.importers.trace import Trace
from archspec.verification import relative_error

Outputs = list[tuple[str, Tensor]]  # In their order, each with its key or field if it has one.


def match_outputs(graph: Graph, trace: Trace, ours: Outputs, theirs: Outputs) -> Iterator[tuple[Node, Tensor, Tensor]]:
    """For each of the spec's outputs: its node, its values, and the model's values for it.

    An output goes to the model's of the same name, `out2` to the third of a tuple, and `out` to the main one. The
    others follow in order. A training-only head only adds to the loss, so it goes to whichever is nearest.
    """
    declared = {output.name: output for output in graph.outputs}
    tensors = {name or graph.outputs[0].name: tensor for name, tensor in ours}
    places = _places_by_name(trace, list(tensors), [name for name, _ in theirs])
    free = [place for place in range(len(theirs)) if place not in places.values()]
    for name in sorted(tensors, key=lambda name: declared[name].training_only):
        if name not in places and free:
            if declared[name].training_only:
                free.sort(key=lambda place: relative_error(tensors[name], theirs[place][1]))
            places[name] = free.pop(0)
        if name in places:
            yield graph.nodes[declared[name].node], tensors[name], theirs[places[name]][1]


def _places_by_name(trace: Trace, ours: list[str], theirs: list[str]) -> dict[str, int]:
    """For those of the spec's outputs whose name says so, the position of the model's."""
    results = trace.results
    if len(theirs) < len(results):  # In eval mode the model leaves out its training-only results.
        results = [result for result in results if not result.training_only]
    places = {}
    for place, (name, result) in enumerate(zip(theirs, results, strict=False)):
        label = _label(name, trace.results.index(result))
        if label in ours:
            places[label] = place
        elif result is trace.main_result:
            places.setdefault("out", place)
    return {name: place for name, place in places.items() if name in ours}


def _label(name: str, position: int) -> str:
    """The name that an import gives a model's output."""
    return f"out{name or position}" if re.fullmatch(r"\d*", name) else legal_name(name)
