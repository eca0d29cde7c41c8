"""Checks an import against ONNX Runtime: each node on random weights, and the finished spec on the file's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from archspec.backend.module import build_module
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph
from archspec.graph.sizes import SizeRefused, resized
from archspec.importers.onnx.interpreter import InterpreterRun, OnnxInterpreter
from archspec.importers.onnx.model import Array, OnnxModel, OnnxNode
from archspec.importers.onnx.runtime import RuntimeSession, is_torch_nearest, with_torch_rounding
from archspec.ops.base import Role, Shape
from archspec.verification import (
    Agreement,
    ReferenceRun,
    Result,
    random_like,
    relative_error,
    resizing_error,
    tolerance,
)

# The first keeps a signal's size through a layer. A few hundred residual blocks then overflow, and need the second.
_GAINS = (1.0, 0.01)


class _Fault(NamedTuple):
    message: str
    node: OnnxNode | None = None


class NodeCheck:
    """Runs each node on the runtime's own inputs for it, so that no error hides or grows."""

    def __init__(self, model: OnnxModel, source: OnnxInterpreter) -> None:
        self.model = model
        self.source = source
        self.interface = source.interface
        self.ranks: dict[str, int] = {}  # Of the tensors, once a resize has needed torch's rounding.
        self._prepare(_GAINS[0])

    def _prepare(self, gain: float) -> None:
        self.gain = gain
        model = replace(self.model, constants=self.model.constants | _random_weights(self.source, gain))
        self.interpreter = OnnxInterpreter(model, self.interface).eval()
        read = {name for node in self.interpreter.model.nodes for name in node.inputs}.union(model.outputs)
        names = [name for node in self.interpreter.nodes for name in node.outputs if name and name in read]
        self.session = RuntimeSession(with_torch_rounding(model, self.ranks), self.interface, names)

    def at_own_size(self) -> None:
        """Raises at the first node that is misread."""
        shapes, batch = self.interface.own_shapes, self.interface.batch
        fault = self._fault(shapes, batch or 1)
        if fault is None and batch is None:
            with suppress(ArchspecError):  # Many a file leaves its batch size open, and yet runs only on one sample.
                fault = self._fault(shapes, 2)
        if fault is not None:
            raise ArchspecError(fault.message)

    def at_another_size(self) -> tuple[list[Shape] | None, str]:
        """Gives other shapes that the file takes, if any, and why a spec cannot follow it there, if it cannot."""
        for shapes in self.interface.other_shapes():
            with suppress(ArchspecError):
                fault = self._fault(shapes, self.interface.batch or 1)
                return shapes, fault.message if fault else ""
        return None, ""

    def _fault(self, shapes: Sequence[Shape], batch: int) -> _Fault | None:
        """Raises if the runtime refuses these shapes. What is only a matter of float32 is set right and tried again."""
        inputs = self.interface.random_batch(shapes, batch)
        expected = self.session(inputs)
        fault = self._first_fault(inputs, expected)
        if fault is None or fault.node is None:
            return fault
        if not self.ranks and is_torch_nearest(fault.node, self.model.opset):
            self.ranks = {name: tensor.dim() for name, tensor in expected.items()}
            self._prepare(self.gain)
        elif self.gain != _GAINS[-1] and not all(tensor.isfinite().all() for tensor in expected.values()):
            self._prepare(_GAINS[-1])
        else:
            return fault
        return self._fault(shapes, batch)

    @torch.no_grad()
    def _first_fault(self, inputs: Sequence[Tensor], expected: Mapping[str, Tensor]) -> _Fault | None:
        run = self.interpreter.start(inputs)
        # For each tensor that has its batch on another axis than the first, the node that moved it there.
        movers: dict[str, OnnxNode] = {}
        for node in self.interpreter.nodes:
            try:
                outputs = run.compute(node)
            except ArchspecError as failure:
                return _Fault(str(failure))
            allowed = self._allowed_error(node, run)
            for name in outputs.keys() & expected.keys():
                actual, wanted = outputs[name], _in_shape_of(outputs[name], expected[name])
                if relative_error(actual, wanted) <= allowed:
                    run.known[name] = wanted.to(actual.dtype)
                    continue
                if run.batch == 1 or relative_error(_sorted(actual), _sorted(wanted)) > allowed:
                    is_batch_to_blame = run.batch > 1 and self.interface.batch is None
                    cause = "mixes the samples of a batch" if is_batch_to_blame else "has a form of its own"
                    return _Fault(f"{node} {cause}, which a spec cannot express", node)
                movers[name] = next((movers[source] for source in node.inputs if source in movers), node)
                if name in self.model.outputs:
                    return _Fault(
                        f"{movers[name]} does not keep the samples of a batch along the first axis, as a spec does"
                    )
        return None

    def _allowed_error(self, node: OnnxNode, run: InterpreterRun) -> float:
        allowed = tolerance(self.model.precision)
        if node.op in ("Resize", "Upsample", "GridSample"):
            allowed += resizing_error([run.get(node.inputs[0]).shape[1:]])
        return allowed


def _in_shape_of(actual: Tensor, expected: Tensor) -> Tensor:
    """Puts back the axis of a batch of one, which a `Squeeze` without axes or a reduction of all values takes away."""
    expected = torch.atleast_1d(expected)
    return expected[None] if actual.shape == (1, *expected.shape) else expected


def _sorted(tensor: Tensor) -> Tensor:
    return tensor.flatten().float().msort()


def _random_weights(source: OnnxInterpreter, gain: float) -> dict[str, Array]:
    """Gives random values for each of the file's constants that is a weight of some node."""
    constants = source.model.constants
    weights: dict[str, Array] = {}
    for state in source.states.values():
        for name, (key, shape) in state.sources.items():
            if key not in constants or key in weights:
                continue
            weight, hollow = getattr(state, name), torch.empty(shape, device="meta")
            rows = len(weight) * hollow.numel() // weight.numel() if weight.dim() else 1
            values = random_like(hollow, _role(name, weight), rows, seed=len(weights), gain=gain)
            if name.startswith("token"):  # A file has one copy of a class token for each sample of its batch.
                values = torch.cat([values[: len(weight)]] * (len(values) // len(weight)))
            weights[key] = values.numpy().astype(constants[key].dtype, copy=False)
    return weights


def _role(name: str, weight: Tensor) -> Role:
    if name.startswith("bias"):
        return "bias"
    if name.startswith("running"):
        return "mean" if name == "running_mean" else "variance"
    return "kernel" if weight.squeeze().dim() > 1 else "gain"


class SpecCheck:
    """Compares a spec, with its weights, with the file. Outputs are matched by their names."""

    def __init__(
        self, session: RuntimeSession, precision: torch.dtype, graph: Graph, state: Mapping[str, Tensor]
    ) -> None:
        self.session = session
        self.interface = session.interface
        self.precision = precision
        self.graph = graph
        self.module = build_module(graph, "meta", max_parameters=None).to_empty(device="cpu").eval()
        self.module.load_state_dict(state, assign=True)

    def at(self, shapes: Sequence[Shape]) -> Agreement:
        inputs = self.interface.random_batch(shapes, max(2, self.interface.batch or 2))
        agreement = ReferenceRun(self._file, inputs, resized(self.graph, shapes)).check(self.module)
        return replace(agreement, allowed=max(agreement.allowed, tolerance(self.precision)))

    def takes(self, shapes: Sequence[Shape]) -> bool:
        with suppress(SizeRefused):
            return bool(resized(self.graph, shapes))
        return False

    def _file(self, *inputs: Tensor) -> Result:
        """Runs the file on as many samples at a time as it takes."""
        size = self.interface.batch or 1
        parts = [self.session(batch) for batch in zip(*(x.split(size) for x in inputs), strict=True)]
        outputs = {}
        for name, first in parts[0].items():
            join = torch.cat if first.shape[:1] == (size,) else torch.stack  # A batch of one may be squeezed away.
            outputs[name] = join([part[name] for part in parts])
        return self.interface.spec_outputs(outputs)
