"""A compiler for CNN architectures.

Nothing is imported until a name is used: an unrelated package of the same name is imported by conda, and `check`
must start quickly.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archspec.api import Network, from_module, load, loads, optimize
    from archspec.diagnostics import ArchspecError, SpecError

__all__ = ["ArchspecError", "Network", "SpecError", "from_module", "load", "loads", "optimize"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'archspec' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("archspec.diagnostics" if name.endswith("Error") else "archspec.api"), name)


def __dir__() -> list[str]:
    return __all__
