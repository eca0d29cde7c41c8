"""Which files in a folder are samples. Paths are strings here, since a million `Path` objects take too long."""

import operator
import os
import re
from collections.abc import Iterator
from pathlib import Path

from archspec.files import is_run

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*JPEG_SUFFIXES, *TIFF_SUFFIXES, ".png", ".bmp", ".gif", ".webp", ".avif", ".pbm", ".pgm", ".ppm")
SCAN_SUFFIXES = (".nii", ".nii.gz")
TABLE_SUFFIXES = (".csv", ".tsv")

# By the number of spatial axes. None stands for any number.
_SAMPLE_SUFFIXES: dict[int | None, tuple[str, ...]] = {
    1: (".npy", ".wav"),
    2: (".npy", *IMAGE_SUFFIXES),
    3: (".npy", *TIFF_SUFFIXES, *SCAN_SUFFIXES),
    None: (".npy", ".wav", *IMAGE_SUFFIXES, *SCAN_SUFFIXES),
}
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN"})
_CHANNEL_FILE = re.compile(r"_(\d{4})(\.nii(?:\.gz)?)$")

AnyPath = str | Path


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


def is_sample(path: AnyPath, rank: int | None = None) -> bool:
    """Whether a file is of a kind that holds a sample with `rank` spatial axes, or with any number."""
    return str(path).lower().endswith(_SAMPLE_SUFFIXES.get(rank, ".npy"))


def samples_among(paths: list[str], rank: int) -> list[str]:
    """Keep those for which `is_sample` holds, without a call for each."""
    suffixes = _SAMPLE_SUFFIXES.get(rank, ".npy")
    return [path for path in paths if path.lower().endswith(suffixes)]


def channel_of(path: AnyPath) -> int | None:
    """Give the channel in the name of one of nnU-Net's scans, such as 1 for `case_0001.nii.gz`."""
    match = _CHANNEL_FILE.search(str(path))
    return int(match[1]) if match else None


def channel_file(path: Path, channel: int) -> Path:
    return path.with_name(_CHANNEL_FILE.sub(rf"_{channel:04}\2", path.name))


def without_further_channels(paths: list[str], channels: int) -> list[str]:
    """Keep the first of the files that nnU-Net has for a scan's channels, since it is read with the others."""
    if channels == 1:
        return paths
    firsts = {_CHANNEL_FILE.sub("", path) for path in paths if channel_of(path) == 0}
    return [path for path in paths if not (channel_of(path) and _CHANNEL_FILE.sub("", path) in firsts)]


def _scan(folder: AnyPath) -> Iterator[os.DirEntry[str]]:
    """Leave out what systems and editors leave behind."""
    with os.scandir(folder) as scan:
        for entry in scan:
            name = entry.name
            if not name.startswith((".", "~$")) and name not in _SYSTEM_NAMES:
                yield entry


def folders_in(folder: Path) -> list[Path]:
    """Leave out runs, whose curves are no data."""
    names = [entry.name for entry in _scan(folder) if entry.is_dir() and not is_run(entry.path)]
    return [folder / name for name in sorted(names)]


def files_in(folder: Path, suffixes: str | tuple[str, ...] = "") -> list[str]:
    """List the files directly in a folder, or those of them with one of these suffixes."""
    return sorted(entry.path for entry in _scan(folder) if entry.name.lower().endswith(suffixes) and not entry.is_dir())


def files_under(folder: AnyPath, in_order: bool = True, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """List the files in a folder and in all folders below it but runs. `above` holds the folders that led here."""
    walked: tuple[Path, ...] = ()
    for entry in sorted(_scan(folder), key=operator.attrgetter("name")) if in_order else _scan(folder):
        if not entry.is_dir():
            yield entry.path
            continue
        walked = walked or (*above, Path(folder).resolve())  # Resolving is slow, and most folders hold only files.
        place = Path(entry.path).resolve()
        leads_back_up = any(each.is_relative_to(place) for each in walked)
        if not leads_back_up and not is_run(entry.path):
            yield from files_under(entry.path, in_order, walked)


def has_samples(folder: Path, rank: int | None = None) -> bool:
    return any(is_sample(file, rank) for file in files_under(folder, in_order=False))
