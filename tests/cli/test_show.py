"""`show`, and `check --json`."""

import json

import pytest

import archspec
from archspec.language.spec.keywords import CONSTRUCTS
from archspec.language.spec.standard import standard_blocks
from archspec.ops import ORIGINAL_OPS
from archspec.views.reference import find_entry
from tests.support import invoke

# What the example is put after, for each kind of input that an op or block takes.
STARTS = [
    "input: [64, 8, 8]\nlayers: [",
    "input: [64]\nlayers: [",
    "input: [1, 2048]\nlayers: [",
    "input: [192, 8]\nlayers: [",
    "input: [2, 8, 8]\nlayers: [bundle: [identity, identity], ",
    "input: [192, 4, 64]\nlayers: [",
]


def test_an_op_has_its_fields_and_an_example():
    said = invoke("show", "Conv").stdout
    assert said.startswith("conv (op): ")
    assert "\n  kernel " in said and "`same`" in said
    assert said.endswith("Example:\n  - conv: {out: 64, kernel: 3}\n")


def test_without_a_name_it_lists_the_ops_and_blocks():
    listed = {line.split()[0] for line in invoke("show").stdout.splitlines() if line.startswith("  ")}
    assert listed >= {*ORIGINAL_OPS, *standard_blocks(), *CONSTRUCTS}


def loads(text):
    try:
        return bool(archspec.loads(text))
    except archspec.SpecError:
        return False


def test_every_example_is_a_layer_that_works():
    names = [line.split()[0] for line in invoke("show").stdout.splitlines() if line[:2] == "  " and line[2] != " "]
    entries = filter(None, (find_entry(name, standard_blocks()) for name in names))
    examples = [entry.example for entry in entries if getattr(archspec.ops.OPS.get(entry.name), "kind", "") != "custom"]
    assert [example for example in examples if not any(loads(f"{start}{example}]") for start in STARTS)] == []


def test_a_spec_has_its_params_and_paths():
    said = invoke("show", "res2net50", "--set", "scale=8").stdout
    assert "\n  scale: 8\n" in said
    assert "With `in: hierarchy`" in said and "\n    filter " in said
    assert "replace: stem" in invoke("show", "cifar").stdout


def test_an_unknown_name():
    result = invoke("show", "Conv2d")
    assert result.returncode == 1 and "did you mean `conv`?" in result.stderr


@pytest.mark.parametrize("extra", [[], ["lenet5"]])
def test_check_as_json(tmp_path, extra):
    (tmp_path / "a.yaml").write_text("input: [3]\nlayers: [scale: 2 * $chanels]")
    result = invoke("check", tmp_path / "a.yaml", *extra, "--json")
    wrong, *right = json.loads(result.stdout)
    [mistake] = wrong["diagnostics"]
    assert (result.returncode, result.stderr, wrong["ok"]) == (1, "", False)
    assert [mistake[key] for key in ("line", "column", "length", "severity")] == [2, 21, 8, "error"]
    assert (mistake["fix"]["column"], mistake["fix"]["text"]) == (21, "$channels")
    assert [(each["params"], each["outputs"]) for each in right] == [(61706, {"out": [10]}) for _ in extra]
