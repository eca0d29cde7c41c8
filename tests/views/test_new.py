import re
from pathlib import Path

import pytest

import archspec
from archspec.analysis.differences import Difference
from archspec.language.spec.loader import load_spec
from archspec.language.spec.report import Report
from archspec.language.spec.sources import bundled_specs, text_spec
from tests.graph.text import graph_text

QUICK = ("resnet18", "lenet5_1998", "densenet40")


def listed_paths(text):
    """The `in:` part of an edit and the path, for every line of the listing."""
    block = ""
    for line in text[text.index("# The paths") :].splitlines():
        if heading := re.match(r"# With `(in: \w+)`", line):
            block = f"{heading[1]}, "
        elif path := re.match(r"#   +(\S+)", line):
            yield block, path[1]


@pytest.mark.parametrize(
    "parent", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in bundled_specs()]
)
def test_all_that_a_starter_offers_works(cli, parent):
    cli("new", "mine", "--from", parent)
    text, original = Path("mine.yaml").read_text("utf-8"), archspec.load(parent).graph
    assert graph_text(archspec.load("mine.yaml").graph) == graph_text(original)

    values = re.sub(r"(?m)^(  )# (?=\w+: )|^# (?=input: )", r"\1", text)
    assert values.count("#") < text.count("#")
    assert graph_text(archspec.loads(values).graph) == graph_text(original)
    assert Difference(original, archspec.loads(text.replace("  # - {", "  - {")).graph).changes

    paths = list(listed_paths(text))
    assert len(paths) > 5
    for block, path in paths:
        report = Report()
        load_spec(text_spec(f"extends: {parent}\nedits: [{{{block}remove: {path}}}]", "trial"), {}, None, report)
        assert not report, path


def test_overrides_are_written_out(cli):
    cli("new", "mine.yml", "--from", "lenet5", "--set", "act={leaky_relu: 0.2}", "--input", "3x40x40")
    expected = archspec.load("lenet5", {"act": "{leaky_relu: 0.2}"}, [3, 40, 40])
    assert graph_text(archspec.load("mine.yml").graph) == graph_text(expected.graph)


def test_a_parent_in_another_folder_with_awkward_text(cli):
    Path("my nets: é").mkdir()
    Path("my nets: é/a #1.yaml").write_text(
        'name: "x\\nlayers: [relu]"\ninput: [4]\nparams: {sizes: [2, 3], out: "$sizes[1: ][0]"}\nlayers: [linear: $out]'
    )
    cli("new", "other/mine", "--from", "my nets: é/a #1.yaml")
    file = Path("other/mine.yaml")
    file.write_text(file.read_text("utf-8").replace("# out:", "out:"), "utf-8")
    assert archspec.load(file).analyze().params == 15


def test_without_a_parent_it_writes_a_network_and_never_replaces_one(cli):
    cli("new", "mine")
    assert archspec.load("mine.yaml").analyze().outputs == {"out": (10,)}
    Path("mine.yaml").write_text("my work")
    with pytest.raises(archspec.ArchspecError, match="already exists"):
        cli("new", "mine", "--from", "lenet5")
    assert Path("mine.yaml").read_text() == "my work"
