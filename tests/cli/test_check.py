"""`check` and `list`, and what every command shares."""

import os
import subprocess
import sys

import pytest

from archspec.language.spec.sources import bundled_patches, bundled_specs
from tests.support import run_cli


def test_check_goes_on_after_a_wrong_spec(tmp_path):
    (tmp_path / "wrong.yaml").write_text("input: [3, 8, 8]\nlayers: [dense: 3, conv: {filters: 2, kernel: 1}]\n")
    result = run_cli("check", "wrong.yaml", "lenet5", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stdout.startswith("lenet5: ok (1x32x32 -> 10;")
    assert result.stderr.startswith("wrong.yaml:2:10: error:")
    assert "`linear`" in result.stderr
    assert "`out`" in result.stderr


def test_the_smallest_input_is_found_far_from_the_given_one():
    assert "the nearest input that works is 3x299x299" in run_cli("check", "inception_v3", "--input", "3,32,32").stderr


def test_overrides():
    result = run_cli("check", "resnet18", "--set", "classes=7", "--input", "1x64x64")
    assert "(1x64x64 -> 7;" in result.stdout


@pytest.mark.parametrize("arguments", [["check"], ["check", "lenet5", "--set", "classes"], ["chek", "lenet5"]])
def test_wrong_usage_exits_with_2(arguments):
    result = run_cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")


def test_list_names_every_bundled_spec():
    names = [line.partition("  ")[0] for line in run_cli("list").stdout.splitlines()]
    assert names == [*bundled_specs(), *(f"--with {name}" for name in bundled_patches())]
    assert "--with cifar" in names


@pytest.mark.parametrize(("variable", "coloured"), [("FORCE_COLOR", True), ("NO_COLOR", False)])
def test_colour(variable, coloured):
    result = run_cli("check", "no_such_spec", env={**os.environ, "FORCE_COLOR": "1", "TERM": "xterm", variable: "1"})
    assert ("31m" in result.stderr) == coloured


@pytest.mark.parametrize("command", ["check", "show", "analyze", "draw", "diff", "compare", "--help"])
def test_no_torch(command, tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "archspec", command, "skip2net50"]
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pydantic" in imported
    assert "torch" not in imported
