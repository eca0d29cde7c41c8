"""Reports what a file sets to no effect: a param, a default, or a block that was meant to replace another."""

import difflib
import re

from archspec.diagnostics import closest, quoted
from archspec.language.spec import limits
from archspec.language.spec.checks import Mentions
from archspec.language.spec.report import Report
from archspec.language.spec.syntax import Spec


def check_effects(spec: Spec, mentions: Mentions, report: Report) -> None:
    _check_params(spec, mentions, report)
    _check_defaults(spec, mentions, report)
    _check_blocks(spec, mentions, report)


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
        if key not in mentions.keys:
            report.error(position, f"nothing uses `{key}`, so its defaults have no effect")
        elif own not in mentions.callers.get(key, ()):  # The user sees it when a call of their own wins.
            for name, entry in spec.defaults.get(key, {}).items():
                if name in mentions.always_given[key] and entry.position.source is own:
                    message = f"every use of `{key}` gives its own `{name}`, so this default has no effect"
                    hint = _owner_hint(spec, mentions, name, key) or "change those uses with `edits`"
                    report.error(entry.position, message, hint)


def _owner_hint(spec: Spec, mentions: Mentions, name: str, besides: str = "") -> str | None:
    for key, block in spec.blocks.items():
        if name in block.params and key in mentions.keys and key != besides:
            return f"`{key}` has its own `{name}`; set that with `defaults: {{{key}: {{{name}: ...}}}}`"
    return None


def _check_blocks(spec: Spec, mentions: Mentions, report: Report) -> None:
    """A file may offer blocks that it does not call, so only a name one slip from an inherited one is refused."""
    own = spec.position.source
    sources = {name: block.position.source for name, block in spec.blocks.items() if name in mentions.keys}
    inherited = [name for name, source in sources.items() if source is not own and not source.standard]
    for name in spec.own_blocks[: limits.ERRORS] if inherited else ():
        if name not in mentions.keys and (match := closest(name, inherited)) and _is_slip(name, match):
            message = f"nothing calls the block `{name}`"
            report.error(spec.blocks[name].position, message, f"did you mean to replace `{match}`?")


def _is_slip(name: str, other: str) -> bool:
    """Relatives, such as `block35` and `block17` or `stage_a` and `stage_b`, differ in their digits or last letter."""
    if any(re.findall(marks, name) != re.findall(marks, other) for marks in (r"\d+", r"(?<=_).$")):
        return False
    likeness = difflib.SequenceMatcher(None, name.lower(), other.lower()).ratio()
    return abs(len(name) - len(other)) <= 1 and likeness >= 0.8
