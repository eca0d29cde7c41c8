"""A tiny network, and data that it learns in a few steps."""

import numpy
import torch
from PIL import Image

import archspec
from archspec.api.training import train
from archspec.training.processes import Processes
from archspec.weights import open_weights

CPU = Processes(torch.device("cpu"))

SPEC = """\
name: toy
input: [1, 8, 8]
params: {classes: 10, width: 4}
layers:
  - {name: stem, conv_bn: {out: $width, kernel: 3, stride: 2}}
  - name: side
    head: {training_only: true, loss_weight: 0.3, layers: [flatten, linear: $classes]}
  - flatten
  - dropout: 0.2
  - {name: classifier, linear: $classes}
train: {epochs: 3, batch_size: 16, learning_rate: 0.02, flip: true}
"""

PLAIN = "name: plain\ninput: [1, 8, 8]\nlayers: [flatten, linear: 3]\n"


def stripes(count, classes=3, seed=0):
    """Noisy grey pictures of 8x8 in which the place of a bright row is the class."""
    labels = numpy.arange(count) % classes
    images = numpy.random.default_rng(seed).integers(0, 120, (count, 8, 8), dtype=numpy.uint8)
    images[numpy.arange(count), 1 + 2 * labels] += 130
    return images, labels


def write_npz(path, train=60, test=21):
    (x_train, y_train), (x_test, y_test) = stripes(train), stripes(test, seed=1)
    numpy.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path


def write_folders(root, names=("high", "middle", "low"), count=30, seed=0):
    for index, (image, label) in enumerate(zip(*stripes(count, len(names), seed), strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{index:03}.png")
    return root


def train_toy(folder, out="run", spec=SPEC, data=None, overrides=None, params=None, input=None, **options):
    """The run's result."""
    (folder / "toy.yaml").write_text(spec)
    net, data = archspec.load(folder / "toy.yaml", params, input), data or write_npz(folder / "data.npz")
    return train(net, data, folder / out, device="cpu", **(overrides or {}), **options).run.result()


def weights(folder, which="last"):
    return open_weights(folder / f"{which}.safetensors").state


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
