"""Writing files whole or not at all, and never over work that could not be made again."""

import filecmp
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

_BUILD = Path("build")
_RUN_FILES = (RUN_RECORD, "spec.yaml", "metrics.csv", "curves.png", "checkpoint.pt", "result.json", "samples.npz")
_SIGNATURE = b"# archspec replaces this file only while the lines above have the SHA-256 "
_OUR_SCHEMA = re.compile(rb'\s*\{\s*"\$schema":\s*"https?://json-schema\.org/')
_FOREIGN_ONNX = re.compile(rb"\x08.(?!\x12.archspec)", re.DOTALL)  # The IR version, and then the producer's name.


@contextmanager
def replacing(path: Path, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which takes the place of `path` if the block succeeds.

    Without `force`, a user's own work is replaced only by the same content.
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
                    check_replaceable(path)
                temporary.replace(target)
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as failure:
        raise ArchspecError(f"cannot write {path}: {failure.strerror or failure}") from failure


def write_bytes(path: Path, data: bytes, force: bool = False) -> None:
    with replacing(path, force) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str, force: bool = False) -> None:
    write_bytes(path, text.encode(), force)


def is_run(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(path) / RUN_RECORD)  # noqa: PTH113 (Path.is_file raises on a name that is too long)


def check_replaceable(path: Path) -> None:
    """Refuse a spec, weights, Python that we did not write or that was edited since, and a run's own files."""
    target = path.resolve()
    if not target.is_file() or not target.stat().st_size:
        return
    if is_run(target.parent) and target.name in _RUN_FILES:
        raise ArchspecError(f"{path} is one of a run's own files; choose another name")
    if work := _own_work(target):
        raise ArchspecError(f"{path} holds {work}; choose another name, or replace it with {argument('force', True)}")


def _own_work(path: Path) -> str | None:
    with path.open("rb") as stream:
        start = stream.read(100)
    match path.suffix.lower():
        case ".yaml" | ".yml" | ".json" if not _OUR_SCHEMA.match(start):
            return "a spec, or other text that would be lost"
        case ".py" if not _is_signed(path.read_bytes()):
            return "Python that was edited, or that archspec did not write"
        case ".onnx" if _FOREIGN_ONNX.match(start):
            return "a model that archspec did not write"
        case suffix if suffix in (".safetensors", ".pt", ".pth", ".ckpt", ".bin") or start[8:10] == b'{"':
            return "weights"
    return None


def signed(source: str) -> str:
    """Python source with a last line by which an export that nobody has edited is known."""
    return f"{source}\n\n{(_SIGNATURE + _digest(source.encode())[:16]).decode()}.\n"


def _is_signed(data: bytes) -> bool:
    source, _, digest = data.replace(b"\r\n", b"\n").rpartition(b"\n\n" + _SIGNATURE)  # git may change line ends.
    return digest == _digest(source)[:16] + b".\n"


@contextmanager
def default_output(given: Path | None, name: str, suffix: str, force: bool = False) -> Iterator[Path]:
    """Yield the path to write: the one `given`, or else build/NAME.SUFFIX unless that holds the user's own work.

    A digest kept beside a default output tells the file that we wrote from one that was edited or put there since.
    """
    if given is not None:
        yield given
        return
    stem = re.sub(r"[^\w.-]+", "_", name).strip("._-")[:60] or "network"
    path = _BUILD / f"{stem}{suffix}"
    receipt = _BUILD / f".{path.name}.sha256"
    if not force and path.is_file() and not (receipt.is_file() and receipt.read_bytes() == _digest(path.read_bytes())):
        check_replaceable(path)
        raise ArchspecError(f"{path} was edited, or not written as a default output; to replace it, pass `-o {path}`")
    yield path
    write_bytes(receipt, _digest(path.read_bytes()))


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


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
