"""An epoch of `net.train` against the library's model in a tuned loop over tensors in memory, at equal precision.

    python -m benchmarks.training_speed [--networks ... | --others] [--compile] [--bfloat16] [--device cuda]

The tuned loop has channels-last tensors and a fused optimizer. With `--compile` it is also timed under torch.compile,
and the faster of the two is the baseline. Our epoch runs from one checkpoint to the next, so it includes validation on
a tenth as many samples and writing the run folder; the loop only trains. Each side has a process of its own, and its
first epoch is left out; the quickest of the others counts. Peak memory is that of the whole process.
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
from archspec.inference.timing import peak_memory
from archspec.views.tabular import markdown_table
from benchmarks.networks import REFERENCES, timm_model

OTHERS = ["resnet34", "efficientnet_b0", "convnext_tiny", "vit_tiny", "unet"]
CLASSES = 10


def network(name, size):
    return archspec.load(name, {"classes": CLASSES}, input=[3, size, size])


def library_model(name, size):
    """Where no library has the network, the loop runs our own plain module."""
    if name == "vit_tiny":
        return timm_model("vit_tiny_patch16_224", num_classes=CLASSES, img_size=size)
    if name == "res2net50":
        return timm_model("res2net50_26w_4s", num_classes=CLASSES)
    if name == "googlenet":
        return REFERENCES[name](num_classes=CLASSES)
    if name in torchvision.models.list_models():
        return torchvision.models.get_model(name, num_classes=CLASSES)
    return network(name, size).compile("cpu")


def noise(name, count, size, seed):
    generator = numpy.random.default_rng(seed)
    images = generator.integers(0, 256, (count, 3, size, size), numpy.uint8)
    labels = generator.integers(0, CLASSES, (count, size, size), numpy.uint8) if "unet" in name else numpy.arange(count)
    return images, labels % CLASSES


def tuned_loop(name, options, compiles):
    """The seconds of an epoch, and the peak memory."""
    device = torch.device(options.device)
    images, labels = (torch.from_numpy(each).to(device) for each in noise(name, options.samples, options.size, 0))
    model = library_model(name, options.size).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    forward, ends = torch.compile(model) if compiles else model, []
    for epoch in range(options.epochs):
        batches = torch.randperm(len(labels), device=device).split(options.batch)
        for indexes in batches if epoch else batches[:2]:
            batch = ((images[indexes] / 255 - 0.5) / 0.29).to(memory_format=torch.channels_last)
            with torch.autocast(device.type, torch.bfloat16, enabled=options.bfloat16):
                outputs = forward(batch)
            heads = outputs if isinstance(outputs, tuple) else [outputs]
            loss = sum(torch.nn.functional.cross_entropy(head, labels[indexes].long()) for head in heads)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        ends.append(time.perf_counter())
    return min(numpy.diff(ends)), peak_memory(device)


def ours(name, options):
    x, y = noise(name, options.samples, options.size, 0)
    x_val, y_val = noise(name, max(CLASSES, options.samples // 10), options.size, 1)
    ends = []
    with tempfile.TemporaryDirectory() as folder:
        numpy.savez(data := Path(folder, "noise.npz"), x_train=x, y_train=y, x_val=x_val, y_val=y_val)
        recipe = {"epochs": options.epochs, "batch_size": options.batch, "mixed_precision": options.bfloat16}
        network(name, options.size).train(
            data,
            Path(folder, "run"),
            device=options.device,
            on_epoch=lambda _: ends.append(time.perf_counter()),
            **recipe,
        )
    return min(numpy.diff(ends)), peak_memory(torch.device(options.device))


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", default=list(REFERENCES))
    parser.add_argument("--others", dest="networks", action="store_const", const=OTHERS, help="Five of other kinds.")
    parser.add_argument("--compile", action="store_true", help="Time torch.compile too, which takes minutes.")
    parser.add_argument("--bfloat16", action="store_true", help="Mixed precision on both sides.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, help="By default 320 on the CPU, and else 3200.")
    for name, default in {"size": 112, "batch": 32, "epochs": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    options.samples = options.samples or (320 if options.device == "cpu" else 3200)
    rows, ratios = [], []
    for name in options.networks:
        loops = [alone(tuned_loop, name, options, compiles) for compiles in {False, options.compile}]
        their_seconds, their_peak = min(loops)
        seconds, peak = alone(ours, name, options)
        ratios.append(their_seconds / seconds)
        times = {"Tuned torch, s": f"{their_seconds:.1f}", "Ours, s": f"{seconds:.1f}"}
        peaks = {"Peak MB": round(peak / 1e6), "torch's": round(their_peak / 1e6)}
        rows.append({"Network": name, **times, "Times as fast": f"{ratios[-1]:.2f}", **peaks})
        print(*rows[-1].values(), file=sys.stderr)
    mean = {"Network": "Geometric mean", "Times as fast": f"{statistics.geometric_mean(ratios):.2f}"}
    print(markdown_table([*rows, mean]))


if __name__ == "__main__":
    main()
