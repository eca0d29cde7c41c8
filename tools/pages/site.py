"""Builds the manual as a site, in build/site: make docs

The pages are plain Markdown whose links work in the repository. The site is built from a copy, in which the README is
the home page and each linked file that is no page or image, such as a spec, has a page that shows it.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tools.pages.manual import PAGES, ROOT

DOCS = ROOT / "docs"
_LINK = re.compile(r'(\]\(|<img src=")(?!https?:)([\w./-]+)(?=[)#"])')
_CODE = re.compile(r"(^```.*?^```$|`[^`]*`)", re.MULTILINE | re.DOTALL)


def place_of(path):
    """Where a file or folder of the repository is in the site's sources."""
    if path == ROOT / "README.md":
        return Path("index.md")
    if path.is_relative_to(DOCS) and (path.suffix == ".md" or path.is_relative_to(DOCS / "images")):
        return path.relative_to(DOCS)
    return Path("files", "-".join(path.relative_to(ROOT).with_suffix(".md").parts))


def listing(path):
    """A page that shows a file, or each file of a folder. Searches leave it out."""
    lines = ["---", "search: {exclude: true}", "---", "", f"# {path.relative_to(ROOT).as_posix()}", ""]
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file != path:
            lines += [f"## {file.name}", ""]
        lines += [f"```{file.suffix[1:]}", file.read_text(encoding="utf-8").rstrip(), "```", ""]
    return "\n".join(lines)


def copy_page(page, sources):
    """Copies a page with its links mended, and writes the listings that they lead to."""

    def mended(link):
        target = Path(os.path.normpath(page.parent / link[2]))
        place = place_of(target)
        if place.parent.name == "files":
            (sources / place).write_text(listing(target), encoding="utf-8")
        return link[1] + place.as_posix()

    parts = _CODE.split(page.read_text(encoding="utf-8"))
    parts[::2] = [_LINK.sub(mended, prose) for prose in parts[::2]]
    (sources / place_of(page)).write_text("".join(parts), encoding="utf-8")


def build(project):
    """Builds the site under `project`/build. A broken link or anchor is an error."""
    sources = project / "build" / "pages"
    shutil.rmtree(sources, ignore_errors=True)
    shutil.copytree(DOCS / "images", sources / "images")
    shutil.copy(Path(__file__).with_suffix(".css"), sources)
    (sources / "files").mkdir()
    for page in PAGES:
        copy_page(page, sources)
    subprocess.run([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=project, check=True)
    return project / "build" / "site"


if __name__ == "__main__":
    print(f"wrote {build(ROOT).relative_to(ROOT)}")
