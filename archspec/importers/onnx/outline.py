"""Gives the spec of an ONNX file without its weights or checks, which take most of an import's time."""

import mmap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from archspec.diagnostics import ArchspecError
from archspec.graph.onnx_digest import DIGEST_KEY, onnx_digest, onnx_metadata, onnx_port_names
from archspec.language.expand import Expansion, load_text

# One sample's shape, channels first, or one for each input's name.
InputShapes = Sequence[int] | Mapping[str, Sequence[int]] | None


def outline_onnx(path: Path, input: InputShapes = None) -> Expansion:
    """For a file that archspec wrote, at its own size, this needs neither torch nor onnx."""
    if input is None:
        # The whole import, below, says what is wrong with a file that cannot be read.
        with suppress(OSError, ValueError), path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            spec = stored_spec(data)
            if spec is not None and is_as_written(data, spec):
                return spec
    from archspec.importers.onnx.pipeline import traced_outline  # Here, because it needs torch.

    return traced_outline(path, input)


def stored_spec(data: memoryview) -> Expansion | None:
    """Gives the spec in the metadata of our own export, if it has the file's inputs and outputs."""
    with suppress(ArchspecError, KeyError, ValueError):
        expansion = load_text(onnx_metadata(data)["spec"], stored=True)
        inputs = [node.path for node in expansion.graph.inputs]
        outputs = [output.name for output in expansion.graph.outputs if not output.training_only]
        if onnx_port_names(data) == inputs + outputs:
            return expansion
    return None


def is_as_written(data: memoryview, spec: Expansion) -> bool:
    """Tells whether nothing but the values of the weights has changed since archspec wrote the file."""
    metadata = onnx_metadata(data)
    return metadata.get(DIGEST_KEY) == onnx_digest(data, spec.graph, metadata["spec"])
