"""What a model accepts. The checks stay outside the rewritten graph, so that every engine makes them."""

import copy
import inspect
import itertools
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, fx

from archspec.backend.boundary import CheckInput
from archspec.backend.module import graph_of
from archspec.backend.sizes import CheckSizes


class Entry:
    with_ids: frozenset[int] = frozenset()  # The places of the inputs that hold ids.

    def __init__(self, model: fx.GraphModule, example: Tensor, working_dtype: torch.dtype | None) -> None:
        stored = itertools.chain(model.parameters(), model.buffers())
        witness = next((tensor for tensor in stored if tensor.is_floating_point()), example)
        self.device, self.dtype = witness.device, witness.dtype
        self.working_dtype = working_dtype or self.dtype
        self.signature = inspect.signature(model.forward)
        self.checks = {layer.name: copy.deepcopy(layer) for layer in model.children() if isinstance(layer, CheckInput)}
        if any(check.as_floats for check in self.checks.values()):
            self.working_dtype = self.dtype  # Its arithmetic reads ids, which half precision would round.
        if graph := graph_of(model):
            self.with_ids = frozenset(graph.id_counts)

    def cast(self, inputs: Iterable[Tensor], dtype: torch.dtype) -> tuple[Tensor, ...]:
        """The inputs in `dtype`. Ids become float32 at least, since fewer digits would round them."""
        cast = []
        for place, x in enumerate(inputs):
            wanted = torch.promote_types(dtype, torch.float32) if place in self.with_ids else dtype
            cast.append(x if x.dtype == wanted else x.to(wanted))
        return tuple(cast)

    def checked(self, positional: Sequence[Tensor], named: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
        """The inputs in order, once each is found to be one that the model takes."""
        names = self.signature.parameters
        if named:
            positional = self.signature.bind(*positional, **named).args
        if len(positional) != len(names):
            raise TypeError(f"the model takes {len(names)} input(s) ({', '.join(names)}), not {len(positional)}")
        for place, (name, x) in enumerate(zip(names, positional, strict=True)):
            if not isinstance(x, Tensor):
                raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
            if place in self.with_ids and x.dtype in (torch.float16, torch.bfloat16):
                raise ValueError(f"{name} holds ids, which {x.dtype} would round: give them as integers")
            has_type = place in self.with_ids or x.dtype in (self.dtype, self.working_dtype)
            if x.device != self.device or not has_type:
                raise ValueError(f"{name} is {x.dtype} on {x.device}, but the model is {self.dtype} on {self.device}")
            if isinstance(check := self.checks.get(name), CheckSizes):
                check.forward(x, *positional[:place])
            elif check is not None:
                check.forward(x)
        return tuple(positional)
