"""The tree of layers that a trace is rewritten into, stage by stage, until it can be written down."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from archspec.importers.trace import TracedOp

JOINS = ("add", "concat", "multiply", "bundle")

# Text is written as it stands: a word, an expression or a layer. A Fraction is a chance, kept exact to find series.
Value = bool | int | float | Fraction | str | tuple["Value", ...]


@dataclass(frozen=True)
class Pass:
    """One run of a layer. A block's param that makes no difference to this run is not among its arguments."""

    arguments: dict[str, Value] = field(default_factory=dict)
    channels: int = 0  # What `$channels` is.
    implied: frozenset[str] = frozenset()  # Arguments that may be left out, though they differ from the default.


@dataclass(eq=False, repr=False)
class SpecLayer:
    """`key` is an op's, a block's, a construct's, `branch`, `from`, or `module` for one that may yet become a block."""

    key: str
    reads: tuple[TracedOp, ...]
    gives: TracedOp
    name: str = ""
    passes: list[Pass] = field(default_factory=lambda: [Pass()])  # More than one for a loop.
    children: list["SpecLayer"] = field(default_factory=list)  # A join's or head's are branches.
    kind: str = ""  # The class of the module that it stands for; none for a plain container.
    order: int = 0  # Its place in the model's run.
    weights: int = 0  # How many layers with weights it holds.
    references: dict[str, "SpecLayer"] = field(default_factory=dict)  # By field: `from`, `like` or `reuse`.
    referenced: bool = False
    form: object = None  # What else another layer of this key must have, to be written as the same one.

    @property
    def arguments(self) -> dict[str, Value]:
        return self.passes[0].arguments

    def uses(self) -> Counter[TracedOp]:
        """How often it reads each tensor from outside itself."""
        if self.key not in (*JOINS, "head") or not self.children:
            return Counter(self.reads)
        total: Counter[TracedOp] = Counter()
        for branch in self.children:
            total += Counter([branch.gives]) + sum((layer.uses() for layer in branch.children), Counter())
            for layer in branch.children:
                del total[layer.gives]
        return total

    def depth(self) -> int:
        """How deep joins nest in it."""
        inner = (layer.depth() for branch in self.children for layer in branch.children)
        return 1 + max(inner, default=0) if self.key in JOINS else 0


def walk(layers: Iterable[SpecLayer]) -> Iterator[SpecLayer]:
    """The layers and all inside them, up to but not into modules."""
    for layer in layers:
        yield layer
        if layer.key != "module":
            yield from walk(layer.children)


def everything(layers: Iterable[SpecLayer]) -> Iterator[SpecLayer]:
    """The layers and all inside them, also inside modules."""
    for layer in layers:
        yield layer
        yield from everything(layer.children)
