"""Times epochs of `archspec train lenet5` against a plain PyTorch loop over tensors in memory.

Usage: python tests/benchmarks/training_speed.py FASHION_MNIST_FOLDER [ROUNDS]

They take turns, so that a busy machine slows all. An epoch of ours runs from one checkpoint to the next, so it
includes validation and writing the run folder. The plain loop only trains, on as many images.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy
import torch
from torch import nn

from archspec.data.sources import read_dataset
from archspec.language.expand import load_file
from archspec.training import trainer
from archspec.training.plan import Request, divide
from archspec.training.processes import Processes

LAYOUTS = {"plain loop": torch.contiguous_format, "plain loop in channels-last": torch.channels_last}


def plain_loop(train, batch_size, layout):
    """A function that runs one epoch."""
    images = nn.functional.pad(torch.from_numpy(train.items) / 255, [2] * 4)
    images, labels = (images - images.mean()) / images.std(), torch.from_numpy(train.labels)
    images = images.clone(memory_format=layout)  # One channel fits either layout, and torch goes by the strides.
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.Tanh(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.Tanh(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)),
    ).to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)

    def epoch():
        for indexes in torch.randperm(len(labels)).split(batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[indexes]), labels[indexes]).backward()
            optimizer.step()

    return epoch


def main(source, rounds=3):
    recipe = load_file("lenet5").recipe
    train = divide(read_dataset(source, (1, 32, 32)), recipe)["train"]
    rivals = {name: plain_loop(train, recipe.batch_size, layout) for name, layout in LAYOUTS.items()}
    save, marks = trainer._Trainer.save, []

    def mark():
        marks.append((time.perf_counter(), time.process_time()))

    def save_then_take_turns(self):
        save(self)
        mark()
        if self.history:  # The first save comes before any epoch.
            for epoch in rivals.values():
                epoch()
                mark()

    with tempfile.TemporaryDirectory() as out, mock.patch.object(trainer._Trainer, "save", save_then_take_turns):
        request = Request("lenet5", source, Path(out), overrides={"epochs": rounds})
        trainer.train(request, Processes(torch.device("cpu")))
    print(f"{torch.get_num_threads()} threads")
    for clock, seconds in zip(("wall", "CPU"), numpy.diff(marks, axis=0).T, strict=True):
        ours, *others = seconds.reshape(rounds, -1).T
        print(f"{clock} seconds of archspec: {ours.round(2)}")
        for name, theirs in zip(rivals, others, strict=True):
            print(f"  of the {name}: {theirs.round(2)}; archspec takes {ours.sum() / theirs.sum():.2f} times as long")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
