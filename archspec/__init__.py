"""A compiler for network architectures: a YAML spec goes in, and figures, a diagram, a module or a run come out.

`language/` expands a spec into a `graph/` of `ops/`. `analysis/`, `views/` and `diagram/` describe that graph, and
`backend/` makes a torch module of it, which `exporters/` write, `inference/` speeds up and `training/` trains on
`data/`. `importers/` go the other way, from a model to a spec. Users call `api/` and `cli/`.

Nothing is imported until a name is used: conda imports an unrelated package of the same name, and `check` must start
quickly.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archspec.api.budget import fit
    from archspec.api.comparison import compare, diff, table
    from archspec.api.inspection import inspect_data
    from archspec.api.loading import from_module, import_model, load, loads, open_model
    from archspec.api.model import Model
    from archspec.api.network import Network
    from archspec.api.studies import study
    from archspec.backend.module import lift
    from archspec.backend.plugins import op
    from archspec.data.preprocessing import Preprocessing
    from archspec.diagnostics import ArchspecError, SpecError
    from archspec.inference import optimize
    from archspec.ops.registry import load_plugin
    from archspec.weights import open_weights

__all__ = [
    "ArchspecError",
    "Model",
    "Network",
    "Preprocessing",
    "SpecError",
    "compare",
    "diff",
    "fit",
    "from_module",
    "import_model",
    "inspect_data",
    "lift",
    "load",
    "load_plugin",
    "loads",
    "op",
    "open_model",
    "open_weights",
    "optimize",
    "study",
    "table",
]

_HOMES = {
    "api.budget": ("fit",),
    "api.comparison": ("compare", "diff", "table"),
    "api.inspection": ("inspect_data",),
    "api.loading": ("from_module", "import_model", "load", "loads", "open_model"),
    "api.model": ("Model",),
    "api.network": ("Network",),
    "api.studies": ("study",),
    "backend.module": ("lift",),
    "backend.plugins": ("op",),
    "data.preprocessing": ("Preprocessing",),
    "diagnostics": ("ArchspecError", "SpecError"),
    "inference": ("optimize",),
    "ops.registry": ("load_plugin",),
    "weights": ("open_weights",),
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"archspec.{home}"), name)
    raise AttributeError(f"module 'archspec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
