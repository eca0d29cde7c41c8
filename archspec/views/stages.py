"""A network as the stages of an architecture table: runs of blocks that give one size, in the words of papers."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from archspec.graph.graph import Graph, Node
from archspec.graph.scope import Scope
from archspec.ops.base import Shape, per_axis
from archspec.ops.formula.op import Formula
from archspec.ops.formula.terms import Apply, Constant, Name
from archspec.ops.reshaping import Upsample
from archspec.ops.weighted import ConvTranspose

_PARALLEL = ("add", "concat", "multiply", "bundle")
_LINES, _WIDTH = 6, 44  # A block that needs more is told by its name.


class Unit(NamedTuple):
    """A layer or a block, and how often it stands in a row."""

    layers: tuple[str, ...]
    times: int = 1
    is_block: bool = False


class Stage(NamedTuple):
    name: str
    sizes: tuple[Shape, ...]  # Several where it gives a bundle.
    units: tuple[Unit, ...]


def is_activation(node: Node) -> bool:
    """Whether it is a formula of each value alone, with at most a weight for each channel."""
    op = node.op
    if not isinstance(op, Formula) or len(op.operands) > 1:
        return False
    is_plain = all(isinstance(term, Name | Constant | Apply) for term in op.program.walk())
    return is_plain and all(math.prod(weight.shape[1:]) == 1 for weight in op.trained)


def stages(graph: Graph) -> list[Stage]:
    flat = (1,) * max(1, len(graph.inputs[0].shape) - 1)

    def sizes(placed: tuple[Scope, Unit]) -> tuple[Shape, ...]:
        return tuple(graph.nodes[output].shape[1:] or flat for output in placed[0].outputs)

    found = []
    for size, group in itertools.groupby(_units(graph, graph.root), sizes):
        scopes, units = zip(*group, strict=True)
        weighted = [scope for scope in scopes if any(graph.parameters(graph.nodes[id]) for id in scope.node_ids)]
        names = list(dict.fromkeys(map(_stage_name, weighted or scopes)))
        runs = itertools.groupby(units, lambda unit: unit._replace(times=0))
        folded = tuple(unit._replace(times=sum(each.times for each in run)) for unit, run in runs)
        found.append(Stage(", ".join(names) if len(names) < 3 else f"{names[0]} to {names[-1]}", size, folded))
    return found


def _stage_name(scope: Scope) -> str:
    """Its outermost name, with the pass if that is a loop; in a nested network, that network's."""
    names = []
    for outer in reversed(list(scope.lineage())):
        names.append(outer.name)
        if outer.kind not in ("loop", "network"):
            break
    return ".".join(names)


def _units(graph: Graph, scope: Scope) -> Iterator[tuple[Scope, Unit]]:
    for child in _running(scope):
        if not (layers := _layers(graph, child)):
            continue
        passes = _running(child) if child.kind in ("loop", "dense_block") else []
        alike = {(_unit(graph, each), graph.nodes[each.output].shape[1:]) for each in passes}
        if len(alike) == 1 and not any(inner.kind == "loop" for inner in _chain(passes[0])):
            yield child, _unit(graph, passes[0])._replace(times=len(passes))
        elif child.kind == "dense_block":
            yield from ((each, _unit(graph, each)) for each in passes)
        elif child.kind == "bundle":
            yield from ((child, unit) for _, unit in _units(graph, child))
        elif len(layers) == 1 or _is_block(child):
            yield child, _unit(graph, child)
        else:
            yield from _units(graph, child)


def _running(scope: Scope) -> list[Scope]:
    return [child for child in scope.children.values() if child.node_ids and child.kind != "head"]


def _chain(scope: Scope) -> Iterator[Scope]:
    """The layers that follow each other in a scope, through groups."""
    for child in _running(scope):
        yield from _chain(child) if child.kind == "group" else [child]


def _is_block(scope: Scope) -> bool:
    """A call that is more than a row of other blocks, or a construct with branches."""
    if scope.kind != "block":
        return scope.kind in (*_PARALLEL, "split")
    inside = {child.kind for child in _chain(scope)}
    return bool(inside & {*_PARALLEL, "split"}) or not inside & {"loop", "dense_block"}


def _unit(graph: Graph, scope: Scope) -> Unit:
    """As in papers, the stride of a block goes without saying, since the output size shows it."""
    layers = _layers(graph, scope)
    if len(layers) > _LINES or max(map(len, layers), default=0) > _WIDTH or len(scope.outputs) > 1:
        calls = (inner.label for inner in scope.walk() if inner.kind == "block" and inner.node_ids == scope.node_ids)
        written = (outer.name for outer in scope.lineage() if outer.naming == "written" and not outer.name.isdigit())
        name = next(itertools.chain(calls, written), scope.label)
        return Unit((f"{name}, {' / '.join(str(graph.nodes[id].shape[0]) for id in scope.outputs)}",))
    if len(layers) > 1 or any(inner.kind == "add" for inner in scope.walk()):
        return Unit(layers, is_block=True)
    return Unit(_layers(graph, scope, strides=True))


def _layers(graph: Graph, scope: Scope, strides: bool = False) -> tuple[str, ...]:
    if scope.kind == "op":
        caption = _caption(graph, graph.nodes[scope.stop - 1], strides)
        return (caption,) if caption else ()
    if scope.kind == "block" and _is_gate(graph, scope):
        return (scope.label,)
    parts = [layers for child in _running(scope) if (layers := _layers(graph, child, strides))]
    if scope.kind == "add" and parts and max(map(len, parts)) > 1:
        parts = [part for part in parts if len(part) > 1 or not part[0].startswith("1×1")]  # Without the projection.
    if scope.kind == "split" and parts:
        alike, count = parts.count(parts[0]), len(scope.children)
        return (f"{f'{alike} of ' * (alike < count)}{count} slices: {'; '.join(parts[0])}",)
    if scope.kind in _PARALLEL and len(parts) > 1:
        branches = (part[0] if len(part) == 1 else f"({'; '.join(part)})" for part in parts)
        return ((" + " if scope.kind == "add" else " | ").join(branches),)
    return tuple(itertools.chain(*parts))


def _is_gate(graph: Graph, scope: Scope) -> bool:
    """Whether a block keeps its input's shape and ends in a product or a formula, as attention modules do."""
    last = [scope, *_chain(scope)][-1]
    result = graph.nodes[scope.output]
    is_formula = result.op.kind == "formula" and not is_activation(result)
    return result.shape == graph.nodes[scope.input].shape and (last.kind == "multiply" or is_formula)


def _caption(graph: Graph, node: Node, strides: bool) -> str | None:
    """None for what papers leave out: norms, activations, dropout and reshaping."""
    op, input = node.op, graph.nodes[node.inputs[0]].shape
    fields = dict(op)

    def sizes(name: str, default: int = 1) -> tuple[int, ...]:
        return per_axis(fields.get(name) or default, input, name)

    def unless_one(name: str, values: tuple[int, ...]) -> list[str]:
        return [f"{name} {'×'.join(map(str, values if len(set(values)) > 1 else values[:1]))}"] * (max(values) > 1)

    if op.kind == "linear":
        return f"{'fc' if op.key == 'linear' else op.title}, {node.shape[0]}"
    if op.kind == "attention":
        return f"attention, {fields['heads']} head{'s' * (fields['heads'] > 1)}"
    if "kernel" not in fields and op.kind != "custom" and node.shape == input:
        return None  # It does something only at other image sizes.
    if op.kind not in ("convolution", "pooling"):
        return op.title if op.kind == "custom" or isinstance(op, Upsample) else None
    if "kernel" not in fields:
        return op.title
    kernel = "×".join(map(str, sizes("kernel")))
    if len(input) == 2:
        kernel = "1×1" if kernel == "1" else f"k{kernel}"  # A bare number would read as channels.
    stride = unless_one("stride", sizes("stride", 1 if op.kind == "convolution" else fields["kernel"])) * strides
    if op.kind == "pooling":
        return ", ".join([f"{kernel} {op.title}", *stride])
    depthwise = 1 < fields["groups"] == input[0]
    kind = " transposed" * isinstance(op, ConvTranspose) + " depthwise" * depthwise
    groups = [f"{fields['groups']} groups"] * (fields["groups"] > 1 and not depthwise)
    return ", ".join([kernel + kind, str(node.shape[0]), *groups, *unless_one("dilation", sizes("dilation")), *stride])
