"""What loading did with each layer."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from archspec.data.preprocessing import Preprocessing
from archspec.tasks.record import TaskRecord


@dataclass(frozen=True, repr=False)
class LoadReport:
    """Layers go by their paths. Where a layer has only gained or lost a bias, that tensor is listed by its key."""

    path: Path
    loaded: frozenset[str]  # The `state_dict` keys that were filled.
    kept: tuple[str, ...]
    new: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # By their paths in the file.
    reshaped: Mapping[str, str] = field(default_factory=dict)  # With the change, such as "1000x2048 -> 10x2048".
    uncertain: tuple[str, ...] = ()  # Unnamed layers that the specs cannot tell from their neighbours.
    moved: Mapping[str, str] = field(default_factory=dict)  # The path in the file, for kept layers that had another.
    adapted: Mapping[str, str] = field(default_factory=dict)  # Kept layers whose tensors were converted, and how.
    preprocessing: Preprocessing | None = None  # The file's, if it still fits the network.
    classes: tuple[str, ...] | None = None  # The file's, if the layer that scores them was kept.
    task: TaskRecord | None = None  # Likewise.
    fresh_output: bool = False  # Whether the last layer with weights before the main output got none.

    @property
    def is_exact(self) -> bool:
        """Whether the file's tensors are the module's `state_dict` as they stand, keys and all."""
        return not (self.new or self.dropped or self.reshaped or self.uncertain or self.moved or self.adapted)

    def __repr__(self) -> str:
        kept = set(self.kept)
        untouched = [path for path in self.new if path.rpartition(".")[0] not in kept]
        total = len(kept) + len(untouched) + len(self.reshaped) + len(self.uncertain)
        lines = [f"{self.path}: kept the weights of {len(kept)} of {total} layers"]
        lines += _moves(self.moved)
        lines += _section("adapted", self.adapted)
        lines += _section("new", dict.fromkeys(self.new, ""))
        lines += _section("reshaped", self.reshaped)
        lines += _section("dropped", dict.fromkeys(self.dropped, ""))
        lines += _section("uncertain", dict.fromkeys(self.uncertain, ""))
        if self.uncertain:
            lines.append(
                "  Uncertain layers are unnamed and may have shifted, so they were not loaded. Give a new layer a "
                "`name`, or give an old one the name that it has in the file."
            )
        return "\n".join(lines)


def _moves(moved: Mapping[str, str]) -> list[str]:
    """One line for all the layers whose paths changed in the same way at their start."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path, old in moved.items():
        now, before = path.split("."), old.split(".")
        while now and before and now[-1] == before[-1]:
            del now[-1], before[-1]
        groups.setdefault((".".join([*now, "*"]), ".".join([*before, "*"])), []).append(path)
    notes: dict[str, str] = {}
    for (start, old), paths in groups.items():
        notes |= {paths[0]: moved[paths[0]]} if len(paths) == 1 else {f"{start} x {len(paths)}": old}
    return [f"  {'moved':<10}{path} (was {old})" for path, old in notes.items()]


def _section(title: str, notes: Mapping[str, str]) -> list[str]:
    """One line for all the layers whose paths differ only in their indexes."""
    groups: dict[tuple[str, str], list[str]] = {}
    for path, note in notes.items():
        groups.setdefault((re.sub(r"\.\d+(?=\.|$)", ".*", path), note), []).append(path)
    return [f"  {title:<10}{_folded(paths)}{note and f' ({note})'}" for (_, note), paths in groups.items()]


def _folded(paths: Collection[str]) -> str:
    parts = []
    for column in map(set, zip(*(path.split(".") for path in paths), strict=True)):
        parts.append(column.pop() if len(column) == 1 else f"[{min(map(int, column))}-{max(map(int, column))}]")
    return ".".join(parts) + (f" x {len(paths)}" if len(paths) > 1 else "")
