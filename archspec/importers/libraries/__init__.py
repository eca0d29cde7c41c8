"""Models of timm, torchvision and transformers by name, with their weights, preprocessing and class names.

Each library has a file that gives a `LibraryModel` (`model.py`).
"""

from pathlib import Path

from archspec.diagnostics import ArchspecError, quoted
from archspec.importers.libraries.model import LibraryModel
from archspec.importers.libraries.timm_models import timm_model
from archspec.importers.libraries.torchvision_models import ONLY_PORTED, torchvision_model
from archspec.importers.libraries.transformers_models import transformers_model

__all__ = ["LIBRARIES", "LibraryModel", "library_model"]

LIBRARIES = ("timm", "torchvision", "hf")


def library_model(
    source: str, pretrained: bool = False, checkpoint: Path | None = None, transform_input: bool = True
) -> LibraryModel:
    """`source` is `timm:NAME[.TAG]`, `torchvision:NAME[.WEIGHTS]` or `hf:NAME`.

    A checkpoint replaces the published weights.
    """
    library, _, name = source.partition(":")
    library, name = library.strip().lower(), name.strip()
    if library not in LIBRARIES or not name:
        raise ArchspecError(f"{quoted(source)} names no model: write timm:NAME, torchvision:NAME or hf:NAME")
    model, _, tag = name.partition(".")
    if library == "torchvision":
        return torchvision_model(model.lower(), tag, pretrained, checkpoint, transform_input)
    if not transform_input:
        raise ArchspecError(ONLY_PORTED)
    if library == "timm":
        return timm_model(model.lower(), tag, pretrained, checkpoint)
    return transformers_model(name, pretrained, checkpoint)
