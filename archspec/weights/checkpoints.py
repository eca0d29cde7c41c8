"""Reading a PyTorch checkpoint as people save one, and loading it into a library's model."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError, quoted

State = dict[str, Tensor]

_USUAL = ("state_dict", "model_state_dict", "model", "net", "params")  # Where training scripts put the weights.
_AVERAGED = re.compile(r"(^|[._])ema($|[._])", re.IGNORECASE)
_WRAPPING = re.compile(r"(^|(?<=\.))(_orig_mod|_checkpoint_wrapped_module)\.")  # torch.compile wraps parts too.
_BOOKKEEPING = re.compile(r"criterion|loss|metric|n_averaged|total_ops|total_params")  # The last two are thop's.
_OLD_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")  # torchvision's own files say `norm.1`.
_OLD_FORMAT = b"\x80\x02\x8a\x0a"  # Before torch 1.6, a file began with a pickled number of ten bytes.
# That format cannot be asked what it names, so these stand for what scripts usually stored.
_USUAL_OBJECTS = ["argparse.Namespace", "numpy.dtype", "numpy.ndarray"] + [
    f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")
]


class StandIn:
    """Takes the place of a pickled object, so that none of its code is imported or run. It has its class's name."""

    state: Any = None  # As a rule, the object's attributes.

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None:
        self.state = state


class _SkippedMapping:
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()  # torch's unpickler sets items only on its own kinds of dict.


@dataclass(frozen=True)
class TensorFile:
    """Every tensor in a file, by the keys that lead to it. A model's weights are those under some prefix."""

    source: str
    tensors: State

    def weights_of(self, model: nn.Module, name: str) -> tuple[State, tuple[str, ...]]:
        """The tensors of a model like this one under its own keys, and notes on what was chosen and left."""
        keys = [key for key in model.state_dict() if not key.endswith("num_batches_tracked")]
        copies = self._prefixes_with(keys, name)
        prefix = self._preferred(copies, name)
        own = set(keys)
        under = {key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)}
        state = {key: tensor for key, tensor in under.items() if key in own or not _BOOKKEEPING.search(key)}
        notes = []
        if len(copies) > 1:
            kind = "EMA weights" if _AVERAGED.search(prefix) else "weights"
            notes.append(f"took the {kind} under {quoted(prefix.rstrip('.'))}")
        if left := self._left_out(state, prefix, copies):
            more = f" and {len(left) - 3} more" if len(left) > 3 else ""
            notes.append(f"left out {', '.join(map(quoted, left[:3]))}{more}, which {name} does not have")
        return state, tuple(notes)

    def _prefixes_with(self, keys: list[str], name: str) -> list[str]:
        """The prefixes under which the most of these keys stand, such as `model.` and `model_ema.module.`."""
        prefixes = [key.removesuffix(keys[0]) for key in self.tensors if f".{key}".endswith(f".{keys[0]}")]
        if not prefixes:
            raise ArchspecError(f"{self.source} is not a checkpoint of {name}: it lacks `{keys[0]}`")
        found = {prefix: sum(prefix + key in self.tensors for key in keys) for prefix in prefixes}
        return [prefix for prefix in prefixes if found[prefix] == max(found.values())]

    def _preferred(self, copies: list[str], name: str) -> str:
        """EMA weights come first, as in timm, and then those under a usual key."""
        averaged = [prefix for prefix in copies if _AVERAGED.search(prefix)]
        usual = [prefix for prefix in copies if set(prefix.split(".")) <= {*_USUAL, "module", ""}]
        best = averaged or usual or copies
        if len(best) > 1:
            places = " and ".join(quoted(prefix.rstrip(".")) for prefix in best)
            raise ArchspecError(f"{self.source} holds weights of {name} under {places}; save the one you mean alone")
        return best[0]

    def _left_out(self, state: State, prefix: str, copies: list[str]) -> list[str]:
        """The keys that a user may have expected to load. An optimizer beside a whole state dict is not among them."""
        first = prefix.partition(".")[0]
        within = f"{first}." if first in _USUAL and first not in ("model", "net") else ""
        left = []
        for key in self.tensors:
            is_other_copy = key.startswith(tuple(copies)) and not key.startswith(prefix)
            if key.startswith(within) and key.removeprefix(prefix) not in state and not is_other_copy:
                left.append(key.removeprefix(within))
        return left


def read_checkpoint(path: Path) -> TensorFile:
    return checkpoint_of(read_stored(path), str(path))


def read_stored(path: Path) -> Any:
    """What a safetensors file or one from `torch.save` holds. Nothing in the file can run code."""
    try:
        with path.open("rb") as stream:
            start = stream.read(9)
        return safetensors.torch.load_file(path) if start.endswith(b"{") else _unpickled(path)
    except MemoryError:
        raise
    except Exception as failure:  # A damaged pickle can raise nearly anything.
        if isinstance(failure, OSError) and failure.filename:
            raise ArchspecError(f"cannot read {path}: {failure.strerror}") from None
        if "zipfile format" in str(failure) and start.startswith(_OLD_FORMAT):
            raise ArchspecError(
                f"cannot read {path}: it has the format from before torch 1.6, which torch {torch.__version__} cannot "
                "open without running its code; if you trust it, load it and save it again"
            ) from None
        raise ArchspecError(
            f"cannot read {path}: it is cut short, or is not a state dict; nothing in it may run code, so save "
            "`model.state_dict()` alone"
        ) from None


def _unpickled(path: Path) -> object:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else _USUAL_OBJECTS
    stand_ins = [(_stand_in(name), name) for name in names]
    with torch.serialization.safe_globals([*stand_ins]), path.open("rb") as stream:
        return torch.load(stream, map_location="cpu", weights_only=True)


def _stand_in(name: str) -> type:
    if name.lower().endswith(("dict", "cfgnode")):
        return _SkippedMapping
    return type(name.rpartition(".")[2], (StandIn,), {})


def checkpoint_of(loaded: object, source: str) -> TensorFile:
    def tensors(item: object, prefix: str, depth: int) -> State:
        if isinstance(item, Tensor):
            return {_OLD_DENSENET.sub(r"\1\2", _WRAPPING.sub("", prefix[:-1])): item}
        if not (isinstance(item, Mapping) and depth):
            return {}
        inner = (tensors(value, f"{prefix}{key}.", depth - 1) for key, value in item.items() if isinstance(key, str))
        return {key: tensor for part in inner for key, tensor in part.items()}

    if not isinstance(loaded, Mapping) or not (found := tensors(loaded, "", 3)):
        raise ArchspecError(
            f"{source} holds no state dict; a whole pickled model could run code and is never loaded, so save "
            "`model.state_dict()` instead"
        )
    return TensorFile(source, found)


def outer_layers(model: nn.Module) -> tuple[tuple[str, Any], tuple[str, Any]]:
    """The first and the last layer with filters, each with its name."""
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return layers[0], layers[-1]


def stored_sizes(state: State, model: nn.Module) -> tuple[int | None, int | None]:
    """A checkpoint's numbers of input channels and of classes, each where it is not the model's."""

    def resized(name: str, layer: Any, axis: int) -> int | None:
        stored, own = state.get(f"{name}.weight", layer.weight).shape, layer.weight.shape
        changed = [index for index, (old, new) in enumerate(zip(own, stored, strict=False)) if old != new]
        return int(stored[axis]) if changed == [axis] else None

    first, last = outer_layers(model)
    return resized(*first, 1), resized(*last, 0)


def load_checkpoint(model: nn.Module, state: State, source: str, name: str) -> None:
    own = model.state_dict()
    # Files from before BatchNorm counted its batches lack the counters.
    state = {key: tensor for key, tensor in own.items() if key.endswith("num_batches_tracked")} | state
    problems = [f"it lacks `{key}`" for key in own if key not in state]
    for key, tensor in state.items():
        if key not in own:
            problems.append(f"it has {quoted(key)}, which the model lacks")
        elif tensor.shape != own[key].shape:
            problems.append(f"its `{key}` is {list(tensor.shape)}, not {list(own[key].shape)}")
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise ArchspecError(f"{source} is not a checkpoint of {name}: {problems[0]}{more}")
    model.load_state_dict(state)
