"""Every bundled spec gives a true figure that fits a page."""

import re

import pytest

from archspec.diagram import render
from tests.diagram.inspection import Sheet
from tests.diagram.networks import BUNDLED, EVERY_LEVEL, graph_of
from tests.diagram.truth import judge

FAMILIES = {re.match(r"[a-z]+(2[a-z]+)?", name)[0]: name for name in BUNDLED}  # The last of each.


@pytest.mark.parametrize(
    "name",
    [*(pytest.param(name, marks=[pytest.mark.slow] * (name not in FAMILIES.values())) for name in BUNDLED), "flat"],
)
def test_the_default_fits_a_page(name):
    sheet = judge(graph_of(name))
    sides = sorted((sheet.page.right, sheet.page.bottom))
    assert max(sheet.page.right, sheet.page.bottom) <= 3000
    assert sides[1] <= 3 * sides[0]
    assert min(sheet.font_sizes) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("name", BUNDLED)
def test_the_other_views(name):
    for view in [(None, "right"), (2, "down"), (4, "right"), (EVERY_LEVEL, "down")]:
        judge(graph_of(name), *view)
    for width in (240, 480):
        sheet = Sheet(render(graph_of(name), width=width, symbolic=True))
        assert (sheet.width, sheet.flaws()) == (width, [])


@pytest.mark.parametrize(
    ("name", "convolutions"), [("resnet152", 155), pytest.param("densenet201", 200, marks=pytest.mark.slow)]
)
def test_a_deep_network_fully_opened(name, convolutions):
    sheet = Sheet(render(graph_of(name), depth=EVERY_LEVEL))
    assert sum(word.startswith("conv ") for word in sheet.words) == convolutions
    assert sheet.flaws() == []


@pytest.mark.parametrize(
    ("shapes", "flaw"),
    [
        ('<text x="80" y="20" font-size="9">a long label</text>', "off the page"),
        ('<text x="5" y="20" font-size="9">one</text><text x="9" y="24" font-size="9">two</text>', "overlaps"),
        ('<text x="5" y="20" font-size="9">wide</text><rect x="0" y="0" width="15" height="50" stroke="a"/>', "border"),
        ('<text x="5" y="20" font-size="9">word</text><path d="M10 0L10 50"/>', "a wire runs through"),
    ],
)
def test_the_inspection_finds_flaws(shapes, flaw):
    (found,) = Sheet(f'<svg width="100pt" height="50pt" viewBox="0 0 100 50">{shapes}</svg>').flaws()
    assert flaw in found
