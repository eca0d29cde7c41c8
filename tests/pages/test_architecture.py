"""The page on the architecture names only functions and files that exist."""

import pkgutil
import re

from tools.pages.manual import ROOT, prose

PACKAGE = ROOT / "archspec"
QUOTED = re.findall(r"`([\w./]+)`", prose(ROOT / "docs" / "architecture.md"))
TOP = {path.stem for path in PACKAGE.iterdir() if not path.name.startswith("_")}


def test_each_path_exists():
    paths = [name for name in QUOTED if "/" in name and name.partition("/")[0] in TOP]
    assert len(paths) > 30
    assert [path for path in paths if not (PACKAGE / path).exists()] == []


def test_each_dotted_name_exists():
    names = [name for name in QUOTED if name.partition(".")[0] in TOP and "." in name and not name.endswith(".py")]
    assert len(names) > 30
    missing = []
    for name in names:
        try:
            pkgutil.resolve_name(f"archspec.{name}")
        except (ImportError, AttributeError):
            missing.append(name)
    assert missing == []
