"""Huge sizes cost nothing, and work grows in step with the graph. Calls and bytes are counted, not seconds."""

import cProfile
import json
import pstats
import tracemalloc

import pytest

from archspec.analysis import analyze
from archspec.language.expand import load_text
from archspec.views.records import analysis_json
from archspec.views.summary import analysis_text

CONV = "conv: {out: $channels, kernel: 3, padding: 1}"


def graph_of(input, layers):
    return load_text(f"input: {input}\nlayers: {layers}").graph


def report(graph):
    analysis = analyze(graph)
    analysis_text(analysis)
    return analysis_json(analysis, advice=True)


def peak_bytes(graph):
    tracemalloc.start()
    try:
        text = report(graph)
        return tracemalloc.get_traced_memory()[1], json.loads(text)["layers"][-1]
    finally:
        tracemalloc.stop()


def calls(graph):
    with cProfile.Profile() as profile:
        report(graph)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("step", "field"),
    [
        ("upsample: 2", 2),
        ("upsample: {scale: 2, mode: linear}", 3),
        ("conv_transpose: {out: 1, kernel: 2, stride: 2}", 2),
        ("conv_transpose: {out: 1, kernel: 4, stride: 2, padding: 1}", 3),
    ],
)
def test_forty_doublings(step, field):
    size, layer = peak_bytes(graph_of([1, 4], f"[{{{step}, repeat: 40}}, {CONV}]"))
    assert (layer["receptive_field"], layer["stride"], layer["exact"]) == ([field], [2**-40], True)
    assert size < 1e6


def test_a_billion_channels():
    split = f"split: {{parts: 2, layers: [{{{CONV}, when: $first}}]}}"
    depthwise = "conv: {out: $channels, kernel: 3, groups: $channels}"
    layers = f"[{split}, {depthwise}, lrn: 5, slice: {{start: 500000002}}]"
    size, layer = peak_bytes(graph_of([10**9, 8], layers))
    assert (layer["receptive_field"], layer["exact"]) == ([3], True)
    assert size < 1e6


def test_a_shuffle_of_too_many_channels_is_an_estimate_until_they_are_mixed():
    layers = f"[split: {{parts: 2, layers: [{{{CONV}, when: $first}}]}}, channel_shuffle: 2, {CONV}]"
    *_, shuffled, mixed = analyze(graph_of([10**9, 8], layers)).layers
    assert (shuffled.receptive_field, shuffled.exact) == ((3,), False)
    assert (mixed.receptive_field, mixed.exact) == ((5,), True)


def test_a_huge_kernel_after_upsampling():
    size, layer = peak_bytes(graph_of([1, 10**9], "[upsample: 4, avg_pool: {kernel: 1000000000, stride: 1}]"))
    assert (layer["receptive_field"], layer["exact"]) == ([250_000_001], True)
    assert size < 1e6


def test_a_stride_of_thousands_of_digits_is_unknown():
    graph = graph_of([1, 4], "[{conv: {out: 1, kernel: 3, stride: 2, padding: 1}, repeat: 200}]")
    layers = json.loads(report(graph))["layers"]
    assert (layers[99]["receptive_field"], layers[99]["exact"]) == ([2**101 - 1], True)
    assert (layers[-1]["receptive_field"], layers[-1]["exact"]) == (None, False)


@pytest.mark.parametrize(
    ("layers", "small", "large"),
    [
        (f"[{{add: [identity, [{CONV}, relu]], repeat: N}}]", 20, 200),
        ("[{concat: [identity, [conv: {out: 1, kernel: 3, padding: 1}]], repeat: N}]", 30, 300),
        (f"[split: {{parts: N, layers: [{{add: [identity, from: previous], when: not $first}}, {CONV}]}}]", 20, 200),
        (f"[{{add: [identity, [avg_pool: 2, {CONV}, upsample: 2]], repeat: N}}]", 10, 100),
        ("[dense_block: {count: N, layers: [batch_norm, conv: {out: 1, kernel: 3, padding: 1}]}]", 20, 63),
    ],
)
def test_ten_times_the_graph_is_at_most_twelve_times_the_work(layers, small, large):
    graphs = [graph_of([200, 8, 8], layers.replace("N", str(count))) for count in (small, large)]
    report(graphs[0])  # Whatever is done once in a process is not part of the comparison.
    assert calls(graphs[1]) <= 12 * calls(graphs[0])
    assert peak_bytes(graphs[1])[0] <= 12 * peak_bytes(graphs[0])[0]
