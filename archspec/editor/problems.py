"""A document's diagnostics, and their quick fixes."""

from lsprotocol import types

from archspec.diagnostics import Diagnostic, Note, Position, printable
from archspec.editor.snapshot import Checked
from archspec.editor.text import DocumentText


def diagnostics(checked: Checked, text: DocumentText) -> list[types.Diagnostic]:
    return [_converted(diagnostic, checked, text) for diagnostic in checked.findings.diagnostics]


def quick_fixes(checked: Checked, text: DocumentText, uri: str, asked: types.Range) -> list[types.CodeAction]:
    """For the mistakes on the lines that the editor asks about."""
    actions = []
    for diagnostic in checked.findings.diagnostics:
        fix = diagnostic.fix
        if fix is None or fix.position.source is not checked.source:
            continue
        edit = types.TextEdit(text.range(fix.position), fix.text)
        if asked.start.line <= edit.range.start.line <= asked.end.line:
            action = types.CodeAction(
                title=f"Change to `{fix.text}`",
                kind=types.CodeActionKind.QuickFix,
                diagnostics=[_converted(diagnostic, checked, text)],
                is_preferred=True,
                edit=types.WorkspaceEdit(changes={uri: [edit]}),
            )
            actions.append(action)
    return actions


def _converted(diagnostic: Diagnostic, checked: Checked, text: DocumentText) -> types.Diagnostic:
    lines = [diagnostic.message]
    position, related = diagnostic.position, []
    if position.source is not checked.source:
        lines[0] = f"{position}: {diagnostic.message}"
        if location := text.location(position):
            related.append(types.DiagnosticRelatedInformation(location, printable(diagnostic.message)))
        position = _cause(diagnostic, checked)
    if diagnostic.path:
        lines.append(f"in {diagnostic.path}")
    lines += diagnostic.notes
    if diagnostic.hint:
        lines.append(f"help: {diagnostic.hint}")
    return types.Diagnostic(
        range=text.range(position),
        message="\n".join(map(printable, lines)),
        severity=types.DiagnosticSeverity.Error,
        source="archspec",
        related_information=related or None,
    )


def _cause(diagnostic: Diagnostic, checked: Checked) -> Position:
    """For a mistake in another file: the value or call here that led to it, or else the name that brought it in."""
    parents = checked.findings.files.parents
    path = diagnostic.position.source.path
    candidates = [note.position for note in diagnostic.notes if isinstance(note, Note)]
    candidates += [name for name, parent in parents.items() if path and parent == path.resolve()]
    candidates += parents
    return next((each for each in candidates if each.source is checked.source), Position(checked.source))
