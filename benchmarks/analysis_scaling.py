"""How the analysis's time grows from a tenth of the limits on nodes and edges up to those limits.

python -m benchmarks.analysis_scaling
"""

import gc
import time

from archspec.analysis import analyze
from archspec.language.expand import load_text
from archspec.views.records import analysis_json
from archspec.views.summary import analysis_text

CONV = "conv: {out: 1, kernel: 3, padding: 1}"
NETWORKS = {
    "residual": (f"[{{add: [identity, [{CONV}, relu]], repeat: N}}]", 3_300, 33_000),
    "chain of concats": (f"[{{concat: [identity, [{CONV}]], repeat: N}}]", 4_900, 49_000),
    "down and up": (f"[{{add: [identity, [avg_pool: 2, {CONV}, upsample: 2]], repeat: N}}]", 2_400, 24_000),
    "dense block": (f"[dense_block: {{count: N, layers: [{CONV}]}}]", 443, 1_400),
}


def report(graph):
    analysis = analyze(graph)
    return analysis_text(analysis), analysis_json(analysis, advice=True)


def measure(layers):
    graph = load_text(f"input: [1, 8, 8]\nlayers: {layers}").graph
    gc.collect()
    start = time.process_time()
    report(graph)
    seconds = time.process_time() - start
    edges = sum(len(node.inputs) for node in graph.nodes)
    print(f"  {len(graph.nodes):,} nodes, {edges:,} edges: {seconds:.2f} CPU seconds", flush=True)
    return seconds


if __name__ == "__main__":
    for name, (layers, *counts) in NETWORKS.items():
        print(name)
        small, large = (measure(layers.replace("N", str(count))) for count in counts)
        print(f"  {large / small:.1f} times the time")
