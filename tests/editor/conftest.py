import pytest

from tests.editor.client import Editor


@pytest.fixture(scope="package")
def running_editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("my specs"))
    yield editor
    editor.stop()


@pytest.fixture
def editor(running_editor):
    yield running_editor
    for name in list(running_editor.versions):
        running_editor.close(name)
