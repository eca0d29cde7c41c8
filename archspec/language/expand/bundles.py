"""Several tensors that pass between layers together."""

from collections.abc import Iterable

from archspec.diagnostics import Position, error, quoted, suggest
from archspec.graph.scope import Bundle, Tensors
from archspec.language.expand.frames import UNKNOWN, DependentError
from archspec.language.expand.nodes import Nodes
from archspec.language.spec.functions import kind_of
from archspec.ops.base import show_shape

_MOST_SHOWN = 12


def numbered(tensors: Iterable[int]) -> Bundle:
    return {str(index): tensor for index, tensor in enumerate(tensors)}


def describe(nodes: Nodes, bundle: Bundle) -> str:
    members = [f"`{name}` ({show_shape(nodes.shape(tensor))})" for name, tensor in list(bundle.items())[:_MOST_SHOWN]]
    return f"a bundle of {', '.join(members)}{', ...' if len(bundle) > _MOST_SHOWN else ''}"


def single(nodes: Nodes, tensors: Tensors, need: str, position: Position) -> int:
    """The one tensor that a place needs. `need` begins the message, as in "conv needs one tensor, but gets"."""
    if isinstance(tensors, int):
        return tensors
    hint = f"choose a member with `pick: {next(iter(tensors))}`, or join them with `concat`, `add` or a `formula`"
    raise error(position, f"{need} {describe(nodes, tensors)}", hint)


def pick(nodes: Nodes, bundle: Tensors, member: object, position: Position) -> int:
    """Unnamed branches keep the numbers that they are written with. Any other number counts the members."""
    if bundle == UNKNOWN:
        raise DependentError
    if isinstance(bundle, int):
        hint = "`from` reads an earlier layer or a named input, and `slice` takes some channels"
        raise error(position, f"pick needs a bundle, but gets one tensor of {show_shape(nodes.shape(bundle))}", hint)
    if isinstance(member, float) and member.is_integer():
        member = int(member)
    if isinstance(member, bool) or not isinstance(member, int | str):
        raise error(position, f"pick takes one member's name or number, not {kind_of(member)}")
    if str(member) in bundle:
        return bundle[str(member)]
    has_names = not next(iter(bundle)).isdigit()
    if isinstance(member, int) and -len(bundle) <= member < len(bundle) and (has_names or member < 0):
        return list(bundle.values())[member]
    hint = suggest(str(member), bundle, "members")
    raise error(position, f"{quoted(str(member))} is not in {describe(nodes, bundle)}", hint)
