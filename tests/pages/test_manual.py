"""The manual is true: its specs load, its commands and Python run, its links lead somewhere."""

import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy
import pytest
import timm
from PIL import Image

import archspec
from archspec.cli.main import main
from archspec.ops.registry import OPS, PLUGINS
from tools.pages.commands import subcommands
from tools.pages.manual import GENERATED, PAGES, ROOT, archspec_calls, examples, prose

QUICK = {"list", "new", "check", "schema", "analyze", "draw", "diff", "compare", "table", "fit"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs archspec in this process, in an empty folder that has the checkout's specs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for folder in ("specs", "docs/experiment"):
        shutil.copytree(ROOT / folder, folder)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["archspec", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().err

    with mock.patch.dict(OPS), mock.patch.dict(PLUGINS):  # A page may add ops.
        yield run
        for name in PLUGINS:
            sys.modules.pop(name, None)


def follow(page, run, chosen):
    """Do as the page says, in order. An example that starts with a file's name in a comment is saved as that file."""
    for language, text in examples(page):
        if named := re.match(r"# (\S+\.(?:yaml|py))\n", text):
            Path(named[1]).write_text(text[named.end() :])
            if language == "python" and "@archspec.op" in text:
                archspec.load_plugin(named[1])
        if language == "yaml" and re.search(r"^(input|extends):", text, re.MULTILINE) and "wrong.yaml" not in text:
            archspec.loads(text)
        for arguments in filter(chosen, archspec_calls(text) if language == "sh" else []):
            status, errors = run(arguments)
            if "wrong.yaml" in arguments:
                assert (status, errors) in [(1, shown) for _, shown in examples(page)], errors
            else:
                assert status == 0, (arguments, errors)


def is_quick(arguments):
    """Whether a command needs neither torch, nor a run that another command trains, nor Ctrl-C."""
    needs_run = any(re.match(r"runs?\b", word) for word in arguments)
    return arguments[0] in QUICK and "--watch" not in arguments and not needs_run


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "gallery.md"], ids=lambda page: page.name)
def test_specs_load_and_quick_commands_run(page, run):
    """The gallery only quotes the bundled specs, which tests/zoo loads."""
    follow(page, run, is_quick)


@each_page
def test_every_command_is_spelt_right(page):
    commands = subcommands()
    for name, *arguments in (call for kind, text in examples(page) if kind == "sh" for call in archspec_calls(text)):
        if not name.startswith("--"):
            commands[name].make_context(name, arguments)


def test_the_whole_tutorial(run, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *name, **more: create(*name, **more | {"pretrained": False}))
    generator = numpy.random.default_rng(0)
    for path in ["photo.jpg", *(f"photos/{kind}/{index}.jpg" for kind in ("cat", "dog") for index in range(3))]:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 255, (60, 80, 3), dtype=numpy.uint8)).save(path)

    def run_briefly(arguments):
        return run([*arguments, "--epochs", "1"] if arguments[0] == "train" else arguments)

    follow(ROOT / "docs/tutorial.md", run_briefly, lambda arguments: True)
    assert all(Path(name).stat().st_size for name in ("changes.svg", "why.png", "pets.onnx"))


def test_the_python_api(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(program for _, program in examples(ROOT / "docs/python.md")), {})
    assert all(Path(name).is_file() for name in ("gated.svg", "why.png", "gated.onnx", "runs/mine/best.safetensors"))


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", re.sub(r"`[^`]*`", "", prose(page))):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_generated_pages_are_fresh(path):
    assert path.read_text(encoding="utf-8") == GENERATED[path](), "run `make pages`"
