"""Exports every bundled spec, and runs each file in a process that cannot import archspec.

    python -m benchmarks.export_sweep [--formats py onnx pt2] [--results FILE] [SPEC...]

The weights and statistics are random, and inputs are small where the network allows. With `--results`, what has passed
is kept in that file and is not run again.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch

import archspec
from archspec.verification import random_batch, random_copy
from tests.exporters.outsider import Outsider
from tests.zoo.catalog import NAMES, small_input

TOLERANCE = 1e-4


def measure(name, suffix, outsider, folder):
    """The file's largest error, over the largest output, on a batch of a size that the export's check did not use."""
    network = archspec.load(name, input=small_input(name))
    model, inputs = random_copy(network.graph, network.compile("cpu")), random_batch(network.graph, 4, seed=7)
    path, start = folder / f"{name}.{suffix}", time.process_time()
    network.export(path, model)
    seconds = time.process_time() - start
    with torch.no_grad():
        expected = model(*inputs)
    actual = outsider.run(path, network, model, inputs)["out"]
    size = expected.abs().max()
    return {
        "error": float((actual - expected).abs().max() / size),
        "dependence": float((expected[0] - expected[1]).abs().max() / size),
        "seconds": round(seconds, 1),
    }


def passed(row):
    return row is not None and row["error"] < min(TOLERANCE, row["dependence"] / 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("specs", nargs="*", default=NAMES)
    parser.add_argument("--formats", nargs="+", choices=["py", "onnx", "pt2"], default=["py", "onnx"])
    parser.add_argument("--results", type=Path)
    options = parser.parse_args()
    results = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    failed = False
    with Outsider() as outsider:
        for suffix in options.formats:
            rows = results.setdefault(suffix, {})
            for name in (name for name in options.specs if not passed(rows.get(name))):
                try:
                    with tempfile.TemporaryDirectory() as folder:
                        rows[name] = measure(name, suffix, outsider, Path(folder))
                    print(f"{name}.{suffix}", rows[name], "" if passed(rows[name]) else "FAILED", flush=True)
                except (archspec.ArchspecError, RuntimeError) as failure:
                    print(f"{name}.{suffix} FAILED: {failure}", flush=True)
                if options.results:
                    options.results.write_text(json.dumps(results, indent=1))
            errors = [rows[name]["error"] for name in options.specs if passed(rows.get(name))]
            print(f".{suffix}: {len(errors)} of {len(options.specs)} agree, within {max(errors, default=0):.0e}")
            failed |= len(errors) < len(options.specs)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
