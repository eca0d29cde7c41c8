"""Which files count, and what the names of files and folders say about them."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from archspec.diagnostics import ArchspecError
from archspec.files import is_run

SPLITS = ("train", "validation", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "t10k", "holdout"), "test"),
}

_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN"})
_JOINED = re.compile(rf"^({'|'.join(SPLIT_WORDS)})(set|data|dataset|images|imgs|labels|masks|annot)$")
_DECATHLON = re.compile(r"(images|labels)(Tr|Ts)")  # As the Medical Segmentation Decathlon and nnU-Net name them.
_MOST_LISTED = 50


def entries(folder: Path) -> list[Path]:
    """In a fixed order, without what systems and editors leave behind, or a run, whose curves are no data."""
    with os.scandir(folder) as scan:
        shown = [entry for entry in scan if not entry.name.startswith((".", "~$")) and entry.name not in _SYSTEM_NAMES]
        names = sorted(entry.name for entry in shown if not (entry.is_dir() and is_run(entry.path)))
    return [folder / name for name in names]


def folders_in(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    place = folder.resolve()
    for entry in entries(folder):
        if not entry.is_dir():
            yield entry
        elif not any(walked.is_relative_to(entry.resolve()) for walked in (*above, place)):  # A link back up.
            yield from files_under(entry, above | {place})


def words(name: str) -> list[str]:
    """`TrainImages`, `train_images` and `trainimages2` all give train and images."""
    if match := _DECATHLON.fullmatch(name):
        return [match[1], "train" if match[2] == "Tr" else "test"]
    found = [word.lower() for word in re.findall(r"t10k|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name)]
    return " ".join(_JOINED.sub(r"\1 \2", word) for word in found).split()


def split_named(name: str) -> str | None:
    return next((SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS), None)


def normal(name: str) -> str:
    """macOS stores accents decomposed, and a name that is not UTF-8 must still be printable."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def examples(names: Sequence[object], most: int = 3) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def refuse(problems: Sequence[str], what: str) -> None:
    """Raise all the problems at once, so that one round of mending is enough."""
    if len(problems) == 1:
        raise ArchspecError(problems[0])
    if problems:
        more = [f"and {len(problems) - _MOST_LISTED:,} more"] if len(problems) > _MOST_LISTED else []
        raise ArchspecError("\n  ".join([f"{len(problems):,} {what}:", *problems[:_MOST_LISTED], *more]))
