"""The extension in a real editor: code-server, which conda-forge has, driven through Chromium.

With SCREENSHOT set to a file's name, it also saves the manual's screenshot there.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.diagram.test_page import CHROMIUM

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which("code-server") and shutil.which("npm")), reason="needs code-server and npm"),
]

ROOT = Path(__file__).parents[2]
WAIT = 120_000
SPEC = """\
input: [3, 64, 64]

blocks:
  unit:
    layers:
      - add:
          skip: identity
          main:
            - conv_bn: {out: $channels, kernel: 3}
            - se: 4

layers:
  - conv_bn: {out: 32, kernel: 3, stride: 2}
  - name: body
    repeat: 2
    unit: {}
  - max_pool: 2
  - conv_bn: {out: 64, kernel: 3}
  - global_avg_pool
  - flatten
  - linear: 10
"""
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.colorTheme": "Default Light Modern",
    "workbench.activityBar.location": "hidden",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "editor.fontSize": 15,
    "files.autoSave": "off",
    "telemetry.telemetryLevel": "off",
    "extensions.autoCheckUpdates": False,
}


@pytest.fixture
def workspace(tmp_path):
    """A folder with a spec, other YAML, and an environment that has this archspec."""
    folder = tmp_path / "project"
    program = folder / ".venv" / "bin" / "archspec"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" -P -m archspec "$@"\n')
    program.chmod(0o755)
    (folder / "net.yaml").write_text(SPEC)
    (folder / "lint.yaml").write_text("extends: default\nrules: {line-length: disable}\n")
    return folder


@pytest.fixture
def address(tmp_path):
    """That of an editor with a freshly built extension, which serves only this machine and asks nothing of others."""
    extension = shutil.copytree(ROOT / "editors" / "vscode", tmp_path / "extension", symlinks=True)
    subprocess.run(["npm", "run", "vsix"], cwd=extension, check=True, capture_output=True)
    (tmp_path / "data" / "User").mkdir(parents=True)
    (tmp_path / "data" / "User" / "settings.json").write_text(json.dumps(SETTINGS))
    (tmp_path / "config.yaml").write_text("bind-addr: 127.0.0.1:0\nauth: none\n")
    command = ["code-server", "--config", tmp_path / "config.yaml", "--user-data-dir", tmp_path / "data"]
    command += ["--extensions-dir", tmp_path / "extensions"]
    options = {"env": os.environ | {"EXTENSIONS_GALLERY": "{}", "HOME": str(tmp_path)}, "stdout": subprocess.PIPE}
    subprocess.run([*command, "--install-extension", extension / "archspec.vsix"], check=True, **options)
    command += ["--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"]
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.fixture
def page(address, workspace):
    with sync_playwright() as playwright:
        no_other_hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[no_other_hosts])
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        page.set_default_timeout(WAIT)
        page.goto(f"{address}/?folder={workspace}")
        yield page


def shows(locator, text):
    expect(locator).to_contain_text(text, timeout=WAIT)


def go_to_end_of(page, words):
    page.locator(".view-line", has_text=words).first.click(position={"x": 3, "y": 8})
    page.keyboard.press("End")


def test_the_extension_in_an_editor(page, workspace):
    status, text = page.locator(".statusbar"), page.locator(".view-lines").first
    page.get_by_role("treeitem", name="lint.yaml").click()
    shows(status, "YAML")
    page.get_by_role("treeitem", name="net.yaml").dblclick()
    shows(text, "32x32x32")  # An inlay hint.
    shows(status, "archspec")
    page.keyboard.press("Control+b")

    page.get_by_role("button", name="Show Diagram").click()
    panel = page.frame_locator("iframe.webview").frame_locator("#active-frame")
    panel.locator("#diagram").get_by_text("max pool").click()
    shows(status, "Ln 17,")

    go_to_end_of(page, "repeat:")  # It is the second line of its layer.
    shows(panel.locator("#details h2"), "body")
    go_to_end_of(page, "linear:")
    shows(panel.locator("#diagram .selected"), "linear 10")
    page.keyboard.type("0")
    shows(panel.locator("#diagram .selected"), "linear 100")
    assert (workspace / "net.yaml").read_text() == SPEC

    page.keyboard.insert_text("\n- softmx")
    shows(panel.locator("#errors"), "net.yaml:22:5: error: unknown op or block `softmx`")
    shows(panel.locator("#diagram"), "linear 100")
    expect(page.locator(".squiggly-error")).to_have_count(1, timeout=WAIT)
    expect(page.locator("#status\\.problems")).to_have_text(re.compile(r"\s*1\s+0"), timeout=WAIT)  # None in lint.yaml.
    if screenshot := os.environ.get("SCREENSHOT"):
        page.keyboard.press("Escape")
        go_to_end_of(page, "se:")
        shows(panel.locator("#details h2"), "se")
        page.screenshot(path=screenshot)
