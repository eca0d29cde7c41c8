"""Likely design slips, each pointed out once at the line where it is written."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archspec.analysis.layer import LayerAnalysis
from archspec.diagnostics import Diagnostic, Position
from archspec.graph.graph import Graph, Node
from archspec.language.expand.call_trace import with_call_trace
from archspec.ops.base import Shape, show_shape
from archspec.ops.pooling import AdaptivePool
from archspec.ops.rearranging import Rearrange
from archspec.ops.reshaping import Upsample
from archspec.ops.weighted import Conv, ConvTranspose
from archspec.ops.windows import Sliding

_ABRUPT = 8  # Published networks shrink a tensor up to this many times in one layer (SqueezeNet's 128 to 16).
_NARROW = 8  # With fewer channels, as in a stem, a stack of small kernels would be a bottleneck itself.
_LONGEST_BRANCH = 64  # How far back a residual's fork is looked for, which keeps the search linear.


class _Finding(NamedTuple):
    node: Node
    message: str
    hint: str
    params: int = 0  # What following the hint saves.
    macs: int = 0


class _Network:
    """The graph, with what the rules ask about it."""

    def __init__(self, graph: Graph, layers: Sequence[LayerAnalysis]) -> None:
        self.graph, self.nodes, self.layers = graph, graph.nodes, layers
        self.outputs = {output.node for output in graph.outputs}
        self.readers = graph.value_readers

    def source(self, node: Node) -> Node:
        return self.nodes[node.inputs[0]]

    def size_of(self, input: int) -> Shape:
        node = self.nodes[input]
        return tuple(node.shape[axis] for axis in self.graph.spatial_axes(node))

    def forks(self, node: Node) -> bool:
        readers = self.readers[node.id]
        return len(readers) > 1 or (bool(readers) and node.id in self.outputs)


def advise(graph: Graph, layers: Sequence[LayerAnalysis]) -> tuple[Diagnostic, ...]:
    """`layers` has one entry for each node. The advice is in execution order."""
    network = _Network(graph, layers)
    rules = (_skipping_stride, _early_bottleneck, _idle_bias, _rectified_residual, _beyond_the_input, _large_kernel)
    places: dict[tuple[object, Position], list[_Finding]] = defaultdict(list)
    for rule in rules:
        for finding in rule(network):
            places[rule, finding.node.scope.user_position].append(finding)
    return tuple(map(_diagnostic, sorted(places.values(), key=lambda findings: findings[0].node.id)))


def _diagnostic(findings: list[_Finding]) -> Diagnostic:
    first, others = findings[0], len(findings) - 1
    savings = {"parameters": sum(found.params for found in findings), "MACs": sum(found.macs for found in findings)}
    saved = " and ".join(f"{amount:,} {what}" for what, amount in savings.items() if amount > 0)
    hint = f"{first.hint}, which saves {saved}{' in all' if others else ''}" if saved else first.hint
    notes = (f"and in {others:,} more {'layer' if others == 1 else 'layers'} from this line",) if others else ()
    advice = Diagnostic(first.node.scope.user_position, first.message, hint, notes=notes, severity="advice")
    return with_call_trace(advice, first.node.scope)


def _share_read(node: Node, input: Shape) -> float:
    """The share of its input's positions that a window's taps land on."""
    if not isinstance(node.op, Sliding):
        return 1
    share = 1.0
    for window, size, units in zip(node.op.windows(input), input[1:], node.shape[1:], strict=True):
        if units > 1 or size > window.kernel:
            share *= min(window.kernel, window.stride // math.gcd(window.stride, window.dilation)) / window.stride
    return share


def _skipping_stride(network: _Network) -> Iterator[_Finding]:
    # A strided 1x1 shortcut loses nothing as long as the main branch reads every position.
    for node, readers in zip(network.nodes, network.readers, strict=True):
        if node.id not in network.outputs and all(_share_read(reader, node.shape) < 1 for reader in readers):
            for reader in readers:
                message = f"this stride skips pixels: {1 - _share_read(reader, node.shape):.0%} of them are never read"
                hint = "use an undilated kernel at least as large as the stride, or pool first"
                yield _Finding(reader, message, hint)


def _early_bottleneck(network: _Network) -> Iterator[_Finding]:
    running = [node for node in network.nodes if node.id not in network.graph.training_only]
    convolutions = [node.id for node in running if node.op.kind == "convolution"]
    furthest = 0
    for node in running:
        # All that follows depends on this tensor alone if no earlier one is read after it.
        if node.inputs and furthest <= node.id and network.layers[node.id].receptive_field:
            before = network.source(node).shape
            shrinking = math.prod(before) / math.prod(node.shape)
            later = len(convolutions) - bisect_right(convolutions, node.id)
            done = bisect_left(convolutions, node.id)
            if shrinking > _ABRUPT and later >= max(1, done):
                shapes = f"{show_shape(before)} shrinks {shrinking:.0f} times to {show_shape(node.shape)}"
                hint = "no later layer can recover what is lost here; shrink in smaller steps, or keep more channels"
                yield _Finding(node, f"an abrupt early bottleneck: {shapes}, with no path round it", hint)
        readers = (reader.id for reader in network.readers[node.id] if reader.id not in network.graph.training_only)
        furthest = max(furthest, max(readers, default=0))


def _idle_bias(network: _Network) -> Iterator[_Finding]:
    biased: dict[int, Node] = {}
    useful = set()  # With shared weights, one use that needs the bias is enough.
    for node in network.nodes:
        if node.op.kind in ("convolution", "linear") and "bias" in network.graph.stored(node):
            owner = network.graph.owner(node).id
            biased.setdefault(owner, node)
            if node.id in network.outputs or any(reader.op.key != "batch_norm" for reader in network.readers[node.id]):
                useful.add(owner)
    for owner, node in biased.items():
        if owner not in useful:
            message = "this bias has no effect: the batch_norm after it subtracts the mean"
            yield _Finding(node, message, "write `bias: false`", params=node.shape[0])


def _rectified_residual(network: _Network) -> Iterator[_Finding]:
    for node in network.nodes:
        if node.op.key != "add":
            continue
        ends = [network.nodes[source] for source in node.inputs]
        forks = {fork.id for end in ends if (fork := _shortcut_start(network, end))}
        for end in ends:
            while end.op.kind == "regularization" and not network.forks(end):
                end = network.source(end)
            if end.op.key in ("relu", "relu6") and not network.forks(end) and _leads_back(network, end, forks):
                message = f"this {end.op.key} ends a residual branch, which can then only add to the shortcut"
                yield _Finding(end, message, "move it after the add (for conv_bn, write `act: identity`)")


def _shortcut_start(network: _Network, end: Node) -> Node | None:
    """The fork that a branch starts from, if it is an identity or a projection."""
    convolutions = 0
    while end.inputs and not network.forks(end):
        if end.op.kind in ("convolution", "linear"):
            convolutions += 1
        if convolutions > 1 or (end.op.kind == "activation" or len(end.value_inputs) > 1):
            return None
        end = network.source(end)
    return end


def _leads_back(network: _Network, node: Node, forks: set[int]) -> bool:
    for _ in range(_LONGEST_BRANCH):
        if not node.inputs:
            break
        if not forks.isdisjoint(node.inputs[:_LONGEST_BRANCH]):
            return True
        node = network.source(node)
    return False


def _enlarges(network: _Network, node: Node) -> bool:
    resizes = isinstance(node.op, ConvTranspose | Upsample | AdaptivePool | Rearrange)
    return resizes and node.shape[1:] > network.source(node).shape[1:]


def _sees_no_further(network: _Network, node: Node) -> bool:
    """Whether it is a convolution with a window, on a map whose every unit already sees more than the input."""
    source = network.source(node)
    if not isinstance(node.op, Conv) or max(source.shape[1:]) == 1:
        return False
    fields = network.layers[source.id].by_input
    sizes = (zip(field.smallest, network.size_of(field.input), strict=True) for field in fields)
    is_covered = all(seen > size for axes in sizes for seen, size in axes)
    return is_covered and any(window.kernel > 1 for window in node.op.windows(source.shape))


def _beyond_the_input(network: _Network) -> Iterator[_Finding]:
    late = []
    for node in network.nodes[len(network.graph.inputs) :]:
        if node.id in network.graph.training_only or not network.layers[node.inputs[0]].by_input:
            continue
        if _enlarges(network, node):
            break  # A decoder's convolutions are there to restore detail, not to see further.
        if _sees_no_further(network, node):
            late.append(node)
    if late:
        field = network.layers[late[0].inputs[0]].by_input[0]
        seen, input = show_shape(field.smallest), show_shape(network.size_of(field.input))
        params = sum(network.layers[node.id].params for node in late)
        layers = "this convolution" if len(late) == 1 else f"this convolution and {len(late) - 1:,} more"
        message = (
            f"the smallest field ({seen}) already exceeds the input ({input}), "
            f"so {layers} ({params:,} parameters) may add little"
        )
        yield _Finding(late[0], message, "drop an early stride or these layers, or use a larger input")


def _large_kernel(network: _Network) -> Iterator[_Finding]:
    total = sum(layer.macs for layer in network.layers)
    for node in network.nodes:
        op, layer = node.op, network.layers[node.id]
        if not isinstance(op, Conv) or op.connections:
            continue
        input = network.source(node).shape
        kernel = tuple(window.kernel for window in op.windows(input))
        width = min(input[0], op.out)
        if min(kernel) < 5 or len(kernel) < 2 or width // op.groups < _NARROW:
            continue
        # The stack keeps the narrower of the two widths inside, and has any stride on its last layer.
        depth, pair = max(kernel) // 2, 3 ** len(kernel) * width
        inner = pair * (input[0] + (depth - 2) * width) // op.groups
        last = pair * op.out // op.groups
        params = math.prod(op.weights(input)["weight"]) - inner - last
        macs = layer.macs - inner * math.prod(input[1:]) - last * math.prod(node.shape[1:])
        if macs > layer.macs // 5 and macs > total // 100:
            small = show_shape((3,) * len(kernel))
            message = f"smaller kernels would cover this {show_shape(kernel)} kernel's field for less"
            hint = f"stack {depth} convs of {small} with {width} channels between them"
            yield _Finding(node, message, hint, params if node.shares is None else 0, macs)
