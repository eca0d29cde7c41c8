"""Torch functions in terms of simpler ones. Each takes its function's arguments, and may give NotImplemented."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _tuple(value: int | Sequence[int], count: int = 1) -> tuple[int, ...]:
    return (value,) * count if isinstance(value, int) else tuple(value)


def _pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    blocks: Tensor = input.unflatten(-3, (-1, upscale_factor, upscale_factor))
    return blocks.movedim((-4, -3), (-3, -1)).flatten(-2).flatten(-3, -2)


def _pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    blocks: Tensor = input.unflatten(-1, (-1, downscale_factor)).unflatten(-3, (-1, downscale_factor))
    return blocks.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


def _channel_shuffle(input: Tensor, groups: int) -> Tensor:
    return torch.unflatten(input, 1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _repeat(input: Tensor, *counts: Any, **named: Any) -> Tensor:
    counts = (*counts, *named.values())
    counts = tuple(counts[0]) if isinstance(counts[0], Sequence) else counts
    counts = (1,) * (input.dim() - len(counts)) + counts
    shape = (1,) * (len(counts) - input.dim()) + tuple(input.shape)
    pairs = list(zip(counts, shape, strict=True))
    copies = input.reshape([each for size in shape for each in (1, size)]).expand(*itertools.chain(*pairs))
    return copies.reshape([count * size for count, size in pairs])


def _repeat_interleave(input: Tensor, repeats: Any, dim: int | None = None) -> Any:
    if dim is None or not isinstance(repeats, int):
        return NotImplemented
    dim %= input.dim()
    return (
        input.unsqueeze(dim + 1).expand(*input.shape[: dim + 1], repeats, *input.shape[dim + 1 :]).flatten(dim, dim + 1)
    )


def _roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] = ()) -> Any:
    for shift, dim in zip(_tuple(shifts), _tuple(dims), strict=False):
        before = (slice(None),) * (dim % input.dim())
        if shift % input.shape[dim]:
            input = torch.cat([input[*before, -shift:], input[*before, :-shift]], dim)
    return input if _tuple(dims) else NotImplemented


def _unfold(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Patches that do not overlap. `Tensor.unfold` has the same name as the function, and takes a dimension first."""
    if len(args) == 3 and not kwargs and all(isinstance(each, int) for each in args):
        dim, size, step = args[0] % input.dim(), *args[1:]
        fits = size == step and input.shape[dim] % size == 0
        return input.unflatten(dim, (-1, size)).movedim(dim + 1, -1) if fits else NotImplemented
    fields = dict(zip(("kernel_size", "dilation", "padding", "stride"), args, strict=False)) | kwargs
    (high, wide), *others = (_tuple(fields[name], 2) for name in ("kernel_size", "stride", "dilation", "padding"))
    if others != [(high, wide), (1, 1), (0, 0)] or input.shape[2] % high or input.shape[3] % wide:
        return NotImplemented
    return input.unflatten(3, (-1, wide)).unflatten(2, (-1, high)).permute(0, 1, 3, 5, 2, 4).flatten(4).flatten(1, 3)


def _norm(input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, **named: Any) -> Any:
    p = named.get("ord", p)
    if p == 1:
        return input.abs().sum(dim, keepdim)
    return input.pow(2).sum(dim, keepdim).sqrt() if p in (2, "fro", None) else NotImplemented


def _normalize(input: Tensor, p: float = 2, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Any:
    return input / _norm(input, p, dim, True).clamp(min=eps) if p in (1, 2) else NotImplemented


def _rms_norm(input: Tensor, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None) -> Tensor:
    mean = input.pow(2).mean(tuple(range(-len(normalized_shape), 0)), keepdim=True)
    result = input / (mean + (torch.finfo(torch.float32).eps if eps is None else eps)).sqrt()
    return result if weight is None else result * weight


def _layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    if len(normalized_shape) == 1 and isinstance(weight, torch.nn.Parameter):
        return NotImplemented
    dims = tuple(range(-len(normalized_shape), 0))
    result = (input - input.mean(dims, keepdim=True)) / (input.var(dims, correction=0, keepdim=True) + eps).sqrt()
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


def _glu(input: Tensor, dim: int = -1) -> Tensor:
    values, gate = input.chunk(2, dim)
    return values * gate.sigmoid()


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if is_causal or enable_gqa or (attn_mask is not None and not attn_mask.is_floating_point()):
        return NotImplemented
    scores = query @ key.transpose(-2, -1) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    weights = (scores if attn_mask is None else scores + attn_mask).softmax(-1)
    return (functional.dropout(weights, dropout_p) if dropout_p else weights) @ value


def _multi_head_attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    """As `nn.MultiheadAttention` calls it: positions come first, then the batch."""
    _, heads, weight, bias, extra_key, _, extra_zero, dropout, out_weight, out_bias = args
    masks = (extra_key, kwargs.get("attn_mask"), kwargs.get("key_padding_mask"))
    if extra_zero or query.dim() != 3 or any(mask is not None for mask in masks):
        return NotImplemented
    if query is key is value and weight is not None:
        parts = functional.linear(query, weight, bias).chunk(3, -1)
    else:
        weights = [kwargs[f"{part}_proj_weight"] for part in "qkv"] if weight is None else weight.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        parts = tuple(map(functional.linear, (query, key, value), weights, biases))
    query, key, value = (part.unflatten(-1, (heads, -1)).permute(1, 2, 0, 3) for part in parts)
    scores = (query @ key.transpose(-2, -1) * (1 / math.sqrt(query.shape[-1]))).softmax(-1)
    scores = functional.dropout(scores, dropout, kwargs.get("training", True))
    result = functional.linear((scores @ value).permute(2, 0, 1, 3).flatten(2), out_weight, out_bias)
    if not kwargs.get("need_weights", True):
        return result, None
    return result, scores.mean(1) if kwargs.get("average_attn_weights", True) else scores


def _plus_identity(input: Any, other: Any = None, **named: Any) -> Any:
    """A large identity matrix that is added to each sample, as in PointNet. In rows of one more, it is a column."""
    if named or not isinstance(input, Tensor) or not isinstance(other, Tensor) or not input.is_meta or other.is_meta:
        return NotImplemented
    size = math.isqrt(math.prod(input.shape[1:]))
    if isinstance(other, torch.nn.Parameter) or size < 5 or input.shape[1:] not in ((size**2,), (size, size)):
        return NotImplemented
    if other.numel() % size**2 or not (other.reshape(-1, size, size) == torch.eye(size)).all():
        return NotImplemented
    rows = functional.pad(input.flatten(1), (0, size)).unflatten(1, (size, size + 1))
    return torch.cat([rows[..., :1] + 1, rows[..., 1:]], 2).flatten(1)[:, : size**2].reshape(input.shape)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """With weights that are computed, as in a classifier by cosines, it is a product like any other."""
    moved = weight._base is not None or isinstance(weight, torch.nn.Parameter) or not weight.is_meta
    return NotImplemented if moved else input @ weight.T if bias is None else input @ weight.T + bias


def _lp_pool(input: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False) -> Tensor:
    means = functional.avg_pool2d(input**norm_type, kernel_size, stride, 0, ceil_mode)
    return (means.relu() * math.prod(_tuple(kernel_size, 2))) ** (1 / norm_type)


def _logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    return (input - input.amax(dim, True)).exp().sum(dim, keepdim).log() + input.amax(dim, keepdim)


def _cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    return (_normalize(x1, 2, dim, eps) * _normalize(x2, 2, dim, eps)).sum(dim)


def _plus_product(input: Tensor, first: Tensor, second: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return beta * input + alpha * (first @ second)


def _var_mean(input: Tensor, dim: Any = None, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    return input.var(dim, *args, **kwargs), input.mean(dim, kwargs.get("keepdim", any(args[1:])))


def _std_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, mean = _var_mean(*args, **kwargs)
    return variance.sqrt(), mean


def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = torch.einsum("...i,oij,...j->...o", input1, weight, input2)
    return result if bias is None else result + bias


def assigned(target: Tensor, key: Any, value: Any) -> Tensor | None:
    """What `target[key] = value` makes of the target, as a concatenation, if the key is a box that the value fills."""
    keys = list(key) if isinstance(key, tuple) else [key]
    if not all(each is ... or type(each) is int or (type(each) is slice and each.step in (None, 1)) for each in keys):
        return None
    if not isinstance(value, Tensor) or value.shape != target[key].shape or not target.is_floating_point():
        return None
    if ... in keys:
        keys[keys.index(...) : keys.index(...) + 1] = [slice(None)] * (target.dim() - len(keys) + 1)

    def filled(box: Tensor, dim: int) -> Tensor:
        if dim == len(keys):
            return value if value.shape == box.shape else value.reshape(box.shape)
        cut, before = keys[dim], (slice(None),) * dim
        start, stop, _ = (slice(cut, cut + 1 or None) if isinstance(cut, int) else cut).indices(box.shape[dim])
        parts = box[*before, :start], filled(box[*before, start:stop], dim + 1), box[*before, stop:]
        return torch.cat([part for part in parts if part.shape[dim]], dim)

    return filled(target, 0)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "channel_shuffle": _channel_shuffle,
    "stack": _stack,
    "repeat": _repeat,
    "tile": _repeat,
    "repeat_interleave": _repeat_interleave,
    "roll": _roll,
    "unfold": _unfold,
    "norm": _norm,
    "linalg_norm": _norm,
    "linalg_vector_norm": _norm,
    "normalize": _normalize,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "glu": _glu,
    "linear": _linear,
    "lp_pool2d": _lp_pool,
    "logsumexp": _logsumexp,
    "cosine_similarity": _cosine_similarity,
    "softmin": lambda input, dim=None, **_: functional.softmax(-input, dim),
    "tanhshrink": lambda input: input - input.tanh(),
    "scaled_dot_product_attention": _attention,
    "multi_head_attention_forward": _multi_head_attention,
    "add": _plus_identity,
    "addmm": _plus_product,
    "baddbmm": _plus_product,
    "addcmul": lambda input, tensor1, tensor2, value=1: input + (tensor1 if value == 1 else value * tensor1) * tensor2,
    "lerp": lambda input, end, weight: input + weight * (end - input),
    "std": lambda *args, **kwargs: torch.var(*args, **kwargs).sqrt(),
    "var_mean": _var_mean,
    "std_mean": _std_mean,
    "bilinear": _bilinear,
    "hstack": lambda tensors: torch.cat(tensors, int(tensors[0].dim() > 1)),
    "celu": lambda input, alpha=1.0, inplace=False: (
        NotImplemented if inplace else alpha * functional.elu(input / alpha)
    ),
}
