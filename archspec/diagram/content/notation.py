"""Writing sizes: as numbers, or in terms of what a block reads, as in C/r x H x W."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

from archspec.diagram.content.wiring import Wiring, original
from archspec.graph.scope import Scope

Values = tuple[int, ...]  # One size, in each use of a block.
Use = tuple[Scope, dict[int, int]]  # With its own tensor for each of the first use's.

_AXES = {1: "N", 2: "HW", 3: "DHW"}
_PRIMES = ("", "′", "″")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_MOST_TIMES = 8  # A larger multiple of the input's channels is a coincidence.
_MOST_OFFSET = 8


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
    """A size is written as a multiple of a symbol only if it is that in every use of the block."""

    def __init__(self, wiring: Wiring, scope: Scope, uses: Sequence[Use]) -> None:
        super().__init__(wiring)
        self._scope = scope
        self._uses = uses or self._peers()
        self._symbols: dict[str, dict[str, Values]] = {}  # By the letter of their axis.
        self._params: dict[str, str] = {}
        self._entries = wiring.entries(scope.node_ids) if scope.parent else [node.id for node in wiring.graph.inputs]
        self._rank = len(wiring.graph.nodes[self._entries[0]].shape) - 1
        for tensor in [*self._entries[:1], *scope.outputs[:1] * (scope.parent is not None)]:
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

    @cached_property
    def _fixed(self) -> set[int]:
        """The tensors whose spatial size does not depend on the input's."""
        graph, fixed = self.wiring.graph, set[int]()
        for node in (graph.nodes[id] for id in self._scope.node_ids if graph.nodes[id].inputs):
            if all(node.inputs[at] in fixed for at in node.op.size_sources(graph.input_shapes(node))):
                fixed.add(node.id)
        return fixed

    @cached_property
    def _fields(self) -> set[str]:
        """A param named like one of these, such as `kernel` or `heads`, is that field and no factor of a width."""
        return {name for id in self._scope.node_ids for name in type(self.wiring.graph.nodes[id].op).model_fields}

    def sizes(self, tensor: int) -> list[str]:
        shapes = [self.wiring.graph.nodes[tensors[tensor]].shape for _, tensors in self._uses if tensor in tensors]
        if len(shapes) < len(self._uses) or len(set(map(len, shapes))) > 1:
            return super().sizes(tensor)
        channels, *spatial = zip(*shapes, strict=True)
        if tensor in self._fixed:
            return [self._channels(channels, tensor), *(str(values[0]) for values in spatial)]
        letters = _AXES.get(len(spatial), "N" * len(spatial)) if len(spatial) == self._rank else "N" * len(spatial)
        return [self._channels(channels, tensor), *map(self._spatial, letters, spatial)]

    def _channels(self, values: Values, tensor: int) -> str:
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
        positions = zip(*(self._symbols.get(letter, {}).get(letter, ()) for letter in self._letters), strict=False)
        if known and values == tuple(map(math.prod, positions)):
            return self._letters
        return self._new("C", values)

    @property
    def _letters(self) -> str:
        return _AXES.get(self._rank, "")

    def _param(self, factors: list[Fraction]) -> str:
        """The initial of the block's param that has these values."""
        for name in self._scope.params or ():
            values = [(use.params or {}).get(name) for use, _ in self._uses]
            if values == factors and max(factors) > 1 and name not in self._fields:
                initial = name.strip("_")[:1].lower()
                if self._params.setdefault(initial, name) == name:
                    return initial
        return ""

    def _spatial(self, letter: str, values: Values) -> str:
        known = dict(self._symbols.setdefault(letter, {}))
        if letter not in self._letters and self._letters:  # Tokens made of a map.
            bases = (self._symbols[axis][axis] for axis in self._letters if axis in self._symbols.get(axis, ()))
            known = {self._letters: tuple(map(math.prod, zip(*bases, strict=True)))} | known
        if known and set(values) == {1}:
            return "1"
        for symbol, base in known.items():
            ratios = {Fraction(value, size) for value, size in zip(values, base, strict=True)}
            if len(ratios) == 1 and 1 in (ratio := ratios.pop()).as_integer_ratio():
                return _multiple(symbol, ratio)
        for symbol, base in known.items():
            offsets = {value - size for value, size in zip(values, base, strict=True)}
            if len(offsets) == 1 and abs(offset := offsets.pop()) <= min(_MOST_OFFSET, base[0] / 5):
                return f"({symbol}{'−' if offset < 0 else '+'}{abs(offset)})"
        return self._new(letter, values)

    def _new(self, letter: str, values: Values) -> str:
        count = len(self._symbols[letter])
        symbol = letter + (_PRIMES[count] if count < len(_PRIMES) else str(count).translate(_SUBSCRIPTS))
        self._symbols[letter][symbol] = values
        return symbol

    def key(self) -> str:
        sizes = [f"{symbol} = {values[0]}" for known in self._symbols.values() for symbol, values in known.items()]
        params = self._scope.params or {}
        return ", ".join([*sizes, *(f"{letter} = {params[name]:g} ({name})" for letter, name in self._params.items())])


def _multiple(symbol: str, ratio: Fraction) -> str:
    times, parts = ratio.as_integer_ratio()
    return f"{times if times > 1 else ''}{symbol}{f'/{parts}' if parts > 1 else ''}"
