"""A training step of `vit_tiny`, whose tokens are channels-first, against timm's.

python -m benchmarks.tokens [--batch 8] [--rounds 15] [--device cuda]
"""

import argparse
import statistics
import time

import timm
import torch

import archspec


def stepper(model, x, labels):
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        start = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if x.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter() - start

    return step


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    models = (
        archspec.load("vit_tiny").compile(options.device),
        timm.create_model("vit_tiny_patch16_224").to(options.device),
    )
    print("| Batch | timm, ms | Ours over timm's, median (quartiles) |\n|---|---|---|")
    for batch in options.batch:
        x, labels = torch.randn(batch, 3, 224, 224, device=options.device), torch.arange(batch, device=options.device)
        ours, theirs = (stepper(model, x, labels) for model in models)
        ours(), theirs()
        # In turns, and with each going first equally often.
        pairs = [(ours(), theirs()) if turn % 2 else (theirs(), ours())[::-1] for turn in range(options.rounds)]
        low, middle, high = statistics.quantiles([first / second for first, second in pairs])
        milliseconds = statistics.median(pair[1] for pair in pairs) * 1e3
        print(f"| {batch} | {milliseconds:.0f} | {middle:.2f} ({low:.2f} to {high:.2f}) |")


if __name__ == "__main__":
    main()
