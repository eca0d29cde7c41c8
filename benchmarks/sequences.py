"""A training step of each bundled sequence network, beside the same network written by hand in torch.

    python -m benchmarks.sequences [--cpu-time] [NAME...]

It prints the hand-written model's time over ours, so 1 is level. `--cpu-time` uses one thread and counts its time on
the processor, which other work on the machine hardly changes. The rotary ViT has two rows: its hand-written model turns
the pairs as timm does, and then by a complex product.
"""

import argparse
import time

import torch
from torch.nn import functional

import archspec
from archspec.verification import random_batch
from tests.zoo.sequences import MODELS, RotaryVit, rotate

BATCHES = {"crnn": 32, "tcn": 16, "text_cnn": 64, "vit_rotary": 4}
CASES = [*MODELS.items(), ("vit_rotary", lambda: RotaryVit(rotate))]  # The last turns by a complex product.
ROUNDS = 7


def stepper(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    labels = torch.zeros(len(batch), dtype=torch.long)

    def step():
        optimizer.zero_grad()
        functional.cross_entropy(model(batch), labels).backward()
        optimizer.step()

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--cpu-time", action="store_true")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    if options.cpu_time:
        torch.set_num_threads(1)
    print("network     batch  by hand  archspec  ratio")
    for name, create in CASES:
        if name not in options.names:
            continue
        network = archspec.load(name)
        [batch] = random_batch(network.graph, BATCHES[name])
        if batch.dim() == 4:
            batch = batch.contiguous(memory_format=torch.channels_last)  # As `archspec train` has it.
        steps = [stepper(model, batch) for model in (create(), network.compile("cpu"))]
        times = [[], []]
        for _ in range(ROUNDS):
            for step, taken in zip(steps, times, strict=True):
                start = clock()
                step()
                taken.append(clock() - start)
        theirs, ours = map(min, times)
        print(f"{name:11} {len(batch):5} {1000 * theirs:5.0f} ms {1000 * ours:6.0f} ms {theirs / ours:6.2f}")


if __name__ == "__main__":
    main()
