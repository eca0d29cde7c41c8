"""Networks with several resolutions. Crossings and wire length are read off the finished SVG."""

import re

import pytest

import archspec
from archspec.diagram import render
from tests.diagram.generated import encoder_decoder
from tests.diagram.inspection import Sheet
from tests.diagram.networks import graph_of
from tests.diagram.truth import figure_of, judge

# The lanes of the overview, and the most crossings and points of wire in the whole figure.
EXPECTED = {
    "attention_unet": (5, 0, 4200),
    "detector": (6, 0, 3800),
    "hrnet": (4, 6, 4200),
    "bifpn": (3, 1, 2000),
    "late_attention": (0, 0, 1900),
    "unet": (5, 0, 2700),
    "unet_resnet18": (6, 0, 3300),
    "deeplabv3plus_resnet50": (5, 0, 3800),
    "bilateral": (6, 2, 5900),
    "change": (3, 2, 2400),
    "cropped_unet": (5, 0, 3700),
    "diffusion": (3, 3, 5200),
    "efficientdet": (6, 1, 4900),
    "full_scale": (4, 2, 9600),
    "image_pyramid": (3, 3, 4800),
    "nested_unet": (4, 2, 3400),
    "octave": (2, 1, 1500),
    "pyramid": (5, 0, 1700),
    "recursive_unet": (5, 0, 1100),
    "retinanet": (8, 0, 3200),
    "segformer": (5, 0, 3600),
    "two_decoders": (4, 3, 2500),
    "u_in_u": (4, 0, 5300),
    "vnet": (4, 0, 1600),
    "yolov3": (6, 0, 1700),
}


def middles(areas):
    return [((area.left + area.right) / 2, (area.top + area.bottom) / 2) for area in areas]


@pytest.mark.parametrize("name", EXPECTED)
def test_wires_are_short_and_seldom_cross(name):
    lanes, crossings, length = EXPECTED[name]
    sheet = judge(graph_of(name))
    assert len(figure_of(graph_of(name)).overview.lanes) == lanes
    assert sheet.crossings() <= crossings
    assert sheet.wire_length() <= length


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 10)) for seed in range(150)])
def test_random_encoders_and_decoders_have_no_crossing(seed):
    graph, resolutions = encoder_decoder(seed)
    sheet = judge(graph)
    assert len(figure_of(graph).overview.lanes) == resolutions
    assert sheet.crossings() == 0
    assert sheet.wire_length() <= 130 * len(sheet.wires)


def test_the_inspection_counts_crossings_and_length():
    tip = '<path d="M0 0L1 1" fill="black"/>'
    wires = "".join(f'<path d="{path}"/>{tip}' for path in ("M0 20L40 20", "M10 0L10 30", "M10 0L10 30L20 30"))
    sheet = Sheet(f'<svg width="50pt" height="50pt" viewBox="0 0 50 50">{wires}</svg>')
    assert (sheet.crossings(), sheet.wire_length()) == (1, 80)


def test_a_u_net_is_a_u_with_its_gates_closed():
    sheet = Sheet(render(graph_of("attention_unet")))
    downs = middles(sheet.find(f"down {level} skip")[0] for level in range(4))
    ups = middles(sheet.find(f"up {level}")[0] for level in range(4))
    assert downs + ups == sorted(downs + ups)
    assert [y for _, y in downs] == sorted(y for _, y in downs) == [y for _, y in reversed(ups)]
    (panel,) = figure_of(graph_of("attention_unet")).panels
    assert [vertex.title for vertex in panel.chart.vertices if vertex.box.is_end] == ["input", "skip", "output"]
    assert len(sheet.find("gate")) == 4 + 1


def test_an_imported_u_net_is_a_u():
    import torch
    from torch import nn

    class Up(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.grow, self.mix = nn.ConvTranspose2d(2 * width, width, 2, 2), nn.Conv2d(2 * width, width, 3, padding=1)

        def forward(self, x, skip):
            return self.mix(torch.cat([skip, self.grow(x)], 1)).relu()

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Conv2d(3, 4, 3, padding=1)
            self.downs = nn.ModuleList(nn.Conv2d(width, 2 * width, 3, 2, 1) for width in (4, 8, 16))
            self.ups = nn.ModuleList(map(Up, (16, 8, 4)))

        def forward(self, x):
            maps = [self.stem(x)]
            for down in self.downs:
                maps.append(down(maps[-1]).relu())
            x = maps.pop()
            for up in self.ups:
                x = up(x, maps.pop())
            return x

    graph = archspec.from_module(UNet(), [3, 32, 32]).graph
    chart = figure_of(graph).overview
    assert chart.lanes == ["32×32", "16×16", "8×8", "4×4"]
    assert sorted(wire.lane for wire in chart.wires if wire.style == "skip") == [0, 1, 2]
    assert judge(graph).crossings() == 0


@pytest.mark.parametrize("name", ["detector", "retinanet", "yolov3", "efficientdet", "pyramid"])
def test_a_detector_has_a_backbone_a_neck_and_a_head(name):
    sheet = Sheet(render(graph_of(name)))
    headings = middles(min(sheet.find(part), key=lambda area: area.top) for part in ("backbone", "neck", "head"))
    assert headings == sorted(headings) and len({y for _, y in headings}) == 1


def test_heads_for_training_make_no_detector():
    words = Sheet(render(graph_of("vnet"))).words
    assert {"encoder", "decoder", "side 1"} <= set(words) and "neck" not in words


def test_a_unit_of_several_resolutions_folds_with_a_port_for_each():
    figure = figure_of(graph_of("hrnet"))
    (unit,) = [index for index, vertex in enumerate(figure.overview.vertices) if vertex.title == "unit × 2"]
    wires = figure.overview.wires
    assert sorted(wire.lane for wire in wires if wire.target == unit) == [1, 2, 3]
    assert sorted(wire.lane for wire in wires if wire.source == unit) == [1, 2, 3]
    assert {wire.style for wire in wires} == {"plain"}
    assert [panel.chart.lanes for panel in figure.panels] == [["32×32", "16×16", "8×8"]]


def test_the_branches_to_one_join_stand_alike():
    sheet = Sheet(render(graph_of("segformer")))
    assert len({round(x) for factor in (2, 4, 8) for x, _ in middles(sheet.find(f"upsample ×{factor}"))}) == 1


def test_an_hourglass_is_opened_to_its_waist():
    assert figure_of(graph_of("hourglass")).panels[0].chart.lanes == ["64×64", "32×32", "16×16", "8×8", "4×4"]


def test_an_operand_is_named_where_it_enters():
    sheet = Sheet(render(graph_of("change")))
    bars = middles(sheet.find("|"))
    names = middles(area for area in sheet.texts if area.text in "ab" and area.bottom - area.top < 9)
    assert len(names) == 6
    assert all(min(abs(x - to_x) + abs(y - to_y) for to_x, to_y in bars) < 50 for x, y in names)


@pytest.mark.parametrize("name", ["attention_unet", "detector", "hrnet", "retinanet", "vnet"])
def test_no_caption_is_a_path(name):
    words = Sheet(render(graph_of(name))).words
    assert [word for word in words if re.search(r"[a-z]\.\w|\d\.[a-z]", word)] == []


def test_a_loop_of_plain_layers_stays_folded_in_a_lane():
    graph = archspec.loads("""
input: [8, 16, 16]
layers:
  - {name: fine, conv: {out: 8, kernel: 1}}
  - max_pool: 2
  - {repeat: 4, layers: [conv: {out: 8, kernel: 1}, conv: {out: 8, kernel: 3, padding: same, groups: 8}]}
  - concat: [upsample: 2, from: fine]
""").graph
    figure = figure_of(graph)
    assert figure.overview.lanes == ["16×16", "8×8"]
    assert "block × 4" in [vertex.title for vertex in figure.overview.vertices]
    assert len(figure.panels) == 1
    judge(graph)
