"""`archspec analyze res2net50` against timm with torchinfo on the same network, as whole processes.

python tests/benchmarks/startup.py [RUNS]
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

PARAMETERS = "25,699,120"
PEER = "import timm, torchinfo; torchinfo.summary(timm.create_model('res2net50_26w_4s'), (1, 3, 224, 224))"
COMMANDS = {
    "archspec analyze": [str(Path(sys.executable).with_name("archspec")), "analyze", "res2net50"],
    "timm + torchinfo": [sys.executable, "-c", PEER],
}


def measure(command):
    """The seconds and the peak megabytes of one process."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status or PARAMETERS not in output:
        sys.exit(f"{command} did not report {PARAMETERS} parameters")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(runs=5):
    # In turns, so that both meet the same load. The first round only warms the file cache.
    rounds = [[measure(command) for command in COMMANDS.values()] for _ in range(runs + 1)][1:]
    results = []
    for name, samples in zip(COMMANDS, zip(*rounds, strict=True), strict=True):
        seconds, megabytes = zip(*samples, strict=True)
        results.append((statistics.median(seconds), max(megabytes)))
        print(f"{name}: {results[-1][0]:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), {max(megabytes):.0f} MB")
    (ours, memory), (theirs, _) = results
    print(f"{theirs / ours:.1f} times as fast (target: 10), in {memory:.0f} MB (target: under 100)")
    return theirs / ours < 10 or memory >= 100


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
