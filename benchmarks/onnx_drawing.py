"""`archspec draw` on our own ONNX export against the same on its spec, as whole processes.

python -m benchmarks.onnx_drawing [SPEC ...]
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import archspec
from benchmarks.processes import ARCHSPEC, measure

RUNS = 3
TARGET = 2.5


def ratio(name, folder):
    file = folder / f"{name}.onnx"
    archspec.load(name).export(file)
    # In turns, so that both meet the same load.
    rounds = [
        [measure(ARCHSPEC, "draw", str(source), "-o", str(folder / "a.svg"))[0] for source in (name, file)]
        for _ in range(RUNS)
    ]
    from_spec, from_file = map(median, zip(*rounds, strict=True))
    print(f"{name}: {from_spec:.2f} s from the spec, {from_file:.2f} s from ONNX: {from_file / from_spec:.2f} times")
    return from_file / from_spec


def main(*names):
    with tempfile.TemporaryDirectory() as folder:
        return max(ratio(name, Path(folder)) for name in names or ("lenet5", "skip2net50")) >= TARGET


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
