"""What a module keeps of the weights file that filled it, so that saving the module again loses none of it.

Without the digests of its training samples, `evaluate` would score those too. It is kept as plain values in the
module's `meta`, which copies and pickles take along.
"""

from typing import Any

from torch import nn

from archspec.data.preprocessing import Preprocessing
from archspec.data.record import Seen
from archspec.tasks.record import TaskRecord
from archspec.weights import LoadReport

_KEY = "archspec_weights"


def remember(module: nn.Module, report: LoadReport, seen: Seen | None) -> None:
    meta: dict[str, Any] = getattr(module, "meta", {})
    meta[_KEY] = {
        "preprocessing": report.preprocessing.model_dump_json() if report.preprocessing else None,
        "classes": report.classes,
        "task": report.task.model_dump_json() if report.task else None,
        "seen": seen.to_bytes() if seen else None,
    }


def remembered(module: nn.Module) -> dict[str, Any]:
    """As the keyword arguments of `save_weights`."""
    stored = getattr(module, "meta", {}).get(_KEY, {})
    readers: dict[str, Any] = {
        "preprocessing": Preprocessing.model_validate_json,
        "classes": tuple,
        "task": TaskRecord.model_validate_json,
        "seen": Seen.from_bytes,
    }
    return {name: readers[name](value) for name, value in stored.items() if value is not None}
