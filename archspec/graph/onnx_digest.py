"""The digest by which a reader can tell that an ONNX export still computes the spec that it holds.

It reads the file's protocol buffer in place and passes over the weights, since importing `onnx` alone takes longer
than drawing a spec. The numbers of the fields are those in onnx.proto.
"""

import hashlib
from collections import defaultdict

from archspec.graph.graph import Graph

DIGEST_KEY = "graph_digest"  # In the file's metadata.
# The names of all that a detector's export has beyond its spec start with this. The digest leaves that out.
DECODING = "_decoding/"

_MODEL_GRAPH, _MODEL_OPSETS, _MODEL_METADATA, _MODEL_FUNCTIONS = 7, 8, 14, 25
_GRAPH_NODES, _GRAPH_INITIALIZERS, _GRAPH_INPUTS, _GRAPH_OUTPUTS, _GRAPH_VALUES = 1, 5, 11, 12, 13
_PORT_NAME, _PORT_TYPE, _PORT_DOC = 1, 2, 3
_NODE_NAME = 3
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_DATA = 1, 2, 8, 9
_KEY, _VALUE = 1, 2  # Of a metadata entry.
_VARINT, _WITH_LENGTH = 0, 2  # Wire types. The messages above have no others.

_Fields = dict[int, list[memoryview]]


def onnx_metadata(model: memoryview) -> dict[str, str]:
    """Like the functions below, this raises ValueError for bytes that are no ONNX model."""
    entries = map(_fields, _fields(model)[_MODEL_METADATA])
    return {_text(entry[_KEY]): _text(entry[_VALUE]) for entry in entries}


def onnx_port_names(model: memoryview) -> list[str]:
    """Gives the names of the inputs and then of the outputs."""
    return [_text(port[_PORT_NAME]) for port in _ports(_graph_fields(_fields(model)))]


def onnx_digest(model: memoryview, graph: Graph, spec: str) -> str:
    """Covers the spec's text and all that the file computes, apart from the values of the graph's stored tensors."""
    stored = {f"{node.path}.{name}" for node in graph.nodes for name in graph.stored(node)}
    model_fields = _fields(model)
    graph_fields = _graph_fields(model_fields)
    parts = [*model_fields[_MODEL_OPSETS], *model_fields[_MODEL_FUNCTIONS]]
    for port in _ports(graph_fields):
        parts += [*port[_PORT_NAME], *port[_PORT_TYPE]]
    parts += [node for node in graph_fields[_GRAPH_NODES] if not _text(_fields(node)[_NODE_NAME]).startswith(DECODING)]
    for tensor in map(_fields, graph_fields[_GRAPH_INITIALIZERS]):
        name = _text(tensor[_TENSOR_NAME])
        if name.startswith(DECODING):
            continue
        parts += [*tensor[_TENSOR_NAME], *tensor[_TENSOR_TYPE], *tensor[_TENSOR_DIMS]]
        if name not in stored:
            parts += tensor[_TENSOR_DATA]
    digest = hashlib.sha256(spec.encode())
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def _graph_fields(model_fields: _Fields) -> _Fields:
    [graph] = model_fields[_MODEL_GRAPH]
    return _fields(graph)


def _ports(graph_fields: _Fields) -> list[_Fields]:
    """A detector's export keeps the ports from before its decoding among its other values."""
    kept = [value for value in map(_fields, graph_fields[_GRAPH_VALUES]) if _text(value[_PORT_DOC]) == DECODING]
    return kept or [_fields(port) for port in (*graph_fields[_GRAPH_INPUTS], *graph_fields[_GRAPH_OUTPUTS])]


def _text(values: list[memoryview]) -> str:
    return b"".join(values).decode()


def _fields(message: memoryview) -> _Fields:
    """Gives the bytes of each field of a message, by the field's number."""
    fields = defaultdict(list)
    end = 0
    while end < len(message):
        tag, start = _varint(message, end)
        number, wire_type = divmod(tag, 8)
        value, end = _varint(message, start)
        if wire_type == _WITH_LENGTH:
            start, end = end, end + value
        if number == 0 or wire_type not in (_VARINT, _WITH_LENGTH) or end > len(message):
            raise ValueError("a damaged field")
        fields[number].append(message[start:end])
    return fields


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Gives a number and where it ends. Each of its bytes holds 7 bits, and the top bit says that more follow."""
    value = 0
    for place, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise ValueError("a damaged number")
