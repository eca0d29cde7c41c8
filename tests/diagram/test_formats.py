"""Each format is read back by a program that is not ours."""

import io
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pygraphviz
import pytest
from PIL import Image, ImageColor

import archspec
from archspec.diagram import render
from archspec.diagram.formats import cairo
from archspec.diagram.style import PALETTE
from tests.diagram.inspection import Area, Sheet
from tests.diagram.networks import HOSTILE, graph_of, hostile
from tests.support import invoke, run_cli

needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler, which `make test` installs")


def pdf_words(pdf):
    """The page, and each word where poppler finds it."""
    found = subprocess.run(["pdftotext", "-bbox", "-", "-"], input=pdf, capture_output=True, check=True).stdout
    (page,) = ElementTree.fromstring(found).findall(".//{*}page")
    words = [Area(*(float(word.get(side)) for side in ("xMin", "yMin", "xMax", "yMax")), word.text) for word in page]
    return Area(0, 0, float(page.get("width")), float(page.get("height"))), words


@pytest.mark.parametrize("has_fonts", [True, False])
def test_a_png_has_ink_wherever_the_svg_has_text(has_fonts, monkeypatch):
    if not has_fonts:
        monkeypatch.setattr(cairo, "_FONT_FOLDERS", ())
    graph = graph_of("highway")
    sheet, image = Sheet(render(graph)), Image.open(io.BytesIO(render(graph, "png"))).convert("RGB")
    scale = 150 / 72
    assert image.size == pytest.approx((sheet.page.right * scale, sheet.page.bottom * scale), abs=1)
    for area in sheet.texts:
        darkest, lightest = image.crop([round(side * scale) for side in area[:4]]).convert("L").getextrema()
        assert lightest - darkest > 80, area
    colors = {color for _, color in image.getcolors(1 << 20)}
    assert {ImageColor.getrgb(PALETTE[kind].fill) for kind in ("convolution", "pooling", "linear")} <= colors


@needs_poppler
@pytest.mark.parametrize("name", ["inception_v1", "hrnet"])
def test_a_pdf_has_each_word_in_the_room_that_the_svg_gives_it(name):
    sheet, (page, words) = Sheet(render(graph_of(name))), pdf_words(render(graph_of(name), "pdf"))
    assert page == sheet.page
    assert sorted("".join(word.text for word in words)) == sorted("".join(sheet.words).replace(" ", ""))
    for word in words:
        middle = (word.top + word.bottom) / 2
        assert any(area.holds(Area(word.left + 0.5, middle, word.right - 0.5, middle)) for area in sheet.texts), word


@needs_poppler
def test_a_pdf_has_the_width_asked_for():
    page, words = pdf_words(render(graph_of("bifpn"), "pdf", width="3.25in"))
    assert page.right == pytest.approx(234, abs=1)
    assert min(word.bottom - word.top for word in words) >= 7


def test_graphviz_reads_the_dot():
    graph = pygraphviz.AGraph(string=render(graph_of("inception_v1"), "dot", block="inception_3a").decode())
    (concat,) = [node for node in graph if node.attr["label"] == "concat"]
    titles = [re.search(r"conv \S+ \d+", node.attr["label"])[0] for node in graph.predecessors(concat)]
    assert titles == ["conv 1×1, 64", "conv 3×3, 128", "conv 5×5, 32", "conv 1×1, 32"]
    assert (graph.number_of_nodes(), graph.number_of_edges()) == (10, 12)


def test_users_text_stays_text_in_svg():
    sheet = Sheet(render(hostile()))
    assert sheet.words[0] == HOSTILE.replace("\n", " ")
    assert sheet.flaws() == []


def test_users_text_stays_text_in_dot():
    drawn = pygraphviz.AGraph(string=render(hostile(), "dot").decode()).draw(format="svg", prog="dot")
    assert [text.text for text in ElementTree.fromstring(drawn).findall(".//{*}text")][:2] == [
        HOSTILE.replace("\n", " ")
    ] * 2


@needs_poppler
def test_users_text_stays_text_in_pdf():
    _, words = pdf_words(render(hostile(), "pdf"))
    assert [word.text for word in words][: 2 * len(HOSTILE.split())] == 2 * HOSTILE.split()


@pytest.mark.parametrize("text", ["W" * 400, "网络" * 200, "a b " * 200, "e\u0301\x1b\ufffe"], ids=lambda text: text[0])
def test_long_and_odd_text_is_not_clipped(text):
    name = "W" * 60
    layers = f"[{{name: {name}, add: [identity, relu]}}, {{name: {name}2, se: 2}}]"
    spec = f"name: {json.dumps(text)}\ndescription: {json.dumps(text)}\ninput: [4, 8, 8]\nlayers: {layers}"
    for direction in ("down", "right"):
        assert Sheet(render(archspec.loads(spec).graph, direction=direction)).flaws() == []


def test_a_network_without_ops_has_a_picture():
    graph = archspec.loads("input: [4]\nlayers: [identity]").graph
    assert {"input", "4", "output"} <= set(Sheet(render(graph)).words)


def test_a_notebook_shows_the_diagram(tmp_path):
    network = archspec.load("lenet5")
    network.draw(tmp_path / "net.SVG")
    assert network._repr_svg_() == (tmp_path / "net.SVG").read_text("utf-8")
    assert "conv 5×5, 6" in Sheet(network._repr_svg_()).words


def test_the_command_needs_no_system_graphviz(tmp_path):
    options = {"cwd": tmp_path, "env": {"PATH": "", "HOME": str(tmp_path)}}
    assert run_cli("draw", "lenet5", **options).stdout == "wrote build/lenet5.svg\n"
    assert "lenet5" in Sheet((tmp_path / "build/lenet5.svg").read_bytes()).words
    run_cli("draw", "lenet5", "--all", "--direction", "LR", "--colour", "MACs", "-o", "a/b.pdf", **options)
    assert (tmp_path / "a/b.pdf").read_bytes().startswith(b"%PDF")
    refused = run_cli("draw", "lenet5", "-o", "net.jpg", **options)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "must end in .svg" in refused.stderr


def test_drawing_imports_no_torch():
    code = (
        "import sys, archspec; from archspec.diagram import render; graph = archspec.load('inception_v1').graph;"
        "[render(graph, format) for format in ('svg', 'pdf', 'dot', 'html')]; sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "command", [["draw", "lenet5"], ["diff", "lenet5", "lenet5_1998"], ["draw", "lenet5", "--watch"]]
)
def test_a_file_of_the_user_is_replaced_only_by_force(command, tmp_path):
    file = tmp_path / "index.html"
    file.write_text("mine")
    assert "--force" in invoke(*command, "-o", file).stderr
    assert file.read_text() == "mine"
    if "--watch" not in command:
        assert invoke(*command, "-o", file, "--force").returncode == 0
        assert invoke(*command, "-o", file, "--bare").returncode == 0
