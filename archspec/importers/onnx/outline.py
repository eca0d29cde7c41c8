"""Gives the spec of an ONNX file without its weights or checks, which take most of an import's time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from archspec.diagnostics import ArchspecError
from archspec.graph.onnx_digest import DIGEST_KEY, onnx_digest
from archspec.importers.onnx.loader import importing, load_proto, metadata_of
from archspec.language.expand import Expansion, load_text

# One sample's shape, channels first, or one for each input's name.
InputShapes = Sequence[int] | Mapping[str, Sequence[int]] | None


def outline_onnx(path: Path, input: InputShapes = None) -> Expansion:
    """For a file that archspec wrote, at its own size, this needs no torch."""
    with importing(path):
        proto = load_proto(path)
        stored = stored_spec(proto)
        if input is None and stored and is_as_written(proto, stored):
            return stored
        from archspec.importers.onnx.pipeline import traced_outline  # Here, because it needs torch.

        return traced_outline(proto, path, input)


def stored_spec(proto: Any) -> Expansion | None:
    """Gives the spec in the metadata of our own export, if it has the file's inputs and outputs."""
    with suppress(ArchspecError, KeyError):
        expansion = load_text(metadata_of(proto)["spec"], stored=True)
        inputs = [node.path for node in expansion.graph.inputs]
        outputs = [output.name for output in expansion.graph.outputs if not output.training_only]
        if [value.name for value in (*proto.graph.input, *proto.graph.output)] == inputs + outputs:
            return expansion
    return None


def is_as_written(proto: Any, spec: Expansion) -> bool:
    """Tells whether nothing but the values of the weights has changed since archspec wrote the file."""
    metadata = metadata_of(proto)
    return metadata.get(DIGEST_KEY) == onnx_digest(proto, spec.graph, metadata["spec"])
