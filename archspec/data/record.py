"""What runs and weights store of their data, beside the `Preprocessing` that holds most of it. No torch is needed."""

import io
import zipfile
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveInt

from archspec.diagnostics import ArchspecError


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class Ids(_Stored):
    """The ids that an embedding takes."""

    count: PositiveInt
    padding: int = 0  # What a shorter sequence is filled up with.


class Column(_Stored):
    """A column of a table that is part of an input."""

    title: str
    categories: tuple[str, ...] = ()  # Its texts, unless it holds numbers.


class TableFormat(_Stored):
    """Which columns of a CSV file made each input, and which held the targets."""

    inputs: tuple[tuple[Column, ...], ...]
    targets: tuple[str, ...]
    has_header: bool
    width: int  # The number of all columns, by which a file without a header is recognised.


class MaskFormat(_Stored):
    """What the values in masks mean. A code is an index, a grey level, or 2**24 plus a colour as 0xRRGGBB."""

    codes: tuple[int, ...]  # For each class.
    ignored: tuple[int, ...] = ()
    palette: tuple[tuple[int, int], ...] = ()  # Pairs of an index and the code of its colour, if the masks had one.


class InputStatistics(_Stored):
    """The normalised training inputs: the mean and standard deviation of all, and their range among single samples."""

    mean: FiniteFloat
    std: FiniteFloat
    means: tuple[FiniteFloat, FiniteFloat]
    stds: tuple[FiniteFloat, FiniteFloat]


class DataRecord(_Stored):
    source: str
    classes: tuple[str, ...]
    numbers: tuple[int, ...] | None  # Each class's label in the files, where labels are numbers.
    fingerprints: dict[str, str]  # Of each split as it was read, before any of it was held out.
    samples: dict[str, int]  # In each split as it was used.
    # Runs of format 1 were split by position. Short rows that are equal by chance are split by occurrence.
    split_by: Literal["position", "content", "occurrence"] = "position"
    scored: dict[str, str] = {}  # The fingerprints of the validation and test samples as they were used.
    features: tuple[str, ...] = ()  # The titles of a table's columns that make a vector input.

    @property
    def is_format1(self) -> bool:
        """Whether the run began in format 1. Resuming it rewrites its record, but keeps its split."""
        return self.split_by == "position"

    def table_format(self) -> TableFormat | None:
        """Give the columns of a network's one vector input, which weights of version 0.2 do not store themselves."""
        if not any(self.features):
            return None
        columns = tuple(Column(title=title) for title in self.features)
        return TableFormat(inputs=(columns,), targets=self.classes, has_header=True, width=len(columns) + 1)

    def same_data(self, other: "DataRecord") -> bool:
        return (self.classes, self.fingerprints) == (other.classes, other.fingerprints)


@dataclass(frozen=True, eq=False)
class Seen:
    """The digests of the samples that weights were trained on, and of those that chose them, as arrays."""

    trained: Any
    validated: Any
    by_occurrence: bool = False  # Whether equal samples have digests of their own.

    def to_bytes(self) -> bytes:
        import numpy

        stream = io.BytesIO()
        numpy.savez(stream, trained=self.trained, validated=self.validated, by_occurrence=self.by_occurrence)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Seen":
        import numpy

        try:
            with numpy.load(io.BytesIO(data), allow_pickle=False) as arrays:
                return cls(arrays["trained"], arrays["validated"], bool(arrays.get("by_occurrence", False)))
        except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile):
            raise ArchspecError("the run's list of the samples that it was trained on is damaged") from None


def show_number(value: float) -> str:
    """Give six digits, but never drop one before the point: 0.147, 5400001.25 and 1700000000."""
    if 1000 <= abs(value) < 1e16:
        return f"{value:.3f}".rstrip("0").rstrip(".")
    return f"{value:.6g}"
