"""A page that follows each save of its spec.

A page that is opened as a file can read no other file, but it can run one. So it keeps asking for a small script beside
it, which says which version of the page is current, what errors the spec has, and that the watcher still runs.
"""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self
from urllib.parse import quote

from archspec.diagnostics import ArchspecError
from archspec.diagram.formats.html.page import asset, empty_page, page, script_data
from archspec.diagram.view import make_view
from archspec.files import write_text
from archspec.graph.graph import Graph

_BEAT_SECONDS = 1.0
_PATIENCE_SECONDS = 5.0  # After so long without a beat, the page says that the watcher has stopped.


class LivePage:
    def __init__(self, path: Path, force: bool = False) -> None:
        self._path = path
        self._force = force
        self._status_path = path.with_name(f".{path.name}.js")
        self._status: dict[str, Any] = {"version": "", "errors": "", "beats": 0}
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def draw(self, graph: Graph, **options: Any) -> None:
        self._write(page(graph, make_view(**options)))
        self._report(errors="")

    def show_errors(self, errors: str) -> None:
        """The last good diagram stays, beneath them."""
        if not self._status["version"]:
            self._write(empty_page(self._path.stem))
        self._report(errors=errors)

    def _write(self, html: str) -> None:
        version = hashlib.sha256(html.encode()).hexdigest()[:16]
        status = quote(self._status_path.name)
        settings = script_data({"version": version, "status": status, "patience": 1000 * _PATIENCE_SECONDS})
        html = html.replace("script-src ", "script-src 'self' file: ", 1)
        html = html.replace("</body>", f"<script>const live = {settings};\n{asset('live.js')}</script>\n</body>")
        write_text(self._path, html, self._force)
        self._report(version=version)

    def _report(self, **news: object) -> None:
        with self._lock:
            self._status |= news
            write_text(self._status_path, f"report({script_data(self._status)});\n", force=True, receipt=False)

    def _beat(self) -> None:
        while not self._stopping.wait(_BEAT_SECONDS):
            # The next drawing reports a folder that cannot be written, so a beat need not.
            with suppress(ArchspecError):
                if self._status["version"]:
                    self._report(beats=self._status["beats"] + 1)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stopping.set()
        self._heart.join()
        self._status_path.unlink(missing_ok=True)
