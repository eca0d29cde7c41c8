import pytest
from typer.testing import CliRunner

from archspec.cli.main import build_app


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process and in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(build_app(arguments[0]), list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
