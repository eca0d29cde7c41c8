"""Turns a recording into the steps of a trace, with one translation for each ATen operator.

A second recording, at another input size, shows which sizes and numbers follow the input's size.
"""

import math
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from archspec.importers.pytorch.activations import ACTIVATIONS
from archspec.importers.pytorch.arithmetic import ARITHMETIC
from archspec.importers.pytorch.aten_graph import (
    BATCH,
    PERMUTES,
    AtenCall,
    Recording,
    Value,
    find_all,
    permutation,
    replace_all,
)
from archspec.importers.pytorch.attention import find_attention
from archspec.importers.pytorch.builder import Builder, Translation
from archspec.importers.pytorch.elementwise import REDUCTIONS, TracedReduction
from archspec.importers.pytorch.layers import LAYERS
from archspec.importers.pytorch.matmul import PRODUCTS, EinsumProduct, linear, translate_product
from archspec.importers.pytorch.pooling import POOLS
from archspec.importers.pytorch.reductions import reduce
from archspec.importers.pytorch.sequences import SEQUENCES
from archspec.importers.pytorch.shape_ops import SHAPE_OPS
from archspec.importers.pytorch.spread_weights import RESIZED, SPREAD, expand_weight
from archspec.importers.pytorch.views import Size, TracedView, sizes_of
from archspec.importers.pytorch.weight_terms import paired
from archspec.importers.pytorch.windows import on_maps
from archspec.importers.trace import ModelTensor, Trace, TracedOp, TracedOutput, UnsupportedError
from archspec.ops.base import Op, OpError
from archspec.ops.joins import Input

TRANSLATIONS: dict[str, Translation] = SHAPE_OPS | ARITHMETIC | LAYERS | POOLS | ACTIVATIONS | SEQUENCES
TRANSLATIONS |= {"linear": linear, SPREAD: expand_weight}

_TAKE_SIZES = {*SHAPE_OPS, *ARITHMETIC, *POOLS, SPREAD}  # Their arguments may follow the input's size.
_TAKE_WEIGHTS_FIRST = {*ARITHMETIC, "cat", "linear", "embedding", "grid_sampler", SPREAD, RESIZED}
_COMPARED = {*LAYERS, "linear"}  # The check compares the result of each of these with the spec's.
_FOLLOWS_SIZE = "with an argument that it works out from the input's size"


def alike(first: Recording, second: Recording) -> bool:
    """Whether two runs did the same to their inputs."""

    def outline(recording: Recording) -> list[object]:
        return [
            (call.name, call.calls[-1].path, [len(output.shape) for output in call.outputs])
            for call in recording.calls_on_input
        ]

    return outline(first) == outline(second)


def translate(recording: Recording, second: Recording | None = None) -> Trace:
    """`second` is a like run at another size. The trace may have steps that lead nowhere."""
    translator = _Translator(recording, second)
    twin_inputs = (second or recording).inputs
    inputs = {
        value.name: translator.start(value, twin) for value, twin in zip(recording.inputs, twin_inputs, strict=True)
    }
    for call in translator.twins:
        translator.add(call)
    translator.builder.calls = (recording.model,)
    results = [
        TracedOutput(name, translator.finish(value), squeezed=len(value.shape) < 2) for name, value in recording.results
    ]
    ports = {call: translator.steps_of(values) for call, values in recording.ports.items()}
    return Trace(inputs, translator.builder.steps, results, ports=ports)


class _Translator:
    def __init__(self, recording: Recording, second: Recording | None) -> None:
        self.builder = Builder(second is not None, calls=(recording.model,))
        self.twins = dict(zip(recording.calls_on_input, (second or recording).calls_on_input, strict=True))
        self.read = {value for call in recording.calls for value in call.inputs}
        self.read |= {value for _, value in recording.results}
        self.views: dict[Value, TracedView] = {}
        # What the language cannot say, where the result has no batch dimension and so cannot be a view.
        self.lost: dict[Value, TracedOp] = {}

    def steps_of(self, values: list[Value]) -> list[TracedOp]:
        return [self.views[value].step for value in values if value in self.views]

    def start(self, value: Value, twin: Value) -> TracedOp:
        step = self.builder.add(Input(), sizes=sizes_of(value.shape, twin.shape)[1:])
        self.views[value] = TracedView.of(step)
        return step

    def finish(self, value: Value) -> TracedOp:
        if value in self.lost:
            return self.lost[value]
        view = self.views[value]
        try:
            return self.builder.exactly(view if len(view.dims) > 1 else replace(view, dims=(*view.dims, ())))
        except (UnsupportedError, OpError):
            return self._opaque("an output that is not a batch of samples", [value], view.sizes)

    def add(self, call: AtenCall) -> None:
        builder = self.builder
        twins = zip(call.outputs, self.twins[call].outputs, strict=True)
        builder.calls, builder.module = call.calls, call.module
        builder.outputs = [sizes_of(output.shape, twin.shape) for output, twin in twins]
        builder.outputs_read = [output in self.read for output in call.outputs]
        made, refusal = self._attempt(call)
        for place, (output, sizes) in enumerate(zip(call.outputs, builder.outputs, strict=True)):
            if place >= len(made):
                self._add_refused(output, refusal, sizes)
            elif made[place].sizes != sizes:
                self._add_refused(output, f"{call.title} {_FOLLOWS_SIZE}", sizes)
            else:
                view = self.views[output] = made[place]
                is_whole = math.prod(view.shape) == BATCH * math.prod(view.step.shape)
                view.step.visible |= is_whole and call.name in _COMPARED and not call.part_of

    def _attempt(self, call: AtenCall) -> tuple[list[TracedView], str]:
        """Views for the call's first results, and why the others have none."""
        lost = [self.lost[value] for value in call.inputs if value in self.lost and 0 not in value.shape]
        if call.refusal or lost:
            return [], call.refusal or lost[0].refusal
        try:
            made = self._translate(call)
        except (UnsupportedError, OpError, ValidationError) as refusal:
            return [], f"{call.title} {_explain(refusal)}".strip()
        further = "the cell state of lstm" if call.name == "lstm" else f"the indexes that {call.title} gives"
        return made if isinstance(made, list) else [made], further

    def _translate(self, call: AtenCall) -> TracedView | list[TracedView]:
        builder, name = self.builder, call.name
        if not any(math.prod(output.shape) for output in call.outputs):
            raise UnsupportedError("to make an empty tensor")
        arguments = self._arguments(call)
        first = next(iter(arguments.values()))
        if name in PRODUCTS:
            attention = find_attention(builder, call, self._arguments)
            return attention or translate_product(builder, name, EinsumProduct.of(name, arguments))
        if name in PERMUTES:
            return _permuted(first, call)
        if name not in TRANSLATIONS and isinstance(arguments.get("op"), Op):
            return on_maps(builder, arguments["op"], first)
        if name not in TRANSLATIONS and name not in REDUCTIONS:
            raise UnsupportedError
        if name not in _TAKE_WEIGHTS_FIRST and not isinstance(first, TracedView):
            raise UnsupportedError("on weights, with another argument that comes from the input")
        if name not in _TAKE_SIZES and any(find_all(arguments, Size)):
            raise UnsupportedError(_FOLLOWS_SIZE)
        if name not in TRANSLATIONS:
            return reduce(builder, first, TracedReduction.of(name, len(first.dims), arguments))
        return TRANSLATIONS[name](builder, *arguments.values())

    def _arguments(self, call: AtenCall) -> dict[str, Any]:
        """With views for the tensors from the input, and a `Size` for each number that differs between the runs."""
        arguments = paired(call.arguments, self.twins[call].arguments)
        with_views: dict[str, Any] = replace_all(arguments, Value, lambda value: self.views.get(value, value))
        return with_views

    def _add_refused(self, output: Value, refusal: str, sizes: tuple[Size, ...]) -> None:
        assert output.call is not None
        step = self._opaque(refusal, output.call.inputs, sizes)
        if len(sizes) > 1 and sizes[0] == Size.of(BATCH):
            self.views[output] = TracedView.of(step)
        else:
            self.lost[output] = step

    def _opaque(self, what: str, values: list[Value], sizes: tuple[Size, ...]) -> TracedOp:
        """A step for what the language cannot say. Only an import minds it, and only if it reaches an output."""
        inputs = (*self.steps_of(values), *(self.lost[value] for value in values if value in self.lost))
        shape = tuple(size.first for size in sizes[1:]) or (1,)
        second_shape = tuple(size.second for size in sizes[1:]) or (1,)
        parameters = [value.parameter for value in values if value.parameter is not None]
        tensors = {str(place): ModelTensor(parameter) for place, parameter in enumerate(parameters)}
        self.builder.steps.append(TracedOp(None, inputs, shape, self.builder.calls, tensors, second_shape, what))
        return self.builder.steps[-1]


def _permuted(view: TracedView, call: AtenCall) -> TracedView:
    return replace(view, dims=tuple(view.dims[dim] for dim in permutation(call)), calls=call.calls)


def _explain(refusal: Exception) -> str:
    if isinstance(refusal, ValidationError):
        return f"with this `{refusal.errors()[0]['loc'][0]}`"
    return f"where ours needs {refusal}" if isinstance(refusal, OpError) else str(refusal)
