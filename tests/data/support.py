"""Small networks and data for each kind of target."""

import functools

import numpy
import torch
from PIL import Image

from archspec.data.description import check_preprocessing, choose_preprocessing
from archspec.data.inputs import find_inputs, prepare_inputs
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.diagnostics import ArchspecError
from archspec.language.expand import load_text
from archspec.recipe import Recipe


@functools.cache
def network(shape=(1, 8, 8), layers="flatten, linear: 3"):
    return load_text(f"{{input: {list(shape) if isinstance(shape, tuple) else shape}, layers: [{layers}]}}").graph


def dense(shape=(1, 8, 8), out=3, scale=1):
    return network(shape, f"conv: {{out: {out}, kernel: 1}}" + f", upsample: {scale}" * (scale > 1))


def read(source, graph=None, **recipe):
    return read_dataset(source, graph or network(), Recipe(**recipe))


def loader(source, graph=None, workers=0, split="train", **fields):
    """One whose preprocessing does not normalise, so that batches can be compared with their files."""
    graph, recipe = graph or network(), Recipe(**fields)
    dataset = read_dataset(source, graph, recipe)
    steps, _ = choose_preprocessing(dataset, graph, recipe, None, dataset.splits["train"])
    plain = [step.model_copy(update={"mean": (0,) * step.channels, "std": (1,) * step.channels}) for step in steps.each]
    steps = plain[0].model_copy(update={"others": tuple(plain[1:])})
    return Loader(dataset.splits[split], graph, steps, "cpu", workers)


def everything(source, graph=None, **fields):
    """The first input and the targets of all samples."""
    batches = list(loader(source, graph, **fields).in_order(7))
    return torch.cat([batch.inputs[0] for batch in batches]), torch.cat([batch.targets for batch in batches])


def augmented(source, graph, seed=0, workers=0, **fields):
    own = loader(source, graph, workers, **fields)
    [batch] = own.training([numpy.arange(len(own))], Recipe(**fields), seed)
    return batch


def noise(*shape, seed=0, below=256):
    return numpy.random.default_rng(seed).integers(0, below, shape, dtype=numpy.uint8)


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        numpy.save(path, picture)
    else:
        (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path, **options)
    return path


def npz(folder, **arrays):
    numpy.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


def write_noise(root, count, start=0, suffix="png"):
    for index in range(start, start + count):
        save(root / "ab"[index % 2] / f"{index:03}.{suffix}", noise(8, 8, seed=index))
    return root


def stripes(count, classes=3, seed=0):
    labels = numpy.arange(count) % classes
    images = noise(count, 8, 8, seed=seed, below=120)
    images[numpy.arange(count), 1 + 2 * labels] += 130
    return images, labels


def write_folders(root, names=("high", "middle", "low"), count=12, seed=0):
    for index, (image, label) in enumerate(zip(*stripes(count, len(names), seed), strict=True)):
        save(root / names[label] / f"{index:03}.png", image)
    return root


def described(source, graph=None, **fields):
    """The data set, and the description that weights trained on it would store."""
    graph, recipe = graph or network(), Recipe(**fields)
    dataset = read_dataset(source, graph, recipe)
    steps, _ = choose_preprocessing(dataset, graph, recipe, None, dataset.splits["train"])
    return dataset, Preprocessing.model_validate_json(steps.model_dump_json())


def scored(source, graph, trained, **fields):
    """The batch of other data that `evaluate` gives weights which were `trained` on a data set with its description."""
    dataset, steps = trained
    later = read_dataset(source, graph, Recipe(**fields), task=dataset.task, stored=steps, classes=dataset.classes)
    check_preprocessing(later, graph, steps)
    [batch] = Loader(later.with_classes(dataset.classes).splits["train"], graph, steps).in_order(1000)
    return batch


def predicted(source, graph, steps):
    """The inputs that `predict` gives the network, or the first error."""
    samples = list(prepare_inputs(find_inputs(source, graph, steps), graph, steps))
    for sample in samples:
        if isinstance(sample, ArchspecError):
            raise sample
    return [torch.cat(parts) for parts in zip(*(sample.inputs for sample in samples), strict=True)]
