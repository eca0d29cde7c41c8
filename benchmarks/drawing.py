"""`archspec draw` as a whole process: the slowest default drawings, and two deep networks fully opened.

python -m benchmarks.drawing
"""

import sys
import tempfile
import time

import archspec
from archspec.diagram import render
from archspec.language.spec.sources import bundled_specs
from benchmarks.processes import ARCHSPEC, measure

FORMATS = ("svg", "pdf", "png", "html")


def work(name):
    start = time.process_time()
    render(archspec.load(name).graph)
    return time.process_time() - start


def main():
    work("inception_v1")  # It imports whatever any of them needs.
    slowest = sorted(bundled_specs(), key=work)[-3:]
    cases = [([name], 2) for name in slowest] + [([name, "--all"], 10) for name in ("resnet152", "densenet201")]
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for arguments, target in cases:
            runs = {format: measure(ARCHSPEC, "draw", *arguments, "-o", f"{folder}/net.{format}") for format in FORMATS}
            times = (f"{format} {run.seconds:.2f} s (CPU {run.cpu_seconds:.2f})" for format, run in runs.items())
            print(f"{' '.join(arguments)}: {', '.join(times)}; target: {target} s", flush=True)
            missed |= any(run.seconds > target for run in runs.values())
    return missed


if __name__ == "__main__":
    sys.exit(main())
