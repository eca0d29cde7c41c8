"""Gives a mistake its layer's path and the calls that led there."""

from dataclasses import replace

from archspec.diagnostics import Diagnostic, note
from archspec.graph.scope import CallSite, Scope

_MOST_CALLS = 6


def with_call_trace(diagnostic: Diagnostic, scope: Scope) -> Diagnostic:
    """A mistake inside a standard block moves to the user's call, which is the part that they can change."""
    if diagnostic.path is not None:
        return diagnostic
    position, notes, calls = diagnostic.position, list(diagnostic.notes), list(scope.calls)
    if scope.position.source.standard:
        inside = calls[0].block if calls else scope.label
        notes.append(f"inside the standard block `{inside}`")
    if isinstance(scope.reads, dict) and scope.position.source.standard and not diagnostic.hint:
        notes.append("it gets a bundle, so `$channels` is a list; `pick` chooses one member")
    if position.source.standard:
        position = scope.user_position
    calls = [call for call in calls if not call.position.source.standard and call.position != position]
    notes += [_called(call) for call in calls[:_MOST_CALLS]]
    if len(calls) > _MOST_CALLS:
        notes += ["...", _called(calls[-1])]
    path = scope.path if len(scope.path) < 200 else f"{scope.path[:95]} ... {scope.path[-95:]}"
    return replace(diagnostic, position=position, path=path, notes=tuple(notes))


def _called(call: CallSite) -> str:
    return note(f"`{call.block}` is called at", call.position)
