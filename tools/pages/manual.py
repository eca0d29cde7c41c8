"""Finds the manual's pages, their examples, and the modules that generate some of them."""

import re
import shlex
from pathlib import Path

from tools.pages import commands, ops, zoo

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = {ROOT / "docs" / f"{module.__name__.rpartition('.')[2]}.md": module.page for module in (commands, ops, zoo)}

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
