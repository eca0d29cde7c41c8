"""The options that prepare a figure for a paper."""

import re

import pytest

import archspec
from archspec.diagram import render
from archspec.diagram.formats.svg import svg
from archspec.diagram.layout.candidates import candidates_for
from archspec.diagram.layout.page_fit import fit_to_page
from archspec.diagram.style import ACCENT, PALETTE
from archspec.diagram.view import make_view
from tests.diagram.inspection import Sheet
from tests.diagram.networks import graph_of
from tests.diagram.truth import check_routes, figure_of
from tests.support import invoke

FIGURES = ["attention_unet", "detector", "hrnet", "bifpn", "late_attention"]


def labels(chart):
    return [label for vertex in chart.vertices for label in vertex.shape_labels]


def test_bare_leaves_only_the_boxes_wires_and_shapes():
    full, bare = (set(Sheet(render(graph_of("resnet50"), bare=bare)).words) for bare in (False, True))
    assert {"bottleneck × 6", "conv 7×7 /2, 64", "1024×14×14"} <= bare < full
    assert {"resnet50", "convolution", "stage 2", "reduce"} <= full - bare
    assert not any("param" in word or "MAC" in word for word in bare)


@pytest.mark.parametrize(
    ("name", "marked", "plain"),
    [
        ("sppf", ["sppf"], []),
        ("backbone.1", ["conv 3×3 /2, 64", "c2f"], []),
        ("detect", ["detect"] * 3, []),
        ("td4.c2f.cv1", [], ["c2f"]),
        (["sppf", "p3"], ["sppf", "detect"], []),
    ],
)
def test_highlight_marks_a_block_or_a_path_and_quiets_the_rest(name, marked, plain):
    vertices = figure_of(graph_of("detector"), highlight=name).overview.vertices
    assert [vertex.title for vertex in vertices if vertex.emphasis == "marked"] == marked
    assert [vertex.title for vertex in vertices if vertex.emphasis == "normal"] == plain


def test_what_is_quiet_has_no_colour():
    text = render(graph_of("seresnet50"), highlight="se", bare=True).decode()
    assert ACCENT in text and text.count(PALETTE["convolution"].fill) == 2 and PALETTE["linear"].fill not in text


def test_symbolic_shapes_of_a_block():
    words = Sheet(render(graph_of("seresnet50"), block="se", symbolic=True)).words
    assert {"C×H×W", "C×1×1", "C/r×1×1", "conv 1×1, C/r", "C=256, H=56, W=56, r=16 (reduction)"} <= set(words)


def test_a_symbol_holds_in_every_use_of_its_panel():
    # The first stage neither doubles its channels nor halves its size, and it lacks the inserted block.
    _, entry, plain = figure_of(graph_of("late_attention"), symbolic=True).panels
    assert set(labels(entry.chart)) == {"C×H×W", "C′/4×H×W", "C′/4×H′×W′", "C′×H′×W′"}
    assert set(labels(plain.chart)) == {"C×H×W", "C/4×H×W"}


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ("rearrange: c h w -> c w h", "C×W×H"),
        ("rearrange: c h w -> c (h w)", "C×HW"),
        ("adaptive_avg_pool: 8", "C×8×8"),
        ("conv: {out: 6, kernel: 3}", "C×(H−2)×(W−2)"),
        ("pixel_unshuffle: 2", "4C×H/2×W/2"),
        ("coordinate_attention", "C×(H+W)×1"),
    ],
)
def test_a_square_input_misleads_no_symbol(layers, shape):
    graph = archspec.loads(f"input: [6, 16, 16]\nlayers: [{{name: unit, layers: [{layers}]}}]").graph
    assert any(shape in labels(chart) for chart in figure_of(graph, block="unit", depth=9, symbolic=True).charts())


@pytest.mark.parametrize("width", [234, 480])
@pytest.mark.parametrize("name", [*FIGURES, "unet", "inception_v1", "skip2net18", "convnextv2_tiny"])
def test_a_figure_fits_its_column_with_text_of_7_points(name, width):
    sheet = Sheet(render(graph_of(name), width=width, bare=width < 300))
    assert (sheet.width, sheet.flaws()) == (width, [])
    assert min(sheet.font_sizes) * sheet.scale >= 7
    assert sheet.wire_length() < 110 * len(sheet.wires)  # None runs round the page.


@pytest.mark.parametrize(("name", "lane"), [("attention_unet", "4×4"), ("hrnet", "8×8"), ("bifpn", "8×8")])
def test_lanes_survive_a_narrow_column(name, lane):
    assert lane in Sheet(render(graph_of(name), width="8.5cm", bare=True)).words


@pytest.mark.parametrize("widest", [130, 290])
@pytest.mark.parametrize("name", ["hrnet", "bifpn", "change", "skip2net18", "densenet40"])
def test_the_wires_of_a_narrow_figure_can_be_followed(name, widest):
    figure = figure_of(graph_of(name))
    for chart in (figure.overview, *(panel.chart for panel in figure.panels)):
        for plan, _ in candidates_for(chart, make_view(width=widest), widest, is_panel=True):
            assert len(plan.routes) == sum(wire.style != "shared" for wire in chart.wires)
            check_routes(plan)


def test_a_width_that_is_too_small_names_one_that_works():
    with pytest.raises(archspec.ArchspecError, match="needs a width of") as refusal:
        render(graph_of("inception_v1"), width="2cm")
    needed = re.search(r"\d+pt", str(refusal.value))[0]
    assert Sheet(render(graph_of("inception_v1"), width=needed)).flaws() == []


@pytest.mark.parametrize("width", ["2in", "5.08cm", "50,8 mm", "144", "144PT", 144.0])
def test_a_width_in_any_unit(width):
    assert make_view(width=width).width == pytest.approx(144)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": "wide"}, "as in 8.5cm"),
        ({"width": -3}, "as in 8.5cm"),
        ({"width": "0.5\\textwidth"}, "as in 8.5cm"),
        ({"highlight": "botleneck"}, "did you mean `bottleneck`"),
        ({"highlight": "stage.9"}, "has no layer `stage.9`"),
        ({"highlight": "stem", "block": "bottleneck"}, "is not in"),
    ],
)
def test_a_bad_option_names_its_cause(options, message):
    with pytest.raises(archspec.ArchspecError, match=message):
        render(graph_of("resnet50"), **options)


def test_the_command_passes_every_option_on(tmp_path):
    invoke(
        "draw", "seresnet50", "--bare", "--symbolic", "--highlight", "se", "--width", "17cm", "-o", tmp_path / "a.svg"
    )
    expected = render(graph_of("seresnet50"), bare=True, symbolic=True, highlight="se", width="17cm")
    assert (tmp_path / "a.svg").read_bytes() == expected


def test_a_column_taller_than_a_page_keeps_its_panels_and_says_so():
    with pytest.warns(UserWarning, match="more than a page"):
        assert "slice 16:32" in Sheet(render(graph_of("detector"), width="11cm", bare=True)).words
    assert figure_of(graph_of("detector"), block="m").title == "yolov8n: m in backbone 0"


@pytest.mark.parametrize(
    ("name", "panels", "left_out"),
    [
        ("yolov8n", {"c2f", "sppf", "detect_level", "bottleneck"}, None),
        ("yolo11n", {"c3k2", "sppf", "c2psa", "detect_level", "bottleneck", "c3", "psa"}, None),
        ("yolo26n", {"c3k2", "sppf", "c2psa", "detect_level", "bottleneck", "c3"}, "leaves out the inside of `psa`:"),
    ],
)
def test_a_detector_fits_one_page_and_says_what_it_left_out(name, panels, left_out, recwarn):
    figure, picture, _ = fit_to_page(graph_of(name), make_view(bare=True, width="17cm"))
    sheet = Sheet(svg(picture, name))
    assert sheet.page.bottom * sheet.scale <= 24 / 2.54 * 72
    assert (round(sheet.width), sheet.flaws(), sheet.crossings()) == (482, [], 0)
    assert min(sheet.font_sizes) * sheet.scale >= 7
    assert panels <= {panel.title for panel in figure.panels}
    letters = {tag.text for chart in figure.charts() for vertex in chart.vertices for tag in vertex.tags}
    assert letters == {panel.tag for panel in figure.panels}
    assert {"3×640×640", "80×80", "20×20", "followed by BN and SiLU"} <= set(sheet.words)
    assert [left_out in str(warning.message) for warning in recwarn] == ([True] if left_out else [])


def test_a_detector_with_another_backbone_fits_one_page(recwarn):
    graph = archspec.loads("extends: [yolov8n, yolo_backbone]").graph
    sheet = Sheet(render(graph, bare=True, width="17cm"))
    assert (sheet.flaws(), list(recwarn)) == ([], [])
    assert {"followed by BN and SiLU", "followed by BN", "ReLU6"} <= set(sheet.words)


def test_the_heads_for_training_give_way_to_the_essential_panels():
    with pytest.warns(UserWarning, match="leaves out .*the heads that run only in training"):
        sheet = Sheet(render(graph_of("yolo26n"), bare=True, width="13cm"))
    assert "heads that run only in training are not shown" in sheet.words
    assert sheet.flaws() == []


def test_a_resize_from_bins_has_no_factor():
    layers = "[add: [identity, [adaptive_avg_pool: 2, upsample: {like: input}]]]"
    graph = archspec.loads(f"input: [6, 16, 16]\nlayers: [{{name: unit, layers: {layers}}}]").graph
    assert "resize to H×W" in Sheet(render(graph, block="unit", symbolic=True)).words


def test_a_diff_takes_the_options_for_papers(tmp_path):
    options = ["--bare", "--symbolic", "--block", "hierarchy", "--highlight", "skip", "--width", "8.5cm"]
    assert invoke("diff", "skip2net50", *options, "-o", tmp_path / "a.svg").returncode == 0
    difference = archspec.diff("skip2net50")
    difference.draw(tmp_path / "b.svg", bare=True, symbolic=True, block="hierarchy", highlight="skip", width="8.5cm")
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "b.svg").read_bytes()
    sheet = Sheet((tmp_path / "a.svg").read_bytes())
    assert sheet.width == pytest.approx(240.9, abs=0.1)
    assert {"+ added", "C×H×W"} <= set(sheet.words) and "skip2net50" not in "".join(sheet.words)
    assert "name its file with `-o`" in invoke("diff", "skip2net50", "--bare").stderr
    with pytest.raises(archspec.ArchspecError, match="coloured by its changes"):
        difference.draw(tmp_path / "c.svg", color="macs")
