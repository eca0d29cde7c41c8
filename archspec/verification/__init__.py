"""Whether two things compute the same: random weights, random inputs and tolerances."""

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
from archspec.verification.reference import Reference
from archspec.verification.sizes import other_sizes, small
from archspec.verification.weights import GAINS, plain_copy, random_copy, random_like

__all__ = [
    "GAINS",
    "Agreement",
    "Reference",
    "Result",
    "Runner",
    "full_precision",
    "least_favourable",
    "map_result",
    "other_sizes",
    "plain_copy",
    "random_batch",
    "random_copy",
    "random_inputs",
    "random_like",
    "relative_error",
    "resizing_error",
    "small",
    "tolerance",
    "uses_tf32",
]
