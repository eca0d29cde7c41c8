"""A compiler for CNN architectures.

Nothing is imported until a name is used: conda imports an unrelated package of the same name, and `check` must start
quickly.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archspec.api.network import Network, from_module, load, loads
    from archspec.data.images import Preprocessing
    from archspec.diagnostics import ArchspecError, SpecError
    from archspec.inference import optimize
    from archspec.weights import open_weights

__all__ = [
    "ArchspecError",
    "Network",
    "Preprocessing",
    "SpecError",
    "from_module",
    "load",
    "loads",
    "open_weights",
    "optimize",
]

_HOMES = {
    "ArchspecError": "diagnostics",
    "SpecError": "diagnostics",
    "Preprocessing": "data.images",
    "open_weights": "weights",
    "optimize": "inference",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'archspec' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"archspec.{_HOMES.get(name, 'api.network')}"), name)


def __dir__() -> list[str]:
    return __all__
