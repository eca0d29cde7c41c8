"""`Model.explain`: what a trained network has learned, as data and as pictures."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archspec.api.network import File
from archspec.diagnostics import ArchspecError, argument, quoted, suggest
from archspec.progress import Reporter
from archspec.views.figures import check_picture_path

if TYPE_CHECKING:
    from archspec.api.model import Model
    from archspec.explain.pictures import Explanation

PICTURES = ("cam", "filters", "dense", "tsne", "channels")

_MOST_CHANNELS = 64
# The pictures that each argument has an effect on. Unless a picture is named, an argument asks for the first.
USERS = {
    "inputs": ("cam",),
    "target": ("cam",),
    "channels": ("channels",),
    "steps": ("channels",),
    "samples": ("tsne",),
    "data": ("tsne", "cam"),
}


def choose_pictures(named: Sequence[str], given: Collection[str]) -> list[str]:
    """The pictures that were named, or that the `given` arguments ask for. One without an effect is refused."""
    chosen = list(dict.fromkeys(named))
    for picture in set(chosen) - set(PICTURES):
        raise ArchspecError(
            f"there is no picture {quoted(str(picture))}; {suggest(str(picture), PICTURES, 'pictures')}"
        )
    for name in (name for name in USERS if name in given):
        users = USERS[name][:1] if "inputs" in given else USERS[name]
        if not set(users) & set(chosen):
            if named:
                what = "a sample" if name == "inputs" else argument(name)
                raise ArchspecError(f"{what} is for {argument('picture', users[0])}, and has no effect here")
            chosen.append(users[0])
    return chosen


def applicable_pictures(model: Model) -> list[str]:
    """Those that need no argument for this model."""
    graph = model.network.graph
    has_data, spatial = _own_data(model) is not None, len(graph.inputs[0].shape) > 1
    applies = {
        "cam": has_data and spatial and model.task != "restoration",
        "filters": any(node.op.kind == "convolution" or node.op.reshapes for node in graph.nodes) and spatial,
        "dense": any(scope.kind == "dense_block" for scope in graph.root.walk()),
        "tsne": has_data and model.task == "classification",
        "channels": spatial and len(graph.inputs) == 1,
    }
    return [picture for picture in PICTURES if applies[picture]]


def _own_data(model: Model) -> str | None:
    """A run's data, unless that was a torch Dataset."""
    source = model.run.record.data.source if model.run else None
    return None if source is None or source.startswith("<") else source


def _may_be_sample(path: Path, data: Any) -> bool:
    """Whether it is a picture under the data's folder, and no earlier plot."""
    if not isinstance(data, str | Path) or path.suffix.lower() != ".png" or not path.is_file():
        return False
    source = Path(data).expanduser().resolve()
    folder = source.parent if source.suffix.lower() in (".csv", ".tsv") else source
    return path.resolve().is_relative_to(folder) and b"Software\0Matplotlib" not in path.read_bytes()[:100]


def explain(
    model: Model,
    inputs: Any = None,
    *,
    picture: str | None = None,
    out: File | None = None,
    layer: str | None = None,
    target: str | int | None = None,
    channels: Sequence[int] | None = None,
    steps: int | None = None,
    data: Any = None,
    samples: int | None = None,
    verbose: bool = False,
) -> Explanation:
    """The data of one picture: Grad-CAM, unless `picture` or the other arguments ask for another. `out` draws it."""
    values = dict(zip(USERS, (inputs, target, channels, steps, samples, data), strict=True))
    given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    picture, *others = choose_pictures([picture] if picture else [], given) or ["cam"]
    if others:
        raise ArchspecError(
            f"these arguments are for different pictures, {picture} and {others[0]}; ask for one at a time"
        )
    if len(channels or ()) > _MOST_CHANNELS:
        raise ArchspecError(f"one picture holds at most {_MOST_CHANNELS} channels")
    for name in ("steps", "samples"):
        if given.get(name, 1) < 1:
            raise ArchspecError(f"{argument(name)} must be at least 1, not {given[name]}")
    if out is not None:
        check_picture_path(Path(out))

    from archspec.data.inputs import find_inputs
    from archspec.explain.pictures import EXPLAINERS, Options
    from archspec.explain.trained import TrainedNetwork

    graph = model.network.graph
    given.setdefault("data", _own_data(model))
    given |= {
        "inputs": [] if inputs is None else find_inputs(inputs, graph),
        "target": None if target is None else str(target),
    }
    if picture == "cam" and not given["inputs"] and given["data"] is None:
        raise ArchspecError(f"Grad-CAM needs a sample to explain, or {argument('data')}")
    files = {item.resolve() for sample in given["inputs"] for item in sample.items if isinstance(item, Path)}
    if out is not None and Path(out).resolve() in files:
        raise ArchspecError(f"writing {out} would replace the image that is to be explained")
    if out is not None and _may_be_sample(Path(out), given["data"]):
        raise ArchspecError(f"writing {out} would replace a picture in the data's folder; choose another name")
    recipe = model.run.record.recipe if model.run else model.network.expansion.recipe
    network = TrainedNetwork(graph, model.module.state_dict(), model._task, model.preprocessing, model.device)
    found = EXPLAINERS[picture](network, Options(layer, recipe=recipe, reporter=Reporter(silent=not verbose), **given))
    if out is not None:
        found.save(out)
    return found
