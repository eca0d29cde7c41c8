"""Turns a recording into steps, with one table by torch function. A second recording shows what follows the size."""

import inspect
import math
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from torch import Tensor

from archspec.importers.pytorch.activations import ACTIVATIONS
from archspec.importers.pytorch.arithmetic import ARITHMETIC
from archspec.importers.pytorch.aten_graph import (
    BATCH,
    PERMUTES,
    RESIZED,
    SPREAD,
    Recording,
    TorchCall,
    Value,
    replaced,
)
from archspec.importers.pytorch.attention import find_attention
from archspec.importers.pytorch.builder import Builder
from archspec.importers.pytorch.elementwise import FUNCTIONS
from archspec.importers.pytorch.layers import LAYERS
from archspec.importers.pytorch.matmul import PRODUCTS, product_of, translate_product
from archspec.importers.pytorch.parameters import uniform_value
from archspec.importers.pytorch.pooling import RESAMPLINGS
from archspec.importers.pytorch.shape_ops import MOVEMENTS, permutation
from archspec.importers.pytorch.views import Size, View, sizes_of
from archspec.importers.trace import ModelTensor, Result, Trace, TracedOp, UnsupportedError
from archspec.ops.base import OpError
from archspec.ops.joins import Input

TRANSLATIONS = MOVEMENTS | ARITHMETIC | LAYERS | RESAMPLINGS | ACTIVATIONS
_TAKE_SIZES = {*MOVEMENTS, *FUNCTIONS, *RESAMPLINGS, SPREAD}  # Their arguments may follow the input's size.
_FOLLOWS_SIZE = "with an argument that it works out from the input's size"


def alike(first: Recording, second: Recording) -> bool:
    """Whether two runs did the same to their inputs."""
    outlines = [
        [(call.name, call.calls[-1].path, [len(each.shape) for each in call.outputs]) for call in _on_input(recording)]
        for recording in (first, second)
    ]
    return outlines[0] == outlines[1]


def _on_input(recording: Recording) -> list[TorchCall]:
    return [call for call in recording.calls if call.outputs[0].from_input]


def translate(recording: Recording, second: Recording | None = None) -> Trace:
    """`second` is a like run at another size. The trace may have steps that lead nowhere."""
    translator = _Translator(recording, second)
    inputs = {
        value.name: translator.start(value, twin)
        for value, twin in zip(recording.inputs, (second or recording).inputs, strict=True)
    }
    for call in translator.twins:
        translator.add(call)
    translator.builder.calls = (recording.model,)
    results = [
        Result(name, translator.finish(value), squeezed=not value.shape[1:]) for name, value in recording.results
    ]
    ports = {
        call: [view.step for value in values if isinstance(view := translator.views.get(value), View)]
        for call, values in recording.ports.items()
    }
    return Trace(inputs, translator.builder.steps, results, ports=ports)


class _Translator:
    def __init__(self, recording: Recording, second: Recording | None) -> None:
        self.builder = Builder(second is not None, calls=(recording.model,))
        self.twins = dict(zip(_on_input(recording), _on_input(second or recording), strict=True))
        # A bare step is one that the language cannot say, and whose result has no batch dimension.
        self.views: dict[Value, View | TracedOp] = {}

    def start(self, value: Value, twin: Value) -> TracedOp:
        step = self.builder.add(Input(), sizes=sizes_of(value.shape, twin.shape)[1:])
        self.views[value] = View.of(step)
        return step

    def finish(self, value: Value) -> TracedOp:
        view = self.views[value]
        if isinstance(view, TracedOp):
            return view
        try:
            return self.builder.exactly(view if view.dims[1:] else replace(view, dims=(*view.dims, ())))
        except (UnsupportedError, OpError):
            return self._opaque("an output that is not a batch of samples", [value], view.sizes)

    def add(self, call: TorchCall) -> None:
        builder, twin = self.builder, self.twins[call]
        builder.calls = call.calls
        builder.outputs = [
            sizes_of(own.shape, other.shape) for own, other in zip(call.outputs, twin.outputs, strict=True)
        ]
        views = (self.views.get(value) for value in call.inputs if 0 not in value.shape)
        lost = [view for view in views if isinstance(view, TracedOp)]
        made, reason = list[View](), call.refusal or (lost[0].refusal if lost else "")
        try:
            made = [] if reason else self._translate(call)
        except (UnsupportedError, OpError, ValidationError) as refusal:
            reason = f"{call.name} {_explain(refusal)}".strip()
        for place, (output, sizes) in enumerate(zip(call.outputs, builder.outputs, strict=True)):
            if place < len(made) and made[place].sizes == sizes:
                self.views[output] = view = made[place]
                whole = math.prod(view.shape) == BATCH * math.prod(view.step.shape)
                view.step.visible |= call.name in LAYERS and not call.decomposed and whole
            else:
                step = self._opaque(
                    reason or f"{call.name} {_FOLLOWS_SIZE * (place < len(made))}".strip(), call.inputs, sizes
                )
                self.views[output] = View.of(step) if sizes[:1] == (Size.of(BATCH),) and sizes[1:] else step

    def _translate(self, call: TorchCall) -> list[View]:
        builder, name = self.builder, call.name
        if not any(math.prod(output.shape) for output in call.outputs):
            raise UnsupportedError("to make an empty tensor")
        if name in PRODUCTS:
            attention = find_attention(builder, call, lambda call: self._arguments(call)[0])
            return [attention or translate_product(builder, name, product_of(name, self._arguments(call)[0]))]
        args, kwargs = self._arguments(call)
        first = args[0] if args else kwargs.get("input")
        if name in PERMUTES and isinstance(first, View):
            return [replace(first, dims=tuple(first.dims[dim] for dim in permutation(call)), calls=call.calls)]
        if name not in TRANSLATIONS:
            raise UnsupportedError
        if name not in (*FUNCTIONS, SPREAD, RESIZED) and not isinstance(first, View | list | tuple):
            raise UnsupportedError("with weights that are computed")
        if name not in _TAKE_SIZES:
            replaced((args, kwargs), Size, _refuse_size)
        try:
            inspect.signature(FUNCTIONS.get(name) or TRANSLATIONS[name]).bind(
                *[builder] * (name not in FUNCTIONS), *args, **kwargs
            )
        except TypeError:
            raise UnsupportedError(f"with the arguments {', '.join(kwargs)}") from None
        made = TRANSLATIONS[name](builder, *args, **kwargs)
        return made if isinstance(made, list) else [made]

    def _arguments(self, call: TorchCall) -> Any:
        twin = self.twins[call]
        return self._paired((call.args, call.kwargs), (twin.args, twin.kwargs))

    def _paired(self, first: Any, second: Any) -> Any:
        """An argument, with views for tensors from the input, and with both values where a number differs."""
        if isinstance(first, Value):
            return self.views.get(first, first)
        if isinstance(first, dict):
            return {key: self._paired(item, second.get(key)) for key, item in first.items()}
        if isinstance(first, slice):
            return slice(*self._paired([first.start, first.stop, first.step], [second.start, second.stop, second.step]))
        if isinstance(first, tuple | list) and len(first) == len(second):
            return (list if isinstance(first, list) else tuple)(map(self._paired, first, second))
        if isinstance(first, Tensor) and first is not second and first.numel() == second.numel() == 1:
            first, second = (
                (first, second) if uniform_value(first) == uniform_value(second) else (first.item(), second.item())
            )
        if isinstance(first, int | float) and first != second:
            return Size(first, second)  # type: ignore[arg-type]
        return first

    def _opaque(self, what: str, values: list[Value], sizes: tuple[Size, ...]) -> TracedOp:
        """A step for what the language cannot say. Only an import minds it, and only if it reaches an output."""
        views = [self.views[value] for value in values if value in self.views]
        inputs = tuple(view.step if isinstance(view, View) else view for view in views)
        first, second = (tuple(getattr(size, run) for size in sizes[1:]) or (1,) for run in ("first", "second"))
        tensors = {str(at): ModelTensor(each.parameter) for at, each in enumerate(values) if each.parameter is not None}
        self.builder.steps.append(TracedOp(None, inputs, first, self.builder.calls, tensors, second, what))
        return self.builder.steps[-1]


def _refuse_size(size: Size) -> None:
    raise UnsupportedError(_FOLLOWS_SIZE)


def _explain(refusal: Exception) -> str:
    if isinstance(refusal, ValidationError):
        return f"with this `{refusal.errors()[0]['loc'][0]}`"
    return f"where ours needs {refusal}" if isinstance(refusal, OpError) else str(refusal)
