"""A tiny network, and data that it learns in a few steps."""

import numpy
import torch
from PIL import Image

import archspec
from archspec.recipe import TASK_NAMES
from archspec.training.processes import Processes
from archspec.weights import open_weights

CPU = Processes(torch.device("cpu"))
ARRAY_TASKS = [name for name in TASK_NAMES if name != "detection"]  # tests/detection has the toys with boxes.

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


def toy_task(task, size, count=72):
    """A spec's text, and inputs with targets that it learns in a few steps."""
    generator = numpy.random.default_rng(0)
    hidden = generator.standard_normal((count, 2, *[1] * len(size))).astype(numpy.float32)
    x = generator.standard_normal((count, 2, *size)).astype(numpy.float32)
    layers = "conv: {out: $classes, kernel: 1}"
    if task == "segmentation":
        y = (x[:, 0] > x[:, 1]).astype(numpy.uint8)
    elif task == "restoration":
        y = 20 * x[:, ::-1] + 530
    else:
        x, hidden, layers = 0.3 * x + hidden, hidden.reshape(count, 2), "global_avg_pool, flatten, linear: $classes"
        flags = (hidden > 0).astype(numpy.int64)
        y = {"classification": hidden.argmax(1), "multilabel": flags, "regression": hidden * [900, 0.01] + [5e4, 0]}[
            task
        ]
    recipe = "train: {epochs: 4, batch_size: 8, learning_rate: 0.15}"
    return f"input: {[2, *size]}\nparams: {{classes: 2}}\nlayers: [{layers}]\n{recipe}\n", 20 * x + 500, y


def train_toy(folder, out="run", spec=SPEC, data=None, overrides=None, params=None, input=None, **options):
    """The run's result."""
    (folder / "toy.yaml").write_text(spec)
    net, data = archspec.load(folder / "toy.yaml", params, input), data or write_npz(folder / "data.npz")
    return net.train(data, folder / out, device="cpu", **(overrides or {}), **options).run.result()


def weights(folder, which="last"):
    return open_weights(folder / f"{which}.safetensors").state


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
