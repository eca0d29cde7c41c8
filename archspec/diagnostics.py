"""Source positions, the errors that users see, and their rendering."""

import difflib
import importlib
import re
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_EXCERPT_WIDTH = 140
# The arguments whose flags have other names.
_FLAGS = {"params": "set", "patches": "with", "target": "class", "channels": "channel", "arguments": "arg"}

in_command = ContextVar("in_command", default=False)


@dataclass(frozen=True, eq=False)
class Source:
    """The text of a spec file, or of a command-line value."""

    name: str
    text: str
    standard: bool = False  # The standard blocks, which errors never blame first.
    stored: bool = False  # archspec wrote it, so it is spared the checks that only help a spec's author.
    path: Path | None = None  # None for text that is in no file.

    @cached_property
    def lines(self) -> list[str]:
        return self.text.splitlines()


class Point(NamedTuple):
    line: int
    column: int


class Extent(NamedTuple):
    """The whole text of something that may fill several lines. `end` is just after its last character."""

    start: Point
    end: Point

    def __contains__(self, point: object) -> bool:
        """A cursor at the end is in it too."""
        return isinstance(point, Point) and self.start <= point <= self.end


class Position(NamedTuple):
    """A span within one line. Lines and columns count from 1."""

    source: Source
    line: int = 1
    column: int = 1
    length: int = 1

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    @property
    def extent(self) -> Extent:
        return Extent(Point(self.line, self.column), Point(self.line, self.column + self.length))

    def to_dict(self) -> dict[str, object]:
        return {"file": self.source.name, "line": self.line, "column": self.column, "length": self.length}

    @property
    def text(self) -> str:
        """The whole source line."""
        return self.source.lines[self.line - 1] if self.line <= len(self.source.lines) else ""


class Note(str):
    """A line under a message, about another place that has a part in the mistake."""

    position: Position


class Correction(str):
    """A hint that also holds, as data, the text to replace and its replacement."""

    wrong: str
    right: str


class Fix(NamedTuple):
    """The likely fix of a mistake: `text` goes in the place of what stands at `position`."""

    position: Position
    text: str


@dataclass(frozen=True)
class Diagnostic:
    """One message about one place."""

    position: Position
    message: str
    hint: str | None = None
    path: str | None = None
    notes: tuple[str, ...] = ()
    severity: str = "error"

    def __str__(self) -> str:
        return "".join(text for text, _ in self.spans())

    @property
    def fix(self) -> Fix | None:
        """There is one if the hint is a correction, and the text that it corrects stands where the message points."""
        if not isinstance(self.hint, Correction):
            return None
        position, wrong = self.position, self.hint.wrong
        start = position.column - 1
        pattern = re.escape(wrong)
        if wrong.removeprefix("$").isidentifier():
            pattern = rf"(?<![\w$]){pattern}(?!\w)"
        found = re.search(pattern, position.text[start : start + position.length])
        if found is None:
            return None
        return Fix(position._replace(column=position.column + found.start(), length=len(wrong)), self.hint.right)

    def to_dict(self) -> dict[str, object]:
        """Ready for JSON."""
        fix = self.fix
        return {
            **self.position.to_dict(),
            "severity": self.severity,
            "path": self.path,
            "message": self.message,
            "help": self.hint,
            "notes": self.notes,
            "fix": fix and {**fix.position.to_dict(), "text": fix.text},
        }

    def spans(self) -> list[tuple[str, str]]:
        """The rendered message as pieces of text, each with a rich style."""
        colour = "bold red" if self.severity == "error" else "bold yellow"
        spans = [(f"{self.position}: ", "bold"), (f"{self.severity}: ", colour), (printable(self.message), "bold")]
        if self.position.text.strip():
            excerpt, caret = _excerpt(self.position)
            number = f"{self.position.line:>4}"
            spans += [(f"\n{number} | ", "blue"), (excerpt, ""), (f"\n{' ' * len(number)} | ", "blue"), (caret, colour)]
        if self.path:
            spans.append((f"\n  in {self.path}", ""))
        spans += [(f"\n  {printable(note)}", "") for note in self.notes]
        if self.hint:
            spans += [("\n  help: ", "bold cyan"), (printable(self.hint), "")]
        return spans


def _excerpt(position: Position) -> tuple[str, str]:
    """The source line, cut to a window if it is long, and the carets that go under it."""
    start = max(0, position.column - 1 - _EXCERPT_WIDTH // 2) if len(position.text) > _EXCERPT_WIDTH else 0
    excerpt = printable(position.text[start : start + _EXCERPT_WIDTH])
    indent = position.column - 1 - start
    return excerpt, " " * indent + "^" * max(1, min(position.length, len(excerpt) - indent))


def printable(text: str) -> str:
    """Users' text with control characters blanked, so that it cannot drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def quoted(text: str) -> str:
    """Users' text for a message, cut short if it is long."""
    return f"`{text}`" if len(text) <= 60 else f"`{text[:57]}...`"


def argument(name: str, value: object = None) -> str:
    """An argument as its user would write it: `partial=True` in Python, and `--partial` in a command."""
    if not in_command.get():
        return f"`{name}=`" if value is None else f"`{name}={value!r}`"
    flag = f"--{_FLAGS.get(name, name).replace('_', '-')}"
    return f"`{flag}`" if value is None or value is True else f"`{flag} {value}`"


class ArchspecError(Exception):
    """Something that the user can mend. The command line prints it without a traceback."""


class SpecError(ArchspecError):
    """The mistakes in a spec."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def validation_reason(message: str) -> str:
    """The message of one of pydantic's errors, without the words that it puts before those of a validator."""
    return message.removeprefix("Value error, ")


def error(position: Position, message: str, hint: str | None = None) -> SpecError:
    """A single mistake, ready to raise."""
    return SpecError(Diagnostic(position, message, hint))


def note(text: str, position: Position) -> str:
    """The text, followed by the place."""
    placed = Note(f"{text} {position}")
    placed.position = position
    return placed


def correction(wrong: str, right: str, hint: str | None = None) -> str:
    """A hint from which an editor can make a quick fix."""
    corrected = Correction(hint or f"did you mean `{right}`?")
    corrected.wrong, corrected.right = str(wrong), str(right)
    return corrected


def needs_dollar(word: str) -> str:
    return correction(word, f"${word}", f"a parameter needs its `$`: `${word}`")


def closest(word: str, known: Iterable[str], aliases: Mapping[str, str] | None = None) -> str | None:
    """The known word that was most likely meant. `aliases` maps other libraries' names to ours."""
    candidates = {name.lower(): name for name in known}
    word = word.lower()[:60]
    if aliases and aliases.get(word) in candidates:
        return aliases[word]
    matches = difflib.get_close_matches(word, list(candidates)[:1000], n=1, cutoff=0.7)
    return candidates[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], what: str, aliases: Mapping[str, str] | None = None) -> str:
    """A hint for an unknown word: the closest known one, or else the `what` that there are."""
    names = list(known)
    if match := closest(word, names, aliases):
        return correction(word, match)
    if not names:
        return f"there are no {what}"
    return f"the {what} are {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as missing:
        package = (missing.name or module).partition(".")[0]
        raise ArchspecError(f'this needs {package}: run `pip install ".[{extra}]"` in the archspec folder') from None
