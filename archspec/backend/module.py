"""Builds the torch.fx GraphModule for a graph."""

import functools
import math
import operator
import re
from collections.abc import Sequence

import torch
from torch import fx, nn

from archspec.backend import boundary
from archspec.backend.lowering import lower
from archspec.diagnostics import ArchspecError
from archspec.graph.graph import Graph, Node, Output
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
        module = _Builder(graph, list(results.values())).module()
    return module.to(device)


def _check_size(graph: Graph, limit: int) -> None:
    owners = (node for node in graph.nodes if node.inputs and node.shares is None)
    stored = (shape for node in owners for shape in node.op.buffers(graph.nodes[node.inputs[0]].shape).values())
    count = max(sum(map(graph.parameters, graph.nodes)), sum(map(math.prod, stored)))
    if count > limit:
        raise ArchspecError(
            f"{graph.name} has {count:,} parameters, over the limit of {limit:,}; "
            "raise it with `--max-parameters` (`max_parameters=` in Python)"
        )


class _Builder:
    def __init__(self, graph: Graph, outputs: list[Output]) -> None:
        self.graph, self.outputs = graph, outputs
        self.root = nn.Module()
        self.code = fx.Graph()
        self.values: list[fx.Node] = []

    def module(self) -> fx.GraphModule:
        live = [output.node for output in self.outputs if not output.training_only]
        always = self.graph.needed_for(live) if len(live) < len(self.outputs) else range(len(self.graph.nodes))
        arguments = [self.code.placeholder(node.path) for node in self.graph.inputs]
        for node, argument in zip(self.graph.inputs, arguments, strict=True):
            check = boundary.CheckInput(node.path, node.shape, node.id in self.graph.fixed_inputs)
            self.values.append(self.call(self.attach(f"_check_{node.path}", check), [argument]))
        for node in self.graph.nodes[len(arguments) :]:
            inputs = [self.values[source] for source in node.inputs]
            self.values.append(self.run(node, inputs) if node.id in always else self.run_in_training(node, inputs))
        self.code.output(self.collect())
        return fx.GraphModule(self.root, self.code, class_name=class_name(self.graph.name))

    def run(self, node: Node, inputs: list[fx.Node]) -> fx.Node:
        if not isinstance(node.op, Join):
            return self.call(self.layer(node), inputs)
        if isinstance(node.op, Concat):
            return self.code.call_function(torch.cat, (inputs, 1))
        function = operator.add if isinstance(node.op, Add) else operator.mul
        return functools.reduce(lambda left, right: self.code.call_function(function, (left, right)), inputs)

    def run_in_training(self, node: Node, inputs: list[fx.Node]) -> fx.Node:
        if isinstance(node.op, Join):
            path = self.attach(f"{node.path}._join", boundary.Join(node.op.key))
        else:
            path = self.layer(node)
        layer = self.code.create_node("get_attr", path, name=f"layer_{node.id}")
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
        if node.shares is not None:
            return self.graph.nodes[node.shares].path
        return self.attach(node.path, lower(node.op, self.graph.nodes[node.inputs[0]].shape).build())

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
