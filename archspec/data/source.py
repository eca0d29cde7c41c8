"""One input, or the targets, of all samples of a split: files, the rows of an array, or a part of a Dataset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, SupportsInt

import numpy

from archspec.data.arrays import OnDisk, Stacked
from archspec.data.fetcher import Fetched, Fetcher


@dataclass(frozen=True, eq=False)
class SampleSource:
    items: Stacked | Sequence[Any]
    place: str  # What messages call it.
    holds_files: bool = False  # Then the items are paths, as strings.
    lines: Sequence[int] = ()  # Each sample's line, if `place` is a table.

    @classmethod
    def of_files(cls, paths: Iterable[str | Path], place: str) -> "SampleSource":
        return cls(list(map(str, paths)), place, holds_files=True)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, row: int) -> Any:
        item = self.items[row]
        return Path(str(item)) if self.holds_files else item

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    @property
    def stacked(self) -> Stacked | None:
        """The one array whose rows are the samples, if there is one."""
        return self.items if isinstance(self.items, numpy.ndarray | OnDisk) else None

    @property
    def paths(self) -> Sequence[str]:
        """The files, if the samples are files."""
        return self.items if self.holds_files and isinstance(self.items, list) else ()

    @property
    def fetcher(self) -> Fetcher | None:
        return self.items.fetcher if isinstance(self.items, Fetched) else None

    def name(self, row: SupportsInt) -> str:
        row = int(row)
        if self.holds_files:
            return self.paths[row]
        return f"{self.place}:{self.lines[row]}" if self.lines else f"{self.place}, sample {row}"

    def some_rows(self, count: int) -> range:
        """About so many rows, spread evenly."""
        return range(0, len(self), max(1, len(self) // count))

    def take(self, rows: Sequence[int]) -> "SampleSource":
        stacked = self.stacked
        items = [self.items[row] for row in rows] if stacked is None else stacked[list(rows)]
        return replace(self, items=items, lines=[self.lines[row] for row in rows] if self.lines else ())
