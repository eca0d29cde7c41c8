"""Puts back together the layers that exporters write as several nodes."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from archspec.importers.onnx.operators import EACH_VALUE
from archspec.importers.onnx.reading import Model, Node, needed_for

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Gelu": functional.gelu,
    "TanhGelu": partial(functional.gelu, approximate="tanh"),
    "Swish": functional.silu,
    "Mish": functional.mish,
    "HardSwish": functional.hardswish,
    "TorchHardSigmoid": functional.hardsigmoid,
}
_PROBE = [*(step / 4 for step in range(-36, 37)), -1e5, -30, 30, 1e5]  # The last show a far clip.
_LONGEST_ACTIVATION = 10  # Nodes.

# A pattern is an op with a pattern for each input, or a word that stands for one tensor throughout.
Pattern = str | tuple[Any, ...]
Match = dict[str, Any]  # The tensor for each word, and the outermost node of each op.

_CENTRED = ("Sub", "x", ("ReduceMean", "x"))
_LAYER_NORMS = [
    ("Add", ("Mul", ("Div", _CENTRED, ("Sqrt", ("Add", ("ReduceMean", square), "eps"))), "weight"), "bias")
    for square in (("Pow", _CENTRED, "two"), ("Mul", _CENTRED, _CENTRED))
]
_GROUPS = ("Reshape", ("InstanceNormalization", ("Reshape", "x"), "ones", "zeros"))
_GROUP_NORM = ("Add", ("Mul", _GROUPS, "weight"), "bias")
_LINEAR = ("Add", ("MatMul", "x", "weight"), "bias")
_CONVOLUTIONS = [("Add", (op, "x", "weight"), "bias") for op in ("Conv", "ConvTranspose")]
# What our own export does along each axis where ONNX has no op that reads torch's positions.
_RESAMPLINGS = {
    "adaptive_max_pool": ("ReduceMax", ("Gather", "x", "places")),
    "adaptive_avg_pool": ("ReduceSum", ("Mul", ("Gather", "x", "places"), "shares")),
    "nearest": ("Gather", "x", "places"),
}
_WINDOWS = ("Transpose", ("GatherND", ("Transpose", "x"), "places"))


def fused(model: Model) -> Model:
    model = _with_growing_concats(_without_copies(model))
    fuser = _Fuser(model)
    ways = fuser.layer, fuser.resampling, fuser.adaptive_pool, fuser.activation
    nodes = [fuser.padded(next(filter(None, (way(node) for way in ways)), node)) for node in model.nodes]
    return replace(model, nodes=needed_for(nodes, model.outputs))


def _without_copies(model: Model) -> Model:
    """A node that changes nothing would make one use of a block differ from the others."""
    originals: dict[str, str] = {}
    nodes = []
    for node in model.nodes:
        inputs = [originals.get(name, name) for name in node.inputs]
        settings = [node.attributes.get(name, [1]) for name in ("kernel_shape", "strides")]
        is_idle_pool = (
            node.op in ("MaxPool", "AveragePool")
            and {*settings[0], *settings[1]} == {1}
            and not any(node.attributes.get("pads", ()))
        )
        is_copy = is_idle_pool or (node.op in ("Identity", "Concat", "Sum") and len(inputs) == 1)
        if is_copy and node.outputs[0] not in model.outputs:
            originals[node.outputs[0]] = inputs[0]
        else:
            nodes.append(replace(node, inputs=inputs))
    return replace(model, nodes=nodes)


def _with_growing_concats(model: Model) -> Model:
    """A dense block may join all its maps anew for each layer. Here each join adds one map to the join before it."""
    nodes, joins = [*model.nodes], dict[tuple[object, ...], int]()
    for place, node in enumerate(model.nodes):
        if node.op == "Concat":
            key = node.attributes.get("axis"), *node.inputs
            joins.setdefault(key, place)
            if (earlier := joins.get(key[:-1])) is not None:  # Both now lie between the layers' modules.
                nodes[earlier] = replace(nodes[earlier], modules=())
                nodes[place] = replace(node, inputs=[nodes[earlier].outputs[0], node.inputs[-1]], modules=())
    return replace(model, nodes=nodes)


class _Fuser:
    def __init__(self, model: Model) -> None:
        self.model, self.constants = model, model.constants
        self.makers = {name: node for node in model.nodes for name in node.outputs}
        self.reads = Counter([*model.outputs, *(name for node in model.nodes for name in node.inputs)])
        self.probe = torch.tensor(_PROBE, dtype=torch.float64, device="cpu")
        self.known = {op: function(self.probe) for op, function in ACTIVATIONS.items()}
        self.slack = 1e-3 if model.is_half else 1e-5  # For the rounding of a constant such as the root of 2.
        # For a tensor that is a function of each value of an earlier one, that function's values on the probe.
        self.curves: dict[str, dict[str, tuple[Tensor, int]]] = {}

    def activation(self, node: Node) -> Node | None:
        """Exporters spell one function in many ways, so it is known by its values."""
        operands = [name for name in node.inputs if name and name not in self.constants]
        numbers = {name: self.constants[name] for name in node.inputs if name in self.constants}
        if node.op not in EACH_VALUE or not operands or any(array.size != 1 for array in numbers.values()):
            return None
        known = [{**self.curves.get(name, {}), name: (self.probe, 0)} for name in operands]
        curves = self.curves[node.outputs[0]] = {}
        for source in (source for source in known[0] if all(source in each for each in known)):
            given = {name: each[source][0] for name, each in zip(operands, known, strict=True)}
            given |= {name: self.probe.new_tensor(array.item()) for name, array in numbers.items()}
            if (length := 1 + max(each[source][1] for each in known)) <= _LONGEST_ACTIVATION:
                with suppress(TypeError, RuntimeError):  # A damaged node, which is named when it runs.
                    curves[source] = EACH_VALUE[node.op](*map(given.get, node.inputs), **node.attributes), length
        for source, (values, length) in curves.items():
            if length > 1 or node.op == "HardSigmoid":
                gaps = {op: float(((values - own).abs() / (1 + own.abs())).max()) for op, own in self.known.items()}
                if gaps[op := min(gaps, key=gaps.__getitem__)] <= self.slack:
                    return Node(op, [source], node.outputs, modules=node.modules)
        return None

    def layer(self, node: Node) -> Node | None:
        name, constants = node.outputs[0], self.constants

        def made(op: str, found: Match, like: str, **attributes: Any) -> Node:
            inputs = [found.get(word, "") for word in ("x", "weight", "bias")]
            return Node(op, inputs, node.outputs, attributes, found[like].proto, found[like].modules)

        for found in self._found(name, *_CONVOLUTIONS):
            conv = found.get("Conv") or found["ConvTranspose"]
            weight, bias = constants[found["weight"]], constants[found["bias"]]
            channels = len(weight) if conv.op == "Conv" else weight.shape[1] * conv.attributes.get("group", 1)
            shape = (1, channels, *[1] * (weight.ndim - 2))
            if bias.shape in (shape, shape[1:]) and not any(conv.inputs[2:]) and self.reads[conv.outputs[0]] == 1:
                return made(conv.op, found, conv.op, **conv.attributes)
        for found in self._found(name, _LINEAR):
            weight, bias = constants[found["weight"]], constants[found["bias"]]
            fits = weight.ndim == 2 and bias.shape[-1:] == weight.shape[1:] and bias.size == weight.shape[1]
            if fits and self.reads[found["MatMul"].outputs[0]] == 1:
                return made("Linear", found, "MatMul")
        for found in self._found(name, *_LAYER_NORMS):
            mean, sizes = found["ReduceMean"], {constants[found[word]].shape for word in ("weight", "bias")}
            axes = constants.get(mean.inputs[-1], mean.attributes.get("axes", ()))
            is_square = "two" not in found or constants[found["two"]].tolist() in (2, [2])
            if is_square and list(axes) == [-1] and len(sizes) == len(min(sizes)) == constants[found["eps"]].size == 1:
                return made("LayerNormalization", found, "Div", epsilon=float(f"{constants[found['eps']].item():.6g}"))
        for found in self._found(name, _GROUP_NORM, _GROUPS):
            ones, norm = constants[found["ones"]], found["InstanceNormalization"]
            vectors = all(
                numpy.squeeze(constants[found[word]]).ndim == 1 for word in ("weight", "bias") if word in found
            )
            if vectors and (ones == 1).all() and not constants[found["zeros"]].any():
                return made("GroupNormalization", found, norm.op, num_groups=ones.size, **norm.attributes)
        return None

    def resampling(self, node: Node) -> Node | None:
        for by, pattern in _RESAMPLINGS.items():
            name, tables, axes = node.outputs[0], list[str](), list[int]()
            while axes[:1] != [2] and (found := next(self._matches(name, pattern, {}), None)):
                axes.insert(0, found["Gather"].attributes.get("axis"))
                name, tables = found["x"], [found["places"], *tables]
            if axes == list(range(2, 2 + len(axes))) and any(self._is_table(table, by) for table in tables):
                return Node("Resample", [name, *tables], node.outputs, {"by": by}, node.proto, node.modules)
        return None

    def adaptive_pool(self, node: Node) -> Node | None:
        """For uneven windows, torch's exporter gathers them all, and then takes a mean, or masks, adds and divides."""
        if node.op not in ("Div", "ReduceMean"):
            return None
        name = node.inputs[0]
        while node.op == "Div" and (maker := self.makers.get(name)) and maker.op in ("Add", "Gather", "Where"):
            name = maker.inputs[-1 if maker.op == "Where" else 0]
        found = next(self._matches(name, _WINDOWS, {}), None)
        if not found or found["Transpose"].attributes.get("perm") != [4, 5, 0, 1, 2, 3]:
            return None
        settings = {"by": "adaptive_avg_pool", "at_once": True}
        return Node("Resample", [found["x"], found["places"]], node.outputs, settings, node.proto, node.modules)

    def _is_table(self, name: str, by: str) -> bool:
        """Whether a `Gather`'s indexes say more than a slice does."""
        if name not in self.constants:
            return name in self.makers and self.makers[name].op == ("Cast" if by == "nearest" else "Min")
        if by != "nearest" or self.constants[name].ndim != 1:
            return by != "nearest" and self.constants[name].ndim == 2
        steps = set(numpy.diff(self.constants[name]).tolist())
        return not self.constants[name][:1].any() and (
            steps == {0} or (len(steps) == 2 and max(steps) - min(steps) == 1)
        )

    def padded(self, node: Node) -> Node:
        """A convolution takes in the zeros before it, as Keras and TensorFlow write them."""
        pad = self.makers.get(node.inputs[0]) if node.op == "Conv" and node.inputs else None
        if not pad or pad.op != "Pad" or any(pad.inputs[3:]) or not set(pad.inputs[1:]) <= {"", *self.constants}:
            return node
        given = {
            key: self.constants[name] for key, name in zip(("pads", "value"), pad.inputs[1:], strict=False) if name
        }
        settings = pad.attributes | given
        sides = numpy.array(numpy.array_split(numpy.ravel(settings.get("pads", ())), 2), dtype=object)
        is_plain = settings.get("mode", "constant") == "constant" and not numpy.any(settings.get("value", 0))
        is_padded = node.attributes.get("auto_pad", "").startswith("SAME") or any(node.attributes.get("pads", ()))
        if not is_plain or is_padded or sides.ndim != 2 or sides[:, :2].any() or (sides < 0).any():
            return node
        attributes = node.attributes | {"auto_pad": "NOTSET", "pads": sides[:, 2:].flatten().tolist()}
        return replace(node, inputs=[pad.inputs[0], *node.inputs[1:]], attributes=attributes)

    def _found(self, name: str, *patterns: Pattern) -> Iterator[Match]:
        """The matches in which every word but `x` is a constant."""
        for found in (found for pattern in patterns for found in self._matches(name, pattern, {})):
            words = (word for word, value in found.items() if isinstance(value, str) and word != "x")
            if all(found[word] in self.constants for word in words):
                yield found

    def _matches(self, name: str, pattern: Pattern, found: Match) -> Iterator[Match]:
        if isinstance(pattern, str):
            if found.get(pattern, name) == name:
                yield found | {pattern: name}
            return
        op, *operands = pattern
        node = self.makers.get(name)
        if node is None or node.op != op or len(node.inputs) < len(operands):
            return
        for inputs in (node.inputs, node.inputs[::-1])[: 1 + (op in ("Add", "Mul"))]:
            partial_matches = [{op: node} | found]
            for input, operand in zip(inputs, operands, strict=False):
                partial_matches = [more for each in partial_matches for more in self._matches(input, operand, each)]
            yield from partial_matches
