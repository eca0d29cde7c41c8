"""A run of groups as one function of autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec.collector import collector_paused
from archspec.inference.native.planning.memory import allocate
from archspec.inference.native.training.passes import ChunkPlans
from archspec.inference.native.training.plan import Mode, SegmentPlan, TensorKey
from archspec.inference.native.training.storage import Placement, Storage
from archspec.inference.native.views import BFLOAT, FLOAT
from archspec.ops.normalization import BatchNorm

_DTYPES = {FLOAT: torch.float32, BFLOAT: torch.bfloat16}


class Memory:
    """An arena that grows to the largest size that a plan asks for."""

    def __init__(self) -> None:
        self._bytes = torch.empty(0)

    def of_size(self, size: int) -> Tensor:
        if len(self._bytes) < size:
            self._bytes = torch.from_numpy(allocate(size))
        return self._bytes


class TrainingSegment:
    """`layers` has the module of each node. One pass runs at a time, so all segments share the `passing` memory."""

    def __init__(self, placement: Placement, layers: dict[int, Any], chunk_plans: ChunkPlans, passing: Memory) -> None:
        self.placement, self.layers, self._chunk_plans = placement, layers, chunk_plans
        self._passing, self._kept = passing, Memory()
        self._plans: dict[Mode, SegmentPlan] = {}
        self._norms = {id: layers[id] for id in placement.ids if isinstance(placement.graph.nodes[id].op, BatchNorm)}
        self._keys = [(id, name) for id, layer in layers.items() for name in _float_tensors(layer)]
        self._trained = [
            (id, name) for id in placement.ids if id in placement.trained for name, _ in layers[id].named_parameters()
        ]
        self.steps = 0

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        # They are looked up at each call, since `torch.func.functional_call` swaps them.
        tensors = {(id, name): getattr(self.layers[id], name) for id, name in self._keys}
        has_backward = torch.is_grad_enabled() and any(write != "none" for write in self.placement.output_writes)
        frozen = frozenset(id for id, layer in self._norms.items() if not layer.training)
        layouts = tuple(tensor.stride() for tensor in tensors.values())
        plan = self._plan(tensors, Mode(len(inputs[0]), torch.get_num_threads(), frozen, has_backward, layouts))
        for id in self._norms.keys() - frozen:
            self._norms[id].num_batches_tracked.add_(1)

        self.steps += 1
        arenas = self._kept.of_size(plan.kept_size), self._passing.of_size(plan.passing_size)
        parameters = [tensors[key] for key in self._trained]
        step = _Step(self, plan, [*arenas, *tensors.values()], parameters)
        results: Sequence[Tensor] = _Function.apply(step, *inputs, *parameters)
        return results

    def _plan(self, tensors: dict[TensorKey, Tensor], mode: Mode) -> SegmentPlan:
        if mode not in self._plans:
            with collector_paused():
                self._plans[mode] = SegmentPlan(self.placement, tensors, self._trained, mode, self._chunk_plans)
        return self._plans[mode]


def _float_tensors(layer: nn.Module) -> list[str]:
    return [name for name, tensor in layer.state_dict().items() if tensor.is_floating_point()]


class _Step:
    """One forward pass, and what it keeps for its backward pass. The plan lists the order of the `tensors`."""

    def __init__(
        self, segment: TrainingSegment, plan: SegmentPlan, tensors: list[Tensor], parameters: Sequence[Tensor]
    ) -> None:
        self.segment, self.placement, self.plan = segment, segment.placement, plan
        self.tensors, self.parameters, self.number = tensors, parameters, segment.steps
        self.dtype = _DTYPES[self.placement.item]

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.placement.inputs, inputs, strict=True)
        maps = {place.storage: self._channels_last(x) for place, x in pairs}
        for storage in self.placement.exposed:
            if storage not in maps:
                maps[storage] = self._new_map(storage, len(inputs[0]))
            self.tensors.append(maps[storage])
        self.plan.forward.run([tensor.data_ptr() for tensor in self.tensors])
        return [maps[storage][..., part.start : part.stop].movedim(-1, 1) for storage, part in self.placement.outputs]

    def backward(self, gradients: Sequence[Tensor]) -> list[Tensor | None]:
        """The gradients of the segment's inputs, and then of its parameters."""
        assert self.number == self.segment.steps, "a later forward pass has overwritten the maps of this one"
        assert self.plan.backward is not None
        of_inputs = {place: self._new_map(place.storage, len(gradients[0])) for place in self.placement.learning_inputs}
        of_parameters = list(map(torch.empty_like, self.parameters))
        tensors = [*self.tensors, *map(self._channels_last, gradients), *of_inputs.values(), *of_parameters]
        self.plan.backward.run([tensor.data_ptr() for tensor in tensors])
        flowing = [of_inputs[place].movedim(-1, 1) if place in of_inputs else None for place in self.placement.inputs]
        return [*flowing, *of_parameters]

    def _channels_last(self, x: Tensor) -> Tensor:
        return x.detach().movedim(1, -1).to(self.dtype).contiguous()

    def _new_map(self, storage: Storage, batch: int) -> Tensor:
        return torch.empty(batch, *storage.shape[1:], storage.shape[0], dtype=self.dtype)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.step = step
        results = step.forward(tensors[: len(step.placement.inputs)])
        pairs = zip(results, step.placement.output_writes, strict=True)
        ctx.mark_non_differentiable(*(result for result, write in pairs if write == "none"))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        step, ctx.step = ctx.step, None
        return None, *step.backward(gradients)
