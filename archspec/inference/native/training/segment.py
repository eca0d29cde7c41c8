"""A run of groups as one function of autograd."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec.inference.native.training.backward import lower_backward
from archspec.inference.native.training.forward import lower_forward
from archspec.inference.native.training.groups import Group
from archspec.inference.native.training.norms import Norm, statistics
from archspec.inference.native.training.passes import Lowering, Pass
from archspec.inference.native.training.storage import Place, Placement, Site, Storage
from archspec.ops.normalization import BatchNorm

FindPass = Callable[[Group, Lowering, int], Pass]  # For a number of samples.


class Segment:
    """`layers` has the module of each node with weights."""

    def __init__(self, placement: Placement, layers: dict[int, Any], find_pass: FindPass) -> None:
        self.placement, self.layers, self.find_pass = placement, layers, find_pass
        self.parameters: dict[tuple[int, str], nn.Parameter] = {
            (id, name): parameter for id, layer in layers.items() for name, parameter in layer.named_parameters()
        }
        # After its first writer's backward pass, nothing needs a storage or its gradient.
        self.first_writers = {site.result.storage: site for site in reversed(placement.sites)}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        results: Sequence[Tensor] = _Function.apply(self, *inputs, *self.parameters.values())
        return results


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, segment: Segment, *tensors: Tensor) -> tuple[Tensor, ...]:
        placement = segment.placement
        ctx.tape = _Tape(segment, len(tensors[0]))
        results = ctx.tape.forward(tensors[: len(placement.inputs)])
        pairs = zip(results, placement.output_writes, strict=True)
        ctx.mark_non_differentiable(*(result for result, write in pairs if write == "none"))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        tape, ctx.tape = ctx.tape, None
        return None, *tape.backward(gradients)


class _Tensors(dict[Storage, Tensor]):
    """A tensor for each storage, with the channels last, made when it is first asked for."""

    def __init__(self, make: Callable[[Storage], Tensor]) -> None:
        self.make = make

    def __missing__(self, storage: Storage) -> Tensor:
        self[storage] = self.make(storage)
        return self[storage]

    def at(self, place: Place) -> Tensor:
        tensor, channels = self[place.storage], place.channels
        return tensor if len(channels) == tensor.shape[-1] else tensor.narrow(-1, channels.start, len(channels))


class _Tape:
    """What one forward pass keeps for its backward pass."""

    def __init__(self, segment: Segment, batch: int) -> None:
        def new_map(storage: Storage) -> Tensor:
            return torch.empty(batch, *storage.shape[1:], storage.shape[0], dtype=torch.float32)

        def new_vectors(storage: Storage) -> Tensor:
            return torch.zeros(2, storage.shape[0], dtype=torch.float32)

        self.segment, self.batch = segment, batch
        self.maps = _Tensors(new_map)
        self.gradients = _Tensors(
            lambda storage: new_map(storage).zero_() if storage.starts_at_zero else new_map(storage)
        )
        self.moments = _Tensors(new_vectors)  # The mean and the variance.
        self.corrections = _Tensors(new_vectors)  # The shift and the slope of the gradient through those.
        self.norms: dict[int, Norm] = {}  # By node.

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        placement = self.segment.placement
        for place, x in zip(placement.inputs, inputs, strict=True):
            self.maps[place.storage] = x.detach().movedim(1, -1).contiguous()
        for site in placement.sites:
            for node, source in self._norms_of(site).values():
                count = self.maps[source.storage][..., 0].numel()
                self.norms[node] = Norm.of(self.segment.layers[node], self.moments.at(source), count)
            run = self.segment.find_pass(site.group, lower_forward, self.batch)
            totals = run(self._maps_of(site), self._tensors_of(site))
            if site.group.has_statistics:
                self.moments.at(site.result).copy_(statistics(totals["statistics"], self.maps.at(site.result)))
        return [self.maps.at(place).movedim(-1, 1) for place in placement.outputs]

    def backward(self, gradients: Sequence[Tensor]) -> list[Tensor | None]:
        """The gradients of the segment's inputs, and then of its parameters."""
        segment, placement = self.segment, self.segment.placement
        for place, write, gradient in zip(placement.outputs, placement.output_writes, gradients, strict=True):
            if write == "store":
                self.gradients.at(place).copy_(gradient.movedim(1, -1))
            elif write == "add":
                self.gradients.at(place).add_(gradient.movedim(1, -1))
        of_weights: dict[tuple[int, Hashable], Tensor] = {}
        for site in reversed(placement.sites):
            if site.has_backward:
                of_weights |= self._backward(site)
            if segment.first_writers[site.result.storage] is site:
                del self.maps[site.result.storage]
                self.gradients.pop(site.result.storage, None)
        pairs = zip(placement.input_ids, placement.inputs, strict=True)
        of_inputs = [
            self.gradients.at(place).movedim(-1, 1) if id in placement.learning else None for id, place in pairs
        ]
        return [*of_inputs, *(of_weights.get(key) for key in segment.parameters)]

    def _backward(self, site: Site) -> dict[tuple[int, Hashable], Tensor]:
        maps, tensors = self._maps_of(site), self._tensors_of(site)
        tensors.pop("bias", None)  # The product that gives the input's gradient would add it.
        maps["gradient"] = self.gradients.at(site.result)
        for number, (place, operand) in enumerate(zip(site.operands, site.group.operands, strict=True)):
            if operand.gradient != "none":
                maps["gradient", number] = self.gradients.at(place)
        if site.group.has_statistics:
            tensors["mean"] = self.moments.at(site.result)[0]
            tensors["shift"], tensors["slope"] = self.corrections.at(site.result)
        totals = self.segment.find_pass(site.group, lower_backward, self.batch)(maps, tensors)

        of_weights: dict[tuple[int, Hashable], Tensor] = {}
        for number, (node, source) in self._norms_of(site).items():
            own = self.norms.pop(node).backward(totals.pop(number), self.corrections.at(source))
            of_weights |= {(node, name): gradient for name, gradient in own.items()}
        return of_weights | {(site.nodes[-1].id, name): gradient for name, gradient in totals.items()}

    def _norms_of(self, site: Site) -> dict[int, tuple[int, Place]]:
        """By its number in the group, each BatchNorm's node and the place that it reads."""
        numbered = enumerate(zip(site.nodes, site.group.operations, strict=True), start=len(site.operands))
        return {
            number: (node.id, site.operands[operation.inputs[0]])
            for number, (node, operation) in numbered
            if isinstance(node.op, BatchNorm)
        }

    def _maps_of(self, site: Site) -> dict[Hashable, Tensor]:
        operands = {("operand", number): self.maps.at(place) for number, place in enumerate(site.operands)}
        return {"result": self.maps.at(site.result), **operands}

    def _tensors_of(self, site: Site) -> dict[str, Tensor]:
        """A convolution's weights, and the vectors of the norms."""
        tensors: dict[str, Tensor] = {}
        if site.nodes and site.nodes[-1].op.kind == "convolution":
            tensors |= self.segment.layers[site.nodes[-1].id].named_parameters()
        for number, (node, _) in self._norms_of(site).items():
            tensors |= self.norms[node].vectors(number)
        return tensors
