"""`archspec analyze` and the views that it prints."""

import csv
import io
import json

import pytest
from typer.testing import CliRunner

from archspec.analysis import analyze
from archspec.cli.main import build_app
from archspec.language.expand import load_file, load_text
from archspec.views.rows import fold, readable_depth
from archspec.views.tabular import csv_table, markdown_table, show_bytes, show_count, text_table

SPEC = """\
name: "=<b>|x_\\n\\e[31m"
input: [4, 16, 16]
layers:
  - {name: stem, layers: [conv: {out: 4, kernel: 3, stride: 2}, batch_norm]}
  - {name: aux, head: {layers: [flatten, linear: 2], training_only: true}}
  - {se: {reduction: 2}, repeat: 2}
  - upsample: 4
"""


@pytest.fixture
def run(tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text(SPEC)
    return lambda *options: CliRunner().invoke(build_app("analyze"), ["analyze", str(path), *options])


def test_the_table(run):
    assert run("--depth", "1").stdout.splitlines()[2:10] == [
        "Layer     Type             Output   Params   MACs  Field  Stride",
        "--------  ---------------  -------  ------  -----  -----  ------",
        "stem      group            4x7x7       156  7,056  3x3    2",
        "aux       head (training)  2           394      0",
        "se        se x 2           4x7x7        44     32  3x3+   2",
        "upsample  upsample         4x28x28       0      0  3x3+   0.5",
        "A field with + is that of the local paths; a global path also feeds the layer.",
        "Folded to depth 1; --depth N goes deeper, and --all shows all 17 ops.",
    ]
    assert "594; 200 without the training-only heads" in run().stdout
    assert "\x1b" not in run().stdout
    assert run("--wide").stdout.splitlines()[4].split()[-4:] == ["3x3", "1", "196", "7,252"]


def test_json(run):
    document = json.loads(run("--json", "--batch", "3", "--depth", "1", "--advice").stdout)
    assert document["name"] == "=<b>|x_\n\x1b[31m"
    assert (document["params"], document["inference_params"], document["macs"]) == (594, 200, 7088)
    assert document["outputs"] == {"out": [4, 28, 28], "aux": [2]}
    first = {"path": "stem.conv", "op": "conv", "shape": [4, 7, 7], "params": 148, "macs": 7056, "global": False}
    assert document["layers"][0].items() >= {**first, "receptive_field": [3, 3], "stride": [2, 2]}.items()
    assert [(row["path"], row["params"]) for row in document["folded"]][:2] == [("stem", 156), ("aux", 394)]
    assert [(advice["line"], advice["path"]) for advice in document["advice"]] == [(4, "stem.conv")]
    assert document["memory"]["inference"] == 3 * json.loads(run("--json").stdout)["memory"]["inference"]


def test_csv_holds_only_the_table(run):
    result = run("--csv", "--advice")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert len(rows) == 17 and sum(int(row["macs"]) for row in rows) == 7088
    assert (rows[-1]["receptive_field_2"], rows[-1]["stride_1"], rows[-1]["global"]) == ("3", "0.5", "true")
    assert "net.yaml:4:27: advice: this bias has no effect" in result.stderr


def test_markdown_keeps_a_name_as_text(run):
    lines = run("--markdown", "--advice").stdout.splitlines()
    assert lines[0].startswith(r"### =\<b\>\|x\_  \[31m")
    assert lines[4].replace(" ", "") == "|stem.conv|conv|4x7x7|148|7,056|3x3|2|"
    assert all(line.startswith("    ") for line in lines[lines.index("#### Advice") + 2 :])


@pytest.mark.parametrize("options", ["--json --csv", "--all --depth 2", "--depth 0", "--batch 0"])
def test_wrong_usage(run, options):
    result = run(*options.split())
    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.parametrize("name", ["res2net50", "inception_v1", "densenet121"])
def test_rows_add_up_at_every_depth(name):
    analysis = analyze(load_file(name).graph)
    for depth in (1, 2, 3, 5, 7, 9, None):
        rows = fold(analysis, depth)
        assert (sum(row.params for row in rows), sum(row.macs for row in rows)) == (analysis.params, analysis.macs)
        assert len({row.path for row in rows}) == len(rows)
        assert depth is None or all(row.path.count(".") < depth for row in rows)
    assert [row.path for row in rows] == [layer.path for layer in analysis.layers]
    assert 15 <= len(fold(analysis, readable_depth(analysis))) <= 60


def test_a_network_without_ops(run, tmp_path):
    (tmp_path / "net.yaml").write_text("input: [4]\nlayers: [identity]")
    assert json.loads(run("--json").stdout)["layers"] == []
    assert all(run(*options).exit_code == 0 for options in ([], ["--csv"], ["--markdown", "--advice"]))


def test_a_folded_layer_shows_what_it_passes_on():
    layers = "[{name: stage, layers: [avg_pool: 2, {name: side, head: {layers: [flatten]}}]}, relu]"
    rows = fold(analyze(load_text(f"input: [1, 4]\nlayers: {layers}").graph), 1)
    assert [row.result.shape for row in rows] == [(1, 2), (1, 2)]


def test_text_stays_text():
    rows = [{"name": '=1+1,"a"\nb', "change": -3}, {"name": " @x|<i>", "change": None}]
    assert list(csv.reader(io.StringIO(csv_table(rows))))[1:] == [['\'=1+1,"a" b', "-3"], ["' @x|<i>", ""]]
    assert r"@x\|\<i\>" in markdown_table(rows)
    assert len(text_table(rows).splitlines()) == len(markdown_table(rows).splitlines()) == 4


def test_numbers_as_people_read_them():
    assert [show_count(count) for count in (999, 25_557_032, 999_600, -1500)] == ["999", "25.6 M", "1 M", "-1.5 k"]
    assert show_bytes(102_440_000) == "102 MB"
