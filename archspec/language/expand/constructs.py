"""Groups, joins, bundles, dense blocks and splits."""

import math
from typing import cast

from archspec.diagnostics import SpecError, error, quoted
from archspec.graph.scope import Bundle, Scope, ScopeKind, Tensors, node_ids_of
from archspec.language.expand.bundles import numbered, single
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN, DependentError, Frame
from archspec.language.spec.keywords import DenseBlockFields, SplitFields
from archspec.language.spec.syntax import Construct, Layer
from archspec.ops.base import Op, Shape, show_shape
from archspec.ops.joins import Add, Concat, Join, MismatchError, Multiply
from archspec.ops.reshaping import Slice

_JOINS: dict[str, type[Join]] = {"concat": Concat, "add": Add, "multiply": Multiply}

Operands = dict[str, int]  # The tensors to join, by the names that an error gives them.


def run_group(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    scope.kind = "group"
    return expander.sequence(written.layers, scope, frame, tensor)


def run_branches(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    """A join or a bundle. A branch that gives a bundle stands for all its members."""
    scope.kind = cast(ScopeKind, written.key)
    branches = _live_branches(expander, scope, written, frame, tensor)
    if not branches:
        raise error(scope.position, f"this {written.key} has no live branch", "put the `when` on the join itself")
    if UNKNOWN in branches.values():
        raise DependentError
    if not written.type.is_join:
        return _bundle(branches, scope)
    operands = _operands(branches)
    if written.has_branches and len(written.layers) == 1 and isinstance(next(iter(branches.values())), int):
        hint = "`identity` is a branch that changes nothing"
        raise error(scope.position, f"{written.key} needs at least two branches, or one that gives a bundle", hint)
    return _join(expander, scope, _JOINS[written.key](), operands, scope)


def _live_branches(
    expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors
) -> dict[str, Tensors]:
    branches: dict[str, Tensors] = {}
    if written.fan_out is not None:
        for index, pass_frame in enumerate(expander.passes(written.fan_out, frame, tensor)):
            copy = expander.tree.open(str(index), scope.position, scope, tensor)
            branches[copy.name] = _run_copy(expander, copy, written, pass_frame, tensor)
        return branches
    expander.tree.counts[scope] = len(written.layers)
    for branch in written.layers:
        output = expander.layer(branch, scope, frame, tensor)
        if output is not None:
            branches[branch.name] = output
            continue
        # A branch that is left out leaves no scope, and no name to refer to.
        del scope.children[branch.name]
        if not branch.name.isdigit():
            frame.names[0][branch.name].pop()
    return branches


def _bundle(branches: dict[str, Tensors], scope: Scope) -> Bundle:
    """`{a: BUNDLE}` gives the members `a_0`, `a_1` and so on. In a list of branches, all are then numbered afresh."""
    is_list = next(iter(branches)).isdigit()
    if is_list and any(isinstance(output, dict) for output in branches.values()):
        return numbered(node for output in branches.values() for node in node_ids_of(output))
    bundle: Bundle = {}
    for name, output in branches.items():
        members = {name: output} if isinstance(output, int) else {f"{name}_{key}": at for key, at in output.items()}
        for twice in members.keys() & bundle.keys():
            raise error(scope.position, f"two members of this bundle are named {quoted(twice)}", "rename a branch")
        bundle |= members
    return bundle


def _operands(branches: dict[str, Tensors]) -> Operands:
    operands: Operands = {}
    for name, output in branches.items():
        title = f"branch {name}" if name.isdigit() else f"`{name}`"
        if isinstance(output, int):
            operands[title] = output
        else:
            operands |= {f"member {member} of {title}": node for member, node in output.items()}
    return operands


def _run_copy(expander: Expander, copy: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    """Run a construct's layers once, as the group `copy`."""
    group = Layer(copy.position, copy.name, Construct("layers", written.layers))
    return expander.tree.close(copy, expander.fill(copy, group, frame, tensor))


def _join(expander: Expander, scope: Scope, op: Join, operands: Operands, owner: Scope) -> int:
    """`owner` is the construct that the user wrote, and `scope` is where the node goes."""
    tensors = tuple(operands.values())
    if len(tensors) == 1:
        return tensors[0]
    try:
        return expander.nodes.add(op, tensors, scope)
    except MismatchError as failure:
        raise _mismatch(expander, op, failure, operands, owner) from None


def _mismatch(expander: Expander, op: Join, failure: MismatchError, operands: Operands, owner: Scope) -> SpecError:
    titles = list(operands)
    first, second = (titles[index] for index in failure.culprits)
    left, right = expander.nodes.shape(operands[first]), expander.nodes.shape(operands[second])
    if left[1:] != right[1:]:
        expander.size_errors[owner] = failure
    hint = None
    if isinstance(op, Add):
        if left[0] == right[0] and _has_one_position(left) != _has_one_position(right):
            hint = "to add one value per channel at every position, `bundle` the two and write `formula: a + b`"
        elif operands[first] == owner.reads:
            hint = _projection_hint(first, left, right)
        elif operands[second] == owner.reads:
            hint = _projection_hint(second, right, left)
    message = f"{owner.kind} needs {failure}, but {first} is {show_shape(left)} and {second} is {show_shape(right)}"
    return error(owner.position, message, hint or failure.hint)


def _has_one_position(shape: Shape) -> bool:
    return math.prod(shape[1:]) == 1


def _projection_hint(title: str, shortcut: Shape, main: Shape) -> str | None:
    """The usual mend for a shortcut, if a 1x1 convolution with some stride would give it the main branch's shape."""
    if len(shortcut) != len(main) or len(main) == 1:
        return None
    sizes = list(zip(shortcut[1:], main[1:], strict=True))
    stride = max(1, *(round(large / small) for large, small in sizes))
    is_pooled = stride > 2 and _has_one_position(main)
    if is_pooled or any(math.ceil(large / stride) != small for large, small in sizes):
        return None
    fields = f"{{out: {main[0]}, stride: {stride}}}" if stride > 1 else main[0]
    return f"give {title} a projection: `projection: {fields}`"


def _concat_copies(expander: Expander, scope: Scope, results: dict[str, Tensors], owner: Scope) -> int:
    if UNKNOWN in results.values():
        raise DependentError
    operands = {
        title: single(expander.nodes, result, f"{owner.kind} joins single tensors, but {title} is", owner.position)
        for title, result in results.items()
    }
    return _join(expander, scope, Concat(), operands, owner)


def _implicit(expander: Expander, name: str, op: Op, copy: Scope) -> Scope:
    """The scope of an op that the construct adds. Its name is reserved, so no layer has it."""
    scope = expander.tree.open(name, copy.position, copy, copy.reads)
    scope.kind, scope.label = "op", op.key
    return scope


def run_dense_block(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    scope.kind = "dense_block"
    tree = expander.tree
    count = expander.values.fields(written.key, DenseBlockFields, written.fields, frame, tensor, scope.position).count
    tree.counts[scope] = count
    features = {"its input": tensor}
    for index in range(count):
        copy = tree.open(str(index), scope.position, scope, tensor)
        if index > 0:
            joined = _implicit(expander, "input", Concat(), copy)
            tensor = tree.close(joined, _concat_copies(expander, joined, features, scope))
        tensor = _run_copy(expander, copy, written, frame.in_pass(index, count, scope.position, {}), tensor)
        if tensor == UNKNOWN:
            raise DependentError
        features[f"copy {index}"] = tensor
    return _concat_copies(expander, scope, features, scope)


def run_split(expander: Expander, scope: Scope, written: Construct, frame: Frame, tensor: Tensors) -> Tensors:
    scope.kind = "split"
    tree = expander.tree
    parts = expander.values.fields(written.key, SplitFields, written.fields, frame, tensor, scope.position).parts
    tree.counts[scope] = parts
    whole = single(expander.nodes, tensor, "split needs one tensor, but gets", scope.position)
    width = None if whole == UNKNOWN else _slice_width(expander, written, whole, parts)
    results: dict[str, Tensors] = {}
    previous = None
    for index in range(parts):
        copy = tree.open(str(index), scope.position, scope, whole)
        part: Tensors = whole
        if parts > 1 and width is not None:
            op = Slice(start=index * width, stop=(index + 1) * width)
            cut = _implicit(expander, "part", op, copy)
            part = tree.close(cut, expander.nodes.add(op, (whole,), cut))
        slice_frame = frame.in_pass(index, parts, scope.position, {})._replace(part=part, previous=previous)
        previous = results[f"slice {index}"] = _run_copy(expander, copy, written, slice_frame, part)
    return _concat_copies(expander, scope, results, scope)


def _slice_width(expander: Expander, written: Construct, tensor: int, parts: int) -> int:
    expander.nodes.fix_size(tensor, slice(1))  # After a `rearrange`, the channels may follow the input's size.
    channels = expander.nodes.shape(tensor)[0]
    width, rest = divmod(channels, parts)
    if rest:
        message = f"{channels} channels cannot be cut into {parts} equal parts"
        hint = f"give the layer before it a multiple of {parts} channels, such as {(width + 1) * parts}"
        raise error(written.fields["parts"].value.position, message, hint)
    return width
