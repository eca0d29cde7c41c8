"""A module's eval-mode graph in the form that the rewrites work on."""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx, nn

from archspec.backend import boundary, layers

_OUR_MODULES = (boundary.__name__, layers.__name__, "archspec.inference.", "torch.nn.modules.")
_JOINS = (operator.add, operator.mul, torch.cat)


class Program:
    """An fx graph whose nodes carry their own layer and the shape of one sample of their result.

    A rewrite makes new layers and never changes one, so shared weights need no care, and copies are cheap.
    Whatever it does must hold at every input size; shapes only tell it what pays.
    """

    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph

    @property
    def nodes(self) -> list[fx.Node]:
        return list(self.graph.nodes)

    def copy(self) -> "Program":
        graph = fx.Graph()
        graph.output(graph.graph_copy(self.graph, {}))
        return Program(graph)

    def converted(self, dtype: torch.dtype) -> "Program":
        """A copy that computes in `dtype`."""
        program = self.copy()
        for node in program.nodes:
            if "layer" in node.meta:
                node.meta["layer"] = copy.deepcopy(node.meta["layer"]).to(dtype)
        return program

    def insert(self, before: fx.Node, layer: nn.Module, inputs: Sequence[fx.Node], shape: Sequence[int]) -> fx.Node:
        with self.graph.inserting_before(before):
            node = self.graph.create_node("call_module", type(layer).__name__.lower(), tuple(inputs))
        node.meta = {"layer": layer.eval(), "shape": tuple(shape)}
        return node

    def replace(self, node: fx.Node, layer: nn.Module, inputs: Sequence[fx.Node]) -> fx.Node:
        """Compute `node`'s result by `layer` instead."""
        replacement = self.insert(node, layer, inputs, shape_of(node))
        self.bypass(node, replacement)
        return replacement

    def bypass(self, node: fx.Node, replacement: fx.Node) -> None:
        """Let the readers of `node` read `replacement`, and remove what only `node` needed."""
        node.replace_all_uses_with(replacement)
        unread = [node]
        while unread:
            dead = unread.pop()
            sources = dead.all_input_nodes
            self.graph.erase_node(dead)
            unread += [source for source in sources if not source.users and source.op != "placeholder"]

    def module(self) -> fx.GraphModule:
        graph, root = self.copy().graph, nn.Module()
        for index, node in enumerate(graph.nodes):
            if "layer" in node.meta:
                node.target = f"layer_{index}"
                root.add_module(node.target, node.meta["layer"])
        return fx.GraphModule(root, graph).eval()


def shape_of(node: fx.Node) -> tuple[int, ...]:
    """Channels and spatial sizes of the node's result on the example; empty if it is no tensor."""
    shape: tuple[int, ...] = node.meta.get("shape", ())
    return shape


def layer_of(node: fx.Node) -> Any:
    """The node's layer if its class is torch's or ours and no hook alters it; else None. Test its exact type."""
    layer = node.meta.get("layer")
    if layer is None or layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return None
    return layer if type(layer).__module__.startswith(_OUR_MODULES) else None


def is_known(node: fx.Node) -> bool:
    """Whether the node is of a kind that archspec compiles, rather than something that a user put in."""
    return node.op in ("placeholder", "output") or node.target in _JOINS or layer_of(node) is not None


def source_of(node: fx.Node) -> fx.Node:
    return node.all_input_nodes[0]


def only_reader(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def is_sum(node: fx.Node) -> bool:
    """Whether the node adds two different tensors of one shape."""
    terms = node.all_input_nodes
    return node.target is operator.add and len(terms) == 2 and shape_of(terms[0]) == shape_of(terms[1])
