"""Writes every output file: whole or not at all, and by one rule.

Without `force`, archspec replaces only what it wrote itself and can write again. It knows such a file by its receipt,
a digest of the content that it keeps in a hidden list in the same folder. An edited file no longer fits its receipt.
"""

import filecmp
import functools
import hashlib
import os
import re
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archspec.diagnostics import ArchspecError, argument

RUN_RECORD = "run.json"
RECEIPTS = ".archspec-outputs"

_BUILD = Path("build")
_RUN_FILES = (
    RUN_RECORD,
    "spec.yaml",
    "metrics.csv",
    "curves.png",
    "samples.png",
    "checkpoint.pt",
    "best.safetensors",
    "last.safetensors",
    "result.json",
    "samples.npz",
)
# The suffix only words the refusal. It never decides it.
_REASONS = {
    **dict.fromkeys((".yaml", ".yml"), "holds a spec, or other text that would be lost"),
    **dict.fromkeys((".safetensors", ".pt", ".pth", ".ckpt"), "holds weights"),
    **dict.fromkeys((".onnx", ".pt2"), "holds other trained weights, or is a model that archspec did not write"),
}
_SIGNATURE = b"# archspec replaces this file only while the lines above have the SHA-256 "


@contextmanager
def replacing(path: Path, force: bool = False, *, receipt: bool = True, weights: str = "") -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which takes the place of `path` if the block succeeds.

    Specs, weights and a run's files cannot be written again, so they get no `receipt`. An export of trained weights
    passes their digest as `weights`, and only another export of the same weights may then replace it.
    """
    target = path.resolve()  # Write through a symbolic link rather than replace it.
    temporary = target.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise OSError(f"it is {'a folder' if target.is_dir() else 'not a regular file'}")
        target.parent.mkdir(parents=True, exist_ok=True)
        with unwinding_on_termination():
            try:
                yield temporary
                if not force and target.exists() and not filecmp.cmp(temporary, target, shallow=False):
                    check_replaceable(path, weights)
                temporary.replace(target)
                if receipt:
                    _add_receipt(target, weights)
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as failure:
        raise ArchspecError(f"cannot write {path}: {failure.strerror or failure}") from failure


def write_bytes(path: Path, data: bytes, force: bool = False, *, receipt: bool = True) -> None:
    with replacing(path, force, receipt=receipt) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str, force: bool = False, *, receipt: bool = True) -> None:
    write_bytes(path, text.encode(), force, receipt=receipt)


def is_run(path: str | os.PathLike[str]) -> bool:
    # `Path` raises on a name that is too long, and is slow for a thousand folders of classes.
    return os.path.isfile(os.path.join(path, RUN_RECORD))  # noqa: PTH113, PTH118


def check_replaceable(path: Path, weights: str = "") -> None:
    """Refuse a file that the rule protects. Commands call this before any long work."""
    target = path.resolve()
    if not os.path.isfile(target) or not target.stat().st_size:  # noqa: PTH113 (as above)
        return
    if is_run(target.parent) and target.name in _RUN_FILES:
        raise ArchspecError(f"{path} is one of a run's own files; choose another name")
    if not _is_signed(target) and not _has_receipt(target, weights):
        reason = _REASONS.get(target.suffix.lower(), "was edited, or not written by archspec")
        raise ArchspecError(f"{path} {reason}; choose another name, or replace it with {argument('force', True)}")


def _receipts_of(path: Path, *weights: str) -> list[str]:
    """The file's receipt with each of these digests of weights."""
    with path.open("rb") as stream:
        content = hashlib.file_digest(stream, "sha256").hexdigest()
    return [_digest(f"{content}{each}".encode())[:32] for each in weights]


@functools.lru_cache(1)
def _listed_receipts(folder: Path) -> frozenset[str]:
    """Cached, since `predict` asks for each of its files."""
    listing = folder / RECEIPTS
    return frozenset(listing.read_text("ascii", "replace").split() if listing.is_file() else ())


def _has_receipt(path: Path, weights: str) -> bool:
    accepted = _receipts_of(path, "", weights)
    if _listed_receipts(path.parent).isdisjoint(accepted):
        _listed_receipts.cache_clear()  # The list may have grown since it was read.
    return not _listed_receipts(path.parent).isdisjoint(accepted)


def _add_receipt(path: Path, weights: str = "") -> None:
    [receipt] = _receipts_of(path, weights)
    if not _is_signed(path):
        with (path.parent / RECEIPTS).open("a", encoding="ascii") as listing:
            listing.write(f"{receipt}\n")


def signed(source: str) -> str:
    """Python source that carries its receipt as its last line, since it is copied and committed like other code."""
    return f"{source}\n\n{_SIGNATURE.decode()}{_digest(source.encode())[:16]}.\n"


def _is_signed(path: Path) -> bool:
    if path.suffix.lower() != ".py":
        return False
    data = path.read_bytes().replace(b"\r\n", b"\n")  # git may change the line ends.
    source, _, digest = data.rpartition(b"\n\n" + _SIGNATURE)
    return digest == f"{_digest(source)[:16]}.\n".encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def default_output(given: Path | None, name: str, suffix: str, force: bool = False) -> Iterator[Path]:
    """Yield the path to write: the one `given`, or else build/NAME.SUFFIX, which gets a receipt whatever it holds."""
    if given is not None:
        yield given
        return
    stem = re.sub(r"[^\w.-]+", "_", name).strip("._-")[:60] or "network"
    path = _BUILD / f"{stem}{suffix}"
    if not force:
        check_replaceable(path)
    yield path
    _add_receipt(path.resolve())


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Turn the signals that would end Python on the spot into an exit that runs `finally` clauses."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [
        number for number in signal.Signals if number.name in names and signal.getsignal(number) is signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
