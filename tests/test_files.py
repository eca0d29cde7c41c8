"""Nothing that a user made is replaced or left half written."""

import signal
import subprocess
import sys

import pytest

import archspec
from archspec.files import signed, write_bytes, write_text
from tests.support import invoke

OWN_WORK = {
    "mine.yaml": b"extends: resnet18\n",
    "model.py": b"import torch\n",
    "edited.py": signed("width = 1\n").replace("1", "2", 1).encode(),
    "appended.py": signed("width = 1\n").encode() + b"depth = 2\n",
    "schema.json": b'{"$schema": "http://json-schema.org/draft-07/schema#"}',
    "theirs.onnx": b"\x08\x0a\x12\x07pytorch",
    **dict.fromkeys(["paper.pdf", "photo.png", "index.html", "labels.csv", "notes.txt", "data.npz", "a.pt2"], b"mine"),
}
OUTPUTS = {
    "export.py": signed("width = 1\n").encode(),
    "windows.py": signed("width = 1\n").replace("\n", "\r\n").encode(),
    "empty.yaml": b"",
}
TINY = "input: [3]\nlayers: [linear: 2]\n"


@pytest.mark.parametrize("name", OWN_WORK)
def test_own_work_needs_force_or_the_same_content(name, tmp_path):
    path = tmp_path / name
    path.write_bytes(OWN_WORK[name])
    with pytest.raises(archspec.ArchspecError, match="force=True"):
        write_text(path, "new")
    write_bytes(path, OWN_WORK[name], receipt=False)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [(name, OWN_WORK[name])]
    write_text(path, "new", force=True)
    assert path.read_text() == "new"


@pytest.mark.parametrize("name", OUTPUTS)
def test_signed_python_and_an_empty_file_are_replaced(name, tmp_path):
    (tmp_path / name).write_bytes(OUTPUTS[name])
    write_text(tmp_path / name, "new")
    assert (tmp_path / name).read_text() == "new"


def test_an_output_is_replaced_until_it_is_edited(tmp_path):
    path = tmp_path / "figure.svg"
    for text in ("first", "second", "third"):
        write_text(path, text)
    path.write_text("third, retouched")
    with pytest.raises(archspec.ArchspecError, match="edited"):
        write_text(path, "fourth")
    assert path.read_text() == "third, retouched"


@pytest.mark.parametrize("suffix", ["svg", "png", "pdf", "dot", "html"])
def test_drawing_again_works_but_spares_another_file(suffix, tmp_path):
    ours, theirs = tmp_path / f"ours.{suffix}", tmp_path / f"theirs.{suffix}"
    theirs.write_text("a year's work")
    archspec.loads(TINY).draw(ours)
    first = ours.read_bytes()
    archspec.loads(TINY.replace("2", "5")).draw(ours)
    assert ours.read_bytes() != first
    assert invoke("draw", "lenet5", "-o", theirs).returncode == 1
    assert theirs.read_text() == "a year's work"


@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_an_export_of_trained_weights_gives_way_only_to_the_same_weights(suffix, tmp_path):
    network, path = archspec.loads(TINY), tmp_path / f"model.{suffix}"
    trained = network.compile("cpu")
    network.export(path)
    network.export(path, trained)
    archspec.loads(f"name: renamed\n{TINY}").export(path, trained)
    kept = path.read_bytes()
    for model in (None, network.compile("cpu")):
        with pytest.raises(archspec.ArchspecError, match="trained weights"):
            network.export(path, model)
    assert path.read_bytes() == kept


@pytest.mark.parametrize(
    "command", [("schema", "-o", "labels.csv"), ("compile", "lenet5", "-o", "theirs.pt2")], ids=lambda words: words[0]
)
def test_a_command_spares_a_file_of_another_kind(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / command[-1]).write_text("mine")
    result = invoke(*command)
    assert result.returncode == 1 and "--force" in result.stderr
    assert (tmp_path / command[-1]).read_text() == "mine"


@pytest.mark.parametrize("name", ["run.json", "curves.png", "metrics.csv"])
def test_a_run_keeps_its_files_also_through_a_link(name, tmp_path):
    for file in ("run.json", name):
        (tmp_path / file).write_text("{}")
    (tmp_path / "link").symlink_to(name)
    for path in (tmp_path / name, tmp_path / "link"):
        with pytest.raises(archspec.ArchspecError, match="a run's own files"):
            write_text(path, "new")


def test_sigterm_leaves_no_partial_file(tmp_path):
    code = """
import os, pathlib, signal, time
from archspec.files import replacing
with replacing(pathlib.Path("big.onnx")) as temporary:
    temporary.write_text("half")
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(30)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes.txt", "data.npz", "theirs.safetensors"])
def test_save_weights_replaces_older_weights_but_no_other_file(name, tmp_path):
    network, path = archspec.loads(TINY), tmp_path / name
    path.write_bytes(b"mine")
    with pytest.raises(archspec.ArchspecError, match="force=True"):
        network.save_weights(network.compile("cpu"), path)
    assert path.read_bytes() == b"mine"
    network.save_weights(network.compile("cpu"), path, force=True)
    first = path.read_bytes()
    network.save_weights(network.compile("cpu"), path)
    assert path.read_bytes() != first


def test_new_replaces_a_spec_only_with_force_and_never_its_own_parent(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(TINY)
    assert "--force" in invoke("new", path).stderr
    assert "cannot extend itself" in invoke("new", path, "--from", path, "--force").stderr
    assert path.read_text() == TINY
    assert invoke("new", path, "--from", "lenet5", "--force").returncode == 0
    assert "extends: lenet5" in path.read_text()
