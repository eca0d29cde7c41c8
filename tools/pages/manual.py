"""Finds the manual's pages, their examples, and the modules that generate some of them."""

import re
import shlex
from pathlib import Path

from tools.pages import commands, gallery, ops, zoo

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_GENERATORS = {"commands.md": commands, "gallery.md": gallery, "ops.md": ops, "zoo.md": zoo}
GENERATED = {ROOT / "docs" / name: module.page for name, module in _GENERATORS.items()}

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each fenced block's language and text."""
    return _FENCE.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def archspec_calls(script):
    """The arguments of each line of a shell example that runs archspec, without a redirection."""
    lines = (shlex.split(line.partition(" > ")[0], comments=True) for line in script.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words[:1] in (["archspec"], [".venv/bin/archspec"])]
