"""`archspec analyze res2net50` against timm with torchinfo on the same network, as whole processes.

python -m benchmarks.startup [RUNS]
"""

import sys
from statistics import median

from benchmarks.processes import ARCHSPEC, measure

PARAMETERS = "25,699,120"
PEER = "import timm, torchinfo; torchinfo.summary(timm.create_model('res2net50_26w_4s'), (1, 3, 224, 224))"
COMMANDS = {"archspec analyze": [ARCHSPEC, "analyze", "res2net50"], "timm + torchinfo": [sys.executable, "-c", PEER]}


def main(runs=5):
    # In turns, so that both meet the same load. The first round only warms the file cache.
    rounds = [[measure(*command) for command in COMMANDS.values()] for _ in range(runs + 1)][1:]
    results = []
    for name, samples in zip(COMMANDS, zip(*rounds, strict=True), strict=True):
        seconds, cpu_seconds, megabytes, outputs = zip(*samples, strict=True)
        assert all(PARAMETERS in output for output in outputs), f"{name} did not report {PARAMETERS} parameters"
        results.append((median(seconds), max(megabytes)))
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}; CPU {median(cpu_seconds):.2f}"
        print(f"{name}: {median(seconds):.2f} s ({spread}), {max(megabytes):.0f} MB")
    (ours, memory), (theirs, _) = results
    print(f"{theirs / ours:.1f} times as fast (target: 10), in {memory:.0f} MB (target: under 100)")
    return theirs / ours < 10 or memory >= 100


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
