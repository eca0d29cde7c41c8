"""Recognises an activation that is written as several nodes. Exporters spell one in many ways, so values decide.

Mul(x, Sigmoid(x))   ->   Swish(x)
"""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from archspec.importers.onnx.elementwise import ELEMENTWISE
from archspec.importers.onnx.model import OnnxModel, OnnxNode

_ACTIVATIONS = ("Gelu", "TanhGelu", "Swish", "Mish", "HardSwish", "TorchHardSigmoid")
_PROBE = [*(step / 4 for step in range(-36, 37)), -1e5, -30, 30, 1e5]  # The last values show a far clip.
_MOST_NODES = 10


class _Curve(NamedTuple):
    """A tensor as a function of each value of an earlier one."""

    values: Tensor  # On the probe.
    nodes: int  # On the longest way from the earlier tensor.


class ActivationFinder:
    """It must be given the nodes in their order."""

    def __init__(self, model: OnnxModel) -> None:
        self.constants = model.constants
        self.probe = torch.tensor(_PROBE, dtype=torch.float64, device="cpu")
        self.known = {op: ELEMENTWISE[op](self.probe) for op in _ACTIVATIONS}
        self.slack = 1e-5 if model.precision == torch.float32 else 1e-3  # For the rounding of, say, the root of 2.
        self.curves: dict[str, dict[str, _Curve]] = {}  # By tensor, and then by the earlier tensor.

    def fused(self, node: OnnxNode) -> OnnxNode | None:
        if node.op not in ELEMENTWISE:
            return None
        curves = self.curves[node.outputs[0]] = self._curves(node)
        for source, curve in curves.items():
            # One node is what it says, except that only some values of a HardSigmoid's attributes are torch's.
            if curve.nodes > 1 or node.op == "HardSigmoid":
                gaps = {op: _gap(curve.values, values) for op, values in self.known.items()}
                nearest = min(gaps, key=lambda op: gaps[op])
                if gaps[nearest] <= self.slack:
                    return OnnxNode(nearest, [source], node.outputs, modules=node.modules)
        return None

    def _curves(self, node: OnnxNode) -> dict[str, _Curve]:
        """Gives a node's result as a function of each tensor from which alone all its inputs follow."""
        arrays = {name: self.constants[name] for name in node.inputs if name in self.constants}
        operands = [name for name in node.inputs if name and name not in arrays]
        if not operands or any(array.size != 1 for array in arrays.values()):
            return {}
        numbers = {name: self.probe.new_tensor(array.item()) for name, array in arrays.items()}
        known = {name: self.curves.get(name, {}) | {name: _Curve(self.probe, 0)} for name in operands}
        curves = {}
        for source in known[operands[0]]:
            inputs = {name: known[name][source] for name in operands if source in known[name]}
            nodes = 1 + max(curve.nodes for curve in inputs.values())
            if inputs.keys() == known.keys() and nodes <= _MOST_NODES:
                values = numbers | {name: curve.values for name, curve in inputs.items()}
                with suppress(TypeError, RuntimeError):  # A damaged node is named when it runs.
                    curves[source] = _Curve(
                        ELEMENTWISE[node.op](*map(values.get, node.inputs), **node.attributes), nodes
                    )
        return curves


def _gap(values: Tensor, expected: Tensor) -> float:
    return float(((values.double() - expected).abs() / (1 + expected.abs())).max())
