"""A trained network, with the means to look inside it."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import torch
from torch import fx

from archspec.backend.module import build_module
from archspec.data.images import Preprocessing
from archspec.diagnostics import ArchspecError, quoted, suggest
from archspec.graph.graph import Graph, Node, Output


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    graph: Graph
    state: Mapping[str, torch.Tensor]
    preprocessing: Preprocessing | None = None
    classes: Sequence[str] = ()
    device: torch.device | str = "cpu"

    def probe(self, **nodes: Node) -> fx.GraphModule:
        """A frozen module in eval mode that computes these nodes and no more; several come as a dict."""
        if len(self.graph.inputs) > 1:
            raise ArchspecError(f"{self.graph.name} has several inputs, so only its weights can be shown")
        outputs = tuple(Output(name, node.id) for name, node in nodes.items())
        module = build_module(dataclasses.replace(self.graph, outputs=outputs), self.device, max_parameters=None)
        module.load_state_dict(self.state)
        module.graph.eliminate_dead_code()
        module.recompile()
        return module.eval().requires_grad_(False)

    def weight(self, node: Node) -> torch.Tensor:
        owner = node if node.shares is None else self.graph.nodes[node.shares]
        return self.state[f"{owner.path}.weight"].detach().cpu().float()

    def scores(self) -> Node:
        """The main output before any final softmax or sigmoid, whose gradient vanishes where the network is sure."""
        node = self.graph.nodes[self.graph.outputs[0].node]
        return self.graph.nodes[node.inputs[0]] if node.op.key in ("softmax", "log_softmax", "sigmoid") else node

    def last_map(self) -> Node:
        """The last tensor before the classifier that still has more than one position."""
        nodes = [self.graph.nodes[id] for id in sorted(self.graph.needed_for([self.scores().id]))]
        # A network that ends in a 1x1 convolution and a pool has that convolution as its classifier.
        weighted = [node.id for node in nodes if node.op.kind in ("convolution", "linear")]
        maps = [node for node in nodes if node.inputs and math.prod(node.shape[1:]) > 1]
        if not maps:
            raise ArchspecError(f"{self.graph.name} has no feature map; name a layer with --layer")
        return max(maps, key=lambda node: (bool(weighted) and node.id < weighted[-1], node.id))

    def name_of(self, node: Node) -> str:
        """The shortest path that gives a node, as `--layer` takes it."""
        scopes = (
            scope for scope in node.scope.lineage() if scope.output == node.id and scope.kind not in ("head", "loop")
        )
        return min((scope.path for scope in scopes), key=len, default=node.path)

    def label(self, index: int) -> str:
        name = self.classes[index] if self.classes else str(index)
        return f"class {name}" if name.isdecimal() else name

    def class_index(self, text: str) -> int:
        """The class that a user means by its name, one of its comma-separated synonyms, or its number."""
        if text in self.classes:
            return self.classes.index(text)
        count = self.scores().shape[0]
        if text.isdecimal() and len(text) < 10 and int(text) < count:
            return int(text)
        synonyms = [
            (part.strip().lower(), index) for index, name in enumerate(self.classes) for part in name.split(",")
        ]
        matches = sorted({index for word, index in synonyms if word == text.strip().lower()})
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ArchspecError(f"{quoted(text)} fits the classes {' and '.join(map(str, matches))}; give the number")
        by_name = self.classes and not text.lstrip("-").isdecimal()
        hint = suggest(text, dict(synonyms), "classes") if by_name else f"the classes are 0 to {count - 1}"
        raise ArchspecError(f"{self.graph.name} has no class {quoted(text)}: {hint}")

    def normalized(self, pixels: torch.Tensor) -> torch.Tensor:
        """One sample with values from 0 to 1, as the network takes it."""
        if self.preprocessing is not None and self.preprocessing.size is not None:
            return self.preprocessing.normalize(pixels[None])[0]
        return 4 * pixels - 2  # An array has no fixed range, so it gets two standard deviations to each side.

    def pixels(self, sample: torch.Tensor) -> torch.Tensor:
        """The inverse of `normalized`."""
        black, white = self.normalized(torch.zeros_like(sample)), self.normalized(torch.ones_like(sample))
        return (sample - black) / (white - black)
