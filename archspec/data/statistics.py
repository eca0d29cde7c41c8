"""Statistics of the training samples, and whether later samples are far from them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from archspec.data.arrays import Array
from archspec.data.pipeline import BatchRequest, Pipeline
from archspec.data.preprocessing import Preprocessing
from archspec.data.record import InputStatistics

_ENOUGH_VALUES = 2**24
_ENOUGH_POSITIONS = 512
_LEAST_SAMPLES = 16
_FAR_RATIO = 3  # Standard deviations that differ by this factor are far apart.
# Weights that were trained elsewhere expect about unit values, and pixels stay within this range of them.
_UNIT_VALUES = InputStatistics(mean=0, std=1, means=(-3, 3), stds=(0, 2))


class ChannelStatistics(NamedTuple):
    mean: Array
    std: Array  # 1 for a constant channel.
    least: Array
    most: Array


def channel_statistics(batches: Iterable[Tensor]) -> ChannelStatistics:
    """Bytes count as running from 0 to 1."""
    flat = [batch.transpose(0, 1).reshape(batch.shape[1], -1) for batch in batches]
    values = torch.cat(flat, 1).numpy()
    white = 255 if values.dtype == numpy.uint8 else 1
    least, most = values.min(1), values.max(1)
    # numpy's sums, unlike torch's, do not depend on the number of threads.
    mean, std = values.mean(1, numpy.float64), values.std(1, numpy.float64)
    return ChannelStatistics(mean / white, numpy.where(least < most, std / white, 1), least / white, most / white)


def some_batches(pipeline: Pipeline, at: int | None) -> Iterator[Tensor]:
    """Give batches of one input, or with None of the targets, from samples taken evenly, enough for statistics."""
    split = pipeline.split
    own = split.inputs[at or 0]
    values = math.ceil(pipeline.areas().mean() * math.prod(own.shape))
    count = min(len(split), max(_LEAST_SAMPLES, _ENOUGH_VALUES // values))
    indexes = numpy.linspace(0, len(split) - 1, count).astype(numpy.int64)
    step = _odd_step(count * values, _ENOUGH_VALUES)  # Of very large samples, some values will do.
    are_padded = len(own.shape) == 2 and (own.sizes[split.rows] < own.shape[1]).any()
    one_by_one = pipeline.tiled or pipeline.windowed or are_padded or step > 1
    for some in numpy.array_split(indexes, count if one_by_one else 1):
        loaded = pipeline.load(BatchRequest(some))
        batch = loaded.target if at is None else loaded.inputs[at]
        if are_padded and at is not None:
            batch = batch[..., : own.sizes[split.rows[some[0]], 0]]
        yield batch if step == 1 else batch.reshape(*batch.shape[:2], -1)[..., ::step].clone()


def _odd_step(count: int, enough: int) -> int:
    """Give a step that keeps about `enough` of `count` values. An even one could keep to a few columns of an image."""
    step = count // enough
    return step if step % 2 else step + 1


def _some_positions(batch: Tensor) -> Tensor:
    """Keep a few hundred positions of each sample."""
    flat = batch.reshape(*batch.shape[:2], -1)
    return flat[..., :: _odd_step(flat.shape[2], _ENOUGH_POSITIONS)]


def _moments(normalised: Tensor) -> Tensor:
    """Give a row of the mean and the standard deviation for each sample."""
    values = normalised.flatten(1)
    mean = values.mean(1, keepdim=True)
    return torch.cat([mean, (values - mean).square_().mean(1, keepdim=True).sqrt_()], 1)


def _pooled(means: Array, stds: Array) -> tuple[float, float]:
    return float(means.mean()), math.sqrt((stds**2).mean() + means.var())


def input_statistics(batches: Iterable[Tensor], step: Preprocessing) -> InputStatistics:
    parts = map(_some_positions, batches)
    means, stds = torch.cat([_moments(step.normalize(part)) for part in parts]).double().numpy().T.round(6)
    mean, std = _pooled(means, stds)
    return InputStatistics(mean=mean, std=std, means=(means.min(), means.max()), stds=(stds.min(), stds.max()))


class Drift:
    """Compares the normalised inputs that weights are given with those that they were trained on."""

    def __init__(self, preprocessing: Preprocessing, names: Sequence[str]) -> None:
        self.steps = {at: step for at, step in enumerate(preprocessing.each) if not step.ids}
        self.names = names  # Of the network's inputs.
        self._moments: dict[int, list[Tensor]] = {at: [] for at in self.steps}

    def add(self, inputs: Sequence[Tensor]) -> None:
        """Take note of a batch, without making its device wait."""
        for at, moments in self._moments.items():
            moments.append(_moments(_some_positions(inputs[at])))

    def notes(self) -> list[str]:
        """Say of each input whether the samples so far are far from training, all together or some of them."""
        return [note for at, means, stds in self._seen() for note in self._compare(at, means, stds)]

    def notes_by_sample(self) -> dict[int, list[str]]:
        """Give the notes that each sample would get alone. Those that would get none are left out."""
        notes: dict[int, list[str]] = {}
        for at, means, stds in self._seen():
            for row in numpy.flatnonzero(self._are_far(at, means, stds)).tolist():
                notes.setdefault(row, []).extend(self._compare(at, means[[row]], stds[[row]]))
        return notes

    def _seen(self) -> Iterator[tuple[int, Array, Array]]:
        """Give each input's place, with the mean and the standard deviation of each of its samples."""
        for at, moments in self._moments.items():
            if moments:
                means, stds = torch.cat(moments).cpu().double().numpy().T
                yield at, means, stds

    def _are_far(self, at: int, means: Array, stds: Array) -> Array:
        trained = self.steps[at].statistics or _UNIT_VALUES
        has_far_mean = (means < trained.means[0] - trained.std) | (means > trained.means[1] + trained.std)
        has_far_std = (stds < trained.stds[0] / _FAR_RATIO) | (stds > max(trained.stds[1], trained.std) * _FAR_RATIO)
        return has_far_mean | has_far_std

    def _compare(self, at: int, means: Array, stds: Array) -> list[str]:
        known = self.steps[at].statistics
        trained = known or _UNIT_VALUES
        is_far = self._are_far(at, means, stds)
        if known and len(means) >= _LEAST_SAMPLES:
            mean, std = _pooled(means, stds)
            is_far |= abs(mean - known.mean) > known.std or not 1 / _FAR_RATIO <= std / (known.std or 1) <= _FAR_RATIO
        if not is_far.any():
            return []
        mean, std = _pooled(means[is_far], stds[is_far])
        whose = "its values" if len(means) == 1 else f"the values of {is_far.sum():,} of the {len(means):,} samples"
        where = f" in the input `{self.names[at]}`" if len(self.names) > 1 else ""
        return [
            f"{whose}{where} are far from those of training: normalised, they have a mean of {mean:.3g} and a standard "
            f"deviation of {std:.3g}, against {round(trained.mean, 2):z.3g} and {trained.std:.3g}; "
            "check their scale and units"
        ]
