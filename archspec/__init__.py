"""A compiler for CNN architectures.

Nothing is imported until a name is used: conda imports an unrelated package of the same name, and `check` must start
quickly.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archspec.api import Network, from_module, load, loads
    from archspec.backend.images import Preprocessing
    from archspec.backend.weights import open_weights
    from archspec.diagnostics import ArchspecError, SpecError
    from archspec.optimization import optimize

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
    "Preprocessing": "backend.images",
    "open_weights": "backend.weights",
    "optimize": "optimization",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'archspec' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"archspec.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
