"""What a run stores of its data. Nothing here needs torch."""

import io
import zipfile
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from archspec.diagnostics import ArchspecError


class DataRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: str
    classes: tuple[str, ...]
    numbers: tuple[int, ...] | None  # Each class's label in the files, where labels are numbers.
    fingerprints: dict[str, str]  # Of each split as it was read, before any of it was held out.
    samples: dict[str, int]  # In each split as it was used.
    split_by: Literal["position", "content"] = "position"  # Runs of format 1 were split by position.
    scored: dict[str, str] = {}  # The fingerprints of the validation and test samples as they were used.
    features: tuple[str, ...] = ()  # The names of a table's columns that make a vector input.

    def same_data(self, other: "DataRecord") -> bool:
        return (self.classes, self.fingerprints) == (other.classes, other.fingerprints)


@dataclass(frozen=True, eq=False)
class Seen:
    """The digests of the samples that weights were trained on, and of those that chose them, as arrays."""

    trained: Any
    validated: Any

    def to_bytes(self) -> bytes:
        import numpy

        stream = io.BytesIO()
        numpy.savez(stream, trained=self.trained, validated=self.validated)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Seen":
        import numpy

        try:
            with numpy.load(io.BytesIO(data), allow_pickle=False) as arrays:
                return cls(arrays["trained"], arrays["validated"])
        except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile):
            raise ArchspecError("the run's list of the samples that it was trained on is damaged") from None
