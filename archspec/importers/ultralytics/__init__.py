"""Imports Ultralytics' detectors without its package: a model YAML gives a spec, and a checkpoint its weights too.

1. `config.py` reads the table of rows, each `[from, repeats, module, arguments]`, and the scale.
2. `modules.py` says which of our layers a row stands for. The blocks are those of the patch `yolo_blocks`.
3. `spec.py` names the layers as the bundled YOLOs do, so that weights fit their variants, and writes the text.
4. `checkpoint.py` takes the table from a pickled model, and carries its weights over in the order in which they run.
"""

from archspec.importers.ultralytics.checkpoint import import_checkpoint
from archspec.importers.ultralytics.spec import import_yaml

__all__ = ["import_checkpoint", "import_yaml"]
