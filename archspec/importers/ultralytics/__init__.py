"""Imports Ultralytics' detectors without its package: a model YAML gives a spec, and a checkpoint its weights too.

1. `config.py` reads the table of rows, each `[from, repeats, module, arguments]`, and the scale.
2. `modules.py` says which of our layers a row stands for. The blocks are those of the patch `yolo_blocks`.
3. `spec.py` names the layers as the bundled YOLOs do, so that weights fit their variants, and writes the text.
4. `checkpoint.py` takes the table from a pickled model, and carries its weights over in the order in which they run.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from archspec.diagnostics import ArchspecError, argument
from archspec.importers.pipeline import Imported
from archspec.importers.ultralytics.checkpoint import import_checkpoint
from archspec.importers.ultralytics.spec import import_yaml
from archspec.ops.base import Shape

SUFFIXES = (".yaml", ".yml", ".pt")


def import_file(
    path: Path,
    input: Shape | Mapping[str, Shape] | None,
    patches: Sequence[Path],
    with_weights: bool,
    checkpoint: Path | None,
) -> Imported:
    """`patches` hold blocks for the modules that archspec does not know."""
    is_checkpoint = path.suffix.lower() == ".pt"
    if checkpoint or (with_weights and not is_checkpoint):
        raise ArchspecError("for an Ultralytics model with its weights, import the checkpoint itself, such as best.pt")
    if isinstance(input, Mapping) or (input is not None and len(input) != 3):
        raise ArchspecError(f"a detector takes one image, as in {argument('input', '3,640,640')}")
    return import_checkpoint(path, input, patches) if is_checkpoint else import_yaml(path, input, patches)
