"""Receptive fields, judged by gradients."""

import itertools
import json
import random

import pytest

from archspec.analysis import analyze
from archspec.analysis.fields import patterns
from archspec.diagnostics import SpecError
from archspec.language.expand import load_text
from archspec.ops import OPS
from archspec.ops.base import Op
from tests.analysis.gradients import bounds, dependence, extents, paths, smallest


def graph_of(input, layers):
    return load_text(f"input: {input}\nlayers: {layers}").graph


def last(input, layers):
    return analyze(graph_of(input, layers)).layers[-1]


CONV = "conv: {out: $channels, kernel: 3, padding: 1}"
DOWN = "conv: {out: $channels, kernel: 3, stride: 2, padding: 1}"
DEPTHWISE = "conv: {out: $channels, kernel: 3, padding: 1, groups: $channels}"
LEFT, RIGHT = "pad: {amount: [[3, -3]]}", "pad: {amount: [[-3, 3]]}"

CASES = {
    "each axis": ([1, 14, 14], "[conv: {out: 1, kernel: [1, 3], stride: [2, 1], dilation: [1, 3]}, avg_pool: [3, 2]]"),
    "three axes": (
        [1, 6, 7, 8],
        "[conv: {out: 1, kernel: [1, 2, 3], stride: 2}, upsample: {scale: 2, mode: trilinear}]",
    ),
    "uneven padding": ([1, 32], f"[add: [[conv: {{out: 1, kernel: 4, padding: same}}], [{LEFT}]], {CONV}]"),
    "same_tf": ([1, 32], f"[add: [[{DOWN}], [conv: {{out: 1, kernel: 3, stride: 2, padding: same_tf}}]]]"),
    "shifted channels stay apart": ([1, 32], f"[concat: [[{LEFT}], [{RIGHT}]], {DEPTHWISE}, {CONV}]"),
    "a slice of a concat": ([2, 32], f"[concat: [[{CONV}, {CONV}], identity], slice: {{start: 2}}, {CONV}]"),
    "a shuffle": (
        [2, 32],
        f"[concat: [[{LEFT}], [{RIGHT}]], channel_shuffle: 2, conv: {{out: 2, kernel: 1, groups: 2}}]",
    ),
    "no shuffle": ([2, 32], f"[concat: [[{LEFT}], [{RIGHT}]], conv: {{out: 2, kernel: 1, groups: 2}}]"),
    "lrn": ([2, 32], f"[concat: [[{LEFT}], identity, [{RIGHT}]], lrn: {{size: 2, alpha: 0.1}}, slice: {{stop: 4}}]"),
    "connections": (
        [1, 32],
        f"[concat: [[{LEFT}], identity, [{RIGHT}]], conv: {{out: 2, kernel: 2, connections: [[0, 1], [2]]}}]",
    ),
    "a one-channel gate": ([2, 32], f"[concat: [[{LEFT}], identity], multiply: [identity, [channel_mean, {CONV}]]]"),
    "strip pooling": ([1, 6, 9], "[multiply: [identity, [adaptive_avg_pool: [6, 1]]], conv: {out: 1, kernel: 2}]"),
    "a gate from one window": ([1, 9], "[multiply: [identity, [slice: {start: 2, stop: 3, dim: 1}]]]"),
    "a spatial slice": ([1, 20, 8], "[add: [[slice: {start: 4, dim: 1}], [slice: {stop: -4, dim: 1}]]]"),
    "an odd size restored": (
        [1, 45],
        "[{name: top, layers: [relu]}, add: [identity, [avg_pool: 2, upsample: {like: top}]]]",
    ),
    "unequal strides": ([1, 16], "[add: [[avg_pool: 2], [conv: {out: 1, kernel: 9}]], avg_pool: 2]"),
    "gaps": ([1, 16], "[conv_transpose: {out: 1, kernel: 1, stride: 3}, conv: {out: 1, kernel: 3, dilation: 2}]"),
    "a branch of gaps": (
        [1, 5, 12],
        "[add: [identity, [conv: {out: 1, kernel: [1, 5], padding: same}, pad: {amount: [[0, 1], [0, 0]]}, "
        "conv_transpose: {out: 1, kernel: 1, stride: [2, 1], padding: [1, 0]}, "
        "avg_pool: {kernel: 1, stride: [2, 1]}]]]",
    ),
    "a branch that sees only padding along another axis": (
        [1, 12, 1],
        "[add: [identity, [conv: {out: 1, kernel: [5, 1], padding: [2, 1]}, avg_pool: {kernel: 1, stride: [1, 3]}]]]",
    ),
    "taps on either side of the map": (
        [1, 12, 1],
        "[concat: [identity, [conv: {out: 1, kernel: [5, 2], dilation: [1, 2], padding: [2, 1]}]]]",
    ),
    "only gaps": (
        [1, 16],
        "[conv_transpose: {out: 1, kernel: 1, stride: 2, padding: 1}, conv: {out: 1, kernel: 1, stride: 2}]",
    ),
}
for mode, scale in itertools.product(["nearest", "linear", "area"], [2, 3, 1.5, 2.5, 0.5, 0.75, 0.25]):
    CASES[f"{mode} by {scale}"] = ([1, 48], f"[{DOWN}, upsample: {{scale: {scale}, mode: {mode}}}, {CONV}]")
for mode, scale in itertools.product(["nearest", "bilinear", "bicubic"], [[2, 3], [1.5, 0.5], [1, 5], [1.05, 2.1]]):
    size = [1, 8, 14 if scale[1] < 1 else 8]
    CASES[f"{mode} by {scale}"] = (size, f"[upsample: {{scale: {scale}, mode: {mode}}}, avg_pool: 2]")
for size in (1, 12, 23, 24, 47, 70):
    aligned = f"upsample: {{size: {size}, mode: linear, align_corners: true}}"
    CASES[f"aligned corners to {size}"] = ([1, 48], f"[avg_pool: 2, {aligned}]")
for size in (2, 5, 7, 24, 31):
    CASES[f"adaptive pool to {size}"] = ([1, 26], f"[conv: {{out: 1, kernel: 3}}, adaptive_avg_pool: {size}]")
for kernel, stride, dilation in itertools.product([1, 2, 3, 4], [1, 2, 3], [1, 2, 3]):
    fields = f"out: 1, kernel: {kernel}, stride: {stride}, dilation: {dilation}, padding: 1"
    CASES[f"transposed {kernel}/{stride}/{dilation}"] = ([1, 48], f"[{DOWN}, conv_transpose: {{{fields}}}, {CONV}]")


@pytest.mark.parametrize("name", CASES)
def test_every_layer_sees_what_its_gradients_reach(name):
    graph = graph_of(*CASES[name])
    for layer in analyze(graph).layers:
        assert layer.receptive_field == extents(dependence(graph, layer.id)), layer.path
        assert layer.smallest_field == smallest(graph, layer.id), layer.path
        assert layer.exact and not layer.is_global


@pytest.mark.parametrize(
    "pool",
    [
        "max_pool: {kernel: 3, stride: 2, dilation: 2, ceil_mode: true}",
        "max_pool: {kernel: 2, stride: 1, padding: same}",
        "adaptive_max_pool: 5",
        "stochastic_pool: {kernel: 3, stride: 2}",
    ],
)
def test_pools_that_choose(pool):
    graph = graph_of([1, 18], f"[conv: {{out: 1, kernel: 2}}, {pool}]")
    assert analyze(graph).layers[-1].receptive_field == extents(dependence(graph, 2, trials=100))


def test_the_slices_of_a_res2net_block():
    body = f"[{{add: [identity, from: previous], when: not $first and not $last}}, {{{CONV}, when: not $last}}]"
    split = f"split: {{parts: 4, layers: {body}}}"
    fields = [last([8, 16], f"[{split}, slice: {{start: {at}, stop: {at + 2}}}]") for at in (0, 2, 4, 6)]
    assert [layer.receptive_field for layer in fields] == [(3,), (5,), (7,), (1,)]
    assert [layer.smallest_field for layer in fields] == [(3,), (3,), (3,), (1,)]


def test_each_input_has_its_own_field():
    text = f"input: {{fine: [1, 32], coarse: [1, 16]}}\nlayers: [add: [[{DOWN}], [from: coarse, {CONV}, {CONV}]]]"
    analysis = analyze(load_text(text).graph)
    layer = analysis.to_dict()["layers"][-1]
    for source, name in enumerate(["fine", "coarse"]):
        measured = extents(dependence(analysis.graph, analysis.layers[-1].id, source))
        assert tuple(layer["by_input"][name]["receptive_field"]) == measured
    assert [layer["by_input"][name]["stride"] for name in ("fine", "coarse")] == [[2], [1]]
    assert (layer["receptive_field"], layer["stride"], layer["smallest_field"]) == ([5], [1], [3])


@pytest.mark.parametrize(
    ("layers", "field", "is_global"),
    [
        (f"[{CONV}, se: {{reduction: 1}}, {CONV}]", (5, 5), True),
        (f"[{CONV}, global_max_pool, conv: {{out: 1, kernel: 1}}]", None, True),
        (f"[{CONV}, adaptive_avg_pool: 1]", None, True),
        (f"[{CONV}, group_norm: 1]", (3, 3), True),
        (f"[{CONV}, flatten, linear: 2]", None, False),
        (f"[multiply: [[{CONV}], [flatten, linear: 2, reshape: [2, 1, 1]]]]", (3, 3), True),
        (f"[{CONV}, reshape: [2, 8, 8]]", (3, 3), False),
        ("[concat: [identity, [global_avg_pool, upsample: 8]], slice: {stop: 2}]", (1, 1), False),
        ("[{name: one, global_avg_pool: {}}, from: input, upsample: {like: one}]", (1, 1), False),
    ],
)
def test_global_paths_are_flagged_and_left_out(layers, field, is_global):
    graph = graph_of([2, 8, 8], layers)
    layer = analyze(graph).layers[-1]
    assert (layer.receptive_field, layer.is_global) == (field, is_global)
    if field:
        assert extents(dependence(graph, layer.id)) == ((8, 8) if is_global else field)


@pytest.mark.parametrize(
    "layers",
    [
        f"[{DOWN}, {DOWN}]",
        "[conv: {out: 1, kernel: 4, padding: same}, avg_pool: 3]",
        f"[conv: {{out: 1, kernel: 3, stride: 2, padding: same_tf}}, {LEFT}]",
        f"[concat: [[{LEFT}], identity], slice: {{start: 5, dim: 1}}]",
        f"[{DOWN}, upsample: {{scale: 4, mode: linear}}, {CONV}]",
        "[conv_transpose: {out: 1, kernel: 4, stride: 2, padding: 1}]",
    ],
)
def test_stride_and_offset_place_the_units_that_no_border_clips(layers):
    graph = graph_of([1, 96], layers)
    layer = analyze(graph).layers[-1]
    first, final, _ = bounds(dependence(graph, layer.id).any(0, keepdim=True), 0)
    for unit in (8, 16):  # Whole periods from the first.
        assert float(first[0, unit] + final[0, unit]) / 2 == layer.offset[0] + unit * layer.stride[0]


def keeping_size(choose, depth, room=12):
    """Random layers that keep 4 channels and the size. `room` is how far they may still downsample."""

    def conv():
        fields = {"kernel": choose.randint(1, 4), "dilation": choose.randint(1, 2), "groups": choose.choice([1, 2, 4])}
        return [{"conv": {"out": 4, "padding": "same", **fields}}]

    def shift():
        amount = choose.randint(-2, 2)
        return [{"pad": {"amount": [[amount, -amount]]}}]

    def inner(room=room):
        return keeping_size(choose, depth - 1, room)

    def cut():
        start = choose.randint(0, 4)
        return [{"concat": [inner(), inner()]}, {"slice": {"start": start, "stop": start + 4}}]

    def down_and_up():
        by = choose.choice([factor for factor in (1, 2, 3) if room % factor == 0])
        down = {"avg_pool": {"kernel": choose.randint(1, 3), "stride": by, "padding": "same"}}
        if choose.random() < 0.5:
            return [down, *inner(room // by), {"upsample": {"scale": by, "mode": choose.choice(["nearest", "linear"])}}]
        fields = {"kernel": choose.randint(1, 4), "dilation": choose.randint(1, 2), "groups": choose.choice([1, 4])}
        extra = (fields["kernel"] - 1) * fields["dilation"] + 1 - by
        up = {"conv_transpose": {"out": 4, "stride": by, **fields}}
        return [down, *inner(room // by), up, {"pad": {"amount": [[-(extra // 2), extra // 2 - extra]]}}]

    def join():
        return [{choose.choice(["add", "multiply"]): [inner(), inner()]}]

    makers = [conv, conv, shift, lambda: [{"channel_shuffle": 2}], lambda: ["relu"]]
    makers += [cut, cut, join, down_and_up, down_and_up, down_and_up] * (depth > 0)
    return [layer for _ in range(choose.randint(1, 2)) for layer in choose.choice(makers)()]


def unpadded(choose, depth):
    """Random layers that change the size freely but never read past a border, so that nothing is clipped."""

    def resize(size):
        return choose.choice([{"adaptive_avg_pool": size}, {"upsample": {"size": size, "mode": "area"}}])

    def join():
        size = choose.randint(6, 24)
        return {choose.choice(["add", "concat"]): [[*unpadded(choose, depth - 1), resize(size)] for _ in range(2)]}

    def conv():
        fields = {"kernel": choose.randint(1, 3), "stride": choose.randint(1, 2), "dilation": choose.randint(1, 2)}
        return {"conv": {"out": "$channels", "groups": choose.choice([1, "$channels"]), **fields}}

    makers = [
        conv,
        lambda: resize(choose.randint(6, 24)),
        lambda: {"upsample": choose.choice([2, 3, 0.5, 1.6, 0.8])},
        lambda: {"slice": {"start": choose.randint(1, 3), "dim": 1}},
    ]
    return [choose.choice(makers + [join] * 2 * (depth > 0))() for _ in range(choose.randint(1, 3))]


def judge_random_graphs(seeds, input, make, most):
    judged = 0
    for seed in seeds:
        try:
            graph = graph_of(input, json.dumps(make(random.Random(seed), 2)))
        except SpecError:
            continue
        analysis = analyze(graph)
        layer = analysis.layers[-1]
        if max((other.receptive_field or (0,))[0] for other in analysis.layers) > most or layer.neurons > 600:
            continue
        if make is unpadded and not layer.exact:  # Dozens of different strides meet.
            continue
        seen = dependence(graph, layer.id)
        assert layer.exact and layer.receptive_field == extents(seen), seed
        if len(list(itertools.islice(paths(graph, layer.id), 7))) < 7:
            assert layer.smallest_field == smallest(graph, layer.id), seed
        if make is unpadded:
            first, final, _ = bounds(seen.any(0, keepdim=True), 0)
            assert layer.offset == (float(first[0, 0] + final[0, 0]) / 2,), seed
        judged += 1
    assert judged > len(seeds) * 0.6


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 2000), marks=pytest.mark.slow)])
def test_random_graphs_with_padding(seeds):
    judge_random_graphs(seeds, [4, 96], keeping_size, most=40)


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 3000), marks=pytest.mark.slow)])
def test_random_graphs_whose_branches_differ_in_stride(seeds):
    judge_random_graphs(seeds, [1, 37], unpadded, most=37)


def test_branches_whose_gaps_interleave_in_two_dimensions_are_flagged():
    sparse = "conv_transpose: {out: 1, kernel: 1, stride: 2}"
    graph = graph_of([1, 6, 6], f"[add: [[{sparse}], [{sparse}, pad: {{amount: [[1, -1], [4, -4]]}}]]]")
    layer = analyze(graph).layers[-1]
    assert extents(dependence(graph, layer.id)) == (1, 1) and not layer.exact


def test_past_the_limit_on_runs_a_field_is_flagged_and_never_too_small(monkeypatch):
    monkeypatch.setattr(patterns, "MAX_RUNS", 3)
    flagged = 0
    for name in CASES:
        graph = graph_of(*CASES[name])
        layer = analyze(graph).layers[-1]
        if not layer.exact:
            flagged += 1
            measured = extents(dependence(graph, layer.id)) or (0,)
            assert all(ours >= true for ours, true in zip(layer.receptive_field, measured, strict=True)), name
    assert flagged > 5


def test_channel_ranges_only_move_forward():
    """The analysis bisects on this, so an op that is added later must hold to it too."""
    required = {"out": 6, "kernel": 1, "groups": 3, "size": 3, "p": 0.5, "shape": [12], "amount": 1}
    checked = 0
    for op_class in OPS.values():
        if op_class.channel_sources is Op.channel_sources:
            continue
        fields = op_class.model_fields
        given = {name: required.get(name, 2) for name in fields if fields[name].is_required() or name == "groups"}
        op, input = op_class(**given), (12, 4, 4)[: min(3, max(op_class.ranks) + 1)]
        if isinstance(op.channel_sources(0, input), range):
            ranges = [op.channel_sources(channel, input) for channel in range(op.infer(input)[0])]
            assert all(a.start <= b.start and a.stop <= b.stop for a, b in itertools.pairwise(ranges)), op.key
            checked += 1
    assert checked >= 8
