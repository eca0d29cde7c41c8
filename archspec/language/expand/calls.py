"""Calls of ops, of blocks, and of the layers that parameters hold."""

from functools import partial
from typing import NamedTuple

from archspec.diagnostics import Position, SpecError, error
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.edited_calls import run_edited
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import Argument, Binding, Closure, Frame, Invocation
from archspec.language.expand.op_calls import run_op
from archspec.language.expand.patterns import as_word
from archspec.language.expand.values import Arguments, Written
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.names import name_layers
from archspec.language.spec.signatures import Signature, signature
from archspec.language.spec.sources import is_bundled
from archspec.language.spec.syntax import Block, Call, Layer, Reference, Spec, Word
from archspec.ops import OPS


class _Callee(NamedTuple):
    signature: Signature
    block: Block | None
    top: Invocation  # Of the spec whose blocks and defaults apply.
    position: Position  # Where it is named.
    given: Written


class _Target(NamedTuple):
    """The key that a call comes to, once the params that hold it are followed."""

    key: str
    position: Position
    is_op: bool


_Calls = list[tuple[Call, Frame]]  # The calls that led to a key, each with the frame of its arguments.


def run_call(expander: Expander, scope: Scope, written: Call, frame: Frame, tensor: Tensors) -> Tensors:
    """In `$act: {...}`, the param may hold a call with some arguments of its own, which may be such a call again."""
    calls = [(written, frame)]
    target = _Target(written.key, scope.position, written.is_op)
    while target.key.startswith("$"):
        its_frame = calls[-1][1]
        value = expander.values.variable(target.key[1:], target.position, its_frame, tensor).value
        if len(calls) > limits.DEPTH:
            raise limits.too_deep(target.position)
        if held := _held_call(value, calls):
            target = held
            continue
        has_arguments = any(call.arguments or call.first or call.edits for call, _ in calls)
        if has_arguments and isinstance(value, Closure | tuple):
            raise error(scope.position, f"`{target.key}` does not hold a single op or block, so it takes no arguments")
        if written.is_branch:
            _check_branch(expander, written.key, value, scope.position, tensor)
        return _run_value(expander, scope, value, target.position, its_frame, tensor)
    callee = _callee(target, calls)
    key = callee.signature.key
    edits = expander.edits.of_call(written, key, callee.block is None, target.position, scope, frame, expander.context)
    if edits:
        return run_edited(expander, scope, key, callee.block, edits, partial(_run, expander, callee), tensor)
    return _run(expander, callee, scope, {}, tensor)


def _held_call(value: object, calls: _Calls) -> _Target | None:
    """The op or block that a param's value names, if it is a word or a plain call. It is added to `calls`."""
    spec = calls[-1][1].invocation.spec
    if isinstance(value, Word):
        is_op = _names_op(value, spec)
        if isinstance(value, Argument) and not is_op and value not in spec.blocks:
            calls.append((Call(str(value)), value.frame))  # A block of the spec round this `network`.
        return _Target(str(value), value.position, is_op)
    if isinstance(value, Closure) and (call := _plain_call(value.layer)):
        calls.append((call, value.frame))
        return _Target(call.key, value.layer.position, call.is_op)
    return None


def _names_op(word: Word, spec: Spec) -> bool:
    """The spec's own blocks come first, then ops, which a plugin may name like a standard block."""
    if word.lower() not in OPS:
        return False
    block, source = spec.blocks.get(word), word.position.source
    is_users_word = not (source.standard or is_bundled(source))
    return block is None or (block.standard and is_users_word)


def _callee(target: _Target, calls: _Calls) -> _Callee:
    frame, top = calls[0][1], calls[-1][1].invocation.top
    blocks = {} if target.is_op else top.spec.blocks
    callee = signature(target.key, target.position, blocks, frame.declares)
    given: Written = {}
    for call, its_frame in calls:
        for name, entry in callee.named(call).items():
            if name in given:
                raise error(entry.position, f"`{name}` is given here and again at {given[name][0].position}")
            given[name] = (entry, its_frame)
    return _Callee(callee, blocks.get(target.key), top, target.position, given)


def _run(expander: Expander, callee: _Callee, scope: Scope, changes: Written, tensor: Tensors) -> Tensors:
    key, spec, given = callee.signature.key, callee.top.spec, callee.given | changes
    arguments = expander.values.bind_all(given, tensor, Arguments())
    callee.signature.check_known({name: entry for name, (entry, _) in arguments.written.items()})
    is_hidden_op = callee.block is None and key in spec.blocks and not spec.blocks[key].standard
    if key in spec.defaults and not is_hidden_op:  # Where a block hides an op, the defaults are the block's.
        top = callee.top.frame()
        defaults = {name: (entry, top) for name, entry in spec.defaults[key].items()}
        expander.values.bind_all(defaults, tensor, arguments)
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
            value = as_word(binding.written, expander.values, frame, scope.reads)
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
    modified = layer.named or layer.when or layer.reads or layer.loop
    return layer.body if isinstance(layer.body, Call) and not modified else None


def _check_branch(expander: Expander, key: str, value: object, position: Position, tensor: Tensors) -> None:
    if not isinstance(value, Closure) or value.layer.when is None:
        return
    if not expander.values.holds(value.layer.when, value.frame, tensor):
        message = f"`{key}` holds a layer whose `when` is false, so this branch could be left out or pass its input on"
        hint = f"to leave it out, put the `when` on the branch itself; to pass the input on, write `[{key}]`"
        raise error(position, message, hint)


def _run_value(
    expander: Expander, scope: Scope, value: object, position: Position, frame: Frame, tensor: Tensors
) -> Tensors:
    """A parameter that holds a list, a construct or a layer with modifiers runs as a group."""
    if isinstance(value, Closure) and not (value.layer.named or value.layer.when or value.layer.reads):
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
    named = expander.tree.lists[scope] = name_layers([each.layer for each in layers], expander.report)
    for layer, closure in zip(named, layers, strict=True):
        tensor = expander.sequence((layer,), scope, closure.frame.inside(scope), tensor)
    return tensor
