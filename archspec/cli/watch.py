"""Runs a command's work again whenever a spec, or a file that it uses, is saved."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from archspec.cli.messages import print_error
from archspec.diagnostics import ArchspecError
from archspec.language.expand import files_read

_INTERVAL = 0.1
_SEARCH_INTERVAL = 0.5

_Stamps = dict[Path, tuple[int, ...] | None]  # What changes when a file is saved, or None if it is missing.


def watch(
    specs: Sequence[str],
    action: Callable[[], object],
    patches: Sequence[str] = (),
    params: Mapping[str, object] | None = None,
    report: Callable[[str], None] | None = None,
) -> None:
    """Run `action` now and after each save. Its errors are printed and given to `report`. Ctrl-C ends the loop."""

    def files() -> set[Path]:
        return {path for spec in specs for path in files_read(spec, params, patches)}

    with suppress(KeyboardInterrupt):
        while True:
            stamps = _stamps(files())  # Before the run, so that a save during it is not missed.
            try:
                action()
            except ArchspecError as failure:
                print_error(failure)
                if report:
                    report(str(failure))
            sys.stdout.flush()
            watched = "1 file" if len(stamps) == 1 else f"{len(stamps)} files"
            print(f"[{time.strftime('%H:%M:%S')}] watching {watched}; Ctrl-C stops\n", file=sys.stderr, flush=True)
            _wait_for_save(stamps, files)


def _wait_for_save(stamps: _Stamps, files: Callable[[], set[Path]]) -> None:
    """Polls by name, which needs no package, works on network drives, and sees a file that a rename replaced."""
    next_search = time.monotonic() + _SEARCH_INTERVAL
    while (current := _stamps(stamps)) == stamps:
        time.sleep(_INTERVAL)
        # A file that was missing or unreadable may have appeared. Finding out means parsing, so it is done rarely.
        if (started := time.monotonic()) > next_search:
            if files() - stamps.keys():
                return
            next_search = started + max(_SEARCH_INTERVAL, 20 * (time.monotonic() - started))
    # An editor saves in steps, between which the file is empty or absent.
    while current != stamps:
        time.sleep(_INTERVAL)
        stamps, current = current, _stamps(current)


def _stamps(paths: Iterable[Path]) -> _Stamps:
    stamps: _Stamps = {}
    for path in paths:
        try:
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError:
            stamps[path] = None
    return stamps
