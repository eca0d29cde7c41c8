"""An epoch of `net.train` against the library's model in a plain float32 loop over tensors in memory.

    python -m benchmarks.training_speed [--networks ... | --others] [--device cuda] [--samples 320]

Our epoch runs from one checkpoint to the next, so it includes validation on a tenth as many samples and writing the run
folder. The plain loop only trains. Each side has a process of its own, and its first epoch is not counted.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy
import torch
import torchvision

import archspec
from archspec.views.tabular import markdown_table
from benchmarks.networks import timm_model

LIBRARY_NAMES = {"resnext50": "resnext50_32x4d", "shufflenet_v2": "shufflenet_v2_x1_0"}
OTHERS = ["resnet50", "efficientnet_b0", "convnext_tiny", "mobilenet_v3_large", "vit_tiny"]
COLUMNS = {"Times as fast": True, "Without bfloat16": False}


def library_model(name, size):
    if name == "vit_tiny":
        return timm_model("vit_tiny_patch16_224", num_classes=10, img_size=size)
    return torchvision.models.get_model(LIBRARY_NAMES.get(name, name), num_classes=10)


def noise(count, size, seed):
    generator = numpy.random.default_rng(seed)
    return generator.integers(0, 256, (count, 3, size, size), numpy.uint8), numpy.arange(count) % 10


def plain(name, options):
    images, labels = (torch.from_numpy(each).to(options.device) for each in noise(options.samples, options.size, 0))
    images = (images / 255 - 0.5) / 0.29
    model = library_model(name, options.size).to(options.device)
    optimizer, ends = torch.optim.AdamW(model.parameters()), []
    for epoch in range(options.epochs):
        batches = torch.randperm(len(labels), device=options.device).split(options.batch)
        for indexes in batches if epoch else batches[:3]:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images[indexes]), labels[indexes])
            loss.backward()
            optimizer.step()
        loss.item()
        ends.append(time.perf_counter())
    return min(numpy.diff(ends))


def ours(name, options, mixed_precision):
    net, ends = archspec.load(name, input=[3, options.size, options.size]), []
    (x, y), (x_val, y_val) = noise(options.samples, options.size, 0), noise(options.samples // 10, options.size, 1)
    with tempfile.TemporaryDirectory() as folder:
        numpy.savez(data := Path(folder, "noise.npz"), x_train=x, y_train=y, x_val=x_val, y_val=y_val)
        recipe = {"epochs": options.epochs, "batch_size": options.batch, "mixed_precision": mixed_precision}
        net.train(
            data,
            Path(folder, "run"),
            device=options.device,
            on_epoch=lambda _: ends.append(time.perf_counter()),
            **recipe,
        )
    return min(numpy.diff(ends))


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", default=["resnet34", "mobilenet_v2", "densenet121"])
    parser.add_argument("--others", dest="networks", action="store_const", const=OTHERS, help="Five of other kinds.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, help="By default 320 on the CPU, and else 3200.")
    for name, default in {"size": 112, "batch": 32, "epochs": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    options.samples = options.samples or (320 if options.device == "cpu" else 3200)
    rows, ratios = [], {title: [] for title in COLUMNS}
    for name in options.networks:
        seconds = alone(plain, name, options)
        for title, mixed_precision in COLUMNS.items():
            ratios[title].append(seconds / alone(ours, name, options, mixed_precision))
        row = {title: f"{each[-1]:.2f}" for title, each in ratios.items()}
        rows.append({"Network": name, "Plain loop, s": f"{seconds:.1f}", **row})
        print(*rows[-1].values(), file=sys.stderr)
    means = {title: f"{statistics.geometric_mean(each):.2f}" for title, each in ratios.items()}
    print(markdown_table([*rows, {"Network": "Geometric mean", **means}]))


if __name__ == "__main__":
    main()
