"""Each slip is found at its line, and its sound twin is left alone."""

import re

import pytest

from archspec.analysis import analyze
from archspec.language.expand import load_file, load_text


def analysis_of(layers, input=(16, 32, 32)):
    """The first layer is on line 3."""
    return analyze(load_text(f"input: {list(input)}\nlayers:\n" + "".join(f"  - {line}\n" for line in layers)).graph)


def conv(out=16, kernel=3, more=""):
    return f"conv: {{out: {out}, kernel: {kernel}, padding: same, {more}}}"


STRIDED, SKIPPING = conv(more="stride: 2"), conv(kernel=1, more="stride: 2")


@pytest.mark.parametrize(
    ("layers", "line", "words"),
    [
        (["relu", SKIPPING], 4, "75% of them are never read"),
        ([conv(more="stride: 2, dilation: 2")], 3, "skips pixels"),
        (["max_pool: {kernel: 2, stride: [2, 4]}"], 3, "50% of them"),
        ([conv(64), conv(2), conv(64)], 4, "64x32x32 shrinks 32 times to 2x32x32"),
        ([conv(), "max_pool: 8", conv()], 4, "bottleneck"),
        (["relu", conv(), "batch_norm"], 4, "saves 16 parameters"),
        (["flatten", "linear: 5", "batch_norm"], 4, "bias has no effect"),
        (["relu", "conv_bn: {out: 8, kernel: 3, bias: true}"], 4, "bias has no effect"),
        (["add:\n    - identity\n    - conv_bn: {out: 16, kernel: 3}"], 5, "ends a residual branch"),
        ([f"add: [projection: 8, [{conv(8)}, relu, drop_path: 0.1]]"], 3, "ends a residual branch"),
        ([conv(), "relu", "add: [identity, from: input]"], 4, "ends a residual branch"),
        ([STRIDED, STRIDED, STRIDED, conv(), conv(), conv(), conv()], 8, "(47x47) already exceeds the input (32x32)"),
        (["relu", conv(kernel=7)], 4, "stack 3 convs of 3x3"),
    ],
)
def test_a_slip_is_found_at_its_line(layers, line, words):
    (advice,) = analysis_of(layers).advice
    assert advice.position.line == line and not advice.position.source.standard
    assert words in str(advice)


@pytest.mark.parametrize(
    "layers",
    [
        [f"add: [[{STRIDED}], [{SKIPPING}]]"],
        [conv(more="stride: 2, dilation: 3")],
        [f"add: [identity, [{conv(1)}, {conv()}]]", conv()],
        [conv(), conv(), conv(), conv(1), conv()],
        [conv(), "global_avg_pool", conv(kernel=1)],
        [conv(), "relu", "batch_norm"],
        [conv(), "add: [identity, batch_norm]"],
        [f"{{name: shared, {conv()}}}", "batch_norm", "reuse: shared"],
        [f"add: [identity, [{conv()}, relu, {conv()}]]", "relu"],
        [f"add: [[{conv()}, relu], [{conv(kernel=1)}, relu]]"],
        ["relu", f"add: [identity, [{conv()}]]"],
        [STRIDED, STRIDED, STRIDED, f"{{add: [identity, [{conv()}]], repeat: 5}}"],
        [conv(kernel=7, more="groups: 16")],
        [conv(kernel=[1, 7])],
    ],
)
def test_sound_designs_get_no_advice(layers):
    assert analysis_of(layers).advice == ()


def test_the_saving_is_that_of_the_advised_stack():
    large, stack = analysis_of([conv(32, 7)]), analysis_of([conv(more="bias: false")] * 2 + [conv(32)])
    assert large.layers[-1].receptive_field == stack.layers[-1].receptive_field
    saving = f"saves {large.params - stack.params:,} parameters and {large.macs - stack.macs:,} MACs"
    assert large.advice[0].hint.endswith(f"with 16 channels between them, which {saving}")


def test_a_line_that_runs_many_times_is_advised_once():
    (advice,) = analysis_of([f"{{layers: [{conv()}, batch_norm], repeat: 3}}"]).advice
    assert re.search(r"2 more layers.*saves 48 parameters in all", str(advice), re.DOTALL)


@pytest.mark.parametrize("name", ["resnet50", "res2net50", "densenet121", "cbam_resnet50", "mobilenet_v2", "lenet5"])
def test_well_made_networks_get_no_advice(name):
    assert analyze(load_file(name).graph).advice == ()
