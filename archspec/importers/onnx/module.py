"""An ONNX graph as a torch module, which is then imported like any other."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError
from archspec.importers.onnx.calls import Call, Layer, State
from archspec.importers.onnx.layouts import Layout
from archspec.importers.onnx.operators import OPERATORS
from archspec.importers.onnx.reading import SIZE_READERS, Model, Node, evaluate
from archspec.importers.onnx.structure import KERNELS, Scope, find_scopes, learned_numbers
from archspec.importers.pytorch.aten_graph import BATCH
from archspec.importers.trace import UnsupportedError

_SHAREABLE = ("Conv", "ConvTranspose", "Gemm", "Linear", "MatMul", "BatchNormalization", "LayerNormalization")


class Norm(Layer, nn.BatchNorm1d):  # type: ignore[misc]
    """A BatchNorm is known by its class."""


class OnnxModule(nn.Module):
    """Takes and gives its maps channels first, whatever the file does."""

    def __init__(self, model: Model, layout: Layout, by_node: bool = False) -> None:
        """With `by_node`, each node is a module whose class names it, for messages."""
        super().__init__()
        self.model, self.layout = model, layout
        nodes, scopes = find_scopes(model)
        if by_node:
            scopes = [Scope(str(node), {place}) for place, node in enumerate(nodes)]
        if unknown := [node for node in nodes if node.op not in OPERATORS]:
            others = sorted({node.op for node in unknown} - {unknown[0].op})
            raise ArchspecError(
                f"{unknown[0]} is of a kind that a spec cannot say"
                + f", nor can it say {', '.join(others)}" * bool(others)
            )
        self.makers = {name: node for node in model.nodes for name in node.outputs}
        self.states = _states(nodes, model)
        inputs = [torch.empty(BATCH, *shape, device="meta") for shape in layout.shapes.values()]
        run = self.start(inputs, is_first=True)
        for node in nodes:
            run.get(node.outputs[0])
        self.values = sum(run.get(node.outputs[0]).numel() for node in nodes) // BATCH  # That one sample makes.
        self.items = self._nest(nodes, scopes)

    def forward(self, *inputs: Tensor) -> Tensor | dict[str, Tensor]:
        if not self.layout.is_dynamic and [x.shape[1:] for x in inputs] != list(self.layout.shapes.values()):
            raise ArchspecError("the file takes only one size")
        run = self.start(inputs)
        _run_items(self.items, run)
        return self.layout.results({name: run.get(name) for name in self.model.outputs})

    def start(self, inputs: Sequence[Tensor], is_first: bool = False) -> "_Run":
        return _Run(self, len(inputs[0]), is_first, self.layout.for_file(inputs))

    def _nest(self, nodes: list[Node], scopes: list[Scope]) -> list[Node | nn.Module]:
        """Gives each scope a module, whose class is named after its kind. Returns what runs outside them all."""
        items: dict[Scope | None, list[Node | nn.Module]] = {scope: [] for scope in (*scopes, None)}
        modules: dict[Scope | None, nn.Module] = {None: self}
        for scope in scopes:
            modules[scope] = type(scope.kind, (nn.Module,), {})() if scope.kind else nn.Sequential()
            modules[scope].forward = partial(_run_items, items[scope])
        scopes, names = sorted(scopes, key=lambda scope: len(scope.places)), _layer_names(nodes, self.states)
        counts, kinds = Counter(names.values()), Counter(scope.kind for scope in scopes)
        for place, node in enumerate(nodes):
            around = [*(scope for scope in scopes if place in scope.places), None]
            items[around[0]].append(node)
            # A name that each use of a block has differently would keep the uses apart.
            recurs = any(scope and scope.kind and kinds[scope.kind] > 1 for scope in around)
            name = names.get(node, "")
            _attach(modules[around[0]], name if counts[name] > 1 or not recurs else "", self.states[node].layer)
            for inner, outer in itertools.pairwise(around):
                if inner is not None and place == max(inner.places):
                    items[outer].append(modules[inner])
                    _attach(modules[outer], inner.name, modules[inner])
        return items[None]


def _run_items(items: list[Node | nn.Module], run: "_Run") -> None:
    for item in items:
        run.get(item.outputs[0]) if isinstance(item, Node) else item(run)


def _layer_names(nodes: list[Node], states: Mapping[Node, State]) -> dict[Node, str]:
    """A convolution is named after the outermost module that holds no other, unless that has only a number."""
    kernels = [node.modules for node in nodes if node.op in KERNELS]
    held = Counter(modules[:end] for modules in kernels for end in range(1, len(modules) + 1))
    names = {}
    for node in nodes:
        if node.modules and states[node].weights:
            own = (one for end, one in enumerate(node.modules, 1) if held[node.modules[:end]] == 1 < len(kernels))
            origin = next(own, node.modules[-1]) if node.op in KERNELS else node.modules[-1]
            names[node] = "" if origin.is_numbered else origin.name
    return names


def _attach(parent: nn.Module, name: str, child: nn.Module) -> None:
    name = re.sub(r"\W+", "_", name, flags=re.ASCII)
    parent.add_module(name if name[:1].isalpha() and not hasattr(parent, name) else str(len(parent._modules)), child)


def _states(nodes: list[Node], model: Model) -> dict[Node, State]:
    """Nodes with the same weights share a layer. Exporters also store equal vectors once, which is no sharing."""
    states: dict[object, State] = {}
    learned = learned_numbers(model)

    def state(node: Node) -> State:
        weights = [model.constants[name] for name in node.inputs[1:] if name in model.constants]
        is_own = node.op not in _SHAREABLE or all(array.size == 0 or array.min() == array.max() for array in weights)
        key = node if is_own else (node.op, *node.inputs[1:], str(node.attributes))
        layer = Norm(1) if node.op == "BatchNormalization" else Layer()
        return states.setdefault(key, State(layer, {}, is_learned=node in learned))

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
        call = Call(node, inputs, module.states[node], self.batch, *settings)
        try:
            made = OPERATORS[node.op](call)
        except UnsupportedError as refusal:
            raise ArchspecError(f"{node} is one {refusal}, which a spec cannot say") from None
        except (ArchspecError, MemoryError):
            raise
        except Exception as failure:  # The file may hold any nonsense, and torch and NumPy raise many classes for it.
            sizes = (call.shape(x) if isinstance(x, Tensor) else list(x.shape) for x in inputs if x is not None)
            shapes = " and ".join(map(str, sizes))
            reason = str(failure).strip().partition("\n")[0] or type(failure).__name__
            raise ArchspecError(f"{node} cannot run on {shapes}: {reason}") from failure
        return dict(zip(node.outputs, made if isinstance(made, list) else [made], strict=False))
