"""Writing sizes: as numbers, or in terms of what a block reads, as in C/r x H x W."""

import math
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property

from archspec.diagram.content.topology import Wiring, original
from archspec.graph.scope import Scope
from archspec.ops.base import OpError, Shape

Values = tuple[int, ...]  # One size, in each use of a block.
Use = tuple[Scope, dict[int, int]]  # With its own tensor for each of the first use's.

_AXES = {1: "N", 2: "HW", 3: "DHW"}
_PRIMES = ("", "′", "″")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_MOST_TIMES = 8  # A larger multiple of the input's channels is a coincidence.
_STRETCH = (8, 12, 14, 18, 20)  # For each axis. Each grows by a prime, so that no two sizes agree by chance.


class Notation:
    """Numbers."""

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring

    def sizes(self, tensor: int) -> list[str]:
        return list(map(str, self.wiring.graph.nodes[tensor].shape))

    def key(self) -> str:
        """What the symbols that it has written stand for."""
        return ""


def notation_for(wiring: Wiring, scope: Scope, symbolic: bool, uses: Sequence[Use] = ()) -> Notation:
    """Symbols must hold in the `uses` too, of which the first is `scope`."""
    return _Symbols(wiring, scope, uses) if symbolic else Notation(wiring)


class _Symbols(Notation):
    """A size is written as a multiple of a symbol only if it is that in every use, and on a larger, oblong input."""

    def __init__(self, wiring: Wiring, scope: Scope, uses: Sequence[Use]) -> None:
        super().__init__(wiring)
        self._scope = scope
        self._symbols: dict[str, dict[str, Values]] = {}  # By the letter of their axis.
        self._params: dict[str, str] = {}
        nodes, uses = wiring.graph.nodes, uses or self._peers()
        self._scopes = [*(use for use, _ in uses), scope]
        self._shapes = [*({id: nodes[own].shape for id, own in ids.items()} for _, ids in uses), self._stretched()]
        first = wiring.entries(scope.node_ids)[0] if scope.parent else 0
        self._letters = _AXES.get(len(nodes[first].shape) - 1, "")
        for tensor in [first, *scope.outputs[:1] * (scope.parent is not None)]:
            self.sizes(tensor)

    def _peers(self) -> list[Use]:
        """The scopes with the same ops."""
        wiring, scope, nodes = self.wiring, self._scope, self.wiring.graph.nodes

        def tensors(use: Scope) -> list[int]:
            return [*wiring.entries(use.node_ids), *use.node_ids]

        def build(use: Scope) -> list[tuple[str, int]]:
            return [(nodes[id].op.kind if id >= use.start else "", len(nodes[id].shape)) for id in tensors(use)]

        def source(use: Scope) -> object:
            return use.label if use.kind == "block" else original(use).position

        if scope.parent is None:
            return [(scope, {node.id: node.id for node in nodes})]
        peers = (use for use in wiring.graph.root.walk() if use is not scope and source(use) == source(scope))
        alike = [scope, *(use for use in peers if use.parent and build(use) == build(scope))]
        return [(use, dict(zip(tensors(scope), tensors(use), strict=True))) for use in alike]

    def _stretched(self) -> dict[int, Shape]:
        """The shapes for that larger input, which tell H from W and both from a fixed size."""
        nodes = self.wiring.graph.nodes
        inner = [nodes[id] for id in self._scope.node_ids if nodes[id].inputs]
        shapes = {}
        for id in {id for node in inner for id in node.inputs} | {node.id for node in self.wiring.graph.inputs}:
            channels, *spatial = nodes[id].shape
            shapes[id] = channels, *(size * by if size > 1 else 1 for size, by in zip(spatial, _STRETCH, strict=False))
        for node in inner:
            shapes[node.id] = node.shape  # If it takes only one size, it gives only one.
            with suppress(OpError):
                shapes[node.id] = node.op.infer(*(shapes[id] for id in node.inputs))
        return shapes

    @cached_property
    def _fields(self) -> set[str]:
        """A param named like one of these, such as `kernel` or `heads`, is that field and no factor of a width."""
        return {name for id in self._scope.node_ids for name in type(self.wiring.graph.nodes[id].op).model_fields}

    def sizes(self, tensor: int) -> list[str]:
        shapes = [each[tensor] for each in self._shapes if tensor in each]
        if len(shapes) < len(self._shapes) or len(set(map(len, shapes))) > 1:
            return super().sizes(tensor)
        channels, *spatial = zip(*shapes, strict=True)
        letters = self._letters if len(spatial) == len(self._letters) else "N" * len(spatial)
        sizes = [self._channels(channels), *map(self._spatial, letters, spatial)]
        if sizes[0] != "C" and (own := self._symbols.get("C", {}).get("C")) in spatial and own[0] > 1:
            sizes[1 + spatial.index(own)] = "C"  # The channels have become an axis.
        return sizes

    def _channels(self, values: Values) -> str:
        if self._scope.parent is None:
            return str(values[0])
        known = self._symbols.setdefault("C", {})
        is_constant = len(set(values)) == 1
        if known and is_constant and (values[0] <= 2 or len(set(known["C"])) > 1):
            return str(values[0])
        for symbol, base in known.items():
            ratios = [Fraction(value, size) for value, size in zip(values, base, strict=True)]
            if param := self._param([1 / ratio for ratio in ratios]):
                return f"{symbol}/{param}"
            if param := self._param(ratios):
                return f"{param}{symbol}"
            is_simple = ratios[0].numerator == 1 or max(ratios[0].as_integer_ratio()) <= _MOST_TIMES
            if len(set(ratios)) == 1 and is_simple:
                return _multiple(symbol, ratios[0])
        lengths = (symbol for symbol, base in self._lengths().items() if base == values)
        return next(lengths, "") or self._new("C", values)

    def _lengths(self) -> dict[str, Values]:
        """The symbols of the spatial axes, and the product and the sum of the input's sizes."""
        known = {name: base for letter, names in self._symbols.items() if letter != "C" for name, base in names.items()}
        sizes = list(zip(*(known.get(letter, ()) for letter in self._letters), strict=False))
        if len(self._letters) > 1 and sizes:
            known[self._letters] = tuple(map(math.prod, sizes))
            known[f"({'+'.join(self._letters)})"] = tuple(map(sum, sizes))
        return known

    def _param(self, factors: list[Fraction]) -> str:
        """The initial of the block's param that has these values."""
        for name in self._scope.params or ():
            values = [(use.params or {}).get(name) for use in self._scopes]
            if values == factors and max(factors) > 1 and name not in self._fields:
                initial = name.strip("_")[:1].lower()
                if self._params.setdefault(initial, name) == name:
                    return initial
        return ""

    def _spatial(self, letter: str, values: Values) -> str:
        if values[0] == values[-1]:
            return str(values[0])
        for symbol, base in (self._symbols.setdefault(letter, {}) | self._lengths()).items():
            ratios = {Fraction(value, size) for value, size in zip(values, base, strict=True)}
            if len(ratios) == 1 and 1 in (ratio := ratios.pop()).as_integer_ratio():
                return _multiple(symbol, ratio)
            offset, *others = {value - size for value, size in zip(values, base, strict=True)}
            if not others:
                return f"({symbol.strip('()')}{'−' if offset < 0 else '+'}{abs(offset)})"
        return self._new(letter, values)

    def _new(self, letter: str, values: Values) -> str:
        count = len(self._symbols[letter])
        symbol = letter + (_PRIMES[count] if count < len(_PRIMES) else str(count).translate(_SUBSCRIPTS))
        self._symbols[letter][symbol] = values
        return symbol

    def key(self) -> str:
        sizes = [f"{symbol}={values[0]}" for known in self._symbols.values() for symbol, values in known.items()]
        for letter, name in self._params.items():
            sizes.append(f"{letter}={(self._scope.params or {})[name]:g}" + f" ({name})" * (name != letter))
        return ", ".join(sizes)


def _multiple(symbol: str, ratio: Fraction) -> str:
    times, parts = ratio.as_integer_ratio()
    return f"{times if times > 1 else ''}{symbol}{f'/{parts}' if parts > 1 else ''}"
