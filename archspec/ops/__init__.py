"""One frozen pydantic class per op, one file per family."""

from archspec.ops import activations, attention, formula, normalization, pooling, rearranging, reshaping, weighted
from archspec.ops.base import Op


def _finals(*families: object) -> dict[str, type[Op]]:
    """A class with a `key` of its own is final; the others are abstract."""
    members = (member for family in families for member in vars(family).values() if isinstance(member, type))
    return {member.key: member for member in members if issubclass(member, Op) and "key" in vars(member)}


# The ops that a spec can name, by key.
OPS = _finals(weighted, pooling, normalization, activations, reshaping)
# A block cannot have one of these names. Any op that comes later gives way to a spec's own names.
ORIGINAL_OPS = frozenset(OPS)
OPS |= _finals(formula, rearranging, attention)


def find_op(key: str) -> type[Op] | None:
    return OPS.get(key)
