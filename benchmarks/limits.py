"""Times the refusal of each limit, and how time and memory grow with a network's size.

Run from the project's folder: python -m benchmarks.limits
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.language.test_limits import EXCESSES, spec

WORK = {
    "visits": spec("[{repeat: 9000, layers: [{repeat: 9000, layers: [{relu: {}, when: $i < 0}]}]}]"),
    "nodes in blocks": spec("[{conv_bn: {out: 1, kernel: 1}, repeat: 40000}]"),
}
UNIT = "[{add: [conv_bn: {out: 4, kernel: 3}, identity], repeat: %d}]"
COMPILE = "import archspec, sys; archspec.load(sys.argv[1]).compile('cpu')"


def measure(text, *arguments):
    """CPU seconds and peak megabytes of a whole process."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.yaml")
        path.write_text(text)
        process = subprocess.Popen(
            [sys.executable, *arguments, path], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status)


def main():
    for name, text in ({name: text for name, (text, _) in EXCESSES.items()} | WORK).items():
        seconds, megabytes, status = measure(text, "-m", "archspec", "check")
        print(f"{name:<28} exit {status} {seconds:5.2f} s {megabytes:5.0f} MB")
    commands = {
        "check": ("-m", "archspec", "check"),
        "analyze": ("-m", "archspec", "analyze"),
        "compile": ("-c", COMPILE),
    }
    for name, arguments in commands.items():
        small, large = (measure(f"input: [4, 4, 4]\nlayers: {UNIT % count}", *arguments) for count in (2000, 20000))
        print(
            f"{name}: 8,000 nodes {small[0]:.1f} s, 80,000 nodes {large[0]:.1f} s (exit {large[2]}); "
            f"{large[0] / small[0]:.1f} times the time, {large[1] / small[1]:.1f} times the memory"
        )


if __name__ == "__main__":
    main()
