"""Opens an ONNX file with its external weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from archspec.diagnostics import ArchspecError, SpecError, quoted
from archspec.graph.onnx_digest import DECODING

STANDARD_DOMAINS = ("", "ai.onnx")


@contextmanager
def importing(path: Path) -> Iterator[None]:
    """Puts the file's name before each error."""
    try:
        yield
    except ArchspecError as failure:
        # A position would point into a text that the user has never seen.
        reason = failure.diagnostics[0].message if isinstance(failure, SpecError) else failure
        raise ArchspecError(f"cannot import {path}: {reason}") from failure.__cause__


def load_proto(path: Path) -> Any:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as failure:
        raise ArchspecError(f"cannot read it: {failure.strerror or failure}") from None
    except Exception:  # protobuf's DecodeError, from a package that only onnx depends on.
        proto = onnx.ModelProto()
    if not proto.graph.node or not any(entry.domain in STANDARD_DOMAINS for entry in proto.opset_import):
        raise ArchspecError("it is not an ONNX model, or is cut short or damaged")
    _load_external_weights(proto, path.absolute().parent)
    if has_decoding(proto):
        _remove_decoding(proto)
    return proto


def has_decoding(proto: Any) -> bool:
    """Tells whether it is, or was, our export of a detector."""
    return any(entry.key.startswith(DECODING) for entry in proto.metadata_props)


def _remove_decoding(proto: Any) -> None:
    """A spec ends in `detect`, and the task decodes. The export kept the input, outputs and metadata from before."""
    graph = proto.graph
    ports = [value for value in graph.value_info if value.doc_string == DECODING]
    if len(ports) < 2:
        raise ArchspecError("it was changed after archspec exported it, so its decoding of boxes cannot be told apart")
    for parts in (graph.node, graph.initializer):
        for index in reversed(range(len(parts))):
            if parts[index].name.startswith(DECODING):
                del parts[index]
    for port in ports:
        port.ClearField("doc_string")
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del graph.input[:], graph.output[:]
    graph.input.append(ports[0])
    graph.output.extend(ports[1:])
    del graph.value_info[:]
    metadata = metadata_of(proto)
    metadata |= {key.removeprefix(DECODING): value for key, value in metadata.items() if key.startswith(DECODING)}
    onnx.helper.set_model_props(proto, metadata)


def metadata_of(proto: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in proto.metadata_props}


def _load_external_weights(proto: Any, folder: Path) -> None:
    attribute_tensors = [attribute.t for node in proto.graph.node for attribute in node.attribute]
    entries = [entry for tensor in (*proto.graph.initializer, *attribute_tensors) for entry in tensor.external_data]
    for name in {entry.value for entry in entries if entry.key == "location"}:
        if "\0" in name or not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise ArchspecError(f"its weights are in {quoted(name)}, outside its own folder; they must be beside it")
        if not (folder / name).is_file():
            raise ArchspecError(f"its weights are in the file {quoted(name)}, which is missing from its folder")
    try:
        onnx.load_external_data_for_model(proto, str(folder))
    except (onnx.checker.ValidationError, ValueError, OSError) as failure:
        raise ArchspecError(f"its weights cannot be read: {failure}") from None
