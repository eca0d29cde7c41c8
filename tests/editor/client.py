"""One `archspec lsp` process, and pygls's protocol client as the editor."""

import asyncio
import os
import sys
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

import archspec

TIMEOUT = 120


class Editor:
    """In the texts, `|` marks the cursor. Columns count UTF-16 units, as in VS Code."""

    def __init__(self, folder):
        self.folder, self.loop = folder, asyncio.new_event_loop()
        self.versions, self.texts, self.published = {}, {}, {}
        self.client = LanguageClient("test", "1")

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.published[params.uri] = params

        # A file beside the specs that is named like a library must not be imported in its place.
        for library in ("typer", "yaml", "pydantic", "pygls", "networkx"):
            (folder / f"{library}.py").write_text("open('ran', 'w')")
        environment = {**os.environ, "PYTHONPATH": str(Path(archspec.__file__).parents[1])}
        self.run(self.client.start_io(sys.executable, "-m", "archspec", "lsp", cwd=folder, env=environment))
        self.capabilities = self.request("initialize", types.InitializeParams(types.ClientCapabilities())).capabilities
        self.client.initialized(types.InitializedParams())

    def run(self, coroutine):
        return self.loop.run_until_complete(asyncio.wait_for(coroutine, TIMEOUT))

    def request(self, method, params):
        async def send():
            return await self.client.protocol.send_request_async(method, params)

        return self.run(send())

    def notify(self, method, params):
        async def send():
            self.client.protocol.notify(method, params)

        self.run(send())

    def uri(self, name="spec.yaml"):
        return (self.folder / name).as_uri()

    def document(self, name="spec.yaml"):
        return types.TextDocumentIdentifier(self.uri(name))

    def type(self, text, name="spec.yaml"):
        """Open the document with this text, or change it to that. Gives the cursor's position."""
        before, _, after = text.partition("|")
        uri, self.texts[name] = self.uri(name), before + after
        if name in self.versions:
            self.change(types.TextDocumentContentChangeWholeDocument(before + after), name)
        else:
            self.versions[name] = 1
            item = types.TextDocumentItem(uri, "yaml", 1, before + after)
            self.notify(types.TEXT_DOCUMENT_DID_OPEN, types.DidOpenTextDocumentParams(item))
        return types.Position(before.count("\n"), len(before.rpartition("\n")[2].encode("utf-16-le", "replace")) // 2)

    def change(self, change, name="spec.yaml"):
        self.versions[name] += 1
        identifier = types.VersionedTextDocumentIdentifier(self.versions[name], self.uri(name))
        self.notify(types.TEXT_DOCUMENT_DID_CHANGE, types.DidChangeTextDocumentParams(identifier, [change]))

    def close(self, name):
        del self.versions[name]
        self.notify(types.TEXT_DOCUMENT_DID_CLOSE, types.DidCloseTextDocumentParams(self.document(name)))

    def diagnostics(self, name="spec.yaml"):
        self.outline(name)  # It is answered after the newest check, whose diagnostics come first.
        assert self.published[self.uri(name)].version == self.versions[name]
        return list(self.published[self.uri(name)].diagnostics)

    def outline(self, name="spec.yaml"):
        return self.request(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, types.DocumentSymbolParams(self.document(name)))

    def fixes(self, span):
        params = types.CodeActionParams(self.document(), span, types.CodeActionContext([]))
        return [action.edit.changes[self.uri()][0] for action in self.request(types.TEXT_DOCUMENT_CODE_ACTION, params)]

    def hints(self, name="spec.yaml"):
        everything = types.Range(types.Position(0, 0), types.Position(10**6, 0))
        return self.request(types.TEXT_DOCUMENT_INLAY_HINT, types.InlayHintParams(self.document(name), everything))

    def lens(self, name="spec.yaml"):
        [lens] = self.request(types.TEXT_DOCUMENT_CODE_LENS, types.CodeLensParams(self.document(name)))
        return lens.command.title

    def hover(self, text):
        answer = self.request(types.TEXT_DOCUMENT_HOVER, types.HoverParams(self.document(), self.type(text)))
        return answer and answer.contents.value

    def completions(self, text):
        params = types.CompletionParams(self.document(), self.type(text))
        return {item.label: item for item in self.request(types.TEXT_DOCUMENT_COMPLETION, params)}

    def definition(self, text):
        return self.request(types.TEXT_DOCUMENT_DEFINITION, types.DefinitionParams(self.document(), self.type(text)))

    def stop(self):
        self.request(types.SHUTDOWN, None)
        self.notify(types.EXIT, None)
        self.run(self.client.stop())
        self.loop.close()
