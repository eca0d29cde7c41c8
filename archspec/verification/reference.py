"""A module's result on a batch, against which other results are judged."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, fx

from archspec.graph.graph import Graph
from archspec.ops.base import Op
from archspec.ops.reshaping import Upsample
from archspec.verification.agreement import (
    Agreement,
    Result,
    Runner,
    map_result,
    relative_error,
    resizing_error,
    tolerance,
)
from archspec.verification.inputs import random_batch
from archspec.verification.precision import full_precision
from archspec.verification.sizes import small

_MARGIN = 10  # Two samples' results must lie this many times further apart than rounding may take one.


class ReferenceRun:
    """A function, a batch of at least two samples, its result, and the error that rounding explains."""

    def __init__(self, function: Runner, inputs: tuple[Tensor, ...], graph: Graph | None = None) -> None:
        """With the `graph` at the size of the inputs, another library may be judged."""
        self.inputs, self.device = inputs, inputs[0].device
        with torch.no_grad(), full_precision(self.device):
            dtype = next((x.dtype for x in inputs if x.is_floating_point()), torch.float32)
            least = tolerance(dtype, self.device)
            self.expected = function(*(x.clone() for x in inputs))  # A first layer may work in place.
            # Some networks magnify every small change, rounding included. This one is well above a layer's rounding.
            nudged = function(
                *(x * (1 + least / 10 * x.mul(1e3).sin()) if x.is_floating_point() else x for x in inputs)
            )
        if graph is not None:
            least += resizing_error(graph.input_shapes(node)[0] for node in graph.nodes if _interpolates(node.op))
        drift = relative_error(nudged, self.expected)
        self.allowed, self.is_steady, self.doubt = max(least, drift), drift <= least, ""
        tensors = self.expected.values() if isinstance(self.expected, dict) else [self.expected]
        if not all(tensor.isfinite().all() for tensor in tensors):
            self.allowed, self.doubt = math.inf, "the network's output is not finite"
        elif min(relative_error(tensor[:1], tensor[-1:]) for tensor in tensors) < _MARGIN * self.allowed:
            self.doubt = "an output hardly depends on the input" if self.is_steady else "the network magnifies rounding"

    def check(self, function: Runner, samples: int | None = None, device: torch.device | None = None) -> Agreement:
        """Run another function on the batch, or on its first `samples`, and compare. It may run on another `device`."""
        device = device or self.device
        with torch.no_grad(), full_precision(device):
            return self.judge(function(*(x[:samples].to(device, copy=True) for x in self.inputs)), samples)

    def judge(self, actual: Result, samples: int | None = None) -> Agreement:
        """Compare a result for the whole batch, or for its first `samples`."""
        error = relative_error(actual, map_result(lambda tensor: tensor[:samples], self.expected))
        return Agreement(error, self.allowed, self.doubt)


class Specimen(NamedTuple):
    """A plain module with its reference. Both take long to make, so several checks may share them."""

    module: fx.GraphModule
    reference: ReferenceRun

    @staticmethod
    def of(graph: Graph, module: fx.GraphModule, samples: int = 2) -> "Specimen":
        return Specimen(module, ReferenceRun(module, random_batch(small(graph), samples)))


def _interpolates(op: Op) -> bool:
    return isinstance(op, Upsample) and op.mode not in ("nearest", "area")
