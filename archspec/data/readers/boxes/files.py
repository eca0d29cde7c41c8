"""The files under a data set's folder, and how an annotation finds its image among them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from archspec.data.listing import IMAGE_SUFFIXES, files_under
from archspec.data.names import split_named
from archspec.diagnostics import ArchspecError

_MASK_FOLDERS = ("SegmentationClass", "SegmentationObject")  # VOC's masks have the names of its images.


class Files:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._names = list(files_under(root))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [Path(name) for name in self._names if name.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> list[Path]:
        return [path for path in self.with_suffix(*IMAGE_SUFFIXES) if path.parent.name not in _MASK_FOLDERS]

    @cached_property
    def _images_by_stem(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for path in self.images:
            images[path.stem].append(path)
        return images

    def split(self, path: Path) -> str | None:
        """The split that a folder or a file's stem names, as in `valid/` or `instances_train2017`."""
        innermost_first = reversed(path.relative_to(self.root).parts)
        return next(filter(None, map(split_named, innermost_first)), None)

    def image_named(self, name: str, annotations: Path, any_suffix: bool = False) -> Path:
        """The image that a file of annotations means. Of several with that name, it is the nearest.

        The nearest has the most of `name`'s own folders, then lies beside the file, then is in the same split.
        """
        wanted = PurePosixPath(name.replace("\\", "/"))
        candidates = self._images_by_stem.get(wanted.stem, [])
        candidates = [path for path in candidates if any_suffix or path.suffix.lower() == wanted.suffix.lower()]
        if not candidates:
            raise ArchspecError(f"{annotations} is about the image {wanted.name}, which is not under {self.root}")
        if len(candidates) == 1:
            return candidates[0]

        def nearness(image: Path) -> tuple[int, bool, bool, bool, int]:
            return (
                _shared_length(image.parent.parts[::-1], wanted.parent.parts[::-1]),
                image.parent == annotations.parent,
                self.split(image.parent) == self.split(annotations.with_suffix("")),
                image.suffix == wanted.suffix,
                _shared_length(image.parts, annotations.parts),
            )

        best, second = sorted(candidates, key=nearness, reverse=True)[:2]
        if nearness(best) == nearness(second):
            raise ArchspecError(f"{annotations} could be about {best} or {second}; rename or move one of them")
        return best


def _shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
