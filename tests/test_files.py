"""Nothing that a user made is replaced or left half written."""

import signal
import subprocess
import sys

import pytest

import archspec
from archspec.files import signed, write_bytes, write_text

OWN_WORK = {
    "mine.yaml": b"extends: resnet18\n",
    "mine.JSON": b'{"extends": "resnet18"}',
    "model.py": b"import torch\n",
    "edited.py": signed("width = 1\n").replace("1", "2", 1).encode(),
    "appended.py": signed("width = 1\n").encode() + b"depth = 2\n",
    "tuned.safetensors": b"anything",
    "tuned.weights": b'\x02\0\0\0\0\0\0\0{"',
    "theirs.onnx": b"\x08\x0a\x12\x07pytorch",
}
OUTPUTS = {
    "export.py": signed("width = 1\n").encode(),
    "windows.py": signed("width = 1\n").replace("\n", "\r\n").encode(),
    "schema.json": b'{\n  "$schema": "http://json-schema.org/draft-07/schema#"}',
    "ours.onnx": b"\x08\x0a\x12\x08archspec",
    "figure.svg": b"<svg/>",
    "empty.yaml": b"",
}


@pytest.mark.parametrize("name", OWN_WORK)
def test_own_work_needs_force_or_the_same_content(name, tmp_path):
    path = tmp_path / name
    path.write_bytes(OWN_WORK[name])
    with pytest.raises(archspec.ArchspecError, match="force=True"):
        write_text(path, "new")
    write_bytes(path, OWN_WORK[name])
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [(name, OWN_WORK[name])]
    write_text(path, "new", force=True)
    assert path.read_text() == "new"


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_is_replaced(name, tmp_path):
    (tmp_path / name).write_bytes(OUTPUTS[name])
    write_text(tmp_path / name, "new")
    assert (tmp_path / name).read_text() == "new"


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
