"""Times the ONNX export beside torch's two exporters, and the commands that write and read such a file.

python -m benchmarks.export_speed [writing | large | reading]
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import onnx
import torch
import torchvision

import archspec
from archspec.exporters.onnx import onnx_model
from benchmarks.processes import ARCHSPEC, measure
from tests.support import randomize


def by_torch(model, path, dynamo):
    torch.onnx.export(model, (torch.randn(1, 3, 224, 224),), path, dynamo=dynamo, verbose=False)


def show(label, *command):
    print(f"{label:44}{measure(ARCHSPEC, *map(str, command)).seconds:5.1f} s", flush=True)


def writing(folder):
    network, theirs = archspec.load("resnet50"), torchvision.models.resnet50().eval()
    model = network.compile("cpu")
    for label, write in {
        "ResNet-50, written": lambda path: onnx.save(onnx_model(network.graph, model.state_dict()), path),
        "  and checked": lambda path: network.export(path, model, force=True),
        "  by torch.onnx.export": lambda path: by_torch(theirs, path, dynamo=True),
        "  by torch.onnx.export(dynamo=False)": lambda path: by_torch(theirs, path, dynamo=False),
    }.items():
        start = time.perf_counter()
        write(folder / "a.onnx")
        print(f"{label:44}{time.perf_counter() - start:5.1f} s", flush=True)


def large(folder):
    show("compile of ResNet-18 at 2048x2048", "compile", "resnet18", "--input", "3,2048,2048", "-o", folder / "b.onnx")


def reading(folder):
    by_torch(randomize(torchvision.models.resnet50()).eval(), path := folder / "c.onnx", dynamo=False)
    show("draw of torch's ResNet-50", "draw", path, "-o", folder / "c.svg")
    show("import of it", "import", path, "-o", folder / "c.yaml", "--weights", folder / "c.safetensors")


def main(*names):
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (writing, large, reading)}
    with tempfile.TemporaryDirectory() as folder:
        for name in names or parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
