import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import typer

import archspec
from archspec.cli.sweep import parse_axes

TINY = "input: [4]\nparams: {width: 2}\nlayers: [linear: $width]\n"


def test_a_sweep_takes_lists_layers_and_ranges():
    assert parse_axes(["a=1, 3..5", "b=[1,2],{leaky_relu: 0.1}", "c=0.1..0.35:0.1"]) == {
        "a": ["1", "3", "4", "5"],
        "b": ["[1,2]", "{leaky_relu: 0.1}"],
        "c": ["0.1", "0.2", "0.3"],
    }


def test_a_sweep_is_the_product_of_its_options():
    network = archspec.loads("input: [2, 4, 4]\nparams: {width: 2}\nlayers: [conv: {out: $width, kernel: 1}]")
    rows = archspec.compare([network], sweep={"width": range(1, 3), "input": [8, "3x5", (1, 2, 2)]}).rows
    assert [(row["input"], row["macs"]) for row in rows] == [
        *[("2x8x8", 128), ("2x3x5", 30), ("1x2x2", 4)],
        *[("2x8x8", 256), ("2x3x5", 60), ("1x2x2", 8)],
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["scale"], "is not a name and its values"),
        (["scale=4,"], "empty value"),
        (["depths=3,4,6,3"], "same value twice"),
        (["depths=[3,4"], "brackets"),
        (["a=1", "a=2"], "another --sweep"),
        (["fixed=1,2"], "both `params=` and `sweep=`"),
        ([f"{name}=1,2,3,4,5,6,7,8" for name in "abcdefghijkl"], "combinations"),
        (["a=1..999999999"], "over the limit"),
        (["a=0.5..1"], "needs a step"),
        (["a=5..1"], "must rise"),
        (["input=large"], "no input size"),
    ],
)
def test_a_bad_sweep_names_its_cause(options, cause):
    with pytest.raises((typer.BadParameter, archspec.ArchspecError), match=cause):
        archspec.compare(["lenet5"], {"fixed": 3}, sweep=parse_axes(options))


def test_a_baseline_without_the_param_appears_once(cli):
    result = cli("compare", "resnet50", "res2net50", "--sweep", "scale=4,6,8", "--json")
    rows = json.loads(result.stdout)
    # timm's resnet50 and res2net50_26w_4s, 6s and 8s.
    assert [(row["name"], row["params"]) for row in rows] == [
        ("resnet50", 25_557_032),
        ("res2net50 scale=4", 25_699_120),
        ("res2net50 scale=6", 37_051_448),
        ("res2net50 scale=8", 48_403_776),
    ]
    assert (rows[0]["depth"], rows[0]["receptive_field"]) == (50, "427x427")
    assert "resnet50 has no param scale" in result.stderr


def test_a_param_that_no_spec_has_is_an_error(cli):
    with pytest.raises(archspec.SpecError, match="did you mean `classes`"):
        cli("compare", "lenet5", "alexnet", "--sweep", "clases=2,3")


def test_specs_of_one_name_are_told_apart_by_their_paths(cli):
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "net.yaml").write_text(TINY)
    lines = cli("compare", "a/net.yaml", "b/net.yaml", "--set", "width=3").stdout.splitlines()
    assert [line.split()[:4] for line in lines[2:4]] == [["a/net.yaml", "4", "1", "15"], ["b/net.yaml", "4", "1", "15"]]


def test_a_name_stays_text_in_csv_and_in_the_plot(cli):
    pytest.importorskip("matplotlib")
    name = r'=$\x$ <b> & "q"'
    Path("net.yaml").write_text(f"name: '{name}'\n{TINY}")
    printed = cli("compare", "net.yaml", "--csv", "-o", "plot.svg").stdout
    assert [row["name"] for row in csv.DictReader(printed.splitlines())] == [f"'{name}"]
    assert name in ElementTree.parse("plot.svg").getroot().itertext()


def test_an_unknown_kind_of_plot_is_refused_first(cli):
    with pytest.raises(archspec.ArchspecError, match=r"\.png, \.svg or \.pdf"):
        cli("compare", "no such spec", "-o", "plot.txt")
