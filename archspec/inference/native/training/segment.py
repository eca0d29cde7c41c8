"""A run of groups as one function of autograd."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec.inference.native.training.backward import lower_backward
from archspec.inference.native.training.forward import lower_forward
from archspec.inference.native.training.groups import LayerGroup
from archspec.inference.native.training.norms import Norm, statistics
from archspec.inference.native.training.passes import Lowering, TrainingPass
from archspec.inference.native.training.storage import Place, Placement, Site, Storage
from archspec.ops.normalization import BatchNorm

FindPass = Callable[[LayerGroup, Lowering, int, int], TrainingPass]  # For a number of samples and of threads.
WeightKey = tuple[int, Hashable]  # A node, and the name of one of its weights.


class _BoundSite:
    """A site with its layers and its passes, looked up once, since that takes as long as a small layer's kernels."""

    def __init__(self, site: Site, layers: dict[int, Any], find_pass: FindPass) -> None:
        self.site, self._find_pass = site, find_pass
        self._passes: dict[tuple[Lowering, int, int], TrainingPass] = {}
        self.weights: dict[str, Tensor] = {}
        if site.nodes and site.nodes[-1].op.kind == "convolution":
            self.weights = dict(layers[site.nodes[-1].id].named_parameters())
        # By its number in the group, each BatchNorm's node and the place that it reads.
        self.norms: dict[int, tuple[int, Place]] = {}
        for number, (node, operation) in enumerate(zip(site.nodes, site.group.operations, strict=True)):
            if isinstance(node.op, BatchNorm):
                self.norms[len(site.operands) + number] = node.id, site.operands[operation.inputs[0]]

    def pass_for(self, lowering: Lowering, batch: int) -> TrainingPass:
        key = lowering, batch, torch.get_num_threads()
        if key not in self._passes:
            self._passes[key] = self._find_pass(self.site.group, *key)
        return self._passes[key]


class TrainingSegment:
    """`layers` has the module of each node."""

    def __init__(self, placement: Placement, layers: dict[int, Any], find_pass: FindPass) -> None:
        self.placement, self.layers = placement, layers
        self.sites = [_BoundSite(site, layers, find_pass) for site in placement.sites]
        self.parameters: dict[WeightKey, nn.Parameter] = {
            (id, name): parameter for id, layer in layers.items() for name, parameter in layer.named_parameters()
        }
        # Nothing else adds to the gradient of these, so the one that autograd hands in needs no copy.
        read = {place.storage for site in placement.sites for place in site.operands}
        uses = Counter(place.storage for place in placement.outputs)
        self.unshared_outputs = {
            place
            for place in placement.outputs
            if len(place.channels) == place.storage.shape[0] and uses[place.storage] == 1 and place.storage not in read
        }
        # After its first writer's backward pass, nothing needs a storage or its gradient.
        self.first_writers = {site.result.storage: site for site in reversed(placement.sites)}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        results: Sequence[Tensor] = _Function.apply(self, *inputs, *self.parameters.values())
        return results


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, segment: TrainingSegment, *tensors: Tensor) -> tuple[Tensor, ...]:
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
        storage, channels = place
        if len(channels) == storage.shape[0]:
            return self[storage]
        return self[storage].narrow(-1, channels.start, len(channels))


class _Tape:
    """What one forward pass keeps for its backward pass."""

    def __init__(self, segment: TrainingSegment, batch: int) -> None:
        def new_map(storage: Storage) -> Tensor:
            return torch.empty(batch, *storage.shape[1:], storage.shape[0], dtype=torch.float32)

        def new_gradient(storage: Storage) -> Tensor:
            return new_map(storage).zero_() if storage.starts_at_zero else new_map(storage)

        def new_vectors(storage: Storage) -> Tensor:
            return torch.zeros(2, storage.shape[0], dtype=torch.float32)

        self.segment, self.batch = segment, batch
        self.maps = _Tensors(new_map)
        self.gradients = _Tensors(new_gradient)
        self.moments = _Tensors(new_vectors)  # The mean and the variance.
        self.corrections = _Tensors(new_vectors)  # The shift and the slope of the gradient through those.
        self.norms: dict[int, Norm] = {}  # By node.

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        placement = self.segment.placement
        for place, x in zip(placement.inputs, inputs, strict=True):
            self.maps[place.storage] = x.detach().movedim(1, -1).contiguous()
        for bound in self.segment.sites:
            for node, source in bound.norms.values():
                count = self.maps[source.storage].numel() // source.storage.shape[0]
                self.norms[node] = Norm.of(self.segment.layers[node], self.moments.at(source), count)
            maps = self._maps_of(bound.site)
            totals = bound.pass_for(lower_forward, self.batch)(maps, self._tensors_of(bound))
            if bound.site.group.has_statistics:
                self.moments.at(bound.site.result).copy_(statistics(totals["statistics"], maps["result"]))
        return [self.maps.at(place).movedim(-1, 1) for place in placement.outputs]

    def backward(self, gradients: Sequence[Tensor]) -> list[Tensor | None]:
        """The gradients of the segment's inputs, and then of its parameters."""
        segment, placement = self.segment, self.segment.placement
        for place, write, gradient in zip(placement.outputs, placement.output_writes, gradients, strict=True):
            if write == "store" and place in segment.unshared_outputs:
                self.gradients[place.storage] = gradient.movedim(1, -1).contiguous()
            elif write == "store":
                self.gradients.at(place).copy_(gradient.movedim(1, -1))
            elif write == "add":
                self.gradients.at(place).add_(gradient.movedim(1, -1))
        of_weights: dict[WeightKey, Tensor] = {}
        for bound in reversed(segment.sites):
            if bound.site.has_backward:
                of_weights |= self._backward(bound)
            storage = bound.site.result.storage
            if segment.first_writers[storage] is bound.site:
                del self.maps[storage]
                self.gradients.pop(storage, None)
        of_inputs = [
            self.gradients.at(place).movedim(-1, 1) if id in placement.learning else None
            for id, place in zip(placement.input_ids, placement.inputs, strict=True)
        ]
        return [*of_inputs, *(of_weights.get(key) for key in segment.parameters)]

    def _backward(self, bound: _BoundSite) -> dict[WeightKey, Tensor]:
        site = bound.site
        maps, tensors = self._maps_of(site), self._tensors_of(bound)
        tensors.pop("bias", None)  # The product that gives the input's gradient would add it.
        maps["gradient"] = self.gradients.at(site.result)
        for number, (place, operand) in enumerate(zip(site.operands, site.group.operands, strict=True)):
            if operand.gradient != "none":
                maps["gradient", number] = self.gradients.at(place)
        if site.group.has_statistics:
            tensors["mean"] = self.moments.at(site.result)[0]
            tensors["shift"], tensors["slope"] = self.corrections.at(site.result).unbind()
        totals = bound.pass_for(lower_backward, self.batch)(maps, tensors)

        of_weights: dict[WeightKey, Tensor] = {}
        for number, (node, source) in bound.norms.items():
            own = self.norms.pop(node).backward(totals.pop(number), self.corrections.at(source))
            of_weights |= {(node, name): gradient for name, gradient in own.items()}
        return of_weights | {(site.nodes[-1].id, name): gradient for name, gradient in totals.items()}

    def _maps_of(self, site: Site) -> dict[Hashable, Tensor]:
        maps: dict[Hashable, Tensor] = {"result": self.maps.at(site.result)}
        for number, place in enumerate(site.operands):
            maps["operand", number] = self.maps.at(place)
        return maps

    def _tensors_of(self, bound: _BoundSite) -> dict[str, Tensor]:
        """A convolution's weights, and the vectors of the norms."""
        tensors = dict(bound.weights)
        for number, (node, _) in bound.norms.items():
            tensors |= self.norms[node].vectors(number)
        return tensors
