"""One image's objects as a file states them, before they are checked against the image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from archspec.diagnostics import ArchspecError

Corners = tuple[float, float, float, float]  # x1, y1, x2, y2


@dataclass(frozen=True)
class Object:
    corners: Corners
    label: str  # The name of its class.
    place: Callable[[], str]  # Its file and line. Finding a line in JSON is slow, so that waits for an error.
    crowd: bool = False  # COCO's `iscrowd`, or VOC's `difficult`.
    area: float | None = None  # In pixels, where that of its outline is given.


@dataclass(frozen=True)
class Annotation:
    objects: Sequence[Object] = ()
    relative: bool = False  # Whether the corners are shares of the image's sides.
    size: tuple[int, int] | None = None  # The height and width that the file states.


@dataclass
class AnnotatedImages:
    """What a reader finds. The key of `splits` is None for images whose split nothing tells."""

    classes: Sequence[str]
    splits: dict[str | None, dict[Path, Annotation]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, split: str | None, image: Path, annotation: Annotation) -> None:
        self.splits.setdefault(split, {})[image] = annotation


def at_line(path: Path, line: int) -> Callable[[], str]:
    return f"{path}:{line}".__str__


def polygon_corners(coordinates: Sequence[float]) -> Corners:
    """The box round x1, y1, x2, y2, x3, y3 and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as failure:
        raise ArchspecError(f"cannot read {path}: {failure.strerror}") from None
    except UnicodeDecodeError:
        raise ArchspecError(f"{path} is not UTF-8 text; save it as that") from None


def read_lines(path: Path) -> list[str]:
    """Those that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
