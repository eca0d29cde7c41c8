"""A trained network, with the means to look inside it."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cached_property

import torch
from torch import fx

from archspec.backend.module import module_with_state
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, argument, quoted, suggest
from archspec.graph.graph import Graph, Node, Output
from archspec.recipe import Recipe
from archspec.tasks.base import Task
from archspec.views.figures import caption


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedNetwork:
    graph: Graph
    state: Mapping[str, torch.Tensor]
    open_task: Callable[[], Task]  # Called only for what reads the output, which an untrained last layer rules out.
    preprocessing: Preprocessing | None = None
    device: torch.device | str = "cpu"
    name: str = ""  # What tells it from the networks beside it.
    data: str | None = None  # Where the data that it was trained on is, if that is known.
    recipe: Recipe | None = None  # It says how to read the data.

    @property
    def caption(self) -> str:
        return caption(self.name or self.graph.name)

    @cached_property
    def task(self) -> Task:
        return self.open_task()

    def module_for(self, **nodes: Node) -> fx.GraphModule:
        """A frozen module in eval mode that computes these nodes and no more; several come as a dict."""
        graph = self.task.graph if any(node.id >= len(self.graph.nodes) for node in nodes.values()) else self.graph
        outputs = tuple(Output(name, node.id) for name, node in nodes.items())
        if outputs not in self._modules:
            module = module_with_state(dataclasses.replace(graph, outputs=outputs), self.state)
            module.graph.eliminate_dead_code()
            module.recompile()
            self._modules[outputs] = module.to(self.device).eval().requires_grad_(False)
        return self._modules[outputs]

    @cached_property
    def _modules(self) -> dict[tuple[Output, ...], fx.GraphModule]:
        return {}

    def weight(self, node: Node) -> torch.Tensor:
        return self.state[f"{self.graph.owner(node).path}.weight"].detach().cpu().float()

    def logits(self, scores: torch.Tensor) -> torch.Tensor:
        """From the tensor of `task.node`, a score for each class. After a softmax, a sure network has no gradient."""
        scores = self.task.read(scores)
        logits: torch.Tensor = self.task.logits(scores) if self.task.reads_logits else scores  # type: ignore[attr-defined]
        # One logit speaks for the second class, and just as much against the first.
        return logits if logits.shape == scores.shape else torch.cat([-scores, scores], 1)

    def main_nodes(self) -> list[Node]:
        """Those that lead to the main output, before any final softmax or sigmoid."""
        activation = self.graph.output_activation()
        last = activation.inputs[0] if activation else self.graph.outputs[0].node
        return [self.graph.nodes[id] for id in sorted(self.graph.needed_for([last]))]

    def classifier(self) -> Node | None:
        """The last layer that weighs channels, which in a network that ends in a pool may be a convolution."""
        return next((node for node in reversed(self.main_nodes()) if node.op.kind in ("convolution", "linear")), None)

    def feature_maps(self) -> list[Node]:
        """The layers on the way to the main output that have more than one position."""
        return [node for node in self.main_nodes() if node.inputs and math.prod(node.shape[1:]) > 1]

    def last_map(self) -> Node:
        """The last tensor before the classifier that still has more than one position."""
        maps = self.feature_maps()
        if not maps:
            raise ArchspecError(f"{self.graph.name} has no feature map; name a layer with {argument('layer')}")
        classifier = self.classifier()
        earlier = [node for node in maps if classifier and node.id < classifier.id]
        return (earlier or maps)[-1]

    def name_of(self, node: Node) -> str:
        """The shortest path that gives a node, as `--layer` takes it."""
        scopes = (
            scope
            for scope in node.scope.lineage()
            if scope.outputs == (node.id,) and scope.kind not in ("head", "loop")
        )
        return min((scope.path for scope in scopes), key=len, default=node.path)

    def label(self, index: int) -> str:
        name = self.task.classes[index]
        return f"{'value' if self.task.name == 'regression' else 'class'} {name}" if name.isdecimal() else name

    def class_index(self, text: str) -> int:
        """The class that a user means by its name, one of its comma-separated synonyms, or its number."""
        classes, count = self.task.classes, len(self.task.classes)
        if text in classes:
            return classes.index(text)
        if text.isdecimal() and len(text) < 10 and int(text) < count:
            return int(text)
        synonyms = [(part.strip().lower(), index) for index, name in enumerate(classes) for part in name.split(",")]
        matches = sorted({index for word, index in synonyms if word == text.strip().lower()})
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ArchspecError(f"{quoted(text)} fits the classes {' and '.join(map(str, matches))}; give the number")
        if all(map(str.isdecimal, classes)) or text.lstrip("-").isdecimal():
            hint = f"the classes are 0 to {count - 1}"
        else:
            hint = suggest(text, dict(synonyms), "classes")
        raise ArchspecError(f"{self.graph.name} has no class {quoted(text)}: {hint}")

    def normalized(self, pixels: torch.Tensor) -> torch.Tensor:
        """One sample with values from 0 to 1, as the network takes it."""
        if self.preprocessing is not None and self.preprocessing.size is not None and not self.preprocessing.deep:
            return self.preprocessing.normalize(pixels[None])[0]
        return 4 * pixels - 2  # Other values have no fixed range, so they get two standard deviations to each side.

    def pixels(self, sample: torch.Tensor) -> torch.Tensor:
        """The inverse of `normalized`, for the first input."""
        black, white = self.normalized(torch.zeros_like(sample)), self.normalized(torch.ones_like(sample))
        return (sample - black) / (white - black)
