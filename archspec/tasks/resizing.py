"""Brings a dense output to the size of its target."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional


def resized(scores: Tensor, size: Sequence[int]) -> Tensor:
    if scores.shape[2:] == tuple(size):
        return scores
    return functional.interpolate(scores, tuple(size), mode=("linear", "bilinear", "trilinear")[len(size) - 1])
