"""Reading and loading data, against torchvision's ImageFolder in a DataLoader. Run it with no arguments."""

import tempfile
import time
from pathlib import Path

import numpy
import skimage.data
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import archspec
from archspec.data.geometry import choose_preprocessing
from archspec.data.images import Preprocessing
from archspec.data.inputs import find_inputs, prepare_inputs
from archspec.data.loader import Loader
from archspec.data.reading import read_dataset
from archspec.language.spec.recipe import Recipe

PHOTOS = [Image.fromarray(getattr(skimage.data, name)()) for name in ("astronaut", "coffee", "chelsea", "rocket")]
FINISH = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)]
CASES = {
    "32x32 PNGs, shift and flip": (
        (2000, (32, 32), "png", 32),
        {"crop_padding": 4, "flip": True},
        [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip()],
    ),
    "32x32 PNGs, TrivialAugment": ((2000, (32, 32), "png", 32), {"auto_augment": "trivial"}, [v2.TrivialAugmentWide()]),
    "500x375 JPEGs, random crops": ((128, (500, 375), "jpg", 224), {"crop_area": 0.08}, [v2.RandomResizedCrop(224)]),
    "4000x3000 JPEGs, random crops": (
        (8, (4000, 3000), "jpg", 224),
        {"crop_area": 0.3},
        [v2.RandomResizedCrop(224, (0.3, 1))],
    ),
}


def timed(action):
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def write(root, count, size, suffix):
    """Photographs with a sensor's noise, which is what makes a large JPEG slow to decode."""
    random, photos = numpy.random.default_rng(0), [numpy.array(photo.resize(size)) for photo in PHOTOS]
    for index in range(count):
        (folder := root / str(index % 4)).mkdir(exist_ok=True)
        pixels = photos[index % 4].clip(4, 251) - 4 + random.integers(0, 9, photos[0].shape, numpy.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.{suffix}", quality=90)


def graph_for(side):
    return archspec.loads(f"{{input: [3, {side}, {side}], layers: [global_avg_pool, flatten, linear: 4]}}").graph


def training(root, side, recipe, transforms):
    def start():
        dataset = read_dataset(root, graph, recipe)
        samples = dataset.splits["train"]
        return Loader(samples, graph, choose_preprocessing(dataset, graph, recipe, None, samples)[0])

    def epoch(seed):
        return sum(
            1
            for _ in loader.training(
                numpy.array_split(numpy.random.permutation(len(loader)), 1 + len(loader) // 64), recipe, seed
            )
        )

    graph = graph_for(side)
    loader, checking = timed(start)
    first, later = (timed(lambda seed=seed: epoch(seed))[1] for seed in (0, 1))
    rival = DataLoader(ImageFolder(root, v2.Compose([*transforms, *FINISH])), 64, shuffle=True)
    theirs = timed(lambda: sum(1 for _ in rival))[1]
    return (
        f"{theirs / (checking + first):.1f}x with the checks and the first epoch, {theirs / later:.1f}x in later ones"
    )


def predicting(root):
    graph, steps = graph_for(224), Preprocessing(mean=[0] * 3, std=[1] * 3, size=(224, 224), resize=(256, 256))
    samples = find_inputs(root, graph)
    ours, quick = timed(lambda: torch.cat([each.inputs[0] for each in prepare_inputs(samples, graph, steps)]))
    whole, slow = timed(lambda: torch.cat([steps.prepare(Image.open(sample.name)) for sample in samples]))
    levels = (ours - whole).abs() * 255
    return f"{slow / quick:.1f}x, off by {levels.mean():.2f} levels of 255 on average, {levels.max():.0f} at most"


if __name__ == "__main__":
    print(f"{torch.get_num_threads()} threads")
    for title, ((count, size, suffix, side), fields, transforms) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), count, size, suffix)
            print(f"{title}: {training(folder, side, Recipe(**fields), transforms)}", flush=True)
            if size[0] > 1000:
                print(f"the same for `predict`, against decoding them whole: {predicting(folder)}")
