"""Says whether two things compute the same: a module and its export, or a model and its imported spec.

`weights.py` and `inputs.py` make random values on which a mistake shows, and `sizes.py` chooses the sizes to run at.
`reference.py` runs one side, with `precision.py` turning off what would hide a mistake. `agreement.py` then gives how
far the other side's result lies from it, and how far it may.
"""

from archspec.verification.agreement import (
    Agreement,
    Result,
    Runner,
    least_favourable,
    map_result,
    relative_error,
    resizing_error,
    tolerance,
)
from archspec.verification.inputs import random_batch, random_inputs
from archspec.verification.precision import full_precision, uses_tf32
from archspec.verification.reference import ReferenceRun, Specimen
from archspec.verification.sizes import larger_shapes, other_sizes, small
from archspec.verification.weights import GAINS, plain_copy, random_copy, random_like, random_weights, randomise

__all__ = [
    "GAINS",
    "Agreement",
    "ReferenceRun",
    "Result",
    "Runner",
    "Specimen",
    "full_precision",
    "larger_shapes",
    "least_favourable",
    "map_result",
    "other_sizes",
    "plain_copy",
    "random_batch",
    "random_copy",
    "random_inputs",
    "random_like",
    "random_weights",
    "randomise",
    "relative_error",
    "resizing_error",
    "small",
    "tolerance",
    "uses_tf32",
]
