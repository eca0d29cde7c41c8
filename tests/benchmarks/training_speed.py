"""Times epochs of `archspec train lenet5` against a plain PyTorch loop over tensors in memory.

Usage: python tests/benchmarks/training_speed.py FASHION_MNIST_FOLDER [ROUNDS]

The two take turns, so that a busy machine slows both. An epoch of ours runs from one checkpoint to the next, so it
includes validation and writing the run folder. The plain loop only trains, on as many images as ours does.
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from torch import nn

from archspec.expand import load_file
from archspec.training import trainer
from archspec.training.data.sources import read_dataset
from archspec.training.plan import Request, divide
from archspec.training.processes import Processes


def plain_loop(source):
    """A function that runs one epoch."""
    recipe = load_file("lenet5").recipe
    train = divide(read_dataset(source, (1, 32, 32)), recipe)["train"]
    images = nn.functional.pad(torch.from_numpy(train.items) / 255, [2] * 4)
    images, labels = (images - images.mean()) / images.std(), torch.from_numpy(train.labels)
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.Tanh(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)),
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)

    def epoch():
        for indexes in torch.randperm(len(labels)).split(recipe.batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[indexes]), labels[indexes]).backward()
            optimizer.step()

    return epoch


def main(source, rounds=3):
    plain_epoch, save, marks = plain_loop(source), trainer._Trainer.save, []

    def save_then_take_turns(*arguments):
        save(*arguments)
        start = time.perf_counter()
        if len(marks) < rounds:
            plain_epoch()
        marks.append((start, time.perf_counter()))

    with tempfile.TemporaryDirectory() as out, mock.patch.object(trainer._Trainer, "save", save_then_take_turns):
        trainer.train(
            Request("lenet5", source, Path(out), overrides={"epochs": rounds + 1}), Processes(torch.device("cpu"))
        )
    ours = [after[0] - before[1] for before, after in itertools.pairwise(marks)]
    plain = [end - start for start, end in marks[:rounds]]
    for name, seconds in (("archspec", ours), ("plain loop", plain)):
        print(f"{name:<11}", *(f"{each:.2f} s" for each in seconds))
    print(f"ratio of the medians: {statistics.median(ours) / statistics.median(plain):.2f}")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
