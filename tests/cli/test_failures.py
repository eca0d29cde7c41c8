"""When the machine fails a command, it says so in one line and leaves earlier files whole."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import archspec
from tests.support import invoke, run_cli

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals, user ids and resource limits")
COMMAND = [sys.executable, "-m", "archspec"]

# One process runs all the commands, since importing torch takes longer than any of them.
FAILING_COMMANDS = """
import json, sys
from archspec.cli.main import main

for arguments in json.loads(sys.argv[1]):
    sys.argv[1:] = arguments
    status = 0
    try:
        main()
    except SystemExit as ending:
        status = ending.code
    assert status == 1, arguments
"""


@pytest.fixture(autouse=True)
def earlier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"earlier.{suffix}" for suffix in ("svg", "png", "py", "onnx", "pt2")]
    for name in names:
        Path(name).write_text("mine")
    yield
    assert [Path(name).read_text() for name in names] == ["mine"] * len(names)
    assert not list(Path().rglob(".partial*"))


def one_line(result, status=1):
    assert result.returncode == status, result.stderr
    [line] = result.stderr.splitlines()
    return line


def errors_after(preparation, commands):
    """The one line with which each command fails, in a process that has run `preparation` first."""
    arguments = [sys.executable, "-B", "-c", preparation + FAILING_COMMANDS, json.dumps(commands)]
    result = subprocess.run(arguments, capture_output=True, text=True)
    lines = result.stderr.splitlines()
    assert (result.returncode, len(lines)) == (0, len(commands)), result.stderr
    return lines


def test_a_disk_that_fills_up():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))"
    drawings = ["earlier.svg", "earlier.png"]
    exports = ["earlier.py", "earlier.onnx", "earlier.pt2"]
    commands = [["draw", "lenet5", "-o", file] for file in drawings]
    commands += [["compile", "lenet5", "-o", file, "--force"] for file in exports]
    for file, line in zip([*drawings, *exports], errors_after(limit, commands), strict=True):
        assert line.startswith(f"error: cannot write {file}")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
def test_output_to_a_full_disk():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*COMMAND, "analyze", "lenet5"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert one_line(result) == "error: No space left on device"


def test_a_read_only_folder():
    Path("locked").mkdir(mode=0o555)
    network, user = archspec.load("lenet5"), os.geteuid()
    network.draw("open.svg")  # Imports everything while it may still be read.
    os.seteuid(user or 65534)  # Permissions do not bind root.
    try:
        with pytest.raises(archspec.ArchspecError, match=r"^cannot write locked/net.svg: Permission denied$"):
            network.draw("locked/net.svg")
    finally:
        os.seteuid(user)


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "analyze", "resnet50", "--json"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_ctrl_c():
    process = subprocess.Popen(
        [*COMMAND, "compile", "lenet5", "-o", "earlier.py", "--force"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("interrupted\n", 130)


def test_missing_extras():
    extras = {"timm": "models", "matplotlib": "plots", "onnxruntime": "onnx"}
    commands = [
        ["import", "timm:resnet18"],
        ["compare", "lenet5", "-o", "earlier.png"],
        ["compile", "lenet5", "-o", "earlier.onnx"],
    ]
    lines = errors_after(f"import sys; sys.modules.update(dict.fromkeys({list(extras)}))", commands)
    for (package, extra), line in zip(extras.items(), lines, strict=True):
        assert package in line
        assert f".[{extra}]" in line


def test_cuda_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    result = invoke("compile", "lenet5", "--device", "cuda")
    assert one_line(result).startswith("error: device cuda is not available here")


def test_out_of_memory():
    result = invoke("compile", "lenet5", "--batch", 10**12, "--device", "cpu", "-o", "earlier.py", "--force")
    assert one_line(result).startswith("error: out of memory")


def test_a_default_output_never_replaces_the_users_work():
    assert run_cli("draw", "lenet5").returncode == run_cli("draw", "lenet5").returncode == 0
    Path("build/lenet5.svg").write_text("retouched")
    assert "build/lenet5.svg was edited" in one_line(run_cli("draw", "lenet5"))
    assert Path("build/lenet5.svg").read_text() == "retouched"
