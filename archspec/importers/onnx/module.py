"""An ONNX graph as a torch module, which is then imported like any other."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError
from archspec.importers.onnx.calls import Call, Layer, State
from archspec.importers.onnx.layouts import Layout
from archspec.importers.onnx.operators import OPERATORS
from archspec.importers.onnx.reading import SIZE_READERS, Model, Node, evaluate
from archspec.importers.onnx.structure import Scope, find_scopes
from archspec.importers.trace import UnsupportedError

_SHAREABLE = ("Conv", "ConvTranspose", "Gemm", "Linear", "MatMul", "BatchNormalization", "LayerNormalization")


class Norm(Layer, nn.BatchNorm1d):
    """A BatchNorm is known by its class."""


class Group(nn.Module):
    """Runs nodes and further groups in order. Its class is named after its kind."""

    def __init__(self) -> None:
        super().__init__()
        self.items: list[Node | Group] = []

    def forward(self, run: "_Run") -> None:
        for item in self.items:
            item(run) if isinstance(item, Group) else run.get(item.outputs[0])


class OnnxModule(Group):
    """Takes and gives its maps channels first, whatever the file does."""

    def __init__(self, model: Model, layout: Layout) -> None:
        super().__init__()
        self.model, self.layout = model, layout
        nodes, scopes = find_scopes(model)
        if unknown := [node for node in nodes if node.op not in OPERATORS]:
            others = sorted({node.op for node in unknown} - {unknown[0].op})
            raise ArchspecError(
                f"{unknown[0]} is of a kind that a spec cannot say"
                + f", nor can it say {', '.join(others)}" * bool(others)
            )
        self.makers = {name: node for node in model.nodes for name in node.outputs}
        self.states = _states(nodes, model)
        run = self.start([torch.empty(1, *shape, device="meta") for shape in layout.shapes.values()], is_first=True)
        for node in nodes:
            run.get(node.outputs[0])
        self._nest(nodes, scopes)

    def forward(self, *inputs: Tensor) -> Tensor | dict[str, Tensor]:  # type: ignore[override]
        run = self.start(inputs)
        super().forward(run)
        return self.layout.results({name: run.get(name) for name in self.model.outputs})

    def start(self, inputs: Sequence[Tensor], is_first: bool = False) -> "_Run":
        return _Run(self, len(inputs[0]), is_first, self.layout.for_file(inputs))

    def _nest(self, nodes: list[Node], scopes: list[Scope]) -> None:
        groups: dict[Scope | None, Group] = {scope: type(scope.kind, (Group,), {})() for scope in scopes}
        groups[None], scopes = self, sorted(scopes, key=lambda scope: len(scope.places))
        names = Counter(node.modules[-1][0] for node in nodes if node.modules and self.states[node].weights)
        for place, node in enumerate(nodes):
            around = [*(scope for scope in scopes if place in scope.places), None]
            groups[around[0]].items.append(node)
            name = node.modules[-1][0] if node.modules and self.states[node].weights else ""
            # A name that each use of a block has differently would keep the uses apart.
            _attach(groups[around[0]], name if around[0] is None or names[name] > 1 else "", self.states[node].layer)
            for inner, outer in itertools.pairwise(around):
                if inner is not None and place == max(inner.places):
                    groups[outer].items.append(groups[inner])
                    _attach(groups[outer], "", groups[inner])


def _attach(parent: nn.Module, name: str, child: nn.Module) -> None:
    name = re.sub(r"\W+", "_", name, flags=re.ASCII)
    parent.add_module(name if name[:1].isalpha() and not hasattr(parent, name) else str(len(parent._modules)), child)


def _states(nodes: list[Node], model: Model) -> dict[Node, State]:
    """Nodes with the same weights share a layer. Exporters also store equal vectors once, which is no sharing."""
    states: dict[object, State] = {}

    def state(node: Node) -> State:
        weights = [model.constants[name] for name in node.inputs[1:] if name in model.constants]
        is_own = node.op not in _SHAREABLE or all(array.size == 0 or array.min() == array.max() for array in weights)
        key = node if is_own else (node.op, *node.inputs[1:], str(node.attributes))
        return states.setdefault(key, State(Norm(1) if node.op == "BatchNormalization" else Layer(), {}))

    return {node: state(node) for node in nodes}


@dataclass
class _Run:
    module: OnnxModule
    batch: int
    is_first: bool
    known: dict[str, Any] = field(default_factory=dict)

    def get(self, name: str) -> Any:
        """What follows from sizes alone is worked out when a node needs it."""
        model = self.module.model
        if not name or name in model.constants:
            return model.constants.get(name)
        if name not in self.known:
            node = self.module.makers[name]
            inputs = list(map(self.get, node.inputs))
            self.known |= self._compute(node, inputs) if node in self.module.states else self._evaluate(node, inputs)
        if name not in self.known:
            raise ArchspecError(f"a further output of {self.module.makers[name]} is used, which a spec cannot say")
        return self.known[name]

    def _evaluate(self, node: Node, inputs: list[Any]) -> Mapping[str, Any]:
        if node.op in SIZE_READERS and isinstance(x := inputs[0], Tensor):
            inputs = [numpy.broadcast_to(numpy.float32(0), (x.shape[0] // self.batch, *x.shape[1:]))]
        return evaluate(node, dict(zip(node.inputs, inputs, strict=True)), self.module.model.opset)

    def _compute(self, node: Node, inputs: list[Any]) -> Mapping[str, Any]:
        module, layout = self.module, self.module.layout
        settings = layout.batch or 1, module.model.opset, layout.is_dynamic, self.is_first, module.training
        try:
            made = OPERATORS[node.op](Call(node, inputs, module.states[node], self.batch, *settings))
        except UnsupportedError as refusal:
            raise ArchspecError(f"{node} is one {refusal}, which a spec cannot say") from None
        except (ArchspecError, MemoryError):
            raise
        except Exception as failure:  # The file may hold any nonsense, and torch and NumPy raise many classes for it.
            shapes = " and ".join(str(list(each.shape)) for each in inputs if each is not None)
            reason = str(failure).strip().partition("\n")[0] or type(failure).__name__
            raise ArchspecError(f"{node} cannot run on {shapes}: {reason}") from failure
        return dict(zip(node.outputs, made if isinstance(made, list) else [made], strict=False))
