"""Turns half-typed text into YAML, and leaves all that was typed at its line and column."""

import re
from contextlib import suppress
from functools import lru_cache

from archspec.diagnostics import Source, SpecError
from archspec.language.spec import limits
from archspec.language.spec.reader import Element, read
from archspec.language.spec.report import Report

_MOST_LINES = 8  # A text with more broken lines than this is not being typed, and is left as it is.
_CLOSERS = {"[": "]", "{": "}"}
# Quoted text, which may lack its last quote; a comment; or a bracket.
_TOKEN = re.compile(r"""(?<![^\s\[{,])(?P<quote>["']).*?(?P<end>(?P=quote)|$)|(?<!\S)#.*|[][{}]""")
_PROSE = re.compile(r"\s*(description|source): [^\"']")
_LONE_WORD = re.compile(r"\s*[\w$]+\s*")


@lru_cache(maxsize=32)
def mended(text: str) -> str:
    """`- conv: {out: 8` gets its `}`, a lone `para` its colon, and a line that is still wrong is left out."""
    if _wrong_line(text) is None:
        return text
    lines = _closed(text.splitlines())
    for _ in range(_MOST_LINES):
        wrong = _wrong_line("\n".join(lines))
        if wrong is None:
            return "\n".join(lines)
        _mend_line(lines, min(wrong, len(lines) - 1))
    return text


def tree_of(source: Source) -> Element | None:
    with suppress(SpecError):
        return read(source, Report())
    return None


def _wrong_line(text: str) -> int | None:
    """The index of the line at which YAML gives up. No mending helps a text that exceeds a limit."""
    try:
        read(Source("", text), Report())
    except limits.LimitError:
        return None
    except SpecError as failure:
        return failure.diagnostics[0].position.line - 1
    return None


def _mend_line(lines: list[str], wrong: int) -> None:
    """YAML often notices a word without its colon only on the next line."""
    typed = [index for index in range(wrong + 1) if lines[index].strip()][-2:]
    for index in reversed(typed):
        if _LONE_WORD.fullmatch(lines[index]):
            lines[index] = lines[index].rstrip() + ":"
            return
    if typed:
        lines[typed[-1]] = ""


def _closed(lines: list[str]) -> list[str]:
    """Close the open brackets before the first line that is indented no further than the one that opened them."""
    closers: list[str] = []
    opening_indent = last = 0
    for index, line in enumerate(lines):
        code = line.lstrip()
        if not code or code.startswith("#") or (_PROSE.match(line) and not closers):
            continue
        indent = len(line) - len(code)
        goes_on = (indent > opening_indent and not code.startswith("- ")) or code.startswith(("]", "}"))
        if closers and not goes_on:
            lines[last] = _with_closers(lines[last], closers)
            closers = []
        if not closers:
            opening_indent = len(line) - len(line.lstrip(" -"))
        lines[index], last = _follow_brackets(line, closers), index
    if closers:
        lines[last] = _with_closers(lines[last], closers)
    return lines


def _follow_brackets(line: str, closers: list[str]) -> str:
    """The line without its comment and with its quotes closed. `closers` is brought up to its end."""
    pieces, done = [], 0
    for token in _TOKEN.finditer(line):
        pieces.append(line[done : token.start()])
        done, text = token.end(), token[0]
        if text.startswith("#"):
            text = ""
        elif token["quote"] and not token["end"]:
            text += token["quote"]
        elif text in _CLOSERS:
            closers.append(_CLOSERS[text])
        elif text in closers:
            while closers[-1] != text:  # `[conv: {out: 8]` lacks a `}`.
                pieces.append(closers.pop())
            closers.pop()
        pieces.append(text)
    return "".join(pieces) + line[done:]


def _with_closers(line: str, closers: list[str]) -> str:
    return f"{line} {''.join(reversed(closers))}"
