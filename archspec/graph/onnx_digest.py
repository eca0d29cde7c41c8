"""The digest by which a reader can tell, without torch, that an ONNX export still computes the spec that it holds."""

import hashlib
from typing import Any

from archspec.graph.graph import Graph

DIGEST_KEY = "graph_digest"  # In the file's metadata.
# The names of all that a detector's export has beyond its spec start with this. The digest leaves that out.
DECODING = "_decoding/"


def onnx_digest(proto: Any, graph: Graph, spec: str) -> str:
    """Covers the spec's text and all that the file computes, apart from the values of the graph's stored tensors."""
    stored = {f"{node.path}.{name}" for node in graph.nodes for name in graph.stored(node)}
    digest = hashlib.sha256(spec.encode(errors="surrogatepass"))
    for part in (*proto.opset_import, *proto.graph.input, *proto.graph.output, *proto.graph.node, *proto.functions):
        digest.update(part.SerializeToString(deterministic=True))
    for tensor in proto.graph.initializer:
        digest.update(repr((tensor.name, tensor.data_type, list(tensor.dims))).encode())
        if tensor.name not in stored:
            digest.update(tensor.raw_data)
    return digest.hexdigest()
