"""A data set's samples for looking at a network rather than training it."""

from collections.abc import Iterator

from torch import Tensor

from archspec.data.batches import Batches
from archspec.data.fitting import are_pictures, check_fit
from archspec.data.images import Preprocessing
from archspec.data.samples import Dataset, Samples
from archspec.data.sources import read_dataset
from archspec.diagnostics import ArchspecError
from archspec.ops.base import Shape


def default_split(dataset: Dataset) -> str:
    """The split that a network is least likely to have learnt from."""
    return next(split for split in ("test", "validation", "train") if split in dataset.splits)


def check_scale(dataset: Dataset, samples: Samples, preprocessing: Preprocessing) -> None:
    """Pixels and arrays that someone has already normalised look alike to a network, and mean different things."""
    if preprocessing.size and not are_pictures(samples):
        raise ArchspecError(
            f"{dataset.source} must hold pixels from 0 to 1, or whole ones to 255, as the weights expect"
        )
    if not preprocessing.size and (samples.are_files or samples.items.dtype.kind == "u"):
        raise ArchspecError(f"{dataset.source} holds pixels, but the weights were trained on values of another scale")


def labelled_batches(
    source: str, shape: Shape, preprocessing: Preprocessing, limit: int | None = None, batch_size: int = 64
) -> tuple[Iterator[tuple[Tensor, Tensor]], tuple[str, ...]]:
    """Normalised samples with their labels, at most `limit` of them, and the names that the labels stand for."""
    dataset = read_dataset(source, shape)
    check_fit(dataset, shape)
    samples = dataset.splits[default_split(dataset)]
    check_scale(dataset, samples, preprocessing)
    batches = Batches(samples.limited(limit), shape, preprocessing)
    loaded = batches.load(batches.in_order(batch_size))
    return ((preprocessing.normalize(batch), labels) for batch, labels in loaded), dataset.classes
