"""Checks against ONNX Runtime: each node on random weights, and the finished spec on the file's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy
import onnx
import torch
from onnx.helper import np_dtype_to_tensor_dtype
from torch import Tensor

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.exporters.onnx import open_session
from archspec.exporters.refusals import refusals
from archspec.graph.graph import Graph
from archspec.graph.sizes import SizeRefused, resized
from archspec.importers.onnx.fusing import fused
from archspec.importers.onnx.layouts import Layout
from archspec.importers.onnx.module import OnnxModule
from archspec.importers.onnx.reading import Array, Model
from archspec.ops.base import Role, Shape
from archspec.verification import (
    Agreement,
    Reference,
    Result,
    Runner,
    random_inputs,
    random_like,
    relative_error,
    resizing_error,
    tolerance,
)

_ROLES: dict[str, Role] = {"bias": "bias", "running_mean": "mean", "running_var": "variance"}
_RESIZINGS = ("Resize", "Upsample")


_Expected = tuple[Sequence[Tensor], dict[str, Tensor]]  # Inputs, and each node's result for them.


class NodeCheck:
    """Each node gets the runtime's inputs, so that no error hides or grows."""

    def __init__(self, model: Model, source: OnnxModule) -> None:
        self.weights, self.layout = _random_weights(source), source.layout
        self.model = model = replace(model, constants=model.constants | self.weights)
        self.module = OnnxModule(fused(model), self.layout).eval()
        self.names = [node.outputs[0] for node in self.module.states]
        # As inputs the weights are not copied, and do not count towards the 2 GiB that a model may hold.
        types = {port.name: port.dtype for port in model.inputs} | {
            key: each.dtype for key, each in self.weights.items()
        }
        fixed = {name: array for name, array in model.constants.items() if name not in self.weights}
        graph = onnx.helper.make_graph(
            [node.proto for node in model.nodes],
            "check",
            [
                onnx.helper.make_tensor_value_info(key, np_dtype_to_tensor_dtype(each), None)
                for key, each in types.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in self.names],
            [onnx.numpy_helper.from_array(array, name) for name, array in fixed.items()],
        )
        opsets = [onnx.helper.make_opsetid("", model.opset)]
        version = max(4, onnx.helper.find_min_ir_version_for(opsets, True))
        proto = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=version)
        self.session = open_session(proto, inputs=list(types))

    def at_own_size(self) -> None:
        """Raises at the first node that is misread."""
        shapes = list(self.layout.shapes.values())
        if fault := self._fault(self._expected(shapes, self.layout.batch or 1)):
            raise ArchspecError(fault)
        # Many a file leaves its batch size open, and yet runs only on one sample.
        pair = None if self.layout.batch else self._attempt(shapes, 2)
        if pair and (fault := self._fault(pair, "mixes the samples of a batch")):
            raise ArchspecError(fault)

    def at_another_size(self) -> tuple[list[Shape] | None, str]:
        """Other shapes that the file takes, if any, and why a spec cannot follow it there, if it cannot."""
        for shapes in self.layout.other_shapes():
            if expected := self._attempt(shapes, self.layout.batch or 1):
                return shapes, self._fault(expected)
        return None, ""

    def _expected(self, shapes: Sequence[Shape], batch: int) -> _Expected:
        inputs = random_inputs(shapes, batch)
        return inputs, _run(self.model, self.layout, self.session, inputs, self.weights, self.names)

    def _attempt(self, shapes: Sequence[Shape], batch: int) -> _Expected | None:
        with suppress(ArchspecError):
            return self._expected(shapes, batch)
        return None

    @torch.no_grad()
    def _fault(self, expected: _Expected, cause: str = "has a form of its own") -> str:
        """What is wrong with the first node that does not give the runtime's result, if any."""
        inputs, results = expected
        run, least = self.module.start(inputs), tolerance(_precision(self.model))
        for node, name in zip(self.module.states, self.names, strict=True):
            try:
                actual, wanted = run.get(name), torch.atleast_1d(results[name])
            except ArchspecError as failure:
                return str(failure)
            allowed = least + resizing_error([run.get(node.inputs[0]).shape[1:]] if node.op in _RESIZINGS else [])
            if actual.shape == (1, *wanted.shape):  # A `Squeeze` without axes also takes a batch of one.
                wanted = wanted[None]
            if relative_error(actual, wanted) <= allowed:
                run.known[name] = wanted
            # The file may have its batch on another axis.
            elif len(inputs[0]) == 1 or relative_error(actual.flatten().msort(), wanted.flatten().msort()) > allowed:
                return f"{node} {cause}, which a spec cannot say"
        return ""


def _random_weights(source: OnnxModule) -> dict[str, Array]:
    weights, constants = dict[str, Array](), source.model.constants
    for node, state in source.states.items():
        for place, (name, shape) in state.weights.items():
            if (key := node.inputs[place]) in constants and key not in weights:
                tensor = getattr(state.layer, name)
                role = _ROLES.get(name, "kernel" if tensor.squeeze().dim() > 1 else "gain")
                values = random_like(tensor, role, len(tensor), seed=len(weights), gain=1).numpy()
                values = values.reshape(shape) if values.size == constants[key].size else numpy.resize(values, shape)
                weights[key] = values.astype(constants[key].dtype, copy=False)
    return weights


class SpecCheck:
    """A spec with its weights against the file itself."""

    def __init__(self, model: Model, layout: Layout, graph: Graph, state: Mapping[str, Tensor]) -> None:
        self.model, self.layout, self.graph = model, layout, graph
        self.module = build_module(graph, "meta", max_parameters=None).eval()
        self.module.load_state_dict(state, assign=True)
        self.session = open_session(model.source, inputs=[*layout.inputs, *model.unread])

    def at(self, shapes: Sequence[Shape]) -> Agreement:
        inputs = random_inputs(shapes, max(2, self.layout.batch or 2))
        reference = Reference(self._file, inputs, resized(self.graph, shapes))

        def spec(*inputs: Tensor) -> Result:
            """Under the file's names. A spec's outputs are in an order of its own."""
            result: Result = self.module(*inputs)
            expected = reference.expected
            if not isinstance(result, dict) or not isinstance(expected, dict):
                return result
            return {name: min(result.values(), key=lambda own: relative_error(own, y)) for name, y in expected.items()}

        agreement = reference.check(spec)
        return replace(agreement, allowed=max(agreement.allowed, tolerance(_precision(self.model))))

    def takes(self, shapes: Sequence[Shape]) -> bool:
        with suppress(SizeRefused):
            return bool(resized(self.graph, shapes))
        return False

    def _file(self, *inputs: Tensor) -> Result:
        model, layout, size = self.model, self.layout, self.layout.batch or 1
        batches = zip(*(x.split(size) for x in inputs), strict=True)
        parts = [_run(model, layout, self.session, batch, model.unread, model.outputs) for batch in batches]
        join = {key: torch.cat if y.shape[:1] == (size,) else torch.stack for key, y in parts[0].items()}  # Squeezed.
        return layout.results({key: join[key]([part[key] for part in parts]) for key in model.outputs})


def _precision(model: Model) -> torch.dtype:
    return torch.float16 if model.is_half else torch.float32


def _run(
    model: Model, layout: Layout, session: Runner, inputs: Sequence[Tensor], more: Mapping[str, Array], names: list[str]
) -> dict[str, Tensor]:
    """`more` has the session's further inputs, and `names` are its outputs."""
    given = zip(layout.for_file(inputs).values(), model.inputs, strict=True)
    with refusals("ONNX Runtime"):
        tensors = [x.to(getattr(torch, port.dtype.name)) for x, port in given]
        results = session(*tensors, *map(torch.from_numpy, more.values()))
    return {name: y.float() for name, y in (results if isinstance(results, dict) else {names[0]: results}).items()}
