"""The start of a run on many JPEGs, with and without the index, and how fast they load when they are not cached.

    python -m benchmarks.large_data 100000

The files are hard links to a few hundred photographs of ImageNet's usual size, so they are read from the system's
cache, and the times leave out the disk.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy
import skimage.data
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import archspec
from archspec.data.description import choose_preprocessing
from archspec.data.loader import Loader
from archspec.data.reader import read_dataset
from archspec.data.splits import divide
from archspec.recipe import Recipe

IMAGENET = 1_281_167
PHOTOS, CLASSES, BATCH, LOADED = 256, 100, 64, 512
RECIPE = Recipe(crop_area=0.08, flip=True)
GRAPH = archspec.loads("{input: [3, 224, 224], layers: [global_avg_pool, flatten, linear: 100]}").graph


def write(root, count, size):
    random = numpy.random.default_rng(0)
    names = ("astronaut", "coffee", "chelsea", "rocket")
    photos = [numpy.array(Image.fromarray(getattr(skimage.data, name)()).resize(size)) for name in names]
    for index in range(count):
        path = root / f"n{index % CLASSES:08}" / f"n{index % CLASSES:08}_{index}.JPEG"
        path.parent.mkdir(exist_ok=True)
        if index < PHOTOS:
            pixels = photos[index % 4].clip(4, 251) - 4 + random.integers(0, 9, photos[0].shape, numpy.uint8)
            Image.fromarray(pixels).save(path, quality=90)
        else:
            first = index % PHOTOS
            path.hardlink_to(root / f"n{first % CLASSES:08}" / f"n{first % CLASSES:08}_{first}.JPEG")


def measured(action, root):
    """Seconds, CPU seconds with those of any workers, and the growth of the peak memory in MiB."""
    before, clock, peak = os.times(), time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    action(root)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 2**10
    return time.perf_counter() - clock, sum(os.times()[:4]) - sum(before[:4]), grown


def start(root):
    divide(read_dataset(root, GRAPH, RECIPE), RECIPE)


def list_files(root):
    return [entry.stat() for folder in os.scandir(root) for entry in os.scandir(folder)]


def starting(root, count):
    steps = {
        "listing the files with their sizes and times": list_files,
        "torchvision's ImageFolder, which only lists": ImageFolder,
        "the first start, which builds the index": start,
        "a later start": start,
    }
    for title, action in steps.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            seconds, cpu, memory = process.submit(measured, action, root).result()
        scale = IMAGENET / count
        print(
            f"{title}: {seconds:.2f} s ({cpu:.2f} s of CPU), {memory:.0f} MiB; "
            f"for ImageNet {seconds * scale:,.0f} s ({cpu * scale:,.0f} s of CPU), {memory * scale:,.0f} MiB",
            flush=True,
        )


def loading(root):
    torch.set_num_threads(1)
    dataset = read_dataset(root, GRAPH, RECIPE)
    train = dataset.splits["train"]
    loader = Loader(train, GRAPH, choose_preprocessing(dataset, GRAPH, RECIPE, None, train)[0])
    loader.pipeline.memory = 0
    chosen = numpy.random.default_rng(0).permutation(len(train))[:LOADED]
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    folder = ImageFolder(root, v2.Compose([*steps, v2.Normalize([0.5] * 3, [0.25] * 3)]))
    epochs = {
        "ours": lambda: loader.training(numpy.array_split(chosen, LOADED // BATCH), RECIPE, 0),
        "theirs": lambda: DataLoader(Subset(folder, chosen.tolist()), BATCH),
    }
    best = dict.fromkeys(epochs, float("inf"))
    for _ in range(3):
        for name, batches in epochs.items():
            clock = time.process_time()
            for _batch in batches():
                pass
            best[name] = min(best[name], time.process_time() - clock)
    print(
        f"uncached random crops on one core: {len(chosen) / best['ours']:,.0f} images a second, "
        f"{best['theirs'] / best['ours']:.2f} times ImageFolder's {len(chosen) / best['theirs']:,.0f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=int, nargs="?", default=5000)
    parser.add_argument("--size", type=int, nargs=2, default=(500, 375), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as cache:
        os.environ["ARCHSPEC_CACHE"] = cache
        write(Path(data), arguments.files, tuple(arguments.size))
        print(f"{arguments.files:,} files, {torch.get_num_threads()} threads")
        starting(Path(data), arguments.files)
        loading(Path(data))
