"""`archspec import FILE.py:NAME`."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

import archspec
from archspec.diagnostics import ArchspecError
from tests.importers.models import assert_same, run
from tests.support import randomize

SOURCE = """\
from torch import nn

print("building")


class Net(nn.Module):
    def __init__(self, classes, widths=(8,), act="ReLU", bias=True):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, widths[0], 3, bias=bias), getattr(nn, act)())
        self.fc, self.spare = nn.Linear(widths[0], classes), nn.Linear(2, 2)

    def forward(self, x):
        return self.fc(self.body(x).mean((2, 3)))


def small():
    return Net(3)


built = Net(4)
if __name__ == "__main__":
    raise SystemExit("the training script ran")
"""
INPUT = ["--input", "3,8,8"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(SOURCE)


def test_arguments_reach_the_constructor_and_only_the_spec_is_printed():
    arguments = [word for text in ("classes=5", "widths=[6]", "act=Tanh", "bias=false") for word in ("--arg", text)]
    result = run("import", "net.py:Net", *arguments, *INPUT)
    assert archspec.loads(result.stdout).analyze().params == 6 * 27 + 5 * 7
    assert "- tanh" in result.stdout
    assert "left out, since no output depends on them: `spare`" in result.stderr


@pytest.mark.parametrize(("name", "classes"), [("small", 3), ("built", 4)])
def test_a_function_or_a_built_model(name, classes):
    assert f"classes: {classes}" in archspec.import_model(f"net.py:{name}", [3, 8, 8]).text()


def test_a_checkpoint_gives_the_weights():
    model = randomize(runpy.run_path("net.py")["small"]())
    torch.save({"state_dict": model.state_dict(), "epoch": 3}, "best.pth")
    run("import", "net.py:small", *INPUT, "--checkpoint", "best.pth", "-o", "a.yaml", "--weights", "a.safetensors")
    assert_same(model, archspec.load("a.yaml").compile("cpu", weights="a.safetensors"), (3, 8, 8))


def test_a_file_in_a_package_finds_its_neighbours():
    Path("my models/zoo_of_a_user").mkdir(parents=True)
    Path("my models/zoo_of_a_user/__init__.py").touch()
    Path("my models/zoo_of_a_user/parts.py").write_text("from torch.nn import Tanh")
    Path("my models/zoo_of_a_user/net.py").write_text("from .parts import Tanh")
    before = sys.path[:]
    text = archspec.import_model("my models/zoo_of_a_user/net.py:Tanh", [3, 8, 8]).text()
    assert '"Imported from net.py:Tanh."' in text
    assert sys.path == before


def test_the_help_says_that_the_file_is_run():
    assert "that Python file is run" in " ".join(run("import", "--help").stdout.replace("│", " ").split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["net.py", *INPUT], "say which class or function"),
        (["other.py:Net", *INPUT], "there is no file other.py"),
        (["net.py:smal", *INPUT], "did you mean `small`"),
        (["net.py:Net", *INPUT], "missing a required argument: 'classes'"),
        (["net.py:Net", "--arg", "classes=2", "--arg", "act=Nope", *INPUT], "net.py:9: .* fails with AttributeError"),
        (["net.py:small"], "give the shape of one sample"),
        (["net.py:small", "--input", "1,3,8,8"], "needs 3 channels first and then 2 sizes, without the batch"),
        (["net.py:small", *INPUT, "-o", "net.onnx"], "a spec is YAML"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ArchspecError, match=message):
        run("import", *arguments)
    assert [path.name for path in Path().iterdir()] == ["net.py"]


def test_an_edited_spec_or_other_weights_are_replaced_only_by_force():
    command = ["import", "net.py:small", *INPUT, "-o", "a.yaml"]
    run(*command, "--weights", "a.safetensors")
    text, weights = Path("a.yaml").read_text(), Path("a.safetensors").read_bytes()
    assert run(*command).exit_code == 0
    with pytest.raises(ArchspecError, match="holds weights"):
        run(*command, "--weights", "a.safetensors")  # The constructor draws others.
    Path("a.yaml").write_text(text + "  - softmax\n")
    with pytest.raises(ArchspecError, match="holds a spec"):
        run(*command, "--weights", "b.safetensors")
    assert Path("a.safetensors").read_bytes() == weights
    assert not Path("b.safetensors").exists()
    run(*command, "--force")
    assert Path("a.yaml").read_text() == text
