"""Groups, joins, dense blocks, splits and heads."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

from archspec.diagnostics import error
from archspec.graph.graph import MAIN_OUTPUT, Output
from archspec.graph.scope import Scope, ScopeKind, Tensors
from archspec.language.expand.bundles import single
from archspec.language.expand.frames import UNKNOWN, DependentError, Frame
from archspec.language.spec.keywords import DenseBlockFields, HeadFields, SplitFields
from archspec.language.spec.signatures import Model
from archspec.language.spec.syntax import Construct, Layer
from archspec.ops.base import Op, show_shape
from archspec.ops.joins import Add, Concat, Join, MismatchError, Multiply
from archspec.ops.reshaping import Slice

if TYPE_CHECKING:
    from archspec.language.expand.expander import Expander

_JOINS: dict[str, type[Join]] = {"concat": Concat, "add": Add, "multiply": Multiply}

Branches = dict[str, Tensors]  # The tensors to join, by the names that an error gives them.


def construct(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    if written.key == "layers":
        scope.kind = "group"
        return expander.sequence(written.layers, scope, frame, tensor)
    scope.kind = cast(ScopeKind, written.key)
    run = {"dense_block": _dense_block, "split": _split, "head": _head}.get(written.key, _branches)
    return run(expander, scope, written, frame, tensor)


def _fields(
    expander: Expander, model: type[Model], scope: Scope, written: Construct, frame: Frame, tensor: Tensors
) -> Model:
    return expander.values.fields(written.key, model, written.fields, frame, tensor, scope.position)


def _copy(expander: Expander, copy: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    """Run a construct's layers once, as the group `copy`."""
    group = Layer(copy.position, copy.name, Construct("layers", written.layers))
    return expander.close(copy, expander.fill(copy, group, frame, tensor))


def _branches(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    branches: Branches = {}
    expander.counts[scope] = len(written.layers)
    if written.fan_out is not None:
        for index, inner in enumerate(expander.passes(written.fan_out, frame, tensor)):
            copy = expander.open(str(index), scope.position, scope, tensor)
            branches[str(index)] = _copy(expander, copy, written, inner, tensor)
    for branch in written.layers if written.fan_out is None else ():
        if (output := expander.layer(branch, scope, frame, tensor)) is None:
            del scope.children[branch.name]
            if not branch.name.isdigit():
                frame.names[0][branch.name].pop()
        else:
            branches[branch.name] = output
    if not branches:
        raise error(scope.position, f"this {written.key} has no live branch", "put the `when` on the join itself")
    titled = {f"branch {name}" if name.isdigit() else f"`{name}`": output for name, output in branches.items()}
    if written.key == "bundle":
        return dict(zip(branches, _tensors(expander, titled, scope).values(), strict=True))
    return _join(expander, scope, _JOINS[written.key](), titled, scope)


def _tensors(expander: Expander, branches: Branches, owner: Scope) -> dict[str, int]:
    if UNKNOWN in branches.values():
        raise DependentError
    need = "bundles do not nest" if owner.kind == "bundle" else f"{owner.kind} joins single tensors"
    return {
        name: each if isinstance(each, int) else single(expander.nodes, each, f"{need}, but {name} is", owner.position)
        for name, each in branches.items()
    }


def _join(expander: Expander, scope: Scope, op: Join, results: Branches, owner: Scope) -> int:
    """`owner` is the construct that the user wrote, and `scope` is where the node goes."""
    branches = _tensors(expander, results, owner)
    tensors = tuple(branches.values())
    if len(tensors) == 1:
        return tensors[0]
    try:
        return expander.nodes.add(op, tensors, scope)
    except MismatchError as failure:
        first, second = (list(branches)[index] for index in failure.culprits)
        left, right = (expander.nodes.shape(branches[name]) for name in (first, second))
        hint = failure.hint
        unchanged = [name for name in (first, second) if branches[name] == owner.reads]
        if left[1:] != right[1:]:
            expander.size_errors[owner] = failure
        if (
            isinstance(op, Add)
            and left[0] == right[0]
            and (math.prod(left) == left[0]) != (math.prod(right) == left[0])
        ):
            hint = "to add one value per channel at every position, `bundle` the two and write `formula: a + b`"
        elif isinstance(op, Add) and unchanged and len(left) == len(right) > 1:
            small, large = (right, left) if unchanged == [first] else (left, right)
            stride = max(round(wide / narrow) for wide, narrow in zip(large[1:], small[1:], strict=True))
            is_pooled = stride > 2 and math.prod(small[1:]) == 1
            if not is_pooled and all(
                -(-wide // max(1, stride)) == narrow for wide, narrow in zip(large[1:], small[1:], strict=True)
            ):
                fields = f"{{out: {small[0]}, stride: {stride}}}" if stride > 1 else small[0]
                hint = f"give {unchanged[0]} a projection: `projection: {fields}`"
        message = f"{owner.kind} needs {failure}, but {first} is {show_shape(left)} and {second} is {show_shape(right)}"
        raise error(owner.position, message, hint) from None


def _implicit(expander: Expander, name: str, op: Op, copy: Scope) -> Scope:
    """The scope of an op that the construct adds. Its name is reserved, so no layer has it."""
    scope = expander.open(name, copy.position, copy, copy.reads)
    scope.kind, scope.label = "op", op.key
    return scope


def _dense_block(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    count = expander.counts[scope] = _fields(expander, DenseBlockFields, scope, written, frame, tensor).count
    features: Branches = {"its input": tensor}
    for index in range(count):
        copy = expander.open(str(index), scope.position, scope, tensor)
        if index > 0 and tensor != UNKNOWN:
            joined = _implicit(expander, "input", Concat(), copy)
            tensor = expander.close(joined, _join(expander, joined, Concat(), features, scope))
        inner = frame.in_pass(index, count, scope.position, {})
        features[f"copy {index}"] = tensor = _copy(expander, copy, written, inner, tensor)
        if tensor == UNKNOWN:
            raise DependentError
    return _join(expander, scope, Concat(), features, scope)


def _split(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    parts = expander.counts[scope] = _fields(expander, SplitFields, scope, written, frame, tensor).parts
    tensor = single(expander.nodes, tensor, "split needs one tensor, but gets", scope.position)
    width, rest = (0, 0) if tensor == UNKNOWN else divmod(expander.nodes.shape(tensor)[0], parts)
    if tensor != UNKNOWN:
        expander.nodes.fix_size(tensor, slice(1))  # After a `rearrange`, the channels may follow the input's size.
    if rest:
        message = f"{width * parts + rest} channels cannot be cut into {parts} equal parts"
        hint = f"give the layer before it a multiple of {parts} channels, such as {(width + 1) * parts}"
        raise error(written.fields["parts"].value.position, message, hint)
    results: Branches = {}
    previous = None
    for index in range(parts):
        copy = expander.open(str(index), scope.position, scope, tensor)
        part: Tensors = tensor
        if parts > 1 and tensor != UNKNOWN:
            op = Slice(start=index * width, stop=(index + 1) * width)
            cut = _implicit(expander, "part", op, copy)
            part = expander.close(cut, expander.nodes.add(op, (tensor,), cut))
        inner = frame.in_pass(index, parts, scope.position, {})._replace(part=part, previous=previous)
        results[f"slice {index}"] = previous = _copy(expander, copy, written, inner, part)
    return _join(expander, scope, Concat(), results, scope)


def _head(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    if len(expander.context.networks) > 1:
        scope.kind = "empty"  # The heads of a spec that runs as a layer are left out.
        return tensor
    fields = _fields(expander, HeadFields, scope, written, frame, tensor)
    lineage = list(scope.lineage())[::-1]  # A branch's number counts as written, and a pass's does not.
    own = next(each.name for each in reversed(lineage) if not each.name.isdigit())
    name = ".".join([own, *(each.name for each in lineage if each.name.isdigit() and each.naming != "written")])
    if own == MAIN_OUTPUT:
        raise error(scope.position, f"a head cannot be named `{MAIN_OUTPUT}`: that is the main output")
    if name in expander.heads:
        hint = "give each head its own `name`; a block that is called twice goes inside two named heads"
        raise error(scope.position, f"two heads are named `{name}`", hint)
    training_only = fields.training_only or expander.in_training_head
    expander.heads[name] = Output(name, UNKNOWN)  # Holds its place before the heads inside it.
    outside, expander.in_training_head = expander.in_training_head, training_only
    output = expander.sequence(written.layers, scope, frame, tensor)
    expander.in_training_head = outside
    output = single(expander.nodes, output, "a head gives one tensor, but this ends in", scope.position)
    expander.heads[name] = Output(name, output, training_only, fields.loss_weight)
    if training_only and not outside:
        expander.training_heads.append(scope)
    return tensor
