"""Reports what is written to no effect: a param, an argument, a loop's variable, a default, or a misnamed block."""

from archspec.diagnostics import Position, closest, quoted
from archspec.language.spec import limits
from archspec.language.spec.checks import Mentions
from archspec.language.spec.names import is_typo
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Block, Spec


def check_effects(spec: Spec, mentions: Mentions, report: Report) -> None:
    _check_params(spec, mentions, report)
    _check_defaults(spec, mentions, report)
    _check_blocks(spec, mentions, report)


def check_variables_are_used(spec: Spec, mentions: Mentions, report: Report) -> None:
    """Only for a spec without other mistakes, since a misspelt `$name` also leaves a variable unused."""
    if not report:
        _check_arguments(spec, mentions, report)
        _check_loops(mentions, report)


def _check_params(spec: Spec, mentions: Mentions, report: Report) -> None:
    for name, position in spec.own_params.items():
        # A file may offer a block with its params, but setting a param of another file's unused block does nothing.
        if name not in mentions.reachable and position.source not in mentions.params.get(name, ()):
            hint = _owner_hint(spec, mentions, name) or f"use it as `${name}`, or remove it"
            if name in mentions.params:
                hint = "only a block that this network never calls mentions it"
            elif match := closest(name, [param for param in spec.params if param in mentions.params]):
                hint = f"did you mean `{match}`?"
            report.error(position, f"nothing uses the param {quoted(name)}", hint)


def _check_defaults(spec: Spec, mentions: Mentions, report: Report) -> None:
    for key, position in spec.own_defaults.items():
        own = position.source
        if key not in mentions.uses:
            report.error(position, f"nothing uses `{key}`, so its defaults have no effect")
        elif own not in mentions.callers.get(key, ()):  # The user sees it when a call of their own wins.
            always_given = mentions.always_given(key)
            for name, entry in spec.defaults.get(key, {}).items():
                if name in always_given and entry.position.source is own:
                    message = f"every use of `{key}` gives its own `{name}`, so this default has no effect"
                    hint = _owner_hint(spec, mentions, name, key) or "change those uses with `edits`"
                    report.error(entry.position, message, hint)


def _check_arguments(spec: Spec, mentions: Mentions, report: Report) -> None:
    """A call through a param is not among the uses: it gives the same arguments to blocks that need different ones."""
    for key, uses in mentions.uses.items():
        if key not in spec.blocks or spec.blocks[key].standard:
            continue
        unused = _unused_params(spec.blocks[key], mentions)
        changes = [edit.fields for edit in spec.edits if edit.every and edit.target == key] + mentions.changes.get(
            key, []
        )
        for arguments in (*uses, *changes, spec.defaults.get(key, {})) if unused else ():
            for name in unused.keys() & arguments.keys():
                hint = f"use `${name}` in the block, which declares it at {unused[name]}, or leave the argument out"
                if not (position := arguments[name].position).source.standard:
                    report.refuse(position, f"the block `{key}` never uses `{name}`, so this has no effect", hint)


def _unused_params(block: Block, mentions: Mentions) -> dict[str, Position]:
    """A param that only the default of an unused one mentions is unused too."""
    needs: dict[Position | None, list[str]] = {None: [name for name in block.params if name in block.once_used]}
    for name, entry in block.params.items():
        for user in mentions.users.get(entry.position, ()):
            needs.setdefault(user, []).append(name)
    unused, pending = {name: entry.position for name, entry in block.params.items()}, needs[None]
    while pending:
        if position := unused.pop(pending.pop(), None):
            pending += needs.get(position, ())
    return unused


def _check_loops(mentions: Mentions, report: Report) -> None:
    """A loop's only variable may be there just to count the passes."""
    for loop in mentions.loops:
        for name, entry in loop.lists.items() if len(loop.lists) > 1 else ():
            if entry.position not in mentions.users and name not in loop.once_used:
                report.refuse(entry.position, f"nothing in this loop uses `${name}`", "use it, or remove its list")


def _owner_hint(spec: Spec, mentions: Mentions, name: str, besides: str = "") -> str | None:
    for key, block in spec.blocks.items():
        if name in block.params and key in mentions.uses and key != besides:
            return f"`{key}` has its own `{name}`; set that with `defaults: {{{key}: {{{name}: ...}}}}`"
    return None


def _check_blocks(spec: Spec, mentions: Mentions, report: Report) -> None:
    """A file may offer blocks that it does not call, so only a name one typo from an inherited one is refused."""
    own = spec.position.source
    sources = {name: block.position.source for name, block in spec.blocks.items() if name in mentions.uses}
    inherited = [name for name, source in sources.items() if source is not own and not source.standard]
    for name in spec.own_blocks[: limits.ERRORS] if inherited else ():
        if name not in mentions.uses and (match := closest(name, inherited)) and is_typo(name, match):
            message = f"nothing calls the block `{name}`"
            report.error(spec.blocks[name].position, message, f"did you mean to replace `{match}`?")
