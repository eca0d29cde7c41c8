"""Writing files whole or not at all, and never over a file that the user did not name."""

import hashlib
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archspec.diagnostics import ArchspecError

_BUILD = Path("build")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which takes the place of `path` if the block succeeds."""
    target = path.resolve()  # Write through a symbolic link rather than replace it.
    temporary = target.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise OSError(f"it is {'a folder' if target.is_dir() else 'not a regular file'}")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as failure:
        raise ArchspecError(f"cannot write {path}: {failure.strerror or failure}") from failure


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


@contextmanager
def default_output(given: Path | None, name: str, suffix: str) -> Iterator[Path]:
    """Yield the path to write: the one `given`, or else build/NAME.SUFFIX unless that holds the user's own work.

    A digest kept beside a default output tells the file that we wrote from one that was edited or put there since.
    """
    if given is not None:
        yield given
        return
    stem = re.sub(r"[^\w.-]+", "_", name).strip("._-")[:60] or "network"
    path = _BUILD / f"{stem}{suffix}"
    receipt = _BUILD / f".{path.name}.sha256"
    if path.is_file() and not (receipt.is_file() and receipt.read_bytes() == _digest(path)):
        raise ArchspecError(f"{path} was edited, or not written as a default output; to replace it, pass `-o {path}`")
    yield path
    write_bytes(receipt, _digest(path))


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()
