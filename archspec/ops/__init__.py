"""One frozen pydantic class per op, one file per family."""

from archspec.ops import activations, normalization, pooling, reshaping, weighted
from archspec.ops.base import Op

# The ops that a spec can name, by key. A class with a `key` of its own is final; the others are abstract.
OPS: dict[str, type[Op]] = {
    member.key: member
    for family in (weighted, pooling, normalization, activations, reshaping)
    for member in vars(family).values()
    if isinstance(member, type) and issubclass(member, Op) and "key" in vars(member)
}
