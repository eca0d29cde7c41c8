"""The layers that move axes and attend. Exported Python holds copies of them, so they may rely on torch alone."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

Groups = tuple[tuple[str, ...], ...]


class Rearrange(nn.Module):
    """Splits a sample's axes into those that `left` names, and joins them as `right` says.

    `solved` tells the sizes that follow the input's. `("h", 0, 1, ("p",))` says that `h` is the length of axis 1 of a
    sample of input 0, divided by `p`.
    """

    def __init__(
        self,
        left: Groups,
        right: Groups,
        sizes: dict[str, int],
        solved: tuple[tuple[str, int, int, tuple[str, ...]], ...],
    ) -> None:
        super().__init__()
        self.left, self.right, self.sizes, self.solved = left, right, sizes, solved
        self.names = [name for group in left for name in group]
        self.order = [0, *(1 + self.names.index(name) for group in right for name in group)]

    def forward(self, *inputs: Tensor) -> Tensor:
        x, sizes = inputs[0], dict(self.sizes)
        for name, source, axis, divisors in self.solved:
            sizes[name] = inputs[source].shape[axis + 1] // math.prod([sizes[other] for other in divisors])
        x = x.reshape(x.shape[0], *[sizes[name] for name in self.names]).permute(self.order)
        return x.reshape(x.shape[0], *[math.prod([sizes[name] for name in group]) for group in self.right])

    def extra_repr(self) -> str:
        sides = (
            [group[0] if len(group) == 1 else f"({' '.join(group)})" for group in side]
            for side in (self.left, self.right)
        )
        return " -> ".join(map(" ".join, sides)) + "".join(f", {name}={size}" for name, size in self.sizes.items())


class Attention(nn.Module):
    """Attends along all spatial axes but those in `apart`, of which 1 is the first. One input holds q, k and v."""

    causal = False  # For those that were pickled without it.

    def __init__(
        self,
        heads: int = 1,
        scale: float | None = None,
        dropout: float = 0.0,
        apart: tuple[int, ...] = (),
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.causal = causal
        self.heads, self.scale, self.dropout, self.apart = heads, scale, dropout, apart

    def forward(self, *inputs: Tensor) -> Tensor:
        source, target = [1, *[axis + 1 for axis in self.apart]], [-1, *range(1, len(self.apart) + 1)]
        # The fused kernels need the channels last in memory, where tokens already have them.
        moved = [x.movedim(source, target).contiguous() for x in inputs]
        tokens = [x.flatten(len(source), -2).flatten(0, len(self.apart)) for x in moved]
        if len(tokens) == 1:
            q, k, v = torch.unflatten(tokens[0], 2, (3, self.heads, -1)).unbind(2)
        else:
            q, k, v = [torch.unflatten(x, 2, (self.heads, -1)) for x in tokens]
        p = self.dropout if self.training else 0.0
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        scale = self.scale
        if self.causal and scale is not None and scale <= 0:  # torch's kernel would scale the mask's infinities too.
            q, scale = q * scale, 1.0
        result = functional.scaled_dot_product_attention(q, k, v, dropout_p=p, is_causal=self.causal, scale=scale)
        result = result.transpose(1, 2)
        return result.reshape(moved[0].shape[:-1] + (self.heads * v.shape[-1],)).movedim(target, source)  # noqa: RUF005

    def extra_repr(self) -> str:
        options = {"heads": self.heads, "apart": self.apart, "causal": self.causal}
        return ", ".join(f"{name}={value}" for name, value in options.items() if value)
