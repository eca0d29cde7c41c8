"""The tree of scopes while it grows."""

from typing import NamedTuple

from archspec.diagnostics import Position
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.frames import Context, Frame
from archspec.language.expand.nodes import Nodes
from archspec.language.expand.patterns import Step, fits, place_of, starts_with
from archspec.language.expand.runs import Runs
from archspec.language.spec import limits
from archspec.language.spec.syntax import Layer


class Content(NamedTuple):
    """What a scope holds, kept so that `reuse` can run it again."""

    layer: Layer
    frame: Frame
    context: Context


class Until(NamedTuple):
    """A running `network` layer, and the path of the last layer that it is to run."""

    network: Scope
    steps: tuple[Step, ...]


class LastLayerRan(Exception):
    """Unwinds to the `network` layer whose `until` names the scope that has just finished."""

    def __init__(self, until: Until, scope: Scope) -> None:
        self.until, self.scope = until, scope


class ScopeTree:
    """Opens and closes scopes, and keeps what is known of each only while the spec runs."""

    def __init__(self, position: Position, nodes: Nodes, runs: Runs) -> None:
        self.nodes, self.runs = nodes, runs
        self.root = Scope("", None, position, reads=0, start=0, kind="network", label="network")
        self.visits = limits.Budget(limits.VISITS, "layer visits")
        self.depth = 0
        self.untils: tuple[Until, ...] = ()
        self.cut_short: set[Scope] = set()  # The lists that an `until` has ended.
        self.visit_of: dict[Scope, int] = {}  # When each scope began.
        self.contents: dict[Scope, Content] = {}
        self.originals: dict[Scope, Scope | None] = {}  # For each scope inside a `reuse`, its first run.
        self.counts: dict[Scope, int] = {}  # Of the passes, slices, copies or branches in a scope.
        self.lists: dict[Scope, tuple[Layer, ...]] = {}  # The layers that are written for a scope.

    def open(self, name: str, position: Position, parent: Scope, tensor: Tensors) -> Scope:
        self.visits.spend(position)
        scope = Scope(name, parent, position, tensor, len(self.nodes.nodes))
        parent.children[name] = scope
        self.visit_of[scope] = self.visits.spent
        self.runs.layer = scope
        if parent in self.originals:
            original = self.originals[parent]
            self.repeat(scope, original.children.get(name) if original else None)
        return scope

    def repeat(self, scope: Scope, original: Scope | None) -> None:
        """Note that a scope runs the layer of an earlier one again, so that it shares its weights and its `$run`."""
        self.originals[scope] = original
        self.runs.layer = self.first_run(scope)

    def first_run(self, scope: Scope) -> Scope:
        while original := self.originals.get(scope):
            scope = original
        return scope

    def finish(self, scope: Scope, output: Tensors) -> None:
        if scope.stop < 0:  # An edit that adds layers after it has finished it already.
            scope.gives, scope.stop = output, len(self.nodes.nodes)
            scope.label = scope.label or scope.kind

    def close(self, scope: Scope, output: Tensors) -> Tensors:
        """Finish a scope and give its output, unless it is the last one of a `network`."""
        self.finish(scope, output)
        for until in self.untils:
            assert scope.parent is not None
            if not fits(until.steps[-1], scope.parent, scope.name, self.counts):
                continue
            place = place_of(scope.parent, scope.name, until.network)
            if len(place) == len(until.steps) and starts_with(place, until.steps, self.counts):
                raise LastLayerRan(until, scope)
        return output

    def descend(self, position: Position) -> None:
        if self.depth >= limits.DEPTH:
            raise limits.too_deep(position)
        self.depth += 1

    def ascend(self) -> None:
        self.depth -= 1
