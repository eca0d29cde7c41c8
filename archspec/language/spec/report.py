"""Collects a spec's mistakes, so that one check reports them all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from archspec.diagnostics import Diagnostic, Position, Source, SpecError
from archspec.language.spec import limits


class SpecFiles:
    """The files that one check reads."""

    def __init__(self, unsaved: Mapping[Path, str] | None = None) -> None:
        self.unsaved = unsaved or {}  # An editor's texts by their resolved paths, which beat the files on disk.
        self.sources: list[Source] = []  # In the order read, also those that turn out to be wrong.
        self.parents: dict[Position, Path] = {}  # The file that each name in an `extends` stands for.
        self.count = limits.Budget(limits.FILES, "files for one spec")
        self.bytes = limits.Budget(limits.TOTAL_BYTES, "bytes in all the files of a spec")

    @property
    def paths(self) -> list[Path]:
        return [source.path for source in self.sources if source.path]


class Report:
    """At most one mistake per position: a block that is called fifty times is wrong once."""

    def __init__(self, files: SpecFiles | None = None) -> None:
        self.files = files or SpecFiles()
        self.diagnostics: dict[Position, Diagnostic] = {}
        self.unreadable = False  # Some text could not be parsed, so what the spec mentions is not fully known.
        self.has_spared = False  # Whether `refuse` has let something pass.

    def __bool__(self) -> bool:
        return bool(self.diagnostics)

    def add(self, *diagnostics: Diagnostic) -> None:
        for diagnostic in diagnostics:
            known = self.diagnostics.setdefault(diagnostic.position, diagnostic)
            if known.message == diagnostic.message and known.path is None:
                self.diagnostics[diagnostic.position] = diagnostic  # Met again while running, now with its path.
            if len(self.diagnostics) == limits.ERRORS:
                last = replace(diagnostic, notes=(*diagnostic.notes, f"the check stops at {limits.ERRORS} errors"))
                del self.diagnostics[diagnostic.position]
                raise limits.LimitError(last)

    def error(self, position: Position, message: str, hint: str | None = None) -> None:
        self.add(Diagnostic(position, message, hint))

    def refuse(self, position: Position, message: str, hint: str | None = None, is_inherited: bool = False) -> None:
        """Report a mistake that does no harm, unless it is stored or inherited and so not the user's to mend."""
        if is_inherited or position.source.stored:
            self.has_spared = True
        else:
            self.error(position, message, hint)

    def recover(self, failure: SpecError) -> None:
        """Note a mistake so that the caller can go on, unless it is a limit."""
        if isinstance(failure, limits.LimitError):
            raise failure
        self.add(*failure.diagnostics)

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Go on after the block if it raises a mistake."""
        try:
            yield
        except SpecError as failure:
            self.recover(failure)

    @contextmanager
    def raising(self, source: Source) -> Iterator[None]:
        """Raise all mistakes together at the end of the block, or when one ends it early."""
        fatal = SpecError()
        try:
            yield
        except SpecError as failure:
            fatal = failure
        except RecursionError:  # Each kind of nesting is bounded, but several kinds together can fill Python's stack.
            fatal = limits.too_deep(Position(source))
        found = {*self.diagnostics.values(), *fatal.diagnostics}
        if found:
            kind = limits.LimitError if isinstance(fatal, limits.LimitError) else SpecError
            raise kind(*sorted(found, key=_place)) from None


def _place(diagnostic: Diagnostic) -> tuple[str, int, int, str]:
    position = diagnostic.position
    return position.source.name, position.line, position.column, diagnostic.message
