"""The ops that a spec can name: ours, and those that the person who runs it has added."""

import importlib.util
import sys
from functools import cache
from pathlib import Path

from archspec.diagnostics import ArchspecError
from archspec.ops import (
    activations,
    attention,
    embedding,
    formula,
    normalization,
    pooling,
    rearranging,
    recurrent,
    reshaping,
    sampling,
    spectrogram,
    weighted,
)
from archspec.ops.base import Op
from archspec.ops.custom import Custom

ENTRY_POINTS = "archspec.ops"


def _finals(*families: object) -> dict[str, type[Op]]:
    """A class with a `key` of its own is final; the others are abstract."""
    members = (member for family in families for member in vars(family).values() if isinstance(member, type))
    return {member.key: member for member in members if issubclass(member, Op) and "key" in vars(member)}


OPS = _finals(weighted, pooling, normalization, activations, reshaping, formula, rearranging, attention)
OPS |= _finals(recurrent, embedding, sampling, spectrogram)
# A block cannot have one of these names. The list never grows: any later op gives way to a spec's own names.
ORIGINAL_OPS = frozenset(
    """
    conv conv_transpose linear rbf max_pool avg_pool stochastic_pool adaptive_avg_pool adaptive_max_pool global_avg_pool
    global_max_pool channel_mean channel_max batch_norm layer_norm group_norm lrn scale relu relu6 leaky_relu prelu elu
    gelu silu mish hardswish hardsigmoid sigmoid tanh softmax log_softmax abs dropout drop_path identity flatten reshape
    channel_shuffle slice pad upsample
    """.split()  # noqa: SIM905
)

PLUGINS: dict[str, Path] = {}  # The files that `load_plugin` ran, by their modules' names.


def find_op(key: str) -> type[Op] | None:
    """Installed packages are asked only for a key that is not known yet, since their ops import torch."""
    if key not in OPS:
        _load_entry_points()
    return OPS.get(key)


def register(op: type[Custom]) -> None:
    """A module may define its op again, as a notebook's cell does when it is rerun."""
    known = OPS.get(op.key, op)
    if not issubclass(known, Custom):
        raise ArchspecError(f"`{op.key}` is built in, so an op in Python cannot have that name")
    if known.layer.__module__ != op.layer.__module__:
        raise ArchspecError(f"both {known.layer.__module__} and {op.layer.__module__} define the op `{op.key}`")
    OPS[op.key] = op


@cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points  # Here, because it takes as long as checking a spec.

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as failure:
            message = f"the installed ops `{entry.name}` ({entry.value}) cannot be loaded"
            raise ArchspecError(f"{message}: {type(failure).__name__}: {failure}") from failure


def load_plugin(path: str | Path) -> None:
    """Import a Python file under its own name, by which pickles and exported Python then find its classes."""
    file = Path(path).expanduser().resolve()
    name = file.stem
    if not file.is_file():
        raise ArchspecError(f"there is no plugin file {path}")
    if file.suffix != ".py" or not name.isidentifier():
        raise ArchspecError(f"{path} cannot be imported: a plugin is named like my_ops.py, with letters, digits and _")
    loaded = sys.modules.get(name)
    origin = getattr(loaded, "__file__", None) if loaded else getattr(importlib.util.find_spec(name), "origin", None)
    is_same = origin is not None and Path(origin).resolve() == file
    if origin and not is_same and name not in PLUGINS:
        raise ArchspecError(f"{path} has the name of another module, {origin}; rename it")
    if not (loaded and is_same):
        _run(name, file)
    PLUGINS[name] = file


def _run(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # For the files beside it, and for worker processes.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as failure:
        import traceback

        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(failure.__traceback__) if frame.filename == str(file)]
        place = f"{file}:{lines[-1]}" if lines else file
        kind = "" if isinstance(failure, ArchspecError) else f"{type(failure).__name__}: "
        raise ArchspecError(f"{place}: {kind}{failure}") from failure
