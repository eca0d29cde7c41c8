"""What a weights file and a run store of their task. Nothing here needs torch."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from archspec.recipe import TaskName


class TaskRecord(BaseModel):
    """For regression and restoration, `output * std + mean` is in the targets' own units; without them, `output` is."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: TaskName
    mean: tuple[FiniteFloat, ...] = ()  # For each channel of the output.
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...] = ()
    peak: Annotated[FiniteFloat, Field(gt=0)] | None = None  # The range of restored values that are not pixels.
    deep: bool = False  # Whether restored pixels have 16 bits.

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.mean) != len(self.std):
            raise ValueError("mean and std must each have one value for each channel")
        return self
