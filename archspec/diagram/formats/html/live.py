"""A page that follows each save of its spec.

A page that is opened as a file can read no other, but it can run one. So it keeps asking for a small script beside it,
which says which version of the page is current and what errors the spec has.
"""

import hashlib
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from urllib.parse import quote

from archspec.diagram.formats.html.page import asset, empty_page, page, script_data
from archspec.diagram.view import make_view
from archspec.files import write_text
from archspec.graph.graph import Graph


class LivePage:
    def __init__(self, path: Path) -> None:
        self._path, self._status = path, path.with_name(f".{path.name}.js")
        self._version = ""

    def draw(self, graph: Graph, **options: Any) -> None:
        self._write(page(graph, make_view(**options)))
        self._report("")

    def show_errors(self, errors: str) -> None:
        """The last good diagram stays, beneath them."""
        if not self._version:
            self._write(empty_page(self._path.stem))
        self._report(errors)

    def _write(self, html: str) -> None:
        version = hashlib.sha256(html.encode()).hexdigest()[:16]
        settings = script_data({"version": version, "status": quote(self._status.name)})
        html = html.replace("script-src ", "script-src 'self' file: ", 1)
        write_text(
            self._path,
            html.replace("</body>", f"<script>const live = {settings};\n{asset('live.js')}</script>\n</body>"),
        )
        self._version = version

    def _report(self, errors: str) -> None:
        status = script_data({"version": self._version, "errors": errors})
        write_text(self._status, f"report({status});\n", force=True, receipt=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._status.unlink(missing_ok=True)
