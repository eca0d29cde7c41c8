"""Checks against ONNX Runtime: each node on random weights, and the finished spec on the file's own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy
import onnx
import torch
from torch import Tensor

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.exporters.onnx import open_session
from archspec.exporters.refusals import refusals
from archspec.graph.graph import Graph
from archspec.importers.onnx.fusing import fused
from archspec.importers.onnx.layouts import Layout
from archspec.importers.onnx.module import OnnxModule
from archspec.importers.onnx.reading import Array, Model
from archspec.ops.base import Role
from archspec.verification import (
    Agreement,
    Reference,
    Result,
    Runner,
    least_favourable,
    other_sizes,
    random_batch,
    random_inputs,
    random_like,
    relative_error,
    small,
    tolerance,
)

_ROLES: dict[str, Role] = {"bias": "bias", "running_mean": "mean", "running_var": "variance"}


@torch.no_grad()
def check_nodes(model: Model, source: OnnxModule) -> None:
    """Raises at the first node that is misread. Each gets the runtime's inputs, so that no error hides or grows."""
    model, layout = replace(model, constants=model.constants | _random_weights(source)), source.layout
    module = OnnxModule(fused(model), layout).eval()
    names = [node.outputs[0] for node in module.states]
    graph = onnx.helper.make_graph(
        [node.proto for node in model.nodes],
        "check",
        [
            onnx.helper.make_tensor_value_info(port.name, onnx.helper.np_dtype_to_tensor_dtype(port.dtype), None)
            for port in model.inputs
        ],
        [onnx.ValueInfoProto(name=name) for name in names],
        [onnx.numpy_helper.from_array(array, name) for name, array in model.constants.items()],
    )
    opsets = [onnx.helper.make_opsetid("", model.opset)]
    proto = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=max(4, onnx.helper.find_min_ir_version_for(opsets, True))
    )
    inputs = random_inputs(list(layout.shapes.values()), layout.batch or 1)
    expected = _run(model, layout, open_session(proto, inputs=layout.inputs), inputs, names)
    run = module.start(inputs)
    for node in module.states:
        actual, wanted = run.get(node.outputs[0]), expected[node.outputs[0]]
        if actual.numel() == wanted.numel() and (layout.batch or 1) > 1 and len(wanted) % len(inputs[0]):
            continue  # The file has its batch on another axis.
        wanted = wanted.reshape(wanted.shape or [1])
        if not (error := relative_error(actual, wanted)) <= tolerance(_precision(model)):
            raise ArchspecError(f"{node} has a form that a spec cannot say: the nearest differs from it by {error:.0e}")
        run.known[node.outputs[0]] = wanted


def _random_weights(source: OnnxModule) -> dict[str, Array]:
    weights, constants = {}, source.model.constants
    for node, state in source.states.items():
        for place, (name, shape) in state.weights.items():
            if node.inputs[place] in constants:
                tensor = getattr(state.layer, name)
                role = _ROLES.get(name, "kernel" if tensor.squeeze().dim() > 1 else "gain")
                values = random_like(tensor, role, len(tensor), seed=len(weights), gain=1).numpy()
                weights.setdefault(
                    node.inputs[place], numpy.resize(values, shape).astype(constants[node.inputs[place]].dtype)
                )
    return weights


def check_spec(model: Model, layout: Layout, graph: Graph, state: Mapping[str, Tensor]) -> Agreement:
    """The spec with its weights against the file itself, and at a second size too if both take one."""
    module = build_module(graph, max_parameters=None).eval()
    module.load_state_dict(state)
    session, step = open_session(model.source, inputs=layout.inputs), layout.batch or 2

    def file(*inputs: Tensor) -> Result:
        parts = [
            _run(model, layout, session, part, model.outputs)
            for part in zip(*(x.split(step) for x in inputs), strict=True)
        ]
        return layout.results(
            {name: torch.cat([torch.atleast_1d(part[name]) for part in parts]) for name in model.outputs}
        )

    def spec(*inputs: Tensor) -> Result:
        """Under the file's names. A spec's outputs are in an order of its own."""
        result = module(*inputs)
        if not isinstance(result, dict) or not isinstance(expected := reference.expected, dict):
            return result
        return {name: min(result.values(), key=lambda own: relative_error(own, y)) for name, y in expected.items()}

    checks = []
    for one in [small(graph), *other_sizes(small(graph))[:1]] if layout.is_dynamic else [graph]:
        try:
            reference = Reference(file, random_batch(one, max(2, step)))
        except ArchspecError:
            if checks or one is not graph:  # A file may leave sizes open that it cannot change.
                continue
            raise
        agreement = reference.check(spec)
        checks.append(replace(agreement, allowed=max(agreement.allowed, tolerance(_precision(model)))))
    return least_favourable(checks) if checks else check_spec(model, replace(layout, is_dynamic=False), graph, state)


def _precision(model: Model) -> torch.dtype:
    halved = any(array.dtype == numpy.float16 for array in model.constants.values())
    return torch.float16 if halved else torch.float32


def _run(
    model: Model, layout: Layout, session: Runner, inputs: tuple[Tensor, ...], names: list[str]
) -> dict[str, Tensor]:
    given = zip(layout.for_file(inputs).values(), model.inputs, strict=True)
    with refusals("ONNX Runtime"):
        results = session(*(x.to(getattr(torch, port.dtype.name)) for x, port in given))
    return {name: y.float() for name, y in (results if isinstance(results, dict) else {names[0]: results}).items()}
