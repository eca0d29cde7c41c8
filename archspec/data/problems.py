"""Messages about many files or rows at once."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from archspec.diagnostics import ArchspecError

_MOST_LISTED = 50


def examples(names: Sequence[object], most: int = 3) -> str:
    """List the first few: "a, b, c and 7 more"."""
    listed = ", ".join(map(str, names[:most]))
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def together(problems: Sequence[str], what: str) -> str:
    """Put all problems in one message, so that one round of mending is enough."""
    if len(problems) == 1:
        return problems[0]
    lines = [f"{len(problems):,} {what}:", *problems[:_MOST_LISTED]]
    if len(problems) > _MOST_LISTED:
        lines.append(f"and {len(problems) - _MOST_LISTED:,} more")
    return "\n  ".join(lines)


def refuse(problems: Sequence[str], what: str) -> None:
    if problems:
        raise ArchspecError(together(problems, what))


@contextlib.contextmanager
def naming(item: object) -> Iterator[None]:
    """Turn what a decoder raises on a damaged file, which can be anything, into an error that names the file."""
    try:
        yield
    except ArchspecError:
        raise
    except Exception as failure:
        name = item if isinstance(item, Path | str) else "the sample"
        raise ArchspecError(f"cannot read {name}: {getattr(failure, 'strerror', None) or failure}") from None
