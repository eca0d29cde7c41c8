"""Watching and completion, in real processes."""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

pty = pytest.importorskip("pty")

NETWORK = "input: [4]\nlayers: [linear: {}]\n"


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self.descriptor = process, descriptor

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def expect(self, *texts):
        """Read until all have appeared."""
        seen, deadline = b"", time.monotonic() + 90
        while not all(text.encode() in seen for text in texts):
            assert select.select([self.descriptor], [], [], max(0, deadline - time.monotonic()))[0], seen
            seen += os.read(self.descriptor, 4096)
        return seen.decode()


@contextmanager
def terminal(folder, *command):
    ours, theirs = pty.openpty()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(folder), "TERM": "dumb", "PS1": "ready> "}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)


def test_check_follows_a_spec_and_its_parent_through_every_kind_of_save(tmp_path):
    child, parent = tmp_path / "child.yaml", tmp_path / "parent.yaml"
    child.write_text("extends: parent.yaml\n")
    with terminal(tmp_path, sys.executable, "-m", "archspec", "check", "child.yaml", "--watch") as screen:
        screen.expect("no such file", "watching 1 file;")
        parent.write_text(NETWORK.format(2))
        screen.expect("4 -> 2", "watching 2 files")
        parent.write_text("layers: [")
        screen.expect("parent.yaml:", "invalid YAML", "watching")
        (tmp_path / "swap").write_text(NETWORK.format(3))
        (tmp_path / "swap").replace(parent)
        screen.expect("4 -> 3", "watching")
        child.unlink()
        screen.expect("no such file", "watching")
        child.write_text(NETWORK.format(5))
        screen.expect("4 -> 5", "watching 1 file;")
        screen.process.send_signal(signal.SIGINT)
        assert screen.process.wait(60) == 0


def test_draw_keeps_the_last_picture_while_the_spec_is_broken(tmp_path):
    spec, picture = tmp_path / "net.yaml", tmp_path / "build/net.svg"
    spec.write_text(NETWORK.format(123))
    with terminal(tmp_path, sys.executable, "-m", "archspec", "draw", "net.yaml", "--watch") as screen:
        screen.expect("wrote", "watching")
        spec.write_text(NETWORK.format("wide"))
        screen.expect("error", "watching")
        assert "linear 123" in picture.read_text("utf-8")
        spec.write_text(NETWORK.format(456))
        screen.expect("wrote", "watching")
        assert "linear 456" in picture.read_text("utf-8")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_tab_completes_in_bash(tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets/mine.yaml").touch()
    with terminal(tmp_path, "bash", "--norc", "-i") as screen:
        screen.type("archspec --install-completion; source ~/.bashrc; echo $((6 * 7))\n")
        screen.expect("installed", "42\r\n")
        for typed, completed in [
            ("compa", "compare"),
            ("compare lenet5 --sw", "--sweep"),
            ("diff res2net50 skip2net50_", "skip2net50_cifar"),
            ("new x --from densenet_", "densenet_bc100"),
            ("explain run --picture ts", "tsne"),
            ("check nets/m", "nets/mine.yaml"),
        ]:
            screen.type(f"archspec {typed}\t")
            screen.expect(completed)
            screen.type("\x15")  # Ctrl-U clears the line.
