"""What a reader must see at a glance, and what the options change."""

from itertools import pairwise

import pytest

import archspec
from archspec.analysis.differences import Difference
from archspec.diagram import render
from archspec.diagram.style import FAINT_INK, PALETTE
from tests.diagram.inspection import Sheet
from tests.diagram.networks import graph_of
from tests.diagram.truth import figure_of, judge


def sheet_of(name, **options):
    sheet = Sheet(render(graph_of(name), **options))
    assert sheet.flaws() == []
    return sheet


def wires(chart, style):
    return [
        (chart.vertices[wire.source].title, chart.vertices[wire.target].title)
        for wire in chart.wires
        if wire[2] == style
    ]


def test_an_overview_has_repeats_shapes_and_costs():
    words = sheet_of("resnet50").words
    assert [word for word in words if word.startswith("bottleneck ×")] == [f"bottleneck × {n}" for n in (3, 4, 6, 3)]
    # 7,098,368 parameters are in layer3 of torchvision's.
    assert {"25.6 M parameters · 4.09 G MACs per sample", "7.1 M params · 1.46 G MACs", "1024×14×14"} <= set(words)


def test_the_legend_has_what_is_drawn_and_no_more():
    meanings = {color.meaning for color in PALETTE.values()} | {"add", "multiply", "skip", "training only"}
    assert meanings & set(sheet_of("lenet5").words) == {"convolution", "linear", "pooling", "activation", "reshaping"}


@pytest.mark.parametrize(("direction", "across", "along"), [("down", "left", "top"), ("right", "top", "left")])
def test_branches_stand_side_by_side_in_the_order_written(direction, across, along):
    sheet = sheet_of("inception_v1", block="inception_3a", direction=direction)
    firsts = [sheet.find(title)[0] for title in ("conv 1×1, 64", "conv 1×1, 96", "conv 1×1, 16", "max pool 3×3")]
    assert firsts == sorted(firsts, key=lambda area: getattr(area, across))
    assert all(getattr(area, along) < getattr(sheet.find("conv 5×5, 32")[0], along) for area in firsts)


def test_each_form_of_a_block_is_opened_once_and_says_what_sets_it_apart():
    projecting, plain = figure_of(graph_of("resnet50")).panels
    assert (projecting.arguments, plain.arguments) == ("entry: true", "entry: false")
    assert plain.notes[0] == "12 uses; sizes as in stage 0 block 1"
    assert (wires(projecting.chart, "skip"), wires(plain.chart, "skip")) == ([], [("", "add")])


def test_res2net_is_a_staircase_and_skip2net_adds_a_skip_to_each_step():
    for name, skips in [("res2net50", []), ("skip2net50", [(f"part {part}", "add") for part in range(3)])]:
        steps = sheet_of(name, block="hierarchy").find("conv 3×3, 26")
        assert len(steps) == 3
        assert all(a.right < b.left and a.bottom < b.top for a, b in pairwise(steps))
        assert wires(figure_of(graph_of(name), block="hierarchy").overview, "skip") == skips
    assert len(sheet_of("skip2net50", block="hierarchy").find("skip")) == 3 + 1  # One is in the legend.


def test_dense_connections_are_arcs():
    chart = figure_of(graph_of("densenet121")).panels[0].chart
    assert len(wires(chart, "arc")) == 1 + 2 + 3 + 4
    assert [
        label for vertex in chart.vertices if vertex.title == "3 more dense layers" for label in vertex.shape_labels
    ] == ["32×56×56 each"]


def test_the_branches_that_are_left_out_keep_their_own_shapes():
    graph = archspec.loads("input: [4]\nlayers: [concat: {repeat: 12, layers: [linear: $i + 1]}]").graph
    assert {"8 more branches", "4 … 11 each", "linear 12"} <= set(judge(graph).words)


def test_a_gate_with_shared_weights():
    chart = figure_of(graph_of("cbam_resnet50")).panels[0].chart
    assert [
        label.partition(":")[0]
        for vertex in chart.vertices
        if vertex.outline == "multiply"
        for label in vertex.shape_labels
    ] == [
        "channel",
        "spatial",
    ]
    assert [vertex.notes for vertex in chart.vertices if vertex.shared] == [["shared: mlp"]] * 4
    assert len(wires(chart, "shared")) == 2
    assert not wires(chart, "skip")


def test_only_training_only_heads_are_dashed():
    vertices = figure_of(graph_of("inception_v1")).overview.vertices
    assert [vertex.title for vertex in vertices if vertex.training_only] == ["auxiliary", "auxiliary", "aux1", "aux2"]
    assert b"stroke-dasharray" in render(graph_of("inception_v1"))
    assert b"stroke-dasharray" not in render(graph_of("pyramid"))


def test_a_repeated_stretch_names_every_form_of_its_blocks():
    graph = archspec.loads("""
input: [4, 8, 8]
blocks:
  unit:
    params: {gated: required}
    layers: [add: [identity, [conv_bn: {out: 4, kernel: 3}, {se: 2, when: $gated}]]]
layers: [{repeat: 4, layers: [unit: $i > 1, max_pool: {kernel: 3, stride: 1, padding: 1}]}]
""").graph
    assert {"× 4", "only with gated: true"} <= set(judge(graph).words)


def test_a_repeat_of_a_repeat_is_one():
    graph = archspec.loads("input: [4, 8, 8]\nlayers: [{repeat: 2, layers: [{se: 2, repeat: 3}]}, relu]").graph
    assert "se × 6" in judge(graph).words


def test_parameters_in_inference_include_what_the_trunk_borrows_from_a_head():
    graph = archspec.loads("""
input: [4, 8, 8]
layers:
  - name: side
    head: {training_only: true, layers: [{name: lent, conv: {out: 4, kernel: 3}}, conv: {out: 2, kernel: 1}]}
  - reuse: side.lent
""").graph
    assert figure_of(graph).notes[0].startswith("158 parameters (148 in inference)")


def test_forms_that_differ_in_one_layer_share_a_panel_and_the_new_block_comes_first():
    panels = figure_of(graph_of("late_attention")).panels
    assert [(panel.title, panel.arguments, panel.is_marked) for panel in panels] == [
        ("myatt", "", True),
        ("bottleneck", "entry: true", False),
        ("bottleneck", "entry: false", False),
    ]
    optional = [vertex for panel in panels for vertex in panel.chart.vertices if vertex.is_optional]
    assert [(vertex.title, vertex.notes) for vertex in optional] == [("myatt", ["only in stage 2, 3"])] * 2


def test_a_short_block_does_not_wrap():
    sheet = sheet_of("seresnet50", block="se", direction="right")
    titles = [area for area in sheet.texts if area.text.startswith(("global", "conv 1"))]
    assert len(titles) == 3 and all(a.right < b.left and abs(a.top - b.top) < 20 for a, b in pairwise(titles))


def test_a_formula_is_set_as_mathematics():
    sheet = sheet_of("convnextv2_tiny", block="grn")
    (gamma,), (mean,), (axes,), (beta,) = map(sheet.find, ("γ", "mean", "channels", "β"))
    assert gamma.bottom < mean.top and mean.left < gamma.left < axes.right  # A fraction.
    assert axes.bottom > mean.bottom and gamma.top < beta.top < mean.top
    assert not any("**" in word or "sqrt" in word for word in sheet.words)


def test_a_formula_too_large_to_set_is_shortened():
    steps = ", ".join(f"s{step}: {' + '.join([f's{step - 1}' if step else 'x'] * 40)}" for step in range(12))
    graph = archspec.loads(f"input: [4]\nlayers: [formula: {{let: {{{steps}}}, result: s11}}]").graph
    assert max(judge(graph).page[2:4]) < 1500


def test_attention_names_its_inputs_and_repeats_fold_round_a_shared_one():
    words = judge(graph_of("cross_attention")).words
    assert {"cross × 4", "attention, 4 heads", "q", "k", "v", "tokens", "text"} <= set(words)


def test_depth_opens_layers_in_place():
    shallow, stages, blocks = (sheet_of("resnet18", depth=depth).words for depth in (1, 2, 4))
    assert "stem" in shallow and "conv 7×7 /2, 64" not in shallow
    assert stages.count("basic × 2") == 4 and "conv 7×7 /2, 64" in stages
    assert blocks.count("basic") == 8 and "opened in its panel" not in blocks


def test_a_block_by_its_path_or_by_its_name():
    assert {"resnet50: bottleneck in stage 1 block 0", "conv 1×1 /2, 512"} <= set(
        sheet_of("resnet50", block="stage.1.block.0").words
    )
    assert "resnet50: bottleneck in stage 0 block 1" in sheet_of("resnet50", block="bottleneck").words
    assert "linear 1000" in sheet_of("resnet50", block="classifier").words


@pytest.mark.parametrize(
    ("color", "share", "key"), [("params", "86.4% of params", "share5"), ("macs", "0.8% of MACs", "share0")]
)
def test_colour_by_share(color, share, key):
    # VGG-16's two hidden layers have 119,545,856 of 138,357,544 parameters, and 119,537,664 of 15,470,264,320 MACs.
    vertices = figure_of(graph_of("vgg16"), color=color).overview.vertices
    assert [(vertex.notes[-1], vertex.color) for vertex in vertices if vertex.caption == "hidden"] == [(share, key)]
    assert {share, "40% or more"} <= set(sheet_of("vgg16", color=color).words)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("res2net50", "skip2net50", {"+ added": 6 + 1, "~ 5 changed": 1}),
        ("vgg16", "vgg16_cifar", {"~ out 1000 → 10": 1, "− adaptive_avg_pool": 1, "+ added": 0}),
        ("resnet18", "resnet34", {"+ 4 added": 1}),
    ],
)
def test_changes_are_marked_in_words_too(before, after, words):
    sheet = sheet_of(after, marks=Difference(graph_of(before), graph_of(after)).marks())
    assert {word: len(sheet.find(word)) for word in words} == words


def test_text_is_legible_on_every_colour():
    def luminance(color):
        channels = (int(color[start : start + 2], 16) / 255 for start in (1, 3, 5))
        return sum(
            share * ((c + 0.055) / 1.055) ** 2.4 for share, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True)
        )

    # WCAG asks for a contrast of 4.5.
    fills = [luminance(color.fill) + 0.05 for key, color in PALETTE.items() if key != "tag"]
    assert min(fills) / (luminance(FAINT_INK) + 0.05) >= 4.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": "stage.7"}, "has no layer `stage.7`"),
        ({"block": "stage.0.block.1.add.shortcut"}, "only passes its input on"),
        ({"direction": "rigth"}, "did you mean `right`"),
        ({"color": "flops"}, "unknown color"),
        ({"depth": 0}, "at least 1"),
    ],
)
def test_a_bad_option_names_its_cause(options, message):
    with pytest.raises(archspec.ArchspecError, match=message):
        render(graph_of("resnet50"), **options)


def test_too_many_boxes_are_refused_but_fold_by_default():
    graph = archspec.loads("input: [1, 4]\nlayers: [{max_pool: 1, repeat: 10001}]").graph
    assert "[max pool k1] × 10001" in Sheet(render(graph)).words
    for options in ({"depth": 9}, {"format": "html"}):
        with pytest.raises(archspec.ArchspecError, match="over 10,000 boxes"):
            render(graph, **options)


def test_an_activation_of_ones_own_is_a_label_and_its_formula_stands_once():
    graph = archspec.loads("""
extends: resnet18
blocks: {snake: {layers: [formula: x + sin(x) ** 2]}}
edits: [{replace: {every: relu}, with: snake}]
""").graph
    judge(graph)
    figure = figure_of(graph)
    vertices = [vertex for chart in figure.charts() for vertex in chart.vertices]
    assert [vertex for vertex in vertices if vertex.formula] == [figure.panels[-1].chart.vertices[1]]
    assert figure.panels[-1].title == "snake"
    assert ["BN", "snake"] in [[chip.text for chip in vertex.after] for vertex in vertices]
    assert figure_of(graph, block="snake").overview.vertices[1].formula


def test_a_panel_says_that_only_some_uses_resize():
    graph = archspec.loads("""
input: [4, 16, 16]
blocks:
  unit:
    params: {stride: 1}
    layers: [add: [identity, [max_pool: {kernel: 1, stride: $stride}, add: [identity, relu], upsample: {like: input}]]]
layers: [unit: 1, unit: 2]
""").graph
    assert "upsample ×1 or 2" in judge(graph).words


def words_of(layers, input="[4, 8, 8]"):
    return judge(archspec.loads(f"input: {input}\nlayers: [{layers}]").graph).words


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("formula: x * 0.99999", {"0.99999"}),
        ("formula: x * 1.0000001", {"1.000…"}),
        ("formula: x + 123456.5", {"123456.5"}),
        ("formula: x * 10000.5", {"10000.5"}),
        ("formula: x + 9.9999e-6", {"9.9999×10", "−6"}),
        ("scale: {by: 0.99999, shift: 1000.25}", {"× 0.99999 + 1000.25"}),
        ("dropout: 0.999", {"dropout 0.999"}),
    ],
)
def test_no_number_is_rounded(layers, expected):
    assert expected <= set(words_of(layers))


def test_a_panel_says_that_the_numbers_of_its_formula_vary():
    graph = archspec.loads("""
input: [4]
blocks: {unit: {params: {by: 1}, layers: [add: [identity, [linear: 4, formula: x * $by]]]}}
layers: [{repeat: 20, unit: $i + 2}]
""").graph
    assert "its numbers vary by use" in judge(graph).words


@pytest.mark.parametrize(
    "middle",
    [
        "dense_block: {count: 2, layers: [conv: {out: 4, kernel: 1}, relu]}",
        "{repeat: 2, se: 2}",
    ],
)
def test_a_unit_that_holds_other_blocks_is_folded_into_a_panel(middle):
    graph = archspec.loads(f"""
input: [4, 8, 8]
blocks: {{unit: {{layers: [conv_bn: {{out: 4, kernel: 1}}, {middle}, conv_bn: {{out: 4, kernel: 1}}]}}}}
layers: [unit, max_pool: 2, unit, max_pool: 2, unit]
""").graph
    judge(graph)
    figure = figure_of(graph)
    assert [vertex.title for vertex in figure.overview.vertices if vertex.tags] == ["unit"] * 3
    assert "unit" in [panel.title for panel in figure.panels]


@pytest.mark.parametrize(
    ("layers", "input", "expected"),
    [
        (
            "lstm: {out: 5, bidirectional: true}, gru: {out: 6, last: true}",
            [4, 9],
            {"BiLSTM 2×5", "GRU 6", "last state"},
        ),
        ("rnn: {out: 5, over: 1}", [4, 9, 3], {"RNN 5", "along axis 1", "recurrent"}),
        ("embedding: {count: 2000, out: 8}", [7], {"embedding 8", "2,000 ids", "8×7"}),
        ("spectrogram: {size: 64, mels: 8}", [1, 400], {"mel spectrogram, 8", "window 64 · hop 32"}),
        ("conv: {out: 2, kernel: 3, padding: causal}", [4, 9], {"causal conv k3, 2"}),
        ("self_attention: {heads: 2, causal: true}", [4, 9], {"causal attention, 2 heads"}),
        ("bundle: [identity, conv: {out: 2, kernel: 1}], grid_sample", [4, 8, 8], {"grid sample", "bilinear"}),
        (
            "formula: 'where(position(x, 1) <= 3, cumsum(x, 1), floor(x / 2))'",
            [4, 9],
            {"otherwise", "≤", "cumsum", "axis 1"},
        ),
    ],
)
def test_sequence_ops_say_what_they_do(layers, input, expected):
    assert expected <= set(words_of(layers, input))


def test_a_comparison_within_a_sum_keeps_its_parentheses():
    assert "".join(words_of("formula: (x > 0) + (x < 1) * x")).count("(x>0)+(x<1)·x") == 1
