"""A convolution's weights, which it asks for in the layout of the kernel that it chooses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from archspec.inference.native.kernels.depthwise import pack_depthwise
from archspec.inference.native.kernels.product import pack_filters, unpack_filters
from archspec.inference.native.kernels.sparse import pack_panels, unpack_panels
from archspec.inference.native.kernels.winograd import Tiling
from archspec.inference.native.planning.lowering.table import Use
from archspec.inference.native.views import View
from archspec.inference.program import OwnWeights


@dataclass(frozen=True, kw_only=True)
class Filters(ABC):
    groups: int = 1
    phase_taps: tuple[range, ...] = ()  # If it is a phase of a transposed convolution, its taps along each axis.

    def transposed(self, taps: tuple[range, ...]) -> Self:
        """With the inputs and outputs swapped, and only these taps."""
        return replace(self, phase_taps=taps)

    @abstractmethod
    def bias(self) -> View | None: ...

    @abstractmethod
    def for_product(self, is_paired: bool) -> View: ...

    @abstractmethod
    def for_sparse_product(self, width: int) -> View:
        """In panels of so many outputs."""

    @abstractmethod
    def for_winograd(self, tiling: Tiling) -> View: ...

    @abstractmethod
    def for_depthwise(self) -> View:
        """This holds the bias too."""


@dataclass(frozen=True)
class FixedFilters(Filters):
    """Those of inference, which torch packs once."""

    use: Use

    def bias(self) -> View | None:
        return self.use.per_channel("bias") if "bias" in self.use.weights else None

    def for_product(self, is_paired: bool) -> View:
        dtype, lanes = torch.bfloat16 if is_paired else torch.float32, self.use.builder.target.lanes
        return self._kept(None, lambda: pack_filters(self._weight().to(dtype), self.groups, lanes), unpack_filters)

    def for_sparse_product(self, width: int) -> View:
        return self._kept(width, lambda: pack_panels(self._weight(), width), unpack_panels)

    def for_winograd(self, tiling: Tiling) -> View:
        return self._kept(tiling, lambda: tiling.pack(self._weight(), self.use.builder.target.lanes), tiling.unpack)

    def for_depthwise(self) -> View:
        builder, weights = self.use.builder, self.use.weights
        return builder.constant(
            self.phase_taps, lambda: pack_depthwise(self._weight(), weights.get("bias", 0), builder.target.lanes)
        )

    def _weight(self) -> Tensor:
        weight = self.use.weights["weight"]
        if weight.ndim == 2:  # A linear layer is a convolution of one tap.
            return weight[..., None]
        if not self.phase_taps:
            return weight
        for axis, taps in enumerate(self.phase_taps, start=2):
            weight = weight.index_select(axis, torch.tensor(taps, device="cpu"))
        return torch.unflatten(weight, 0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)

    def _kept(self, layout: Hashable, pack: Callable[[], Tensor], unpack: Callable[[Tensor, int], Tensor]) -> View:
        """The packed weight, which stands in for the plain one from now on if it holds all of that."""
        packed, weights = self.use.builder.constant((self.phase_taps, layout), pack), self.use.weights
        if self.phase_taps or not isinstance(weights, OwnWeights):
            return packed
        if isinstance(plain := weights.held["weight"], Tensor):
            data, sizes = packed.buffer.data, plain.shape
            assert data is not None
            weights.held["weight"] = lambda: unpack(data, sizes[0]).reshape(sizes)
        return packed
