"""The bounds that keep any spec quick to refuse. Each is far above real use."""

from contextvars import ContextVar
from threading import Event

from archspec.diagnostics import Diagnostic, Position, SpecError

FILE_BYTES = 1_000_000
FILES = 1_000
TOTAL_BYTES = 8_000_000
DEPTH = 64
NUMBER = 2**63
LIST_ITEMS = 10_000
NODES = 100_000
EDGES = 1_000_000
VISITS = 500_000
STEPS = 6_000_000
ERRORS = 100
PARAMETERS = 2_000_000_000


class LimitError(SpecError):
    """A limit is exceeded. Unlike other mistakes, it ends the check, since going on could take long."""


class CancelledError(Exception):
    """Nobody waits for this check any more."""


# An editor sets the event when the text has changed again, so that a long check gives way to the next.
cancellation: ContextVar[Event | None] = ContextVar("cancellation", default=None)


def stop_if_cancelled() -> None:
    event = cancellation.get()
    if event is not None and event.is_set():
        raise CancelledError


def exceeded(position: Position, what: str, hint: str | None = None) -> LimitError:
    return LimitError(Diagnostic(position, f"this exceeds the limit of {what}", hint))


def too_deep(position: Position) -> LimitError:
    hint = "a block that calls itself needs a `when` that ends the recursion"
    return exceeded(position, f"nesting and calls {DEPTH} deep", hint)


def too_long(position: Position) -> LimitError:
    return exceeded(position, f"{LIST_ITEMS:,} items in a list")


class Budget:
    """Counts one kind of work against its limit."""

    def __init__(self, limit: int, what: str) -> None:
        self.limit, self.what, self.spent = limit, what, 0

    def spend(self, position: Position, amount: int = 1) -> None:
        stop_if_cancelled()
        self.spent += amount
        if self.spent > self.limit:
            raise exceeded(position, f"{self.limit:,} {self.what}")
