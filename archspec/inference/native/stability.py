"""Decides from the graph which convolutions must do without Winograd's algorithm.

Winograd spreads a rounding error of about 1e-7 of a tile's largest value over the whole tile, where a direct product
gives an exact 0 for a black region. That is harmless unless one of two things holds:

- A later layer magnifies small values position by position, as `x / sqrt(sum(x ** 2, channels))` does.
- An earlier layer makes outliers, as `exp` does, whose errors would drown their neighbours.

Outliers in the network's own input cannot be known from the graph, so the engine looks for those in each sample.
"""

from collections.abc import Collection
from typing import NamedTuple

from archspec.graph.graph import Graph, Node
from archspec.ops import activations, normalization, pooling
from archspec.ops.custom import Custom
from archspec.ops.formula import Formula, terms
from archspec.ops.formula.primitives import COMPARISONS
from archspec.ops.spectrogram import Spectrogram
from archspec.ops.weighted import Conv, Linear

_STEEP_AT_ZERO = ("sqrt", "log", "floor", *COMPARISONS)
_SQUASHING = ("sigmoid", "tanh", "relu6", "hardsigmoid", "softmax", "sin", "cos", "erf", "log", *COMPARISONS)
_LEAST_EPS = 1e-5  # A norm magnifies by up to 1 / sqrt(eps), which for one value in a whole map is still harmless.


class _Traits(NamedTuple):
    """What a layer, or a term of a formula, does to the values of single positions."""

    is_local: bool = True  # False for a constant, and for a summary of all positions.
    has_outliers: bool = False
    magnifies: bool = False


def direct_convolutions(graph: Graph, opaque: Collection[int] = ()) -> frozenset[str]:
    """Their paths. The `opaque` nodes run a user's code, which may do either thing."""
    traits: list[_Traits] = []
    for node in graph.nodes:
        sources = [traits[id].has_outliers for id in node.inputs]
        is_opaque = node.id in opaque or isinstance(node.op, Custom)
        traits.append(_Traits(True, True, True) if is_opaque else _of_node(graph, node, sources))

    magnified: set[int] = set()  # The nodes whose errors a later one magnifies.
    for node in reversed(graph.nodes):
        own = traits[node.id]
        if own.magnifies or (own.is_local and node.id in magnified):
            magnified.update(node.value_inputs)

    convolutions = (node for node in graph.nodes if node.op.kind == Conv.kind)
    return frozenset(node.path for node in convolutions if node.id in magnified or traits[node.inputs[0]].has_outliers)


def _of_node(graph: Graph, node: Node, have_outliers: list[bool]) -> _Traits:
    op, inherited = node.op, any(have_outliers)
    match op:
        case Formula():
            return _of_formula(op, graph, node, have_outliers)
        case Spectrogram():
            return _Traits(has_outliers=True)
        case normalization.LayerNorm():
            return _Traits(magnifies=True)
        case normalization.GroupNorm():
            return _Traits(has_outliers=inherited, magnifies=op.eps < _LEAST_EPS)
        case normalization.Lrn():
            return _Traits(has_outliers=inherited, magnifies=op.k < 1)
        case pooling.GlobalPool() | Linear():
            return _Traits(is_local=False)
        case activations.Activation() if op.key in _SQUASHING:
            return _Traits()
    return _Traits(has_outliers=inherited)


def _of_formula(op: Formula, graph: Graph, node: Node, have_outliers: list[bool]) -> _Traits:
    program = op.typed(*graph.input_shapes(node))
    named = {name: _Traits(has_outliers=has) for name, has in zip(op.operands, have_outliers, strict=True)}
    for name, term in program.steps:
        named[name] = _of_term(term, named)
    return _of_term(program.result, named)


def _of_term(term: terms.Term, named: dict[str, _Traits]) -> _Traits:
    if not term.batched:
        return _Traits(is_local=False)
    if isinstance(term, terms.Name):
        return named[term.name]
    arguments = [_of_term(argument, named) for argument in term.arguments]
    magnifies = any(argument.magnifies for argument in arguments)
    if _sums_up_space(term) or not any(argument.is_local for argument in arguments):
        return _Traits(is_local=False, magnifies=magnifies)

    function = term.function if isinstance(term, terms.Apply | terms.Reduce) else ""
    own = _of_function(function, term.arguments, arguments)
    has_outliers = own.has_outliers or any(argument.has_outliers for argument in arguments)
    return _Traits(has_outliers=has_outliers and function not in _SQUASHING, magnifies=magnifies or own.magnifies)


def _of_function(function: str, arguments: tuple[terms.Term, ...], traits: list[_Traits]) -> _Traits:
    """What the function itself does, whatever its arguments did."""
    if function == "/":
        return _Traits(has_outliers=traits[1].is_local, magnifies=traits[1].is_local)
    if function == "**":
        power = arguments[1].value if isinstance(arguments[1], terms.Constant) else -1  # An unknown power may be any.
        return _Traits(has_outliers=not 0 <= power <= 1, magnifies=power < 1)
    if function == "where":
        return _Traits(magnifies=traits[0].is_local)
    is_square = function == "*" and arguments[0] == arguments[1]
    return _Traits(has_outliers=function == "exp" or is_square, magnifies=function in _STEEP_AT_ZERO)


def _sums_up_space(term: terms.Term) -> bool:
    if not isinstance(term, terms.Reduce) or term.function not in ("sum", "mean", "var", "max"):
        return False
    rank = len(term.arguments[0].shape)
    return all(axis in term.axes for axis in range(1, rank))
