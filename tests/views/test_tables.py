"""The architecture table, and tables as LaTeX and HTML."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

import archspec

NAME = r"[*] 100% a_b & \input{x} #1 $y^2$ ~ <i> -- é 网 αλΩ ≤ † °"
NAMED = f"name: '{NAME}'\ninput: [3, 8, 8]\nlayers: [{{name: first_conv, conv: {{out: 4, kernel: 3}}}}]"


def column(table, name):
    return [row[name] for row in table.rows]


def test_the_resnets_read_as_in_their_paper(cli):
    rows = json.loads(cli("table", "resnet18", "resnet50", "--json").stdout)
    assert [row["output size"] for row in rows] == ["112x112", "56x56", "28x28", "14x14", "7x7", "1x1", None, None]
    assert [row["resnet50"] for row in rows] == [
        "7x7, 64, stride 2",
        "3x3 max pool, stride 2 then [1x1, 64; 3x3, 64; 1x1, 256] x 3",
        "[1x1, 128; 3x3, 128; 1x1, 512] x 4",
        "[1x1, 256; 3x3, 256; 1x1, 1024] x 6",
        "[1x1, 512; 3x3, 512; 1x1, 2048] x 3",
        "global avg pool then fc, 1000",
        25_557_032,
        4_089_184_256,
    ]
    assert rows[2]["resnet18"] == "[3x3, 128; 3x3, 128] x 2"


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("densenet121", "[1x1, 128; 3x3, 32] x 24"),
        ("resnext50", "[1x1, 128; 3x3, 128, 32 groups; 1x1, 256] x 3"),
        ("res2net50", "[1x1, 104; 3 of 4 slices: 3x3, 26; 1x1, 256] x 3"),
        ("seresnet50", "[1x1, 64; 3x3, 64; 1x1, 256; se] x 3"),
        ("mobilenet_v2", "[1x1, 384; 3x3 depthwise, 384; 1x1, 64] x 3"),
        ("repvgg_a0", "[1x1, 192 + 3x3, 192] x 14"),
        ("vgg16", "[3x3, 256] x 3"),
        ("inception_v3", "[inception_b, 768] x 4"),
    ],
)
def test_blocks_are_told_as_papers_tell_them(name, cell):
    assert cell in str(archspec.table([name]))


def test_only_the_pass_that_strides_says_so():
    text = "input: [3, 8, 8]\nlayers: [{repeat: 3, conv_bn: {out: 4, kernel: 3, stride: 2 if $first else 1}}]"
    assert column(archspec.table([archspec.loads(text)]), "network")[0] == "3x3, 4, stride 2 then [3x3, 4] x 2"


def test_stages_of_one_resolution_share_a_row():
    table = archspec.table(["vgg16", "resnet18"])
    assert column(table, "output size")[:2] == ["224x224", "112x112"]
    assert column(table, "resnet18")[:2] == ["", "7x7, 64, stride 2"]


def test_names_stay_text_in_a_notebook():
    network = archspec.loads(NAMED)
    other = archspec.loads(NAMED.replace("out: 4", "out: 5"))
    shown = [network.analyze(), archspec.compare([network]), archspec.table([network]), archspec.diff(network, other)]
    for result in shown:
        page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
        assert NAME in "".join(page.itertext())
        assert page.find("table/tr/td") is not None


def test_names_stay_text_in_latex():
    [row] = (line for line in archspec.compare([archspec.loads(NAMED)]).format("latex").splitlines() if "100" in line)
    assert row.startswith(r"{[}{*}] 100\% a\_b \& \textbackslash{}input\{x\} \#1 \$y\textasciicircum{}2\$ ")
    assert row.count(" & ") == 8
    assert r"3$\times$8$\times$8" in row


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(cli):
    Path("named.yaml").write_text(NAMED)
    commands = [
        ("table", "resnet18", "resnet50", "res2net50"),
        ("table", "named.yaml", "googlenet"),
        ("analyze", "named.yaml", "--wide"),
        ("analyze", "seresnet50"),
        ("compare", "named.yaml", "resnet18"),
    ]
    tables = "\n\\bigskip\n\n".join(cli(*command, "--latex").stdout for command in commands)
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    )
    result = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, errors="replace", check=False)
    assert result.returncode == 0, result.stdout[-2000:]


def test_activations_of_ones_own_and_idle_resizes_are_left_out():
    network = archspec.loads("""
input: [4, 16]
blocks: {snake: {layers: [formula: x + sin(x) ** 2]}}
layers: [conv: {out: 8, kernel: 3, padding: same}, snake, upsample: {like: input}]
""")
    assert column(archspec.table([network]), "network")[0] == "k3, 8"


def first_cell(layers, input="[4, 16, 16]"):
    return column(archspec.table([archspec.loads(f"input: {input}\nlayers: [{layers}]")]), "network")[0]


def conv(kernel):
    return f"conv: {{out: 4, kernel: {kernel}, padding: same}}"


@pytest.mark.parametrize(
    ("branches", "cell"),
    [
        (f"[{conv([1, 11])}], [{conv(3)}, {conv(3)}]", "[1x11, 4 + (3x3, 4; 3x3, 4)] x 1"),
        (f"[avg_pool: 1], [{conv(3)}, {conv(3)}]", "[1x1 avg pool + (3x3, 4; 3x3, 4)] x 1"),
        (f"[{conv(1)}], [{conv(3)}], [{conv(1)}, {conv(5)}]", "[1x1, 4 + 3x3, 4 + (1x1, 4; 5x5, 4)] x 1"),
        (f"[{conv(1)}, batch_norm], [{conv(3)}, {conv(3)}]", "[3x3, 4; 3x3, 4] x 1"),
    ],
)
def test_only_a_projection_shortcut_is_left_out_of_a_sum(branches, cell):
    assert first_cell(f"add: [{branches}]") == cell


def test_a_lateral_convolution_is_no_projection():
    layers = f"{{name: early, relu: {{}}}}, tanh, add: [[from: early, {conv(1)}], [{conv(3)}, {conv(3)}]]"
    assert first_cell(layers) == "[1x1, 4 + (3x3, 4; 3x3, 4)] x 1"


def test_slices_that_differ_are_all_told():
    assert first_cell(f"split: {{parts: 2, layers: [{conv('3 + 2 * $i')}]}}") == "2 slices: 3x3, 4 | 5x5, 4"


@pytest.mark.parametrize(
    ("layer", "input", "cell"),
    [
        ("lstm: 4", [4, 9], "LSTM, 4"),
        ("gru: {out: 5, bidirectional: true}", [4, 9], "BiGRU, 5"),
        ("embedding: {count: 20, out: 8}", [7], "embedding of 20 ids, 8"),
        ("spectrogram: {size: 64, mels: 8}", [1, 400], "spectrogram, 8 mels"),
        ("conv: {out: 2, kernel: 3, dilation: 2, padding: causal}", [4, 9], "k3 causal, 2, dilation 2"),
    ],
)
def test_sequence_ops_are_told(layer, input, cell):
    assert first_cell(layer, input) == cell
