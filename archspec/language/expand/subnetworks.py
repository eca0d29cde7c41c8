"""Runs a spec as a layer of another."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from archspec.diagnostics import SpecError, error, quoted, suggest
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.bundles import describe
from archspec.language.expand.calls import param_bindings
from archspec.language.expand.frames import UNKNOWN, DependentError, Frame, Invocation
from archspec.language.expand.patterns import Step, evaluate_pattern, fits, place_of, starts_with
from archspec.language.expand.values import Arguments
from archspec.language.spec.expressions import parse_pattern
from archspec.language.spec.functions import DEFAULT, kind_of
from archspec.language.spec.subnetworks import load_subnetwork
from archspec.language.spec.syntax import PathPattern, Spec, Subnetwork, Word

if TYPE_CHECKING:
    from archspec.language.expand.expander import Expander


class Until(NamedTuple):
    network: Scope
    pattern: PathPattern
    steps: tuple[Step, ...]


class _LastLayerRan(Exception):
    def __init__(self, until: Until, scope: Scope) -> None:
        self.until, self.scope = until, scope


def stop_if_last(expander: Expander, scope: Scope) -> None:
    """Leave the network whose `until` names a layer that has just finished."""
    assert scope.parent is not None
    for until in expander.untils:
        place = place_of(scope.parent, scope.name, until.network)
        if len(place) == len(until.steps) and starts_with(place, until.steps, expander.counts):
            raise _LastLayerRan(until, scope)


def run_subnetwork(expander: Expander, scope: Scope, written: Subnetwork, frame: Frame, tensor: Tensors) -> Tensors:
    spec = load_subnetwork(written, _parents(expander, written, frame, tensor), frame.invocation.spec, expander.report)
    given = {name: (entry, frame) for name, entry in written.params.items()}
    arguments = expander.values.bind_all(given, tensor, Arguments())
    scope.kind, scope.label, scope.arguments = "network", spec.name, arguments.values()
    top = Invocation(spec, spec.params, param_bindings(expander, scope, arguments), tensor, scope, None)
    _feed(expander, top, spec, tensor)
    until = _until(expander, scope, written, frame, tensor)
    untils, depth = expander.untils, expander.depth
    expander.untils = (*untils, until) if until else untils
    try:
        with expander.within(networks=(*expander.context.networks, top)):
            output = expander.run_spec(top)
    except _LastLayerRan as last:
        if last.until is not until:
            raise
        for unfinished in takewhile(lambda each: each is not scope, last.scope.lineage()):
            expander.finish(unfinished, last.scope.gives)
            expander.cut_short.add(unfinished.parent or scope)
        expander.depth = depth
        return last.scope.gives
    finally:
        expander.untils = untils
    if until is not None:
        raise _not_found(expander, until)
    return output


def _parents(expander: Expander, written: Subnetwork, frame: Frame, tensor: Tensors) -> tuple[Word, ...]:
    if written.extends is None:
        return ()
    value = expander.values.evaluate(written.extends, frame, tensor)
    names = tuple(name for name in (value if isinstance(value, tuple) else (value,)) if isinstance(name, Word))
    if not names or (isinstance(value, tuple) and len(names) < len(value)):
        raise error(written.extends.position, f"`extends` takes the name or path of a spec, not {kind_of(value)}")
    return names


def _feed(expander: Expander, top: Invocation, spec: Spec, tensor: Tensors) -> None:
    """A spec with several inputs takes a bundle: by the members' names if they are the inputs', and else in order."""
    if len(spec.inputs) <= 1:
        top.inputs = dict.fromkeys(spec.inputs, tensor)
        return
    if tensor == UNKNOWN:
        raise DependentError
    if isinstance(tensor, int) or len(tensor) != len(spec.inputs):
        given = "one tensor" if isinstance(tensor, int) else describe(expander.nodes, tensor)
        hint = f"put `bundle: {{{', '.join(f'{name}: ...' for name in list(spec.inputs)[:6])}}}` before it"
        raise error(top.scope.position, f"{spec.name} has {len(spec.inputs)} inputs, but gets {given}", hint)
    names = tensor if tensor.keys() == spec.inputs.keys() else spec.inputs
    top.inputs = dict(zip(names, tensor.values(), strict=True))
    top.input = top.inputs[next(iter(spec.inputs))]


def _until(expander: Expander, scope: Scope, written: Subnetwork, frame: Frame, tensor: Tensors) -> Until | None:
    pattern = written.until
    if pattern is None:
        return None
    if not isinstance(pattern, PathPattern):
        if (value := expander.values.evaluate(pattern, frame, tensor)) is DEFAULT:
            return None
        if not isinstance(value, Word):
            raise error(pattern.position, f"`until` takes the path of a layer, not {kind_of(value)}")
        pattern = parse_pattern(value, value.position)
    if any(isinstance(part, tuple) for part in pattern.parts):
        raise error(pattern.position, "`until` names one layer, so it takes no slice")
    return Until(scope, pattern, evaluate_pattern(pattern, expander.values, frame))


def _not_found(expander: Expander, until: Until) -> SpecError:
    scope = until.network
    for step in until.steps:
        found = [child for name, child in scope.children.items() if fits(step, scope, name, expander.counts)]
        if not found:
            break
        scope = found[0]
    if scope.gives == UNKNOWN and scope is not until.network:
        return DependentError()
    hint = suggest(str(step), scope.children, f"layers in {scope.path}")
    return error(until.pattern.position, f"{until.network.label} has no layer {quoted(until.pattern.text)}", hint)
