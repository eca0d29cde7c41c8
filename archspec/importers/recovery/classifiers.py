"""Finds the layers whose width is the number of classes, so that `linear: 1000` can become `linear: $classes`."""

import math

from archspec.importers.recovery.tree import is_bundle
from archspec.importers.trace import Trace, TracedOp
from archspec.ops.formula import Formula
from archspec.ops.weighted import Conv, Linear


def find_classifiers(trace: Trace, main: TracedOp) -> set[TracedOp]:
    """Finds the last convolutions or linear layers of each output that is as wide as the `main` one."""
    classes = main.shape[0]
    by_output = {result.step: _last_layers(trace, result.step, classes) for result in trace.results}
    # A map is one of class scores only if a 1x1 convolution makes it.
    is_map = math.prod(main.shape[1:]) > 1
    if not by_output[main] or (is_map and any(getattr(step.op, "kernel", 1) != 1 for step in by_output[main])):
        return set()
    classifiers = set().union(*by_output.values())
    return set() if _run_elsewhere(classifiers, trace) else classifiers


def _last_layers(trace: Trace, output: TracedOp, classes: int) -> set[TracedOp]:
    """Goes back from an output to the layers that set its width. Gives none if that width cannot change freely."""
    layers: set[TracedOp] = set()
    passed: set[TracedOp] = set()
    pending = {output}
    while pending:
        if not all(_follows_width(step, classes) for step in pending):
            return set()
        passed |= pending
        layers |= {step for step in pending if isinstance(step.op, Conv | Linear)}
        pending = {source for step in pending - layers for source in step.value_inputs}
    # What other layers read too, such as the tokens of a transformer, holds no scores.
    for step in trace.steps:
        if step.tensors and step not in passed and passed.intersection(step.inputs):
            return set()
    return layers


def _follows_width(step: TracedOp, classes: int) -> bool:
    has_fixed_width = not step.inputs or (isinstance(step.op, Formula) and bool(step.tensors))
    return (is_bundle(step) or step.shape[0] == classes) and not has_fixed_width


def _run_elsewhere(classifiers: set[TracedOp], trace: Trace) -> bool:
    """A layer that also runs further in cannot change its width."""
    weights = {id(step.tensors["weight"].source) for step in classifiers}
    other_weights = {
        id(tensor.source) for step in trace.steps if step not in classifiers for tensor in step.tensors.values()
    }
    return not weights.isdisjoint(other_weights)
