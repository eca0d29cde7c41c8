"""How runs of format 1 differ from later ones. Nothing here needs torch.

They were all classifiers with a logit for each class, trained in float32 on a CPU. They held out validation samples by
their position, and stored no list of their samples. Format 2 needs no code: it only lacks fields that have defaults.
"""

from collections.abc import Hashable
from typing import Any

from archspec.data.record import DataRecord
from archspec.recipe import Recipe


def is_format1(data: DataRecord) -> bool:
    """Whether a run began in format 1. Resuming it rewrites its record, but keeps its split."""
    return data.split_by == "position"


def upgraded_checkpoint(stored: dict[str, Any]) -> dict[str, Any]:
    learner = {"half": False, **stored["learner"]}
    return {"task": {"name": "classification"}, **stored, "learner": learner}


def scored_samples(data: DataRecord, recipe: Recipe, split: str) -> Hashable:
    """What decided the samples of a split, in the place of their fingerprint."""
    return data.fingerprints.get(split) or (data.fingerprints["train"], recipe.validation, recipe.subset)
