"""How sizes are written: as numbers, or with `--symbolic` in terms of what a block reads, as in C/r x H x W."""

import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from archspec.diagram.content.topology import Topology
from archspec.graph.scope import Scope
from archspec.ops.base import OpError, Shape

_SizeByUse = tuple[int, ...]  # The size of one axis in each use of a block, and last on the stretched input.

_AXIS_LETTERS = {1: "N", 2: "HW", 3: "DHW"}
_PRIMES = ("", "′", "″")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_MOST_TIMES = 8  # A larger multiple of the input's channels is a coincidence.
_STRETCH = (8, 12, 14, 18, 20)  # Each axis grows by another factor, so that no two sizes agree by chance.


class BlockUse(NamedTuple):
    scope: Scope
    tensors: dict[int, int]  # Its own tensor for each tensor of the first use.


class Notation:
    """Writes sizes as numbers."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology

    def sizes(self, tensor: int) -> list[str]:
        return list(map(str, self.topology.graph.nodes[tensor].shape))

    def key(self) -> str:
        """What the symbols that it has written stand for."""
        return ""


def notation_for(topology: Topology, scope: Scope, symbolic: bool, uses: Sequence[BlockUse] = ()) -> Notation:
    """Symbols must hold in all the `uses`, of which the first is `scope`. By default they are the scopes like it."""
    if symbolic:
        return _Symbols(topology, scope, uses or _like_uses(topology, scope))
    return Notation(topology)


class _Symbols(Notation):
    """Writes a size as a multiple of a symbol only if it is that in every use, and on a larger, oblong input."""

    def __init__(self, topology: Topology, scope: Scope, uses: Sequence[BlockUse]) -> None:
        super().__init__(topology)
        nodes = topology.graph.nodes
        self._scope = scope
        self._symbols: dict[str, dict[str, _SizeByUse]] = {}  # By the letter of their axis.
        self._params: dict[str, str] = {}  # The params that have been written as factors, by their initials.
        self._scopes = [use.scope for use in uses]
        self._shapes = [{id: nodes[own].shape for id, own in use.tensors.items()} for use in uses]
        self._scopes.append(scope)
        self._shapes.append(_stretched_shapes(topology, scope))

        # The input gets the plain letters, and the output the first primes.
        first = topology.entries(scope.node_ids)[0] if scope.parent else 0
        self._letters = _AXIS_LETTERS.get(len(nodes[first].shape) - 1, "")
        self.sizes(first)
        if scope.parent and scope.outputs:
            self.sizes(scope.output)

    def sizes(self, tensor: int) -> list[str]:
        shapes = [each[tensor] for each in self._shapes if tensor in each]
        ranks = set(map(len, shapes))
        if len(shapes) < len(self._shapes) or len(ranks) > 1:
            return super().sizes(tensor)
        channels, *spatial = zip(*shapes, strict=True)
        letters = self._letters if len(spatial) == len(self._letters) else "N" * len(spatial)
        sizes = [self._channels(channels), *map(self._spatial, letters, spatial)]
        input_channels = self._symbols.get("C", {}).get("C")
        if sizes[0] != "C" and input_channels in spatial and input_channels[0] > 1:
            sizes[1 + spatial.index(input_channels)] = "C"  # The channels have become an axis.
        return sizes

    def _channels(self, sizes: _SizeByUse) -> str:
        if self._scope.parent is None:
            return str(sizes[0])
        known = self._symbols.setdefault("C", {})
        if known and len(set(sizes)) == 1:
            input_varies = len(set(known["C"])) > 1
            if sizes[0] <= 2 or input_varies:
                return str(sizes[0])
        for symbol, base in known.items():
            if multiple := self._as_multiple(sizes, symbol, base):
                return multiple
        for symbol, base in self._lengths().items():
            if base == sizes:
                return symbol
        return self._new_symbol("C", sizes)

    def _as_multiple(self, sizes: _SizeByUse, symbol: str, base: _SizeByUse) -> str:
        """Channels as `C/r`, `rC` or `3C/4`, or nothing if they are no such multiple of the symbol."""
        ratios = [Fraction(size, unit) for size, unit in zip(sizes, base, strict=True)]
        if divisor := self._param_equal_to([1 / ratio for ratio in ratios]):
            return f"{symbol}/{divisor}"
        if factor := self._param_equal_to(ratios):
            return f"{factor}{symbol}"
        ratio = ratios[0]
        is_simple = ratio.numerator == 1 or max(ratio.numerator, ratio.denominator) <= _MOST_TIMES
        return _multiple(symbol, ratio) if is_simple and len(set(ratios)) == 1 else ""

    def _param_equal_to(self, factors: list[Fraction]) -> str:
        """The initial of the block's param that has these values in its uses, if there is one."""
        for name in self._scope.params or ():
            values = [(use.params or {}).get(name) for use in self._scopes]
            if values == factors and max(factors) > 1 and name not in self._field_names:
                initial = name.strip("_")[:1].lower()
                if self._params.setdefault(initial, name) == name:
                    return initial
        return ""

    @cached_property
    def _field_names(self) -> set[str]:
        """A param that is named like a field, such as `kernel` or `heads`, is that field and no factor of a width."""
        nodes = self.topology.graph.nodes
        return {name for id in self._scope.node_ids for name in type(nodes[id].op).model_fields}

    def _spatial(self, letter: str, sizes: _SizeByUse) -> str:
        """A spatial size as `8` if it is fixed, as `H/2` or `(H-2)` if it follows a symbol, or else as a new symbol."""
        if sizes[0] == sizes[-1]:
            return str(sizes[0])
        known = self._symbols.setdefault(letter, {}) | self._lengths()
        for symbol, base in known.items():
            ratio, *other_ratios = {Fraction(size, unit) for size, unit in zip(sizes, base, strict=True)}
            if not other_ratios and 1 in (ratio.numerator, ratio.denominator):
                return _multiple(symbol, ratio)
            offset, *other_offsets = {size - unit for size, unit in zip(sizes, base, strict=True)}
            if not other_offsets:
                sign = "−" if offset < 0 else "+"
                return f"({symbol.strip('()')}{sign}{abs(offset)})"
        return self._new_symbol(letter, sizes)

    def _lengths(self) -> dict[str, _SizeByUse]:
        """The symbols of the spatial axes, and the product and the sum of the input's sizes: `HW` and `(H+W)`."""
        known: dict[str, _SizeByUse] = {}
        for letter, symbols in self._symbols.items():
            if letter != "C":
                known |= symbols
        input_sizes = list(zip(*(known.get(letter, ()) for letter in self._letters), strict=False))
        if len(self._letters) > 1 and input_sizes:
            known[self._letters] = tuple(map(math.prod, input_sizes))
            known[f"({'+'.join(self._letters)})"] = tuple(map(sum, input_sizes))
        return known

    def _new_symbol(self, letter: str, sizes: _SizeByUse) -> str:
        count = len(self._symbols[letter])
        suffix = _PRIMES[count] if count < len(_PRIMES) else str(count).translate(_SUBSCRIPTS)
        self._symbols[letter][letter + suffix] = sizes
        return letter + suffix

    def key(self) -> str:
        entries = [f"{symbol}={sizes[0]}" for known in self._symbols.values() for symbol, sizes in known.items()]
        params = self._scope.params or {}
        for initial, name in self._params.items():
            entry = f"{initial}={params[name]:g}"
            entries.append(entry if name == initial else f"{entry} ({name})")
        return ", ".join(entries)


def _like_uses(topology: Topology, scope: Scope) -> list[BlockUse]:
    """A scope, and the others that come from the same block or line and have the same kinds of op."""
    nodes = topology.graph.nodes

    def tensors(use: Scope) -> list[int]:
        return [*topology.entries(use.node_ids), *use.node_ids]

    def kinds_and_ranks(use: Scope) -> list[tuple[str, int]]:
        return [(nodes[id].op.kind if id >= use.start else "", len(nodes[id].shape)) for id in tensors(use)]

    def origin(use: Scope) -> object:
        return use.label if use.kind == "block" else use.original.position

    if scope.parent is None:
        return [BlockUse(scope, {node.id: node.id for node in nodes})]
    uses = [scope]
    for other in topology.graph.root.walk():
        is_peer = other is not scope and other.parent is not None and origin(other) == origin(scope)
        if is_peer and kinds_and_ranks(other) == kinds_and_ranks(scope):
            uses.append(other)
    return [BlockUse(use, dict(zip(tensors(scope), tensors(use), strict=True))) for use in uses]


def _stretched_shapes(topology: Topology, scope: Scope) -> dict[int, Shape]:
    """A scope's shapes on a larger, oblong input, which tell H from W and both from a fixed size."""
    graph = topology.graph
    ops = [node for node in graph.nodes[scope.start : scope.stop] if node.inputs]
    read = {id for node in ops for id in node.inputs} | {node.id for node in graph.inputs}
    shapes = {}
    for id in read:
        channels, *spatial = graph.nodes[id].shape
        stretched = (size * factor if size > 1 else 1 for size, factor in zip(spatial, _STRETCH, strict=False))
        shapes[id] = (channels, *stretched)
    for node in ops:
        shapes[node.id] = node.shape  # An op that takes only one size gives only one.
        with suppress(OpError):
            shapes[node.id] = node.op.infer(*(shapes[id] for id in node.inputs))
    return shapes


def _multiple(symbol: str, ratio: Fraction) -> str:
    """`C`, `2C`, `C/2` or `3C/2`."""
    text = symbol if ratio.numerator == 1 else f"{ratio.numerator}{symbol}"
    return text if ratio.denominator == 1 else f"{text}/{ratio.denominator}"
