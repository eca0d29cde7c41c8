"""Runs an ONNX graph node by node as torch calls, and tells a recording which modules each node belongs to."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError
from archspec.importers.onnx.calls import NodeCall, NodeState
from archspec.importers.onnx.constants import evaluate, learned_scalars
from archspec.importers.onnx.fusion import fused
from archspec.importers.onnx.hierarchy import CallStack, call_stacks
from archspec.importers.onnx.interface import Interface
from archspec.importers.onnx.model import LINEAR_LAYERS, SIZE_READERS, OnnxModel, OnnxNode
from archspec.importers.onnx.operators import OPERATORS
from archspec.importers.pytorch.aten_graph import BATCH
from archspec.importers.pytorch.recorder import module_call
from archspec.importers.trace import ModuleCall, UnsupportedError

_SHAREABLE = (*LINEAR_LAYERS, "BatchNormalization", "LayerNormalization", "Embedding", "LSTM", "GRU", "RNN")


class OnnxInterpreter(nn.Module):
    """Takes and gives its maps channels first, whatever the file does."""

    def __init__(self, model: OnnxModel, interface: Interface) -> None:
        super().__init__()
        self.model = fused(model)
        self.interface = interface
        self.nodes = [node for node in self.model.nodes if not self.model.activations.isdisjoint(node.outputs)]
        _refuse_unknown_ops(self.nodes)
        self.states = _node_states(self.nodes, self.model)
        self.weights = nn.ModuleList(dict.fromkeys(self.states.values()))
        self.stacks: dict[OnnxNode, CallStack] = {}
        self.blame_nodes()

        inputs = [torch.empty(BATCH, *shape, device="meta") for shape in interface.own_shapes]
        first_run = self.start(inputs, is_first=True)
        for node in self.nodes:
            first_run.compute(node)
        tensors = [value for value in first_run.known.values() if isinstance(value, Tensor)]
        self.values_per_sample = sum(tensor.numel() for tensor in tensors) // BATCH
        weighted = {node for node, state in self.states.items() if state.sources}
        self.stacks = call_stacks(self.model, self.nodes, weighted)

    def blame_nodes(self) -> None:
        """Makes each node a module by itself, whose class describes it, so that a refusal can name the node."""
        for place, node in enumerate(self.nodes):
            self.stacks[node] = ModuleCall(str(place), str(node)), ModuleCall(f"{place}.0", node.op, leaf=True)

    def forward(self, *inputs: Tensor) -> Tensor | dict[str, Tensor]:
        if not self.interface.is_dynamic and [x.shape[1:] for x in inputs] != self.interface.own_shapes:
            raise ArchspecError("the file takes only one size")
        run = self.start(inputs, is_recorded=True)
        for node in self.nodes:
            run.compute(node)
        return self.interface.spec_outputs({name: run.get(name) for name in self.model.outputs})

    def start(self, inputs: Sequence[Tensor], is_first: bool = False, is_recorded: bool = False) -> "InterpreterRun":
        known = self.interface.file_inputs(inputs)
        return InterpreterRun(
            self, self.model, self.interface, len(inputs[0]), is_first, is_recorded, self.training, known
        )


def _refuse_unknown_ops(nodes: list[OnnxNode]) -> None:
    unknown = [node for node in nodes if node.op not in OPERATORS]
    if not unknown:
        return
    message = f"{unknown[0]} is of a kind that a spec cannot express"
    if others := sorted({node.op for node in unknown} - {unknown[0].op}):
        message += f", nor can it say {', '.join(others)}"
    raise ArchspecError(message)


def _node_states(nodes: list[OnnxNode], model: OnnxModel) -> dict[OnnxNode, NodeState]:
    """Nodes with the same weights share a state. Exporters also store equal vectors once, which is no sharing."""
    learned = learned_scalars(model)
    shared: dict[object, NodeState] = {}
    states = {}
    for node in nodes:
        state = NodeState(node in learned)
        if node.op in _SHAREABLE and any(
            array.size and array.min() != array.max() for array in model.constants_of(node)
        ):
            weights = tuple(name for name in node.inputs[1:] if name in model.constants)
            state = shared.setdefault((node.op, weights, str(node.attributes)), state)
        states[node] = state
    return states


@dataclass
class InterpreterRun:
    """One run of the graph, with the tensors that it has made so far."""

    interpreter: OnnxInterpreter
    model: OnnxModel
    interface: Interface
    batch: int
    is_first: bool
    is_recorded: bool
    training: bool
    known: dict[str, Any]

    def get(self, name: str) -> Any:
        """What follows from sizes alone is worked out when a node needs it."""
        if not name or name in self.model.constants:
            return self.model.constants.get(name)
        if name not in self.known:
            node = self.model.producers[name]
            if name in self.model.activations:
                raise ArchspecError(f"a further output of {node} is used, which a spec cannot express")
            self.known |= self._evaluate(node)
        return self.known[name]

    def _evaluate(self, node: OnnxNode) -> Mapping[str, Any]:
        inputs = {name: self.get(name) for name in node.inputs}
        for name, x in inputs.items():
            if node.op in SIZE_READERS and isinstance(x, Tensor):
                inputs[name] = numpy.broadcast_to(numpy.float32(0), (x.shape[0] // self.batch, *x.shape[1:]))
        return evaluate(node, inputs, self.model.opset)

    def compute(self, node: OnnxNode) -> dict[str, Tensor]:
        """Runs a node whose earlier nodes have run, and gives its outputs."""
        *modules, layer = self.interpreter.stacks[node]
        inputs = [self.get(name) for name in node.inputs]
        call = NodeCall(node, inputs, self.interpreter.states[node], self, layer)
        with ExitStack() as stack:
            for module in modules:
                stack.enter_context(module_call(module))
            made = _run_operator(call)
        tensors = made if isinstance(made, list) else [made]
        outputs = {name: tensor for name, tensor in zip(node.outputs, tensors, strict=False) if name}
        self.known |= outputs
        return outputs


def _run_operator(call: NodeCall) -> Tensor | list[Tensor]:
    try:
        return OPERATORS[call.node.op](call)
    except UnsupportedError as refusal:
        raise ArchspecError(f"{call.node} is one {refusal}, which a spec cannot express") from None
    except (ArchspecError, MemoryError):
        raise
    except Exception as failure:  # The file may hold any nonsense, and torch and NumPy raise many classes for it.
        shapes = [call.shape(x) if isinstance(x, Tensor) else list(x.shape) for x in call.inputs if x is not None]
        reason = str(failure).strip().partition("\n")[0] or type(failure).__name__
        raise ArchspecError(f"{call.node} cannot run on {' and '.join(map(str, shapes))}: {reason}") from failure
