"""Names the typos behind YAML's syntax errors, whose own messages rarely do."""

import itertools
import re
import unicodedata

import yaml

from archspec.diagnostics import Position, Source, SpecError, error
from archspec.language.spec import limits

QUOTES_NEEDED = "inside {} or [], YAML needs quotes round an expression with `,` or `[`"

# What word processors and East Asian keyboards put in place of YAML's punctuation.
_LOOKALIKES = {
    **dict.fromkeys("“”‘’„", ("a curly quote", "a straight quote")),
    **dict.fromkeys("–—−", ("a typographic dash", "`-`")),
    **dict.fromkeys("\u00a0\u202f", ("a non-breaking space", "a plain space")),
    **dict.fromkeys("（）［］【】｛｝", ("a full-width bracket", "a plain bracket")),
    "\u3000": ("a full-width space", "a plain space"),
    "：": ("a full-width colon", "`: `"),
    "，": ("a full-width comma", "`,`"),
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
        name, plain = _LOOKALIKES[character]
        return error(position, f"`{character}` is {name}", f"type {plain} instead")
    name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    return error(position, f"`{character}` ({name}) cannot stand here", "names and values are ASCII; comments are free")


def explain(failure: yaml.YAMLError, source: Source, last_good_line: int) -> SpecError:
    """Turn YAML's complaint into one that names the likely cause."""
    if not isinstance(failure, yaml.MarkedYAMLError) or failure.problem_mark is None:
        forbidden = yaml.reader.Reader.NON_PRINTABLE.search(source.text)
        before = source.text[: forbidden.start() if forbidden else 0]
        position = Position(source, before.count("\n") + 1, len(before) - before.rfind("\n"))
        return error(position, f"a control character ({forbidden[0]!a}) is not YAML" if forbidden else "not YAML")
    position = Position(source, failure.problem_mark.line + 1, failure.problem_mark.column + 1)
    before, after = position.text[: position.column - 1], position.text[position.column - 1 :]
    if open_brackets(before) > 3 * limits.DEPTH:
        return limits.exceeded(position, f"nesting {limits.DEPTH} deep")
    if after.startswith("\t") or re.match(r" *\t", position.text):
        return error(position, "a tab is used here, but YAML is indented with spaces only", "replace tabs with spaces")
    if position.text.lstrip().startswith("```"):
        return error(position, "this is a Markdown code fence, not YAML", "delete the lines that start with backticks")
    for line in range(last_good_line, position.line + 1):
        code = Position(source, line).text.partition("#")[0]
        column = next((column for column, character in enumerate(code) if character in _LOOKALIKES), None)
        if column is not None and not re.match(r"\s*(name|description|source): ", code):
            return _stray(code[column], Position(source, line, column + 1))
    if after.startswith("[") and re.search(r"[\w)\]]$", before):
        return error(position, QUOTES_NEEDED, 'quote the whole expression, as in "$widths[0]"')
    if before.rstrip().endswith("]") and re.match(r"if\b|[-+*/=<>]", after):
        return error(position, "YAML needs quotes round an expression that starts with `[`")
    return _unexplained(failure, position, before, after)


def open_brackets(text: str) -> int:
    """The most that are open at once."""
    return max(itertools.accumulate((each in "([{") - (each in ")]}") for each in text), default=0)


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
        several = ": " in before
        hint = "put text that holds `: ` in quotes, and several fields in {}" if several else None
        return error(position, message, hint or "check this line's indentation, and that the line above has its `:`")
    return error(position, message, "check the indentation of this line and of the one above")
