"""The manual builds as a site with no broken link, needs no network, and its search knows the field's words."""

import json
import re
import shutil
import subprocess
import tomllib

import pytest

from tools.pages import site
from tools.pages.manual import PAGES, ROOT, prose

USUAL_NAMES = {
    "learning rate": "training",
    "from scratch": "training",
    "early stopping": "training",
    "checkpoint": "training",
    "transfer learning": "training",
    "multi-gpu": "training",
    "data augmentation": "data",
    "class imbalance": "tasks",
    "flops": "analysis",
    "weight initialisation": "ops",
    "skip connection": "language",
    "quantisation": "limits",
}


@pytest.fixture
def project(tmp_path):
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    return tmp_path


def test_the_site_builds_strictly_works_offline_and_is_searched_by_the_usual_names(project):
    built = site.build(project)
    for page in built.rglob("*.html"):
        assert not re.findall(r'<(?:script|link|img)[^>]*="(?:https?:)?//', page.read_text(encoding="utf-8")), page.name
    entries = json.loads((built / "search.json").read_text(encoding="utf-8"))["items"]
    for name, page in USUAL_NAMES.items():
        texts = [f"{entry['title']} {entry['text']}" for entry in entries if entry["location"].startswith(f"{page}.")]
        assert name in " ".join(" ".join(texts).lower().split())


def test_a_broken_link_fails_the_build(project, monkeypatch):
    monkeypatch.setattr(
        site, "PAGES", [ROOT / "docs" / "tutorial.md"]
    )  # Its links lead to the pages that are left out.
    with pytest.raises(subprocess.CalledProcessError):
        site.build(project)


def test_the_navigation_has_every_page():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]["nav"]
    assert sorted(re.findall(r"\w+\.md", str(navigation))) == sorted(site.place_of(page).name for page in PAGES)


@pytest.mark.parametrize("words", ["from nothing", "start values", "the middle one of"])
def test_no_page_has_a_private_word(words):
    assert [page.name for page in PAGES if words in " ".join(prose(page).split())] == []
