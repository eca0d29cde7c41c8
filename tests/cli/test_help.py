import re

import pytest

from archspec.cli.main import COMMANDS
from archspec.recipe import Recipe
from tests.support import invoke


@pytest.fixture(autouse=True)
def small_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize("command", ["", *(name for names in COMMANDS.values() for name in names)])
def test_help_shows_no_python_types(command):
    page = invoke(*command.split(), "--help")
    assert page.returncode == 0 and page.stdout.startswith(f"Usage: archspec {command}")
    assert not re.search(r"<(bool|str|int|float|path|list)|\{[A-Z]+|\.\.\.\W?\.\.\.|x>=", page.stdout)


def test_wrong_usage_shows_the_same_usage_line():
    assert "Usage: archspec predict [OPTIONS] SPEC INPUT...\n" in invoke("predict").stderr


def test_a_bad_choice_is_refused_in_plain_words():
    assert "Invalid value for '--match': 'size' is not one of" in invoke("train", "--match", "size").stderr


def test_the_first_screen_of_train_holds_what_everyone_needs():
    page = invoke("train", "--help").stdout
    screen = "\n".join(page.splitlines()[:24])
    for flag in ("--data", "--out", "--epochs", "--batch-size", "--learning-rate", "--weights", "--resume", "--device"):
        assert flag in screen
    assert all(f"--{name.replace('_', '-')}" in page for name in Recipe.model_fields)
