import sys

import pytest

from archspec.cli.main import main
from archspec.training import writer


@pytest.fixture(autouse=True)
def quick_curves(request, monkeypatch):
    """Drawing takes longer than a toy run, so only the tests that ask for `curves` do it."""
    if "curves" not in request.fixturenames:
        monkeypatch.setattr(writer, "plot_curves", lambda *_: None)


@pytest.fixture
def curves():
    pass


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, which has torch loaded. Gives the status, the output and the messages."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["archspec", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capsys.readouterr()

    return run
