"""Other tools' failures as our own errors."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from archspec.diagnostics import ArchspecError


@contextmanager
def refusals(tool: str) -> Iterator[None]:
    """Turns a tool's pages of advice to its own developers into one line."""
    try:
        with redirect_stderr(io.StringIO()):
            yield
    except (ArchspecError, OSError, MemoryError):
        raise
    except Exception as failure:  # They raise classes of their own, for many reasons.
        cause: BaseException = failure
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
        raise ArchspecError(f"{tool} cannot take this network: {reason}") from failure
