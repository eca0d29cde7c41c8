"""Speaks the Language Server Protocol, and keeps the check of each open document up to date."""

import asyncio
import gc
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from archspec.diagnostics import ArchspecError
from archspec.editor import problems
from archspec.editor.completion import complete
from archspec.editor.definition import definition
from archspec.editor.hints import code_lenses, inlay_hints
from archspec.editor.hover import hover
from archspec.editor.outline import outline
from archspec.editor.snapshot import Snapshot, check
from archspec.editor.text import DocumentText
from archspec.language.spec import limits

DIAGRAM = "archspec/diagram"
_PATIENCE = 0.5  # The seconds to wait for a check whose result is useful, but not needed.
_THREADS = 64  # So that some huge documents leave threads for the others.

Result = TypeVar("Result")


@dataclass
class OpenDocument:
    uri: str
    path: Path | None
    text: DocumentText
    version: int
    checking: asyncio.Task[Snapshot] | None = None  # Of the newest text.
    last: Snapshot | None = None  # The newest that is finished.

    def may_read(self, path: Path) -> bool:
        """A check that is unfinished, or that a mistake stopped, has not shown all the files that it needs."""
        if self.last is None or self.last.findings.graph is None or not (self.checking and self.checking.done()):
            return True
        return any(each.resolve() == path for each in self.last.findings.files.paths)


class SpecServer(LanguageServer):
    def __init__(self) -> None:
        super().__init__("archspec", "")
        self.documents: dict[str, OpenDocument] = {}

    def changed(self, uri: str, path: Path | None) -> None:
        """Check a document that was opened, changed or closed, and then the open ones that read it."""
        first = self.recheck(self.documents[uri]) if uri in self.documents else None
        for other in self.documents.values():
            if other.uri != uri and path is not None and other.may_read(path):
                self.recheck(other, after=first, refresh=True)

    def recheck(
        self, document: OpenDocument, after: asyncio.Task[Snapshot] | None = None, refresh: bool = False
    ) -> asyncio.Task[Snapshot]:
        if document.checking is not None:
            document.checking.cancel()
        document.checking = asyncio.create_task(self.check(document, after, refresh))
        return document.checking

    async def check(self, document: OpenDocument, after: asyncio.Task[Snapshot] | None, refresh: bool) -> Snapshot:
        if after is not None:
            await asyncio.wait([after], timeout=_PATIENCE)  # The document that is being typed comes first.
        uri, text = document.uri, document.text
        unsaved = {each.path: each.text.text for each in self.documents.values() if each.path}
        checked = await _in_thread(check, text.text, uri, document.path, unsaved)
        self.publish(uri, problems.diagnostics(checked, text), document.version)
        document.last = await _in_thread(Snapshot, uri, text, checked, unsaved)
        if refresh:
            self.refresh_hints()
        return document.last

    def publish(self, uri: str, diagnostics: list[types.Diagnostic], version: int | None = None) -> None:
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))

    def refresh_hints(self) -> None:
        """An editor asks for a document's hints again when it changes, but not when its parent does."""
        workspace = self.client_capabilities.workspace
        if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            self.workspace_inlay_hint_refresh(None)
        if workspace and workspace.code_lens and workspace.code_lens.refresh_support:
            self.workspace_code_lens_refresh(None)

    async def snapshot(self, uri: str) -> Snapshot | None:
        """Of the newest text, so it waits again whenever that changes. None if the document is not open."""
        while (document := self.documents.get(uri)) and (checking := document.checking):
            await asyncio.wait([checking])
            if not checking.cancelled():
                return checking.result()
        return None

    async def answer(self, uri: str, feature: Callable[..., Result], *arguments: object) -> Result | None:
        snapshot = await self.snapshot(uri)
        return None if snapshot is None else await _in_thread(feature, snapshot, *arguments)


async def _in_thread(function: Callable[..., Result], *arguments: object) -> Result:
    """The protocol goes on meanwhile. If the task is cancelled, a check in the thread stops at its next step."""
    cancelled = threading.Event()
    limits.cancellation.set(cancelled)
    try:
        return await asyncio.to_thread(function, *arguments)
    finally:
        cancelled.set()


server = SpecServer()


@server.feature(types.INITIALIZED)
def _initialized(params: types.InitializedParams) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _opened(params: types.DidOpenTextDocumentParams) -> None:
    item = params.text_document
    file = to_fs_path(item.uri) if item.uri.startswith("file:") else None
    path = None if file is None else Path(file).resolve()
    if item.uri in server.documents and (checking := server.documents[item.uri].checking):
        checking.cancel()
    text = DocumentText(item.text, server.workspace.position_codec)
    server.documents[item.uri] = OpenDocument(item.uri, path, text, item.version)
    server.changed(item.uri, path)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(params: types.DidChangeTextDocumentParams) -> None:
    document = server.documents[params.text_document.uri]
    for change in params.content_changes:
        document.text = document.text.changed(change)
    document.version = params.text_document.version
    server.changed(document.uri, document.path)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(params: types.DidCloseTextDocumentParams) -> None:
    document = server.documents.pop(params.text_document.uri)
    if document.checking is not None:
        document.checking.cancel()
    server.publish(document.uri, [])
    server.changed(document.uri, document.path)


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _changed_on_disk(params: types.DidChangeWatchedFilesParams) -> None:
    for change in params.changes:
        if change.uri not in server.documents and (file := to_fs_path(change.uri)):
            server.changed(change.uri, Path(file).resolve())


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
async def _quick_fixes(params: types.CodeActionParams) -> list[types.CodeAction] | None:
    snapshot = await server.snapshot(params.text_document.uri)
    return problems.quick_fixes(snapshot.typed, snapshot.text, snapshot.uri, params.range) if snapshot else None


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def _inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint] | None:
    return await server.answer(params.text_document.uri, inlay_hints, params.range)


@server.feature(types.TEXT_DOCUMENT_CODE_LENS)
async def _code_lenses(params: types.CodeLensParams) -> list[types.CodeLens] | None:
    return await server.answer(params.text_document.uri, code_lenses)


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def _hover(params: types.HoverParams) -> types.Hover | None:
    return await server.answer(params.text_document.uri, hover, params.position)


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
async def _definition(params: types.DefinitionParams) -> types.Location | None:
    return await server.answer(params.text_document.uri, definition, params.position)


@server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
async def _outline(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol] | None:
    return await server.answer(params.text_document.uri, outline)


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["$", ".", "@", "{"]))
async def _completions(params: types.CompletionParams) -> list[types.CompletionItem] | None:
    document = server.documents.get(params.text_document.uri)
    if document is None or document.checking is None:
        return None
    text = document.text
    await asyncio.wait([document.checking], timeout=_PATIENCE)
    snapshot = document.last or await server.snapshot(document.uri)
    return await _in_thread(complete, snapshot, text, params.position) if snapshot else None


@server.feature(DIAGRAM)
async def _diagram(params: Any) -> dict[str, str | None]:
    return await server.answer(params.uri, _page) or {"html": None, "error": "this document is not open"}


def _page(snapshot: Snapshot) -> dict[str, str | None]:
    from archspec.diagram import editor_page  # Here, so that the first diagnostics do not wait for its import.

    try:
        return {"html": editor_page(snapshot.typed.findings.result().graph), "error": None}
    except ArchspecError as failure:
        return {"html": None, "error": str(failure)}


def serve() -> None:
    """Serve one editor on standard input and output, until it says to stop."""
    # The first check loads the standard blocks and the installed ops, which no keystroke should wait for.
    check("extends: resnet18\nblocks: {first: {layers: [no_such_op]}}", "first", None, {})
    gc.freeze()
    sys.setswitchinterval(0.001)  # A message then waits a millisecond at most for a thread that is checking.
    protocol_output = sys.stdout.buffer
    with redirect_stdout(sys.stderr):  # Whatever a plugin prints must not get into the protocol.
        server.start_io(sys.stdin.buffer, protocol_output)
