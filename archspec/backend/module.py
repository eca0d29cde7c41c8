"""Builds the torch.fx GraphModule for a graph."""

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import fx, nn
from torch.overrides import TorchFunctionMode

from archspec.backend import boundary
from archspec.backend.lowering import lower
from archspec.backend.sizes import CheckSizes, HeldGraph, check_options
from archspec.diagnostics import ArchspecError, argument
from archspec.graph.graph import Graph, Node, Output
from archspec.graph.parts import part_of
from archspec.graph.sizes import may_broadcast
from archspec.language.spec import limits
from archspec.ops.joins import Add, Concat, Join


def build_module(
    graph: Graph,
    device: torch.device | str = "cpu",
    outputs: Sequence[str] = (),
    max_parameters: int | None = limits.PARAMETERS,
) -> fx.GraphModule:
    """A trainable module with a layer at each op's path. `outputs` are paths whose tensors it also returns."""
    if max_parameters is not None:
        _check_size(graph, max_parameters)
    results = {output.name: output for output in graph.outputs}
    for path in [outputs] if isinstance(outputs, str) else outputs:
        node = graph.result(path).id
        if path in results and results[path].node != node:
            raise ArchspecError(f"cannot return the layer `{path}`: another output has that name")
        results[path] = Output(path, node)
    # Weights start on the CPU, so that one seed gives the same ones on every device.
    with torch.device("meta" if str(device) == "meta" else "cpu"):
        graph = replace(graph, outputs=tuple(results.values()))
        module = _Builder(graph, lambda node: lower(node.op, *graph.input_shapes(node)).build()).module()
    return module.to(device)


class SkippingInitialisation(TorchFunctionMode):
    """Layers that are made inside this leave their filters unset, for a caller that then fills every parameter.

    Drawing the random numbers is half of the time that building a module takes.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is nn.init.kaiming_uniform_ and isinstance(kwargs.get("tensor"), nn.Parameter):
            return kwargs["tensor"]
        return function(*args, **kwargs)


def module_with_state(graph: Graph, state: Mapping[str, torch.Tensor]) -> fx.GraphModule:
    """A module that shares these tensors. Its constants, which are in no `state_dict`, are on the CPU."""
    with torch.random.fork_rng(devices=[]), SkippingInitialisation():
        module = build_module(graph, max_parameters=None)
    module.load_state_dict({key: tensor.detach() for key, tensor in state.items()}, assign=True)
    return module


def graph_of(model: nn.Module) -> Graph | None:
    """The graph that a module was compiled from, with the outputs that it returns. Others' modules have none."""
    return next((child.held.graph for child in model.children() if isinstance(child, CheckSizes)), None)


def lift(model: nn.Module, path: str) -> fx.GraphModule:
    """The stage or block at `path` as a module of its own, which runs the model's layers and so shares its weights.

    It takes what the layer reads, then any tensors that it takes from elsewhere.
    """
    graph = graph_of(model)
    if graph is None:
        raise ArchspecError("only a module from `compile` knows its layers; compile the spec and load the weights")
    return _lifted(graph, path, model.get_submodule, model.training)


def _lifted(graph: Graph, path: str, find: Callable[[str], nn.Module], training: bool) -> fx.GraphModule:
    part, originals = part_of(graph, path)
    module = _Builder(part, lambda node: find(graph.owner(originals[node.id]).path)).module()
    module.training = training
    return module


class Part(nn.Module):
    """The container of a stage's or a block's layers. A call runs them; the whole module calls only the layers."""

    _held: HeldGraph
    _path: str
    _runner: tuple[list[nn.Module], nn.Module] | None = None

    def forward(self, *inputs: torch.Tensor) -> Any:
        layers = list(self.modules())  # One may have been replaced since the last call.
        if self._runner is None or self._runner[0] != layers:
            self._runner = layers, _lifted(self._held.graph, self._path, self._find, self.training)
        return self._runner[1](*inputs)

    def _find(self, path: str) -> nn.Module:
        if not path.startswith(f"{self._path}."):
            raise ArchspecError(f'`{self._path}` reuses `{path}`, so call `archspec.lift(model, "{self._path}")`')
        return self.get_submodule(path.removeprefix(f"{self._path}."))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_runner": None}


class CompiledModule(fx.GraphModule):
    """fx makes plain containers whenever it copies or loads a module, so this one turns them into parts again."""

    def _with_parts(self) -> "CompiledModule":
        held = next((child.held for child in self.children() if isinstance(child, CheckSizes)), None)
        paths = (str(node.target) for node in self.graph.nodes if held and node.op in ("call_module", "get_attr"))
        for path in {leaf[: dot.start()] for leaf in paths for dot in re.finditer(r"\.", leaf)}:
            if type(container := self.get_submodule(path)) is nn.Module:
                container.__class__ = Part
                vars(container).update(_held=held, _path=path)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> fx.GraphModule:
        return cast(CompiledModule, super().__deepcopy__(memo))._with_parts()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (*super().__reduce__(), type(self).__name__)


def _unpickled(load: Callable[..., fx.GraphModule], arguments: tuple[Any, ...], name: str) -> fx.GraphModule:
    plain = load(*arguments)
    module = CompiledModule(plain, plain.graph, name)
    vars(module).update({key: value for key, value in vars(plain).items() if key not in vars(module)})
    return module._with_parts()


def _check_size(graph: Graph, limit: int) -> None:
    stored = (tensor for node in graph.nodes if node.shares is None for tensor in graph.stored(node).values())
    count = max(
        sum(map(graph.parameters, graph.nodes)), sum(math.prod(each.shape) for each in stored if not each.trained)
    )
    if count > limit:
        raise ArchspecError(
            f"{graph.name} has {count:,} parameters, over the limit of {limit:,}; "
            f"raise it with {argument('max_parameters')}"
        )


class _Builder:
    def __init__(self, graph: Graph, make: Callable[[Node], nn.Module]) -> None:
        self.graph, self.outputs, self.make = graph, graph.outputs, make
        self.guarded = may_broadcast(graph)
        self.root = nn.Module()
        self.code = fx.Graph()
        self.values: list[fx.Node] = []

    def module(self) -> fx.GraphModule:
        arguments = [self.code.placeholder(node.path) for node in self.graph.inputs]
        for node, given in zip(self.graph.inputs[:-1], arguments, strict=False):
            check = boundary.CheckInput(node.path, node.shape, **check_options(self.graph, node))
            self.values.append(self.call(self.attach(f"_check_{node.path}", check), [given]))
        last = self.attach(f"_check_{self.graph.inputs[-1].path}", CheckSizes(self.graph))
        self.values.append(self.call(last, [arguments[-1], *self.values]))
        for node in self.graph.nodes[len(arguments) :]:
            inputs = [self.values[source] for source in node.inputs]
            run = self.run_in_training if node.id in self.graph.training_only else self.run
            self.values.append(run(node, inputs))
        self.code.output(self.collect())
        return CompiledModule(self.root, self.code, class_name(self.graph.name))._with_parts()

    def run(self, node: Node, inputs: list[fx.Node]) -> fx.Node:
        if not isinstance(node.op, Join) or node.id in self.guarded:
            return self.call(self.layer(node), inputs)
        if isinstance(node.op, Concat):
            return self.code.call_function(torch.cat, (inputs, 1))
        function = operator.add if isinstance(node.op, Add) else operator.mul
        return functools.reduce(lambda left, right: self.code.call_function(function, (left, right)), inputs)

    def run_in_training(self, node: Node, inputs: list[fx.Node]) -> fx.Node:
        layer = self.code.create_node("get_attr", self.layer(node), name=f"layer_{node.id}")
        return self.call(self.attach("_when_training", boundary.WhenTraining()), [layer, *inputs])

    def collect(self) -> fx.Node:
        tensors = [self.values[output.node] for output in self.outputs]
        if len(tensors) == 1:
            return tensors[0]
        names = tuple(output.name for output in self.outputs)
        training_only = tuple(output.name for output in self.outputs if output.training_only)
        return self.call(self.attach("_outputs", boundary.CollectOutputs(names, training_only)), tensors)

    def layer(self, node: Node) -> str:
        """The path of the layer that runs a node, which is made unless an earlier node owns it."""
        if isinstance(node.op, Join):
            return self.attach(f"{node.path}._join", boundary.Join(node.op.key))
        if node.shares is not None:
            return self.graph.nodes[node.shares].path
        return self.attach(node.path, self.make(node))

    def attach(self, path: str, layer: nn.Module) -> str:
        *containers, name = path.split(".")
        parent = self.root
        for container in containers:
            if not hasattr(parent, container):
                parent.add_module(container, nn.Module())
            parent = getattr(parent, container)
        parent.add_module(name, layer)
        return path

    def call(self, path: str, inputs: list[fx.Node]) -> fx.Node:
        return self.code.call_module(path, tuple(inputs))


def class_name(name: str) -> str:
    """A Python class name for a network: `inception_v1` gives `InceptionV1`."""
    joined = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", name))
    return joined if joined[:1].isalpha() and joined not in ("None", "True", "False") else f"Network{joined}"
