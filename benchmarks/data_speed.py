"""Reading and loading data, against torchvision's ImageFolder in a DataLoader.

With `jpeg`, what decoding a large JPEG smaller saves and changes. With `memory`, the peak on data that streams.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy
import skimage.data
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import archspec
from archspec.data.description import choose_preprocessing
from archspec.data.inputs import find_inputs, prepare_inputs
from archspec.data.loader import Loader
from archspec.data.preprocessing import Preprocessing
from archspec.data.reader import read_dataset
from archspec.recipe import Recipe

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


def speed(root):
    for title, ((count, size, suffix, side), fields, transforms) in CASES.items():
        (folder := root / title).mkdir()
        write(folder, count, size, suffix)
        print(f"{title}: {training(folder, side, Recipe(**fields), transforms)}", flush=True)


def jpeg(root):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    statistics = {name: model.pretrained_cfg[name] for name in ("mean", "std")}
    graph, steps = (
        graph_for(224),
        Preprocessing(**statistics, size=(224, 224), resize=(235, 235), interpolation="bicubic"),
    )
    for size in ((1600, 1200), (2047, 1365), (4001, 3003)):
        write(root, 8, size, "jpg")
        samples = find_inputs(root, graph)
        ours, quick = timed(
            lambda own=samples: torch.cat([each.inputs[0] for each in prepare_inputs(own, graph, steps)])
        )
        whole, slow = timed(lambda own=samples: torch.cat([steps.prepare(Image.open(each.name)) for each in own]))
        levels = (ours - whole).abs() * 255 * torch.tensor(steps.std).view(3, 1, 1)
        with torch.no_grad():
            first, second = model(ours).softmax(1), model(whole).softmax(1)
        print(
            f"{size}: {slow / quick:.1f}x; off by {levels.mean():.2f} levels of 255 on average, {levels.max():.0f} at "
            f"most; ResNet-18's probabilities by {(first - second).abs().max():.4f} at most, with the same class for "
            f"{int((first.argmax(1) == second.argmax(1)).sum())} of {len(samples)}"
        )


def one_epoch(path):
    network = archspec.loads("{input: [3, 256, 256], layers: [avg_pool: 64, flatten, linear: 4]}")
    _, seconds = timed(lambda: network.train(path, out=path.with_suffix(""), epochs=1, batch_size=32))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{path.stat().st_size / 2**30:.2f} GiB: a peak of {peak:.2f} GiB, {seconds:.1f} s", flush=True)


def memory(root):
    random = numpy.random.default_rng(0)
    for count in (64, 16384):
        with zipfile.ZipFile(path := root / f"{count}.npz", "w") as archive:
            with archive.open("y.npy", "w") as stream:
                numpy.save(stream, numpy.arange(count) % 4)
            with archive.open("x.npy", "w", force_zip64=True) as stream:
                header = {"descr": "|u1", "fortran_order": False, "shape": (count, 3, 256, 256)}
                numpy.lib.format.write_array_header_1_0(stream, header)
                for _ in range(count):
                    stream.write(random.bytes(256) * 3 * 256)
        process = multiprocessing.get_context("spawn").Process(target=one_epoch, args=[path])
        process.start()
        process.join()
        path.unlink()


if __name__ == "__main__":
    print(f"{torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as temporary:
        {"speed": speed, "jpeg": jpeg, "memory": memory}[(sys.argv[1:] or ["speed"])[0]](Path(temporary))
