"""Calls of ops, of blocks, and of the layers that parameters hold."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from archspec.diagnostics import Diagnostic, Position, SpecError, error
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.bundles import single
from archspec.language.expand.frames import UNKNOWN, Activation, Closure, DependentError, Frame
from archspec.language.expand.values import Arguments
from archspec.language.spec import limits
from archspec.language.spec.functions import kind_of
from archspec.language.spec.names import name_layers
from archspec.language.spec.signatures import signature
from archspec.language.spec.syntax import Call, Layer, Word
from archspec.ops import OPS
from archspec.ops.base import Op, OpError, SizeError, show_shape
from archspec.ops.reshaping import Identity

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
    given: Arguments = {}
    for each, its_frame in partial_calls:
        for name, entry in callee.arguments(each).items():
            if name in given:
                raise error(entry.position, f"`{name}` is given here and again at {given[name][0].position}")
            given[name] = (entry.value, its_frame)
    arguments = given
    is_hidden = key not in blocks and callee.key in expander.spec.blocks  # Then the defaults are the block's.
    if (defaults := expander.spec.defaults.get(callee.key)) and not is_hidden:
        arguments = {name: (entry.value, expander.top.frame()) for name, entry in defaults.items()} | given
    callee.check_complete(arguments, position)
    scope.label = callee.key
    if key in blocks:
        return _block(expander, scope, arguments, tensor)
    return _op(expander, scope, arguments, given, tensor)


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
    bindings, mistakes = expander.values.bind_all(arguments, tensor)
    if len(bindings) < len(arguments):
        expander.fail(SpecError(*mistakes), scope)
    scope.kind, scope.arguments = "block", {name: binding.value for name, binding in bindings.items()}
    activation = Activation(block.params, {**dict.fromkeys(arguments), **bindings}, tensor, scope, expander.top)
    output = expander.sequence(block.layers, scope, activation.frame(), tensor)
    scope.params = activation.values()
    return output


def _op(expander: Expander, scope: Scope, arguments: Arguments, given: Arguments, tensor: Tensors) -> Tensors:
    scope.kind = "op"
    op = expander.values.fields(OPS[scope.label], arguments, tensor, scope.position)
    for name, reason in op.idle_fields().items():
        if name in given:  # One in `defaults` is meant for the other uses.
            raise error(given[name][0].position, f"`{name}` has no effect, because {reason}")
    if type(op) is Identity:
        return tensor
    inputs = [single(expander.nodes, tensor, f"{op.key} needs one tensor, but gets", scope.position)]
    if "like" in arguments:
        like = expander.references.tensor(*arguments["like"], tensor)
        inputs.append(single(expander.nodes, like, "`like` names one tensor, not", arguments["like"][0].position))
    if UNKNOWN in inputs:
        raise DependentError
    try:
        output = expander.nodes.add(op, tuple(inputs), scope)
    except OpError as failure:
        position, notes = scope.position, tuple[str, ...]()
        if failure.field in arguments:
            binding = expander.values.bind(*arguments[failure.field], tensor)
            position, notes = binding.position, expander.values.notes(binding.written, binding.frame)
        if isinstance(failure, SizeError):
            expander.size_errors.append(scope)
        raise SpecError(Diagnostic(position, str(failure), failure.hint, notes=notes)) from None
    if scope in expander.originals:
        _share_weights(expander, scope, op, output)
    return output


def _share_weights(expander: Expander, scope: Scope, op: Op, output: int) -> None:
    """Tie a node inside a `reuse` to the one that its layer made on the first run."""
    nodes = expander.nodes.nodes
    input = nodes[nodes[output].inputs[0]].shape
    stored = op.weights(input) | op.buffers(input)
    if not stored:
        return
    reuse = [each for each in scope.lineage() if each in expander.originals][-1]
    original = expander.originals[scope]
    if original is None or not original.node_ids or original.label != op.key:
        raise error(reuse.position, f"on this input the reused layer would need a {op.key} that its first run lacks")
    first = nodes[original.output]
    first_input = nodes[first.inputs[0]].shape
    if first.op != op or stored != op.weights(first_input) | op.buffers(first_input) or len(input) != len(first_input):
        message = f"`{first.path}` was made for {show_shape(first_input)}, and cannot run again on {show_shape(input)}"
        raise error(reuse.position, message, "reused weights need the same channels and the same fields")
    nodes[output] = replace(nodes[output], shares=first.id if first.shares is None else first.shares)
