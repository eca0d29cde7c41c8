"""Weights and preprocessing for another number of input channels, adapted as timm does."""

from statistics import fmean

import torch
from torch import Tensor

from archspec.data.preprocessing import Preprocessing


def adapt_filters(filters: Tensor, channels: int) -> Tensor:
    """One channel gets their sum, so grey gives what grey in RGB gave. More get copies, scaled to the same sum."""
    if channels == 1:
        return filters.sum(1, keepdim=True)
    return filters[:, torch.arange(channels) % filters.shape[1]] * (filters.shape[1] / channels)


def adapt_preprocessing(preprocessing: Preprocessing, channels: int) -> Preprocessing:
    def adapted(values: tuple[float, ...]) -> tuple[float, ...]:
        return (fmean(values),) if channels == 1 else tuple(values[index % len(values)] for index in range(channels))

    return preprocessing.model_copy(update={"mean": adapted(preprocessing.mean), "std": adapted(preprocessing.std)})
