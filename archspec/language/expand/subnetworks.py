"""Runs a spec as a layer of another."""

from itertools import takewhile

from archspec.diagnostics import SpecError, correction, error, quoted, suggest
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.bundles import describe, pick
from archspec.language.expand.calls import param_bindings
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN, DependentError, Frame, Invocation
from archspec.language.expand.patterns import Step, evaluate_path, fits, wanted_stride
from archspec.language.expand.strides import End, WantedStride, choose, is_passed
from archspec.language.expand.tree import LastLayerRan, Until
from archspec.language.expand.values import Arguments
from archspec.language.spec.functions import DEFAULT, kind_of
from archspec.language.spec.paths import parse_until
from archspec.language.spec.subnetworks import load_subnetwork
from archspec.language.spec.syntax import PathPattern, Spec, Subnetwork, Word


def run_subnetwork(expander: Expander, scope: Scope, written: Subnetwork, frame: Frame, tensor: Tensors) -> Tensors:
    spec = load_subnetwork(written, _parents(expander, written, frame, tensor), frame.invocation.spec, expander.report)
    given = {name: (entry, frame) for name, entry in written.params.items()}
    arguments = expander.values.bind_all(given, tensor, Arguments())
    scope.kind, scope.label, scope.arguments = "network", spec.name, arguments.values()
    top = Invocation(spec, spec.params, param_bindings(expander, scope, arguments), tensor, scope, None)
    _feed(expander, top, spec, tensor)
    pattern = _until(expander, written, frame, tensor)
    with expander.within(expander.context._replace(networks=(*expander.context.networks, top))):
        if pattern is None:
            return expander.run_spec(top)
        if pattern.stride is None:
            return _run_until(expander, top, pattern, evaluate_path(pattern, expander.values, frame))
        wanted = wanted_stride(pattern.stride, expander.values, frame, tensor)
        end = expander.references.strides.ends.get(scope.path)
        if end is None:
            return _find_end(expander, top, wanted, frame.invocation.top.input)
        output = _run_until(expander, top, pattern, end.path)
        return output if end.member is None else pick(expander.nodes, output, end.member, pattern.position)


def _run_until(expander: Expander, top: Invocation, pattern: PathPattern, steps: tuple[Step, ...]) -> Tensors:
    tree, until = expander.tree, Until(top.scope, steps)
    untils, depth = tree.untils, tree.depth
    tree.untils = (*untils, until)
    try:
        expander.run_spec(top)
    except LastLayerRan as last:
        if last.until is not until:
            raise
        for unfinished in _inside(top.scope, last.scope):
            tree.finish(unfinished, last.scope.gives)
            tree.cut_short.add(unfinished.parent or top.scope)
        tree.depth = depth
        expander.references.targets.setdefault(pattern.position, last.scope.position)
        return last.scope.gives
    finally:
        tree.untils = untils
    raise _not_found(expander, until, pattern)


def _inside(network: Scope, scope: Scope) -> list[Scope]:
    """The scopes from the top of a network down to one in it."""
    return list(takewhile(lambda each: each is not network, scope.lineage()))[::-1]


def _find_end(expander: Expander, top: Invocation, wanted: WantedStride, input: Tensors) -> int:
    """Only running a network to its end shows its last layer of some stride. The next round then stops there."""
    strides = expander.references.strides
    failed = expander.run_spec(top) == UNKNOWN
    features = strides.possible_ends(top.scope, input)
    if failed and not is_passed(features, wanted.stride):
        raise DependentError
    last, node = choose(features, wanted, top.scope.label)
    member = None
    if isinstance(last.gives, dict):
        member = next(name for name, each in last.gives.items() if each == node)
    strides.ends[top.scope.path] = End(tuple(each.name for each in _inside(top.scope, last)), member)
    return node


def _parents(expander: Expander, written: Subnetwork, frame: Frame, tensor: Tensors) -> tuple[Word, ...]:
    if written.extends is None:
        return ()
    value = expander.values.evaluate(written.extends, frame, tensor)
    items = value if isinstance(value, tuple) else (value,)
    names = tuple(item for item in items if isinstance(item, Word))
    if not names or len(names) < len(items):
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


def _until(expander: Expander, written: Subnetwork, frame: Frame, tensor: Tensors) -> PathPattern | None:
    pattern = written.until
    if pattern is None:
        return None
    if not isinstance(pattern, PathPattern):
        value = expander.values.evaluate(pattern, frame, tensor)
        if value is DEFAULT:
            return None
        if not isinstance(value, Word):
            hint = f'for a stride, write "@{value}"' if type(value) is int else None
            raise error(pattern.position, f"`until` takes the path of a layer, not {kind_of(value)}", hint)
        pattern = parse_until(value, value.position)
    if any(isinstance(part, tuple) for part in pattern.parts):
        raise error(pattern.position, "`until` names one layer, so it takes no slice")
    return pattern


def _not_found(expander: Expander, until: Until, pattern: PathPattern) -> SpecError:
    scope = until.network
    for step in until.steps:
        found = [child for name, child in scope.children.items() if fits(step, scope, name, expander.tree.counts)]
        if not found:
            break
        scope = found[0]
    if scope.gives == UNKNOWN and scope is not until.network:
        return DependentError()
    hint = suggest(str(step), scope.children, f"layers in {scope.path}")
    if pattern.text.isdigit():
        hint = correction(pattern.text, f'"@{pattern.text}"', f'for a stride, write "@{pattern.text}"')
    return error(pattern.position, f"{until.network.label} has no layer {quoted(pattern.text)}", hint)
