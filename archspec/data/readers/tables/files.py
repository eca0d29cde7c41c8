"""Finds the file that a cell means: by its path, or else by its name, with or without the suffix."""

import os
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from archspec.data.listing import files_under, is_sample, stem_of
from archspec.data.names import normal, parse_name


class FileFinder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _named(self) -> dict[str, list[Path]]:
        """All samples below the table's folder, under each name that a cell may have for them."""
        named: dict[str, list[Path]] = {}
        for file in map(Path, filter(is_sample, files_under(self.folder))):
            stem = normal(stem_of(file)).lower()
            number = (stem.lstrip("0") or "0") if stem.isdecimal() else stem  # A spreadsheet drops leading zeros.
            for name in {normal(file.name).lower(), stem, number}:
                named.setdefault(name, []).append(file)
        return named

    @cached_property
    def _are_in_one_folder(self) -> bool:
        return len({file.parent for files in self._named.values() for file in files}) == 1

    def find(self, cell: str, split: str | None = None) -> list[Path]:
        """Give all files that the cell could mean, in a row of that split."""
        path = PurePosixPath(cell.replace("\\", "/"))
        exact = self.folder / path
        if is_sample(exact) and os.path.isfile(exact):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            return [exact]
        found = self._named.get(path.name.lower(), [])
        if len(path.parts) > 1:
            found = self._in_folders(found, path)
        elif split:
            found = self._in_split(found, split)
        same_case = [file for file in found if path.name in (file.name, stem_of(file))]
        return same_case or found

    def _in_folders(self, files: list[Path], path: PurePosixPath) -> list[Path]:
        """Keep the files whose folders agree furthest with the cell's. `dogs/0.png` is never `cats/0.png`."""
        depths = {file: _common_folders(file.absolute().parent.parts, path.parent.parts) for file in files}
        if deepest := max(depths.values(), default=0):
            return [file for file in files if depths[file] == deepest]
        # A path from another machine may have any folders, if the folders here tell no files apart.
        is_from_elsewhere = bool(PureWindowsPath(path).anchor) and not os.path.isdir(path.parent)  # noqa: PTH112
        return files if is_from_elsewhere and self._are_in_one_folder else []

    def _in_split(self, files: list[Path], split: str) -> list[Path]:
        """Splits may use a name again, and a test folder holds only test samples."""
        folders = {file: list(map(parse_name, file.relative_to(self.folder).parts[:-1])) for file in files}
        own = [file for file in files if any(name.split == split for name in folders[file])]
        tests = {file for file in files if any(name.split == "test" and name.is_structural for name in folders[file])}
        return own or [file for file in files if file not in tests]


def _common_folders(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """Count the folders that two paths have in common at their end."""
    count = 0
    for one, other in zip(reversed(first), reversed(second), strict=False):
        if normal(one).lower() != normal(other).lower():
            break
        count += 1
    return count
