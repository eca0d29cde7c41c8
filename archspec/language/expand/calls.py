"""Calls of ops, of blocks, and of the layers that parameters hold."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from archspec.diagnostics import Position, SpecError, error
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.edited_calls import run_edited
from archspec.language.expand.frames import Argument, Binding, Closure, Frame, Invocation
from archspec.language.expand.op_calls import run_op
from archspec.language.expand.values import Arguments, Written
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.names import name_layers
from archspec.language.spec.signatures import Signature, signature
from archspec.language.spec.sources import is_bundled
from archspec.language.spec.syntax import Block, Call, Layer, Reference, Spec, Word
from archspec.ops import OPS

if TYPE_CHECKING:
    from archspec.language.expand.expander import Expander


class _Callee(NamedTuple):
    signature: Signature
    block: Block | None
    top: Invocation  # Of the spec whose blocks and defaults apply.
    position: Position  # Where it is named.
    given: Written


def call(expander: Expander, scope: Scope, written: Call, frame: Frame, tensor: Tensors) -> Tensors:
    # `$block: {...}` may hold a layer with some arguments of its own, which may again be such a call.
    partial_calls = [(written, frame)]
    key, position, is_op = written.key, scope.position, written.is_op
    while key.startswith("$"):
        its_frame = partial_calls[-1][1]
        value = expander.values.variable(key[1:], position, its_frame, tensor).value
        if len(partial_calls) > limits.DEPTH:
            raise limits.too_deep(position)
        if isinstance(value, Word):
            key, position, is_op = str(value), value.position, _names_op(value, its_frame.invocation.spec)
            if isinstance(value, Argument) and not is_op and key not in its_frame.invocation.spec.blocks:
                partial_calls.append((Call(key), value.frame))  # A block of the spec round this `network`.
        elif isinstance(value, Closure) and (inner := _plain_call(value.layer)):
            partial_calls.append((inner, value.frame))
            key, position, is_op = inner.key, value.layer.position, inner.is_op
        elif isinstance(value, Closure | tuple) and any(
            each.arguments or each.first or each.edits for each, _ in partial_calls
        ):
            raise error(scope.position, f"`{key}` does not hold a single op or block, so it takes no arguments")
        else:
            if written.is_branch:
                _check_branch(expander, written.key, value, scope.position, tensor)
            return _run_value(expander, scope, value, position, its_frame, tensor)
    callee = _callee(key, position, is_op, partial_calls)
    key = callee.signature.key
    if edits := expander.deferred.of_call(written, key, callee.block is None, position, scope, frame):
        return run_edited(expander, scope, key, callee.block, edits, partial(_run, expander, callee), tensor)
    return _run(expander, callee, scope, {}, tensor)


def _names_op(word: Word, spec: Spec) -> bool:
    """The spec's own blocks come first, then ops, which a plugin may name like a standard block."""
    block, source = spec.blocks.get(word), word.position.source
    return word.lower() in OPS and (block is None or (block.standard and not (source.standard or is_bundled(source))))


def _callee(key: str, position: Position, is_op: bool, partial_calls: list[tuple[Call, Frame]]) -> _Callee:
    frame, top = partial_calls[0][1], partial_calls[-1][1].invocation.top
    blocks = {} if is_op else top.spec.blocks
    visible = () if key in blocks or is_op else (*frame.variables, *frame.invocation.declared)
    callee = signature(key, position, blocks, visible)
    given: Written = {}
    for each, its_frame in partial_calls:
        for name, entry in callee.named(each).items():
            if name in given:
                raise error(entry.position, f"`{name}` is given here and again at {given[name][0].position}")
            given[name] = (entry, its_frame)
    return _Callee(callee, blocks.get(key), top, position, given)


def _run(expander: Expander, callee: _Callee, scope: Scope, changes: Written, tensor: Tensors) -> Tensors:
    key, spec, given = callee.signature.key, callee.top.spec, callee.given | changes
    arguments = expander.values.bind_all(given, tensor, Arguments())
    callee.signature.check_known({name: entry for name, (entry, _) in arguments.written.items()})
    # Where a block hides an op, the defaults are the block's.
    if (defaults := spec.defaults.get(key)) and (callee.block or key not in spec.blocks or spec.blocks[key].standard):
        top = callee.top.frame()
        expander.values.bind_all({name: (entry, top) for name, entry in defaults.items()}, tensor, arguments)
    callee.signature.check_complete(arguments.written, callee.position)
    scope.label = key
    if callee.block is None:
        return run_op(expander, scope, arguments, given, tensor)
    expander.called[spec].add(key)
    scope.kind, scope.arguments = "block", arguments.values()
    bindings = param_bindings(expander, scope, arguments)
    invocation = Invocation(spec, callee.block.params, bindings, tensor, scope, callee.top)
    outside = expander.context
    expander.context = outside._replace(blocks=(*outside.blocks, invocation))
    try:
        return expander.sequence(callee.block.layers, scope, invocation.frame(), tensor)
    finally:
        expander.context, scope.params = outside, invocation.values()


def param_bindings(expander: Expander, scope: Scope, arguments: Arguments) -> dict[str, Binding | None]:
    """An argument with a mistake is reported and left unknown, so that the layers inside are still checked."""
    if len(arguments.bindings) < len(arguments.written):
        expander.fail(SpecError(*arguments.mistakes), scope)
    bindings: dict[str, Binding | None] = dict.fromkeys(arguments.written)
    for name, binding in arguments.bindings.items():
        value, frame = binding.value, arguments.written[name][1]
        if isinstance(binding.written, Reference):
            value = expander.values.path(binding.written, frame, scope.reads)
        if isinstance(value, Word | tuple):
            binding = binding._replace(value=_as_argument(expander, value, frame, binding.position))
        bindings[name] = binding
    return bindings


def _as_argument(expander: Expander, value: object, frame: Frame, position: Position) -> object:
    if isinstance(value, tuple):
        expander.values.budget.spend(position, len(value))
        return tuple(_as_argument(expander, item, frame, position) for item in value)
    if type(value) is not Word:
        return value
    argument = Argument.at(value, value.position)
    argument.frame = frame
    return argument


def _plain_call(layer: Layer) -> Call | None:
    modified = layer.named or layer.when or layer.source or layer.loop
    return layer.body if isinstance(layer.body, Call) and not modified else None


def _check_branch(expander: Expander, key: str, value: object, position: Position, tensor: Tensors) -> None:
    if (
        isinstance(value, Closure)
        and value.layer.when
        and not expander.values.holds(value.layer.when, value.frame, tensor)
    ):
        message = f"`{key}` holds a layer whose `when` is false, so this branch could be left out or pass its input on"
        hint = f"to leave it out, put the `when` on the branch itself; to pass the input on, write `[{key}]`"
        raise error(position, message, hint)


def _run_value(
    expander: Expander, scope: Scope, value: object, position: Position, frame: Frame, tensor: Tensors
) -> Tensors:
    """A parameter that holds a list, a construct or a layer with modifiers runs as a group."""
    if isinstance(value, Closure) and not (value.layer.named or value.layer.when or value.layer.source):
        return expander.fill(scope, value.layer, value.frame, tensor)
    layers = []
    for item in value if isinstance(value, tuple) else (value,):
        if isinstance(item, Word):
            is_op = _names_op(item, frame.invocation.spec)
            key = item.lower() if is_op else str(item)
            layers.append(Closure(Layer(item.position, key, Call(key, is_op=is_op)), frame))
        elif isinstance(item, Closure):
            layers.append(item)
        else:
            hint = "`identity` is the layer that does nothing"
            raise error(position, f"this parameter is run as a layer, but holds {kind_of(item)}", hint)
    scope.kind = "group"
    named = expander.lists[scope] = name_layers([each.layer for each in layers], expander.report)
    for layer, closure in zip(named, layers, strict=True):
        tensor = expander.sequence((layer,), scope, closure.frame.inside(scope), tensor)
    return tensor
