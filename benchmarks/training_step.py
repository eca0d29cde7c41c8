"""A training step of the compiled module against the hand-written model's, and with `memory_efficient`.

    python -m benchmarks.training_step [--networks ...] [--batch 8] [--device cuda]

Memory is counted exactly, from the tensors that are alive, so it does not depend on the allocator.
"""

import argparse
import copy
import statistics
from functools import partial

import torch

from archspec.backend.memory_efficient import make_memory_efficient
from archspec.inference.timing import time_call
from archspec.views.tabular import markdown_table
from benchmarks.networks import REFERENCES, images, spread, twins
from tests.backend.memory import LiveTensors


def loss_of(model, x):
    outputs = model(x)
    outputs = outputs.values() if isinstance(outputs, dict) else outputs if isinstance(outputs, tuple) else [outputs]
    return sum(output.square().mean() for output in outputs)


def step(model, x):
    loss_of(model, x).backward()
    model.zero_grad()


def megabytes(model, x):
    """What the forward pass keeps for the backward pass, and the most that is alive during the two."""
    with LiveTensors(model) as live:
        loss = loss_of(model, x)
        kept = live.bytes
        loss.backward()
    model.zero_grad()
    return f"{kept / 1e6:.0f} / {live.peak / 1e6:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--networks", nargs="+", choices=REFERENCES, default=list(REFERENCES))
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    x, rows = images(options.batch).to(options.device), []
    for name in options.networks:
        reference, model = (twin.train().to(options.device) for twin in twins(name))
        models = {"reference": reference, "ours": model, "efficient": make_memory_efficient(copy.deepcopy(model))}
        memory = {f"{key.title()}, MB": megabytes(value, x) for key, value in models.items()}
        times, order = {key: [] for key in models}, list(models)
        for _ in range(options.rounds):
            for key in order:
                times[key].append(time_call(partial(step, models[key], x), options.device))
            order.append(order.pop(0))
        row = {"Network": name, "Reference, ms": round(statistics.median(times["reference"]) * 1e3)}
        for key, base in (("ours", "reference"), ("efficient", "ours")):
            row[f"Time, {key} over {base}"] = spread([a / b for a, b in zip(times[key], times[base], strict=True)])
        rows.append(row | memory)
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
