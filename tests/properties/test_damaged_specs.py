"""Any text gives a network or a located error.

For a long run, under caps on memory and time: python -m tests.properties.test_damaged_specs FIRST LAST [KIND...]
It prints each input that crashes, and each typo that builds a different network without an error.
"""

import difflib
import functools
import sys
import time
from collections import Counter

import archspec
from tests.graph.text import graph_text
from tests.properties.mutations import damaged


def structure(network):
    return [(node.op, node.inputs, node.shape) for node in network.graph.nodes]


@functools.cache
def original_structure(text):
    return structure(archspec.loads(text))


def outcome(text, original):
    try:
        network = archspec.loads(text)
    except archspec.SpecError as failure:
        assert failure.diagnostics
        assert all(f"{diagnostic.position}: error: " in str(failure) for diagnostic in failure.diagnostics)
        return "refused"
    if original is None:  # Nobody chose such a spec, so it is a good trial of the text that is stored for it.
        assert graph_text(archspec.loads(network.text()).graph) == graph_text(network.graph)
        network.analyze().to_dict()
    return "changed" if original and structure(network) != original_structure(original) else "accepted"


def test_damaged_specs():
    outcomes = Counter((kind, outcome(text, original)) for kind, text, original in map(damaged, range(300)))
    assert outcomes["remove a $", "refused"] > 10
    assert outcomes["remove a $", "changed"] == outcomes["misspell a word", "changed"] == 0


def long_run(first, last, kinds):
    import resource
    import signal

    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    totals, slowest = Counter(), 0.0
    for seed in range(first, last):
        kind, text, original = damaged(seed, kinds)
        signal.setitimer(signal.ITIMER_VIRTUAL, 10)  # Unhandled, it ends the process.
        start = time.process_time()
        try:
            result = outcome(text, original)
        except Exception as failure:
            result = f"crashed with {failure!r}"[:200]
        slowest = max(slowest, time.process_time() - start)
        totals[kind, result] += 1
        if result not in ("refused", "accepted"):
            lines = difflib.unified_diff((original or "").splitlines(), text.splitlines(), n=0)
            print(seed, kind, result, [line for line in list(lines)[2:] if line[0] in "+-"], flush=True)
    print(*sorted(totals.items()), f"slowest: {slowest:.1f} s", sep="\n")


if __name__ == "__main__":
    long_run(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
