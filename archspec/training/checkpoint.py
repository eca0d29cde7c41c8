"""The state from which a run continues, and its file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.serialization import config

from archspec.data import format1
from archspec.data.preprocessing import Preprocessing
from archspec.files import replacing
from archspec.tasks.record import TaskRecord
from archspec.training.runs import Epoch


@dataclass(frozen=True)
class Checkpoint:
    """The state after an epoch, or before the first."""

    model: dict[str, Tensor]
    learner: dict[str, Any]
    pretrained: list[str]  # The `state_dict` keys that learn at the reduced learning rate.
    preprocessing: Preprocessing
    history: list[Epoch]
    task: TaskRecord


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    stored = vars(checkpoint) | {
        "preprocessing": checkpoint.preprocessing.model_dump(),
        "history": [epoch.model_dump() for epoch in checkpoint.history],
        "task": checkpoint.task.model_dump(),
    }
    # torch.load never reads the checksums, which take half of the time.
    without_checksums = config.patch({"save.compute_crc32": False})  # type: ignore[attr-defined]
    with replacing(path, force=True, receipt=False) as temporary, temporary.open("wb") as stream, without_checksums:
        try:
            torch.save(stored, stream)
        except RuntimeError as failure:  # torch hides a full disk behind an assertion.
            raise failure.__context__ or failure from None
        stream.flush()
        os.fsync(stream.fileno())  # So that it also outlives a power cut.


def read_checkpoint(path: Path) -> Checkpoint:
    stored = format1.upgraded_checkpoint(torch.load(path, map_location="cpu", weights_only=True))
    return Checkpoint(
        model=stored["model"],
        learner=stored["learner"],
        pretrained=stored["pretrained"],
        preprocessing=Preprocessing.model_validate(stored["preprocessing"]),
        history=list(map(Epoch.model_validate, stored["history"])),
        task=TaskRecord.model_validate(stored["task"]),
    )
