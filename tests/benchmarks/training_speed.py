"""Times epochs of `archspec train lenet5` against a plain PyTorch loop over tensors in memory.

Usage: python tests/benchmarks/training_speed.py FASHION_MNIST_FOLDER [ROUNDS]

The two take turns, so that a busy machine slows both. An epoch of ours runs from one checkpoint to the next, so it
includes validation, writing the run folder and drawing the curves. The plain loop only trains, on as many images.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy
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

    def mark():
        marks.append((time.perf_counter(), time.process_time()))

    def save_then_take_turns(self):
        save(self)
        if self.history:  # The first save comes before any epoch.
            mark()
            plain_epoch()
        mark()

    with tempfile.TemporaryDirectory() as out, mock.patch.object(trainer._Trainer, "save", save_then_take_turns):
        request = Request("lenet5", source, Path(out), overrides={"epochs": rounds})
        trainer.train(request, Processes(torch.device("cpu")))
    print(f"{torch.get_num_threads()} threads")
    for clock, seconds in zip(("wall", "CPU"), numpy.diff(marks, axis=0).T, strict=True):
        ours, plain = seconds[::2], seconds[1::2]
        print(
            f"{clock} seconds: archspec {ours.round(2)}, plain {plain.round(2)}, ratio {ours.sum() / plain.sum():.2f}"
        )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
