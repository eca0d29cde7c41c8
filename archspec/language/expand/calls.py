"""Calls of ops, of blocks, and of the layers that parameters hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from archspec.diagnostics import Position, SpecError, error
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.frames import Activation, Closure, Frame
from archspec.language.expand.op_calls import run_op
from archspec.language.expand.values import Arguments, Written
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.names import name_layers
from archspec.language.spec.signatures import signature
from archspec.language.spec.syntax import Call, Layer, Word
from archspec.ops import OPS

if TYPE_CHECKING:
    from archspec.language.expand.expander import Expander


def call(expander: Expander, scope: Scope, written: Call, frame: Frame, tensor: Tensors) -> Tensors:
    # `$block: {...}` may hold a layer with some arguments of its own, which may again be such a call.
    partial_calls = [(written, frame)]
    key, position, is_op = written.key, scope.position, written.is_op
    while key.startswith("$"):
        value = expander.values.variable(key[1:], position, partial_calls[-1][1], tensor).value
        if len(partial_calls) > limits.DEPTH:
            raise limits.too_deep(position)
        if isinstance(value, Word):
            key, position = str(value), value.position
        elif isinstance(value, Closure) and (inner := _plain_call(value.layer)):
            partial_calls.append((inner, value.frame))
            key, position, is_op = inner.key, value.layer.position, inner.is_op
        elif isinstance(value, Closure | tuple) and any(each.arguments or each.first for each, _ in partial_calls):
            raise error(scope.position, f"`{key}` does not hold a single op or block, so it takes no arguments")
        else:
            return _run_value(expander, scope, value, position, partial_calls[-1][1], tensor)
    blocks = {} if is_op else expander.spec.blocks
    visible = () if key in blocks or key in OPS else (*frame.variables, *frame.activation.declared)
    callee = signature(key, position, blocks, visible)
    given: Written = {}
    for each, its_frame in partial_calls:
        for name, entry in callee.named(each).items():
            if name in given:
                raise error(entry.position, f"`{name}` is given here and again at {given[name][0].position}")
            given[name] = (entry, its_frame)
    arguments = expander.values.bind_all(given, tensor, Arguments())
    callee.check_known({name: entry for name, (entry, _) in arguments.written.items()})
    is_hidden = key not in blocks and callee.key in expander.spec.blocks  # Then the defaults are the block's.
    if (defaults := expander.spec.defaults.get(callee.key)) and not is_hidden:
        top = expander.top.frame()
        expander.values.bind_all({name: (entry, top) for name, entry in defaults.items()}, tensor, arguments)
    callee.check_complete(arguments.written, position)
    scope.label = callee.key
    if key in blocks:
        return _block(expander, scope, arguments, tensor)
    return run_op(expander, scope, arguments, given, tensor)


def _plain_call(layer: Layer) -> Call | None:
    modified = layer.named or layer.when or layer.source or layer.loop
    return layer.body if isinstance(layer.body, Call) and not modified else None


def _run_value(
    expander: Expander, scope: Scope, value: object, position: Position, frame: Frame, tensor: Tensors
) -> Tensors:
    """A parameter that holds a list, a construct or a layer with modifiers runs as a group."""
    if isinstance(value, Closure) and not (value.layer.named or value.layer.when or value.layer.source):
        return expander.fill(scope, value.layer.body, value.layer.loop, value.frame, tensor)
    layers = []
    for item in value if isinstance(value, tuple) else (value,):
        if isinstance(item, Word):
            key = item.lower() if item.lower() in OPS and item not in expander.spec.blocks else str(item)
            layers.append(Closure(Layer(item.position, key, Call(key)), frame))
        elif isinstance(item, Closure):
            layers.append(item)
        else:
            hint = "`identity` is the layer that does nothing"
            raise error(position, f"this parameter is run as a layer, but holds {kind_of(item)}", hint)
    scope.kind = "group"
    for layer, closure in zip(name_layers([each.layer for each in layers], expander.report), layers, strict=True):
        tensor = expander.sequence((layer,), scope, closure.frame.inside(scope), tensor)
    return tensor


def _block(expander: Expander, scope: Scope, arguments: Arguments, tensor: Tensors) -> Tensors:
    block = expander.spec.blocks[scope.label]
    expander.called.add(scope.label)
    if len(arguments.bindings) < len(arguments.written):
        expander.fail(SpecError(*arguments.mistakes), scope)
    scope.kind, scope.arguments = "block", arguments.values()
    bindings = {**dict.fromkeys(arguments.written), **arguments.bindings}
    activation = Activation(block.params, bindings, tensor, scope, expander.top)
    output = expander.sequence(block.layers, scope, activation.frame(), tensor)
    scope.params = activation.values()
    return output
