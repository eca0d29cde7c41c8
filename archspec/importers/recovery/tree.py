"""The tree of layers that the passes of recovery rewrite until it can be written down."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from archspec.importers.trace import TracedOp

JOINS = ("add", "concat", "multiply", "bundle")
BRANCHED = (*JOINS, "head")  # The layers whose children are branches.
BUNDLE_SHAPE = (0,)  # A bundle has no channels of its own, so nothing can be written in terms of them.

# Text is written as it stands: a word, an expression or a layer. A Fraction is a probability, kept exact so that a
# rising series of them can be recognised.
Value = bool | int | float | Fraction | str | tuple["Value", ...]


class ModuleClass(NamedTuple):
    """Only modules of equal class may become one block. `variant` tells apart classes that have the same name."""

    name: str
    variant: int = 0


@dataclass(frozen=True)
class Pass:
    """The arguments of one run of a layer. A block's param that makes no difference to this run is not among them."""

    arguments: dict[str, Value] = field(default_factory=dict)
    channels: int = 0  # The value of `$channels`, or 0 where it cannot be used.
    implied: frozenset[str] = frozenset()  # Arguments that may be left out, though they differ from the default.


@dataclass(eq=False, repr=False)
class SpecLayer:
    """One entry of a spec's list.

    `key` is that of an op, a block or a construct. It may also be `branch`, `from` for a lone reference, or `module`
    for a module that may yet become a block.
    """

    key: str
    reads: tuple[TracedOp, ...]
    gives: TracedOp
    name: str = ""
    passes: list[Pass] = field(default_factory=lambda: [Pass()])  # A loop has more than one.
    children: list["SpecLayer"] = field(default_factory=list)
    module_class: ModuleClass | None = None  # None for an op, and for a plain container such as nn.Sequential.
    order: int = 0  # Its place in the model's run.
    weighted_layers: int = 0  # How many layers with weights it is or holds.
    references: dict[str, "SpecLayer"] = field(default_factory=dict)  # By field: `from`, `like` or `reuse`.
    referenced: bool = False
    structure: object = None  # What no param can stand for, such as a formula's text or a rearrangement's pattern.

    @property
    def arguments(self) -> dict[str, Value]:
        """Those of its first pass."""
        return self.passes[0].arguments

    @property
    def in_channels(self) -> int:
        return self.reads[0].shape[0]

    @property
    def out_channels(self) -> int:
        return self.gives.shape[0]

    @property
    def is_loop(self) -> bool:
        return len(self.passes) > 1

    def outer_reads(self) -> Counter[TracedOp]:
        """Counts how often this layer and its branches read each tensor that is made outside it."""
        if self.key not in BRANCHED or not self.children:
            return Counter(self.reads)
        total: Counter[TracedOp] = Counter()
        for branch in self.children:
            total[branch.gives] += 1
            for layer in branch.children:
                total += layer.outer_reads()
            for layer in branch.children:
                del total[layer.gives]
        return total

    def join_depth(self) -> int:
        """Gives how deep joins nest here: 0 for an op, 1 for a sum of ops, and 2 for a sum within a sum."""
        if self.key not in JOINS:
            return 0
        depths = [layer.join_depth() for branch in self.children for layer in branch.children]
        return 1 + max(depths, default=0)


def is_bundle(step: TracedOp) -> bool:
    return step.shape == BUNDLE_SHAPE


def walk(layers: Iterable[SpecLayer], into_modules: bool = False) -> Iterator[SpecLayer]:
    """Yields the layers and all that is inside them, parents first."""
    for layer in layers:
        yield layer
        if into_modules or layer.key != "module":
            yield from walk(layer.children, into_modules)
