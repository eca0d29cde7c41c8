"""Makes Python names from a spec's names, which may be anything from `1x1` to `self`."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable

# `input` and `filter` would be harmless as variables, but a reviewer's linter says otherwise.
_OURS = ("self", "torch", "nn", "math", "initialized", "trained", "fixed", "add", "x", "layer", "l", "i", "j", "k")
_RESERVED = frozenset([*dir(builtins), *keyword.kwlist, *_OURS])


class Names:
    """Gives out names that differ from each other, from those `taken` and from Python's own."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self.counts: Counter[str] = Counter()

    def is_free(self, name: str) -> bool:
        return name not in self.taken and name not in _RESERVED

    def take(self, wanted: str, separator: str = "_") -> str:
        """Gives `wanted` itself if it is free, and otherwise with a number."""
        name = wanted
        while not self.is_free(name):
            self.counts[wanted] += 1
            name = f"{wanted}{separator}{self.counts[wanted] + 1}"
        self.taken.add(name)
        return name

    def variable(self, wanted: str) -> str:
        """Gives a name in lower case, so that it never hides a class, and short, so that lines fit."""
        name = re.sub(r"[^a-z0-9]+", "_", wanted.lower())[:30].strip("_") or "value"
        name = f"branch_{name}" if name[0].isdigit() else name
        return self.take(f"{name}_" if name in _RESERVED else name)


def is_attribute(name: str) -> bool:
    """Tells whether a layer's name can follow a dot, or stand before the `=` of an argument."""
    return name.isidentifier() and not keyword.iskeyword(name)
