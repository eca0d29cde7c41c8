"""Reading a PyTorch checkpoint as people save one, and loading it into a library's model."""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from archspec.diagnostics import ArchspecError, printable

State = dict[str, Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")  # Where training scripts put the weights.
_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+")  # From DataParallel and torch.compile.
_OLD_DENSENET = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")  # torchvision's own files say `norm.1`.


def read_checkpoint(path: Path) -> State:
    """A state dict from a safetensors file or from `torch.save`. Nothing in the file can run code."""
    try:
        with path.open("rb") as stream:
            is_safetensors = stream.read(9).endswith(b"{")
            stream.seek(0)
            # timm's training script stores its arguments beside the weights.
            with torch.serialization.safe_globals([argparse.Namespace]):
                loaded = (
                    safetensors.torch.load_file(path)
                    if is_safetensors
                    else torch.load(stream, map_location="cpu", weights_only=True)
                )
    except MemoryError:
        raise
    except Exception as failure:  # A damaged pickle can raise nearly anything.
        if isinstance(failure, OSError) and failure.filename:
            raise ArchspecError(f"cannot read {path}: {failure.strerror}") from None
        raise ArchspecError(
            f"cannot read {path}: it is cut short, or is not a state dict; a whole pickled model could run code and is "
            "never loaded, so save `model.state_dict()` instead"
        ) from None
    return unwrapped(loaded, str(path))


def unwrapped(loaded: object, source: str) -> State:
    if isinstance(loaded, Mapping):
        loaded = next((loaded[key] for key in _WRAPPERS if isinstance(loaded.get(key), Mapping)), loaded)
    if not isinstance(loaded, Mapping) or not loaded or not all(isinstance(item, Tensor) for item in loaded.values()):
        raise ArchspecError(f"{source} holds no state dict, either alone or under one of {', '.join(_WRAPPERS)}")
    return {_OLD_DENSENET.sub(r"\1\2", _PREFIXES.sub("", str(key))): tensor for key, tensor in loaded.items()}


def stored_classes(state: State, model: nn.Module) -> int | None:
    """The number of classes in a checkpoint, where it is not the model's."""
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    name, last = layers[-1]
    stored = state.get(f"{name}.weight")
    resized = stored is not None and stored.shape[1:] == last.weight.shape[1:] and len(stored) != len(last.weight)
    return len(stored) if stored is not None and resized else None


def load_checkpoint(model: nn.Module, state: State, source: str, name: str) -> None:
    own = model.state_dict()
    # Files from before BatchNorm counted its batches lack the counters.
    state = {key: tensor for key, tensor in own.items() if key.endswith("num_batches_tracked")} | state
    problems = [f"it lacks `{key}`" for key in own if key not in state]
    for key, tensor in state.items():
        if key not in own:
            problems.append(f"it has `{printable(key)}`, which the model lacks")
        elif tensor.shape != own[key].shape:
            problems.append(f"its `{key}` is {list(tensor.shape)}, not {list(own[key].shape)}")
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise ArchspecError(f"{source} is not a checkpoint of {name}: {problems[0]}{more}")
    model.load_state_dict(state)
