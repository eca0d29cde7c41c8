"""The arguments of `explain`, and the pictures that they ask for. Nothing here needs torch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from archspec.diagnostics import ArchspecError, argument, quoted, suggest

Picture = Literal["cam", "filters", "dense", "tsne", "channels"]
PICTURES: tuple[Picture, ...] = get_args(Picture)

_MOST_CHANNELS = 64
# The pictures that each argument has an effect on. Unless a picture is named, an argument asks for the first.
_PICTURES_OF = {
    "inputs": ("cam",),
    "target": ("cam",),
    "channels": ("channels",),
    "steps": ("channels",),
    "samples": ("tsne",),
    "data": ("tsne", "cam"),
}


@dataclass(frozen=True)
class ExplainOptions:
    inputs: Any = None  # Samples, as `predict` takes them.
    layer: str | None = None
    target: str | int | None = None
    channels: Sequence[int] = ()
    steps: int = 100
    data: Any = None
    samples: int = 2000
    verbose: bool = False

    def __post_init__(self) -> None:
        if len(self.channels) > _MOST_CHANNELS:
            raise ArchspecError(f"one figure holds at most {_MOST_CHANNELS} channels")
        for name, count in (("steps", self.steps), ("samples", self.samples)):
            if count < 1:
                raise ArchspecError(f"{argument(name)} must be at least 1, not {count}")


def choose_pictures(named: Sequence[str], given: Collection[str]) -> list[str]:
    """The pictures that were named, or that the `given` arguments ask for. One without an effect is refused."""
    chosen = list(dict.fromkeys(named))
    for picture in chosen:
        if picture not in PICTURES:
            hint = suggest(str(picture), PICTURES, "pictures")
            raise ArchspecError(f"there is no picture {quoted(str(picture))}; {hint}")
    for name in filter(given.__contains__, _PICTURES_OF):
        pictures = _pictures_of(name, given)
        if set(pictures) & set(chosen):
            continue
        if named:
            what = "a sample" if name == "inputs" else argument(name)
            raise ArchspecError(f"{what} is for {argument('picture', pictures[0])}, and has no effect here")
        chosen.append(pictures[0])
    return chosen


def arguments_for(picture: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `given` arguments that have an effect on a picture."""
    return {name: value for name, value in given.items() if picture in _pictures_of(name, given)}


def _pictures_of(name: str, given: Collection[str]) -> Sequence[str]:
    if name == "data" and "inputs" in given:  # Grad-CAM has its samples already.
        return ("tsne",)
    return _PICTURES_OF.get(name, PICTURES)
