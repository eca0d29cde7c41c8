"""How long whole commands take, each as a ratio to another process.

python -m benchmarks.startup [RUNS]
"""

import compileall
import sys
import tempfile
from pathlib import Path
from statistics import median

import archspec
from benchmarks.processes import ARCHSPEC, measure

PARAMETERS = "25,699,120"
PEER = "import timm, torchinfo; torchinfo.summary(timm.create_model('res2net50_26w_4s'), (1, 3, 224, 224))"


def timed(commands, runs, expected=""):
    """The median seconds and the most megabytes of each. They take turns, so that all meet the same load."""
    rounds = [[measure(*command) for command in commands.values()] for _ in range(runs)]
    results = []
    for name, samples in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, cpu_seconds, megabytes, outputs = zip(*samples, strict=True)
        assert all(expected in output for output in outputs), f"{name} did not report {expected}"
        results.append((median(seconds), max(megabytes)))
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}; CPU {median(cpu_seconds):.2f}"
        print(f"{name}: {median(seconds):.2f} s ({spread}), {max(megabytes):.0f} MB")
    return results


def analyzing(runs):
    commands = {
        "archspec analyze": [ARCHSPEC, "analyze", "res2net50"],
        "timm + torchinfo": [sys.executable, "-c", PEER],
    }
    (ours, memory), (theirs, _) = timed(commands, runs, PARAMETERS)
    print(f"{theirs / ours:.1f} times as fast (target: 10), in {memory:.0f} MB (target: under 100)\n")
    return theirs / ours >= 10 and memory < 100


def compiling(runs, folder):
    commands = {
        "archspec compile": [ARCHSPEC, "compile", "skip2net50", "--device", "cpu", "-o", folder / "skip2net50.py"],
        "import torch": [sys.executable, "-c", "import torch"],
    }
    (ours, _), (torch, _) = timed(commands, runs)
    print(f"{ours / torch:.2f} times as long as importing torch (target: under 3)\n")
    return ours / torch < 3


def drawing(runs, file):
    commands = {
        "draw our ONNX file": [ARCHSPEC, "draw", file, "-o", file.with_name("file.svg")],
        "draw its spec": [ARCHSPEC, "draw", "resnet50", "-o", file.with_name("spec.svg")],
    }
    (from_file, _), (from_spec, _) = timed(commands, runs)
    print(f"{from_file / from_spec:.2f} times as long as drawing the spec (target: under 2.5)")
    return from_file / from_spec < 2.5


def main(runs=3):
    compileall.compile_dir(Path(archspec.__file__).parent, quiet=1)  # As pip does when it installs a package.
    with tempfile.TemporaryDirectory() as name:
        file = Path(name) / "resnet50.onnx"
        # This also brings torch and archspec into the file cache.
        measure(sys.executable, "-c", "import archspec, sys; archspec.load('resnet50').export(sys.argv[1])", file)
        on_target = [analyzing(runs), compiling(runs, file.parent), drawing(runs, file)]
    return not all(on_target)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
