"""A model with what its source knows about it, and the steps that all libraries share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from torch import nn

from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError, argument, closest, printable, quoted
from archspec.graph.graph import Graph
from archspec.ops.base import Shape
from archspec.tasks.record import TaskRecord
from archspec.weights.checkpoints import TensorFile, load_checkpoint, stored_sizes

Fetched = TypeVar("Fetched")


@dataclass(frozen=True)
class LibraryModel:
    name: str  # Without the library and the weights' tag.
    model: nn.Module
    input: Shape | None = None  # That of the published weights.
    preprocessing: Preprocessing | None = None
    classes: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()  # What had to be assumed about the weights.
    task: TaskRecord | None = None

    def preprocessing_for(self, graph: Graph) -> Preprocessing | None:
        """For a spec, whose input may have another size than the library's."""
        if self.preprocessing is None or self.preprocessing.size is None:
            return self.preprocessing
        return self.preprocessing.for_size(graph.inputs[0].shape[1:])


class Filled(NamedTuple):
    model: Any
    channels: int | None = None  # Those of the input, if a checkpoint has other than the usual.
    notes: tuple[str, ...] = ()


def filled(build: Callable[..., nn.Module], source: str, checkpoint: TensorFile | None) -> Filled:
    """A new model with a checkpoint's weights. `build` takes `in_chans` and `num_classes` where those differ."""
    model = build()
    if checkpoint is None:
        return Filled(model)
    state, notes = checkpoint.weights_of(model, source)
    channels, classes = stored_sizes(state, model)
    if options := {option: size for option, size in (("in_chans", channels), ("num_classes", classes)) if size}:
        model = build(**options)
    load_checkpoint(model, state, checkpoint.source, source)
    return Filled(model, channels, notes)


def check_name(library: str, name: str, known: list[str], what: str = "model") -> None:
    if name not in known:
        match = closest(name, sorted(known, key=lambda other: other[:2] != name[:2]))
        hint = f"did you mean `{match}`?" if match else "its `list_models()` gives the names"
        raise ArchspecError(f"{library} has no {what} {quoted(name)}: {hint}")


def first_line(failure: Exception) -> str:
    return printable(str(failure).strip().partition("\n")[0])[:200] or type(failure).__name__


def download(source: str, fetch: Callable[[], Fetched]) -> Fetched:
    try:
        return fetch()
    except MemoryError:
        raise
    except Exception as failure:  # Each library and HTTP client has errors of its own.
        advice = f"if you have the file, pass {argument('checkpoint')}"
        raise ArchspecError(f"cannot download the weights of {source} ({first_line(failure)}); {advice}") from None


def assumption(source: str, classes: tuple[str, ...] | None) -> str:
    what = "preprocessing and class names" if classes else "preprocessing"
    return f"a checkpoint does not say how it was trained, so it gets the {what} of {source}"
