"""Matches small trees of nodes. `("Add", ("MatMul", "x", "weight"), "bias")` is a linear layer.

A pattern is an op followed by a pattern for each of its first inputs, or a word that stands for one tensor throughout.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from archspec.importers.onnx.model import Array, OnnxModel, OnnxNode

Pattern = str | tuple[Any, ...]

_COMMUTATIVE = ("Add", "Mul")


class Match(NamedTuple):
    tensors: dict[str, str]  # By word.
    nodes: dict[str, OnnxNode]  # The outermost one of each op.


class Matcher:
    def __init__(self, model: OnnxModel) -> None:
        self.model = model
        self.read_counts = Counter([*model.outputs, *(name for node in model.nodes for name in node.inputs)])

    def first(self, name: str, pattern: Pattern) -> Match | None:
        """Finds a way in which a pattern gives the tensor `name`."""
        return next(self._matches(name, pattern, Match({}, {})), None)

    def with_constants(self, name: str, *patterns: Pattern) -> Iterator[tuple[Match, dict[str, Array]]]:
        """Yields the matches in which every word but `x` is a constant, each with those constants."""
        for pattern in patterns:
            for match in self._matches(name, pattern, Match({}, {})):
                names = {word: tensor for word, tensor in match.tensors.items() if word != "x"}
                if all(tensor in self.model.constants for tensor in names.values()):
                    yield match, {word: self.model.constants[tensor] for word, tensor in names.items()}

    def is_read_once(self, node: OnnxNode) -> bool:
        return self.read_counts[node.outputs[0]] == 1

    def _matches(self, name: str, pattern: Pattern, so_far: Match) -> Iterator[Match]:
        if isinstance(pattern, str):
            if so_far.tensors.get(pattern, name) == name:
                yield Match(so_far.tensors | {pattern: name}, so_far.nodes)
            return
        op, *operands = pattern
        node = self.model.producers.get(name)
        if node is None or node.op != op or len(node.inputs) < len(operands):
            return
        orders = [node.inputs, node.inputs[::-1]] if op in _COMMUTATIVE else [node.inputs]
        for inputs in orders:
            matches = [Match(so_far.tensors, {op: node} | so_far.nodes)]
            for input, operand in zip(inputs, operands, strict=False):
                matches = [longer for match in matches for longer in self._matches(input, operand, match)]
            yield from matches
