"""Names the typos behind YAML's syntax errors, whose own messages rarely do."""

import re
import unicodedata
from typing import NamedTuple

import yaml

from archspec.diagnostics import Position, Source, SpecError, correction, error
from archspec.language.spec import limits

QUOTES_NEEDED = "inside {} or [], YAML needs quotes round an expression with `,` or `[`"


class _Lookalike(NamedTuple):
    name: str
    plain: str
    plain_name: str


# What word processors and East Asian keyboards put in place of YAML's punctuation.
_LOOKALIKES = {
    **dict.fromkeys("“”„", _Lookalike("a curly quote", '"', "a straight quote")),
    **dict.fromkeys("‘’", _Lookalike("a curly quote", "'", "a straight quote")),
    **dict.fromkeys("–—−", _Lookalike("a typographic dash", "-", "`-`")),
    **dict.fromkeys("\u00a0\u202f", _Lookalike("a non-breaking space", " ", "a plain space")),
    **{
        wide: _Lookalike("a full-width bracket", plain, "a plain bracket")
        for wide, plain in zip("（）［］【】｛｝", "()[][]{}", strict=True)
    },
    "\u3000": _Lookalike("a full-width space", " ", "a plain space"),
    "：": _Lookalike("a full-width colon", ": ", "`: `"),
    "，": _Lookalike("a full-width comma", ",", "`,`"),
}


def foreign_character(text: str, position: Position) -> SpecError | None:
    """An error for the first character of `text` that is not ASCII, as all names and values must be."""
    if text.isascii():
        return None
    offset, character = next((offset, character) for offset, character in enumerate(text) if not character.isascii())
    if position.length >= len(text):
        position = position._replace(column=position.column + offset, length=1)
    return _stray(character, position)


def _stray(character: str, position: Position) -> SpecError:
    if character in _LOOKALIKES:
        lookalike = _LOOKALIKES[character]
        hint = correction(character, lookalike.plain, f"type {lookalike.plain_name} instead")
        return error(position, f"`{character}` is {lookalike.name}", hint)
    name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    return error(position, f"`{character}` ({name}) cannot stand here", "names and values are ASCII; comments are free")


def explain(failure: Exception, source: Source, last_good_line: int) -> SpecError:
    """Turn YAML's complaint into one that names the likely cause."""
    if not isinstance(failure, yaml.MarkedYAMLError) or failure.problem_mark is None:
        return _control_character(source)
    position = Position(source, failure.problem_mark.line + 1, failure.problem_mark.column + 1)
    before, after = position.text[: position.column - 1], position.text[position.column - 1 :]
    if open_brackets(before) > 3 * limits.DEPTH:
        return limits.exceeded(position, f"nesting {limits.DEPTH} deep")
    if after.startswith("\t") or re.match(r" *\t", position.text):
        hint = correction("\t", "  ", "replace tabs with spaces")
        return error(position, "a tab is used here, but YAML is indented with spaces only", hint)
    if position.text.lstrip().startswith("```"):
        return error(position, "this is a Markdown code fence, not YAML", "delete the lines that start with backticks")
    if lookalike := _first_lookalike(source, range(last_good_line, position.line + 1)):
        return lookalike
    if after.startswith("[") and re.search(r"[\w)\]]$", before):
        return error(position, QUOTES_NEEDED, 'quote the whole expression, as in "$widths[0]"')
    if stride := re.match(r"@~?\w+", after):
        hint = correction(stride[0], f'"{stride[0]}"', f'write "{stride[0]}"')
        return error(position._replace(length=stride.end()), "YAML needs quotes round text that starts with `@`", hint)
    if before.rstrip().endswith("]") and re.match(r"if\b|[-+*/=<>]", after):
        return error(position, "YAML needs quotes round an expression that starts with `[`")
    return _unexplained(failure, position, before, after)


def _control_character(source: Source) -> SpecError:
    forbidden = yaml.reader.Reader.NON_PRINTABLE.search(source.text)
    if forbidden is None:
        return error(Position(source), "not YAML")
    before = source.text[: forbidden.start()]
    position = Position(source, before.count("\n") + 1, len(before) - before.rfind("\n"))
    if forbidden[0] == "\0":  # As in UTF-16 without a byte order mark.
        return error(position, "this file is not UTF-8 text", "save it as UTF-8")
    return error(position, f"a control character ({forbidden[0]!a}) is not YAML")


def _first_lookalike(source: Source, lines: range) -> SpecError | None:
    """Comments and the keys that hold prose may have any character."""
    for line in lines:
        code = Position(source, line).text.partition("#")[0]
        if re.match(r"\s*(name|description|source): ", code):
            continue
        for column, character in enumerate(code, start=1):
            if character in _LOOKALIKES:
                return _stray(character, Position(source, line, column))
    return None


def open_brackets(text: str) -> int:
    """The most that are open at once."""
    depth = deepest = 0
    for character in text:
        if character in "([{":
            depth += 1
            deepest = max(deepest, depth)
        elif character in ")]}":
            depth -= 1
    return deepest


def _unexplained(failure: yaml.MarkedYAMLError, position: Position, before: str, after: str) -> SpecError:
    """YAML marks the start of what it was reading, and the character there tells what that was."""
    message = f"invalid YAML: {failure.problem}"
    start = failure.context_mark or failure.problem_mark
    assert start is not None
    opening = Position(position.source, start.line + 1, start.column + 1)
    first = opening.text[start.column : start.column + 1] if failure.context_mark else ""
    if first in ("{", "["):
        if opening.line < position.line:
            return error(opening, f"this `{first}` is not closed, or a comma is missing before line {position.line}")
        return error(position, message, "a comma or a closing bracket may be missing")
    if isinstance(failure, yaml.scanner.ScannerError) and first in ("'", '"'):
        return error(opening, f"{message} in this quoted text", 'close the quote; in "...", `\\` starts an escape')
    if isinstance(failure, yaml.scanner.ScannerError) and opening.line < position.line:
        return error(opening, message, "a key is followed by a colon and a space, and a list item starts with `- `")
    if after.startswith(":"):
        if ": " in before:
            return error(position, message, "put text that holds `: ` in quotes, and several fields in {}")
        return error(position, message, "check this line's indentation, and that the line above has its `:`")
    return error(position, message, "check the indentation of this line and of the one above")
