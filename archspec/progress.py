"""Notes and progress bars, on standard error."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from archspec.diagnostics import printable

Item = TypeVar("Item")


@dataclass(frozen=True)
class Reporter:
    """Of several processes, all but the leader are `silent`."""

    silent: bool = False

    def say(self, text: str) -> None:
        if not self.silent:
            Console(stderr=True).out("\n".join(map(printable, text.splitlines())), highlight=False)

    def track(self, items: Iterable[Item], total: int, title: str) -> Iterator[Item]:
        """Show a bar while the items are used, unless it would end up in a log."""
        console = Console(stderr=True)
        if self.silent or not console.is_terminal:
            yield from items
            return
        columns = (TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        with Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False) as bar:
            yield from bar.track(items, total)


SILENT = Reporter(silent=True)
