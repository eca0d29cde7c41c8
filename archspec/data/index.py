"""Looks at every sample once, in parallel, and keeps what was found in a file for as long as that file is unchanged.

The index of a folder is an SQLite file in the user's cache, so the data itself may be read-only. Deleting it is safe.
It has a row for each file. Since looking those up takes longer than listing the files, it also has a row for each
block of files, which answers at once if none of them has changed.
"""

import functools
import hashlib
import itertools
import marshal
import multiprocessing
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from archspec.data.problems import naming, together
from archspec.data.source import SampleSource
from archspec.data.threads import in_threads
from archspec.data.workers import Workers
from archspec.diagnostics import ArchspecError
from archspec.progress import Reporter

Look = Callable[[Any], bytes]  # From a sample to the facts about it.
Finding = bytes | ArchspecError
_Read = Callable[[Sequence[str]], list[Finding]]
_Status = tuple[int, int, int]  # A file's size, and the times at which its content and its entry last changed.

_VERSION = 1  # Raise it when a `Look` comes to give other facts.
_BLOCK = 2048  # Files that are looked up and stored together.
_TASK = 8  # Files that a thread or a process takes at once.
_LEAST_INDEXED = 32
_LEAST_FOR_PROCESSES = 4096
# In nanoseconds. A file system that counts whole seconds may count only every other one.
_FINE_TICK, _COARSE_TICK = 2 * 10**7, 2 * 10**9


class DamagedSamples(ArchspecError):
    """Samples that cannot be read, each as its source, its row and the message."""

    def __init__(self, samples: Sequence[tuple[SampleSource, int, str]]) -> None:
        super().__init__(together([message for _, _, message in samples], "samples are unreadable"))
        self.samples = samples

    @property
    def are_files(self) -> bool:
        return all(source.holds_files for source, _, _ in self.samples)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArchspecError, self.args


def survey(sources: Sequence[SampleSource], look: Look, reporter: Reporter, kind: str | None = None) -> Iterator[bytes]:
    """Give the facts of every sample in turn, and at the end raise for all that could not be read.

    `kind` names what `look` does. With it, the facts of files are kept in the index.
    """
    damaged = []
    for source in sources:
        for row, finding in enumerate(_findings(source, look, kind, reporter)):
            if isinstance(finding, ArchspecError):
                damaged.append((source, row, str(finding)))
            else:
                yield finding
    if damaged:
        raise DamagedSamples(damaged)


def _examine(source: SampleSource, look: Look, rows: Sequence[int]) -> list[Finding]:
    findings: list[Finding] = []
    for row in rows:
        try:
            with naming(source.name(row)):
                findings.append(look(source[row]))
        except ArchspecError as failure:
            findings.append(failure)
    return findings


def _examine_files(look: Look, paths: Sequence[str]) -> list[Finding]:
    return _examine(SampleSource.of_files(paths, ""), look, range(len(paths)))


def _findings(source: SampleSource, look: Look, kind: str | None, reporter: Reporter) -> Iterator[Finding]:
    paths = source.paths
    if not paths:
        for row in reporter.track(range(len(source)), len(source), "reading the data"):
            yield from _examine(source, look, [row])
        return
    # torchrun leaves each process one thread, but while one builds the index, the others wait.
    cores = (os.cpu_count() or 1) if "LOCAL_WORLD_SIZE" in os.environ else torch.get_num_threads()
    examine = functools.partial(_examine_files, look)
    with ExitStack() as cleanup:
        workers = cleanup.enter_context(closing(Workers(examine, cores)))
        is_large = len(paths) >= _LEAST_FOR_PROCESSES and cores > 1 and not multiprocessing.current_process().daemon

        def read(some: Sequence[str]) -> list[Finding]:
            tasks = [some[start : start + _TASK] for start in range(0, len(some), _TASK)]
            in_processes = is_large and len(some) > _BLOCK // 2
            results = workers.map(tasks) if in_processes else in_threads(examine, tasks, cores)
            return list(itertools.chain.from_iterable(results))

        index = None
        if kind and len(paths) >= _LEAST_INDEXED:
            index = cleanup.enter_context(closing(_Index(paths, kind)))
        starts = range(0, len(paths), _BLOCK)
        for start in reporter.track(starts, len(starts), "reading the data"):
            block = paths[start : start + _BLOCK]
            yield from index.findings(block, start, read) if index else read(block)


def index_folder() -> Path:
    if chosen := os.environ.get("ARCHSPEC_CACHE"):
        return Path(chosen).expanduser() / "index"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "archspec" / "index"


class _Index:
    """The facts of files, by their path in a folder. Where it cannot be read or written, the files are just decoded."""

    def __init__(self, paths: Sequence[str], kind: str) -> None:
        folder = _common_folder(paths[0], paths[-1])
        self.prefix = f"{folder}{os.sep}"
        self.first = self._key(paths[0])  # It tells the blocks of two splits in one folder apart.
        name = hashlib.sha256(os.fsencode(f"{_VERSION} {kind} {folder.resolve()}")).hexdigest()[:24]
        self.database: sqlite3.Connection | None = None
        self.lock: Any = nullcontext()
        with suppress(OSError, RuntimeError, sqlite3.Error):  # There may be no home folder, or it may be read-only.
            path = index_folder() / f"{name}.sqlite"
            path.parent.mkdir(parents=True, exist_ok=True)
            self.database = _connect(path)
            self.lock = FileLock(path.with_suffix(".lock"))

    def close(self) -> None:
        if self.database:
            self.database.close()

    def findings(self, paths: Sequence[str], start: int, read: _Read) -> list[Finding]:
        """Give what is known of the block of files that begins at `start`, and `read` those that are new or changed."""
        now = time.time_ns()
        statuses = [_status(path) for path in paths]
        digest = self._digest(paths, statuses)
        if known := self._known_block(start, digest):
            return known
        stamps = [_stamp(status, now) for status in statuses]
        found = self._by_file(paths, stamps, read)
        if all(stamps) and all(isinstance(facts, bytes) for facts in found):
            self._store("blocks", [(self.first, start, digest, marshal.dumps(found))])
        return found

    def _key(self, path: str) -> bytes:
        return path.removeprefix(self.prefix).encode(errors="surrogatepass")

    def _digest(self, paths: Sequence[str], statuses: list[_Status | None]) -> bytes:
        names = "\0".join([path.removeprefix(self.prefix) for path in paths])
        # Later versions of the format mark objects that are shared, so equal values could give other bytes.
        return hashlib.sha256(marshal.dumps((names, statuses), 2)).digest()

    def _known_block(self, start: int, digest: bytes) -> list[Finding]:
        if self.database:
            query = "SELECT facts FROM blocks WHERE first = ? AND start = ? AND digest = ?"
            with suppress(sqlite3.Error, EOFError, ValueError):
                for (facts,) in self.database.execute(query, (self.first, start, digest)):
                    return list(marshal.loads(facts))
        return []

    def _by_file(self, paths: Sequence[str], stamps: Sequence[str | None], read: _Read) -> list[Finding]:
        keys = [self._key(path) for path in paths]
        found = self._known(keys, stamps)
        if len(found) < len(keys):
            with ExitStack() as held:
                with suppress(OSError):  # The cache may be read-only.
                    held.enter_context(self.lock)
                found = self._known(keys, stamps)  # Another process may have read them meanwhile.
                missing = [at for at in range(len(keys)) if at not in found]
                found.update(zip(missing, read([paths[at] for at in missing]), strict=True))
                sound = [at for at in missing if stamps[at] and isinstance(found[at], bytes)]
                self._store("files", [(keys[at], stamps[at], found[at]) for at in sound])
        return [found[at] for at in range(len(keys))]

    def _known(self, keys: Sequence[bytes], stamps: Sequence[str | None]) -> dict[int, Finding]:
        stored = {}
        if self.database:
            query = f"SELECT path, stamp, facts FROM files WHERE path IN ({','.join('?' * len(keys))})"
            with suppress(sqlite3.Error):
                stored = {(path, stamp): facts for path, stamp, facts in self.database.execute(query, keys)}
        return {at: stored[file] for at, file in enumerate(zip(keys, stamps, strict=True)) if file in stored}

    def _store(self, table: str, rows: Sequence[tuple[object, ...]]) -> None:
        if self.database and rows:
            places = ",".join("?" * len(rows[0]))
            with suppress(sqlite3.Error), self.database:
                self.database.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({places})", rows)


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    try:
        database.execute("CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp, facts) WITHOUT ROWID")
        with suppress(sqlite3.OperationalError):  # A read-only index of an earlier release still serves by file.
            database.execute("CREATE TABLE IF NOT EXISTS blocks (first, start, digest, facts, UNIQUE (first, start))")
    except sqlite3.DatabaseError as failure:
        database.close()
        if failure.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            path.unlink()  # The next run builds it anew.
        raise
    return database


def _common_folder(first: str, last: str) -> Path:
    folders = Path(first).parents
    return next((folder for folder in folders if Path(last).is_relative_to(folder)), folders[-1])


def _status(path: str) -> _Status | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (`Path` is too slow for a million files)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamp(status: _Status | None, now: int) -> str | None:
    """Give a file's status as text, or None if the file could still change within the same tick of the clock."""
    if status is None:
        return None
    size, modified, changed = status
    tick = _FINE_TICK if changed % 10**9 else _COARSE_TICK
    return f"{size} {modified} {changed}" if changed < now - tick else None
