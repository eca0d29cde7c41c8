"""Puts back together the layers that exporters write as several nodes.

Each rule gets the last node of a layer, and gives the one node that stands for all of it, or None.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy

from archspec.importers.onnx import spectrograms
from archspec.importers.onnx.activations import ActivationFinder
from archspec.importers.onnx.model import Array, OnnxModel, OnnxNode, needed_for
from archspec.importers.onnx.patterns import Match, Matcher, Pattern

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_LAYER_NORMS = [
    ("Add", ("Mul", ("Div", _CENTRED, ("Sqrt", ("Add", ("ReduceMean", square), "eps"))), "weight"), "bias")
    for square in (("Pow", _CENTRED, "two"), ("Mul", _CENTRED, _CENTRED))
]
_NORMALIZED_GROUPS = ("Reshape", ("InstanceNormalization", ("Reshape", "x"), "ones", "zeros"))
_GROUP_NORMS = [("Add", ("Mul", _NORMALIZED_GROUPS, "weight"), "bias"), _NORMALIZED_GROUPS]
# What our own export does along each axis, where ONNX has no op that reads torch's positions.
_RESAMPLINGS: dict[str, Pattern] = {
    "adaptive_max_pool": ("ReduceMax", ("Gather", "x", "places")),
    "adaptive_avg_pool": ("ReduceSum", ("Mul", ("Gather", "x", "places"), "shares")),
    "nearest": ("Gather", "x", "places"),
}
_GATHERED_WINDOWS = ("Transpose", ("GatherND", ("Transpose", "x"), "places"))


def fused(model: OnnxModel) -> OnnxModel:
    model = _with_growing_concats(_without_copies(model))
    matcher, activations = Matcher(model), ActivationFinder(model)
    nodes = []
    for node in model.nodes:
        layers = (rule(node, matcher) for rule in _RULES)
        layer = next(filter(None, layers), None) or activations.fused(node) or node
        nodes.append(_with_padding(layer, model))
    return replace(model, nodes=needed_for(nodes, model.outputs))


def _without_copies(model: OnnxModel) -> OnnxModel:
    """Drops the nodes that change nothing, which would make one use of a block differ from the others."""
    matcher = Matcher(model)
    originals: dict[str, str] = {}
    nodes = []
    for node in model.nodes:
        copied = _copied_input(node, matcher)
        if copied and node.outputs[0] not in model.outputs:
            originals[node.outputs[0]] = originals.get(copied, copied)
        else:
            nodes.append(replace(node, inputs=[originals.get(name, name) for name in node.inputs]))
    return replace(model, nodes=nodes)


def _copied_input(node: OnnxNode, matcher: Matcher) -> str | None:
    attributes = node.attributes
    if node.op in ("Identity", "Concat", "Sum") and len(node.inputs) == 1:
        return node.inputs[0]
    if node.op in ("MaxPool", "AveragePool"):
        sizes = {*attributes.get("kernel_shape", [1]), *attributes.get("strides", [1])}
        return node.inputs[0] if sizes == {1} and not any(attributes.get("pads", ())) else None
    # torch guards attention against rows that are wholly masked.
    guard = matcher.first(node.outputs[0], ("Where", ("IsNaN", "x"), "zero", "x"))
    is_attention = guard is not None and matcher.first(guard.tensors["x"], ("Softmax",)) is not None
    return node.inputs[2] if is_attention else None


def _with_growing_concats(model: OnnxModel) -> OnnxModel:
    """Rewrites `Concat(a, b), Concat(a, b, c)` as `ab = Concat(a, b), Concat(ab, c)`, as a dense block has it."""
    nodes = list(model.nodes)
    places: dict[tuple[object, ...], int] = {}
    for place, node in enumerate(model.nodes):
        if node.op != "Concat":
            continue
        key = node.attributes.get("axis"), *node.inputs
        places.setdefault(key, place)
        earlier = places.get(key[:-1])
        if earlier is not None:  # Both now lie between the layers' modules.
            nodes[earlier] = replace(nodes[earlier], modules=())
            nodes[place] = replace(node, inputs=[nodes[earlier].outputs[0], node.inputs[-1]], modules=())
    return replace(model, nodes=nodes)


def _layer(op: str, match: Match, main: OnnxNode, last: OnnxNode, **attributes: Any) -> OnnxNode:
    """Gives a node with the inputs x, weight and bias. It is named after the `main` one of those that it replaces."""
    inputs = [match.tensors.get(word, "") for word in ("x", "weight", "bias")]
    return OnnxNode(op, inputs, last.outputs, attributes, main.proto, main.modules)


def _conv_with_bias(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """Add(Conv(x, w), b) becomes Conv(x, w, b), if `b` has one value for each channel."""
    for op in ("Conv", "ConvTranspose"):
        for match, arrays in matcher.with_constants(node.outputs[0], ("Add", (op, "x", "weight"), "bias")):
            conv, weight = match.nodes[op], arrays["weight"]
            channels = len(weight) if op == "Conv" else weight.shape[1] * conv.attributes.get("group", 1)
            per_channel = (channels, *[1] * (weight.ndim - 2))
            fits = arrays["bias"].shape in (per_channel, (1, *per_channel))
            if fits and not any(conv.inputs[2:]) and matcher.is_read_once(conv):
                return _layer(op, match, conv, node, **conv.attributes)
    return None


def _linear(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """Add(MatMul(x, w), b) becomes Linear(x, w, b)."""
    for match, arrays in matcher.with_constants(node.outputs[0], ("Add", ("MatMul", "x", "weight"), "bias")):
        weight, bias, product = arrays["weight"], arrays["bias"], match.nodes["MatMul"]
        fits = weight.ndim == 2 and bias.shape[-1:] == weight.shape[1:] and bias.size == weight.shape[1]
        if fits and matcher.is_read_once(product):
            return _layer("Linear", match, product, node)
    return None


def _layer_norm(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """(x - mean) / sqrt(variance + eps) * w + b over the last axis becomes LayerNormalization(x, w, b)."""
    for match, arrays in matcher.with_constants(node.outputs[0], *_LAYER_NORMS):
        mean = match.nodes["ReduceMean"]
        axes = matcher.model.constants.get(mean.inputs[-1], mean.attributes.get("axes", ()))
        is_square = "two" not in arrays or arrays["two"].tolist() in (2, [2])
        are_vectors = arrays["weight"].ndim == 1 and arrays["weight"].shape == arrays["bias"].shape
        if is_square and list(axes) == [-1] and are_vectors and arrays["eps"].size == 1:
            eps = float(f"{arrays['eps'].item():.6g}")
            return _layer("LayerNormalization", match, match.nodes["Div"], node, epsilon=eps)
    return None


def _group_norm(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """An InstanceNormalization between two reshapes, which is how torch writes it, becomes GroupNormalization."""
    for match, arrays in matcher.with_constants(node.outputs[0], *_GROUP_NORMS):
        norm, ones = match.nodes["InstanceNormalization"], arrays["ones"]
        are_vectors = all(arrays[word].squeeze().ndim == 1 for word in ("weight", "bias") if word in arrays)
        if are_vectors and (ones == 1).all() and not arrays["zeros"].any():
            return _layer("GroupNormalization", match, norm, node, num_groups=ones.size, **norm.attributes)
    return None


def _embedding(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """Gather(table, ids) becomes Embedding(ids, table), without the guard that our export has against negative ids."""
    model = matcher.model
    if node.op != "Gather" or node.attributes.get("axis", 0) != 0 or node.inputs[1] not in model.activations:
        return None
    table, ids = node.inputs
    if table not in model.constants or model.constants[table].ndim != 2:
        return None
    for match, arrays in matcher.with_constants(ids, ("Where", ("Less", "x", "zero"), "count", "x")):
        if arrays["zero"].tolist() == 0 and arrays["count"].tolist() == len(model.constants[table]):
            ids = match.tensors["x"]
    return OnnxNode("Embedding", [ids, table], node.outputs, {}, node.proto, node.modules)


def _resampling(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """A Gather of positions along each spatial axis in turn becomes the resize or adaptive pool that reads them."""
    for by, pattern in _RESAMPLINGS.items():
        source = node.outputs[0]
        axes: list[int] = []
        tables: list[str] = []
        while axes[:1] != [2] and (match := matcher.first(source, pattern)):
            axes.insert(0, match.nodes["Gather"].attributes.get("axis", 0))
            tables.insert(0, match.tensors["places"])
            source = match.tensors["x"]
        are_spatial = axes == list(range(2, 2 + len(axes)))
        if are_spatial and any(_says_more_than_a_slice(table, by, matcher.model) for table in tables):
            return OnnxNode("Resample", [source, *tables], node.outputs, {"by": by}, node.proto, node.modules)
    return None


def _says_more_than_a_slice(table: str, by: str, model: OnnxModel) -> bool:
    if table not in model.constants:  # It follows the size, and ends as our export's tables do.
        last = model.producers.get(table)
        return last is not None and last.op == ("Cast" if by == "nearest" else "Min")
    places = model.constants[table]
    if by != "nearest":
        return bool(places.ndim == 2)
    if places.ndim != 1 or places[:1].any():
        return False
    steps = set(numpy.diff(places).tolist())  # As in 0, 0, 1, 1, 2, or in 0, 1, 3, 4, 6.
    return steps == {0} or (len(steps) == 2 and max(steps) - min(steps) == 1)


def _uneven_adaptive_pool(node: OnnxNode, matcher: Matcher) -> OnnxNode | None:
    """For uneven windows, torch's exporter gathers them all, and then takes a mean, or masks, adds and divides."""
    if node.op not in ("Div", "ReduceMean"):
        return None
    source, producers = node.inputs[0], matcher.model.producers
    while node.op == "Div" and source in producers and producers[source].op in ("Add", "Gather", "Where"):
        producer = producers[source]
        source = producer.inputs[-1 if producer.op == "Where" else 0]
    match = matcher.first(source, _GATHERED_WINDOWS)
    if match is None or match.nodes["Transpose"].attributes.get("perm") != [4, 5, 0, 1, 2, 3]:
        return None
    inputs = [match.tensors["x"], match.tensors["places"]]
    attributes = {"by": "adaptive_avg_pool", "one_table": True}
    return OnnxNode("Resample", inputs, node.outputs, attributes, node.proto, node.modules)


_RULES: list[Callable[[OnnxNode, Matcher], OnnxNode | None]] = [
    spectrograms.from_stft,
    spectrograms.from_convolution,
    _conv_with_bias,
    _linear,
    _layer_norm,
    _group_norm,
    _embedding,
    _resampling,
    _uneven_adaptive_pool,
]


def _with_padding(node: OnnxNode, model: OnnxModel) -> OnnxNode:
    """Conv(Pad(x)) becomes a Conv with `pads`. Keras and TensorFlow write their padding so."""
    if node.op != "Conv" or not node.inputs:
        return node
    is_padded = node.attributes.get("auto_pad", "").startswith("SAME") or any(node.attributes.get("pads", ()))
    pad = model.producers.get(node.inputs[0])
    if is_padded or pad is None or pad.op != "Pad":
        return node
    amounts = _spatial_zeros(pad, model)
    if amounts is None:
        return node
    attributes = node.attributes | {"auto_pad": "NOTSET", "pads": amounts}
    return replace(node, inputs=[pad.inputs[0], *node.inputs[1:]], attributes=attributes)


def _spatial_zeros(pad: OnnxNode, model: OnnxModel) -> list[int] | None:
    """Gives the amounts before and then after each spatial axis, if a Pad does nothing but add zeros there."""
    names = {key: name for key, name in zip(("pads", "value", "axes"), pad.inputs[1:], strict=False) if name}
    if "axes" in names or not all(name in model.constants for name in names.values()):
        return None
    settings = pad.attributes | {key: model.constants[name] for key, name in names.items()}
    amounts: Array = numpy.ravel(settings.get("pads", ()))
    if settings.get("mode", "constant") != "constant" or numpy.any(settings.get("value", 0)) or amounts.size % 2:
        return None
    sides = amounts.reshape(2, amounts.size // 2)
    return None if sides[:, :2].any() or (sides < 0).any() else list(sides[:, 2:].flatten().tolist())
