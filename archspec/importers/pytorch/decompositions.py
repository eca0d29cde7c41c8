"""ATen operators in terms of simpler ones, so that fewer of them need a translation."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from archspec.importers.pytorch.execution import named_arguments, operator_name, written_argument
from archspec.importers.pytorch.memory import SlicePlace

aten = torch.ops.aten

_MOST_TAPS = 81  # Each place in a window becomes a slice.
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_BY_RANK = ("conv", "conv_transpose", "max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool")
# torch could decompose these, but they have translations of their own.
KEPT_WHOLE = {
    *(f"{name}{rank}d" for name in _BY_RANK for rank in (1, 2, 3)),
    *("linear", "matmul", "einsum", "batch_norm", "layer_norm", "group_norm", "instance_norm", "prelu", "log_sigmoid"),
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"),
    *("reshape", "flatten", "unflatten", "contiguous", "chunk", "pad"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu", "grid_sampler", "stft"),
}


def decompose(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_table: Callable[[Tensor], bool]) -> Any:
    """Runs an operator as simpler ones, ours or else torch's. It gives NotImplemented if there are none."""
    name, arguments = operator_name(operator), named_arguments(operator, args, kwargs)
    if name in _CONVOLUTIONS and is_table(arguments["weight"]) and not is_table(arguments["input"]):
        return _fixed_filter(*arguments.values())
    if name in _DECOMPOSITIONS and "out" not in arguments:
        result = _DECOMPOSITIONS[name](*arguments.values())
        if result is not NotImplemented:
            target = written_argument(operator)
            return arguments[target].copy_(result) if target else result
    return NotImplemented if name in KEPT_WHOLE else operator.decompose(*args, **kwargs)


def index_with_every_slice(tensor: Tensor, key: Any) -> Tensor:
    """`tensor[key]`. torch itself skips a slice that cuts nothing at this size, such as `:224` of 32."""
    keys = list(key) if isinstance(key, tuple) else [key]
    widths = [_dimensions_indexed(each) for each in keys]
    dim = 0
    for place, each in enumerate(keys):
        if isinstance(each, slice) and each != slice(None):
            start, stop, step = (None if bound is None else int(bound) for bound in (each.start, each.stop, each.step))
            tensor = aten.slice(tensor, dim, start, stop, step or 1)
            keys[place] = slice(None)
        dim += tensor.dim() - sum(widths) if each is ... else widths[place]
    return tensor[tuple(keys) if isinstance(key, tuple) else keys[0]]


def _dimensions_indexed(key: object) -> int:
    if key is None or key is ... or isinstance(key, bool):
        return 0
    return key.dim() if isinstance(key, Tensor) and key.dtype == torch.bool else 1


def with_part_replaced(part: SlicePlace, new: Tensor) -> Tensor:
    """`y[:, 2:4] = new` makes `y` into `cat([y[:, :2], new, y[:, 4:]], 1)`."""
    if new.dim() < part.whole.dim():
        new = new.unsqueeze(part.dim)
    pieces = [new]
    if part.start:
        pieces.insert(0, aten.slice(part.whole, part.dim, None, part.start))
    if part.stop is not None and part.stop < part.whole.shape[part.dim]:
        pieces.append(aten.slice(part.whole, part.dim, part.stop, None))
    return torch.cat(pieces, part.dim) if len(pieces) > 1 else new


def lp_pool(input: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False) -> Tensor:
    """torch's own definition takes the sign of a mean, which is never negative where the root is real."""
    rank = input.dim() - 2
    count = kernel_size**rank if isinstance(kernel_size, int) else math.prod(kernel_size)
    means = getattr(functional, f"avg_pool{rank}d")(input**norm_type, kernel_size, stride or kernel_size, 0, ceil_mode)
    roots: Tensor = (means.relu() * count) ** (1 / norm_type)
    return roots


def _pixel_shuffle(input: Tensor, factor: int) -> Tensor:
    blocks = torch.unflatten(input, -3, (-1, factor, factor))
    return blocks.movedim((-4, -3), (-3, -1)).flatten(-2).flatten(-3, -2)


def _pixel_unshuffle(input: Tensor, factor: int) -> Tensor:
    blocks = torch.unflatten(torch.unflatten(input, -1, (-1, factor)), -3, (-1, factor))
    return blocks.movedim((-3, -1), (-4, -3)).flatten(-5, -3)


def _channel_shuffle(input: Tensor, groups: int) -> Tensor:
    return torch.unflatten(input, 1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def _stack(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _repeat(input: Tensor, counts: Sequence[int]) -> Tensor:
    """Each dimension gets an outer one for its copies, and then the two are merged."""
    shape = (1,) * (len(counts) - input.dim()) + tuple(input.shape)
    pairs = list(zip(counts, shape, strict=True))
    single = input.reshape([each for size in shape for each in (1, size)])
    copies = single.expand(*itertools.chain(*pairs))
    return copies.reshape([count * size for count, size in pairs]).clone()


def _roll(input: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Any:
    if not dims:
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        if shift % input.shape[dim]:
            input = torch.cat([aten.slice(input, dim, -shift), aten.slice(input, dim, None, -shift)], dim)
    return input


def _unfold(input: Tensor, dim: int, size: int, step: int, dilation: int = 1) -> Any:
    """The windows along a dimension, with their contents in a new last one. They are a reshape, or else slices."""
    dim %= input.dim()
    if (step, dilation) == (size, 1) and not input.shape[dim] % size:
        return torch.unflatten(input, dim, (-1, size)).movedim(dim + 1, -1)
    if size > _MOST_TAPS:
        return NotImplemented
    span = dilation * (size - 1)
    taps = [aten.slice(input, dim, start, start - span or None, step) for start in range(0, span + 1, dilation)]
    return torch.stack(taps, -1)


def _windows(input: Tensor, kernel: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Any:
    """Batch, channels, the places in a window, and the windows' positions."""
    rank = len(kernel)
    if math.prod(kernel) > _MOST_TAPS and list(kernel) != list(stride):
        return NotImplemented
    stride, padding, dilation = (sizes * rank if len(sizes) == 1 else sizes for sizes in (stride, padding, dilation))
    if any(padding):
        input = functional.pad(input, [side for side in reversed(padding) for _ in range(2)])
    for axis in range(rank):
        input = _unfold(input, 2 + axis, kernel[axis], stride[axis], dilation[axis])
    return input.movedim(list(range(-rank, 0)), list(range(2, 2 + rank))).flatten(2, 1 + rank)


def _im2col(input: Tensor, kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Any:
    windows = _windows(input, kernel, stride, padding, dilation)
    return windows if windows is NotImplemented else windows.flatten(3).flatten(1, 2)


def _col2im(
    input: Tensor, size: list[int], kernel: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Any:
    """`fold` adds up the places in a window, each spread out by the stride and shifted."""
    if math.prod(kernel) > _MOST_TAPS:
        return NotImplemented
    spans = [step * (length - 1) for step, length in zip(dilation, kernel, strict=True)]
    counts = [(size[axis] + 2 * padding[axis] - spans[axis] - 1) // stride[axis] + 1 for axis in (0, 1)]
    maps = input.reshape(len(input), -1, *kernel, *counts)
    for axis in (0, 1):
        total = None
        for place, tap in enumerate(maps.unbind(2)):
            spaced = functional.pad(tap.movedim(axis - 2, -1).unsqueeze(-1), (0, stride[axis] - 1)).flatten(-2)
            before = place * dilation[axis] - padding[axis]
            shifted = functional.pad(spaced, (before, size[axis] - before - spaced.shape[-1])).movedim(-1, axis - 2)
            total = shifted if total is None else total + shifted
        assert total is not None
        maps = total
    return maps


def _fixed_filter(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Any:
    """A convolution with a table, such as Sobel's, is a product with its windows. A blur has a shorter form."""
    if isinstance(padding, str):
        padding = [0] if padding == "valid" else [dilation[0] * (size - 1) // 2 for size in weight.shape[2:]]
    elif bias is None and groups == input.shape[1] == len(weight) and set(dilation) == {1} and _is_blur(weight):
        return NotImplemented
    windows = _windows(input, weight.shape[2:], stride, padding, dilation)
    if windows is NotImplemented:
        raise ValueError(f"a spec can say a fixed filter only if it has at most {_MOST_TAPS} places")
    filters = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
    result = torch.einsum("bgck...,gock->bgo...", torch.unflatten(windows, 1, (groups, -1)), filters).flatten(1, 2)
    return result if bias is None else result + bias.view(-1, *[1] * (input.dim() - 2))


def _is_blur(weight: Tensor) -> bool:
    """Whether each filter is the same square binomial one."""
    size = weight.shape[-1]
    if weight.is_meta or size == 1 or weight.shape[1:] != (1, size, size):
        return False
    row = torch.tensor([math.comb(size - 1, tap) / 2 ** (size - 1) for tap in range(size)])
    return bool((weight == torch.outer(row, row)).all())


def _triangle(keeps: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, int], Tensor]:
    """`tril` or `triu` by comparing positions, which a formula can do at any size."""

    def run(input: Tensor, diagonal: int) -> Tensor:
        rows, columns = torch.arange(input.shape[-2]), torch.arange(input.shape[-1])
        return torch.where(keeps(columns, rows[:, None] + diagonal), input, input.new_zeros(()))

    return run


def _affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Each position, from -1 to 1 along each axis, times a sample's matrix."""
    rank = len(size) - 2
    columns = theta.reshape(len(theta), *[1] * rank, rank, rank + 1).unbind(-1)
    grid = columns[-1]
    for axis, count in enumerate(reversed(size[2:])):
        places = torch.linspace(-1, 1, count) if align_corners else (2 * torch.arange(count) + 1) / count - 1
        grid = grid + columns[axis] * places.view(-1, *[1] * (axis + 1))
    return grid


def _deform_conv(input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *geometry: int) -> Tensor:
    """The places of each window are sampled side by side, and a convolution then strides from window to window."""
    *steps, groups, offset_groups, is_modulated = geometry
    strides, paddings, dilations = steps[0:2], steps[2:4], steps[4:6]
    kernel, counts = weight.shape[2:], offset.shape[2:]
    tiled = (len(input), counts[0] * kernel[0], counts[1] * kernel[1])
    offsets = offset.reshape(len(input), offset_groups, *kernel, 2, *counts).permute(1, 4, 0, 5, 2, 6, 3)
    samples = []
    for group, part in enumerate(input.chunk(offset_groups, 1)):
        coordinates = []
        for axis, trailing in ((1, ()), (0, (1, 1))):  # A grid has the column first.
            starts = (strides[axis] * torch.arange(counts[axis]) - paddings[axis]).view(-1, 1, *trailing)
            taps = (dilations[axis] * torch.arange(kernel[axis])).view(-1, *trailing)
            coordinates.append((2 * (offsets[group, axis] + starts + taps) + 1) / input.shape[2 + axis] - 1)
        sample = functional.grid_sample(part, torch.stack(coordinates, -1).reshape(*tiled, 2), align_corners=False)
        if is_modulated:
            shares = mask.reshape(len(input), offset_groups, *kernel, *counts)[:, group]
            sample = sample * shares.permute(0, 3, 1, 4, 2).reshape(tiled).unsqueeze(1)
        samples.append(sample)
    own_bias = bias if isinstance(bias, torch.nn.Parameter) else None  # torchvision passes zeros for none.
    return functional.conv2d(torch.cat(samples, 1), weight, own_bias, kernel, groups=groups)


def _vector_norm(input: Tensor, order: float | None, dim: Any = None, keepdim: bool = False, *_: object) -> Any:
    if order == 1:
        return input.abs().sum(dim, keepdim)
    if order == 2 or order is None:
        return input.pow(2).sum(dim, keepdim).sqrt()
    return input.abs().pow(order).sum(dim, keepdim).pow(1 / order) if 0 < order < math.inf else NotImplemented


def _rms_norm(input: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> Tensor:
    mean = input.pow(2).mean(tuple(range(-len(shape), 0)), keepdim=True)
    result = input / (mean + (torch.finfo(torch.float32).eps if eps is None else eps)).sqrt()
    return result if weight is None else result * weight


def _layer_norm(input: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float, *_: object) -> Any:
    """Our `layer_norm` has a weight, and covers one dimension. Any other is a formula."""
    if len(shape) == 1 and isinstance(weight, torch.nn.Parameter):
        return NotImplemented
    dims = tuple(range(-len(shape), 0))
    result = (input - input.mean(dims, keepdim=True)) / (input.var(dims, correction=0, keepdim=True) + eps).sqrt()
    if weight is not None:
        result = result * weight
    return result if bias is None else result + bias


def _glu(input: Tensor, dim: int) -> Tensor:
    values, gate = input.chunk(2, dim)
    return values * gate.sigmoid()


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    shares_heads: bool,
) -> Tensor:
    """It is written out, so that `attention.py` finds it as it finds a model's own."""
    if shares_heads and (copies := query.shape[-3] // key.shape[-3]) > 1:
        key, value = key.repeat_interleave(copies, -3), value.repeat_interleave(copies, -3)
    scores = query @ key.transpose(-2, -1) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -math.inf)
    return functional.dropout(scores.softmax(-1), dropout) @ value


def _logsumexp(input: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    return (input - input.amax(dim, True)).exp().sum(dim, keepdim).log() + input.amax(dim, keepdim)


def _cosine_similarity(first: Tensor, second: Tensor, dim: int, eps: float) -> Tensor:
    return (functional.normalize(first, 2, dim, eps) * functional.normalize(second, 2, dim, eps)).sum(dim)


def _add_product(input: Tensor, first: Tensor, second: Tensor, beta: float, alpha: float) -> Tensor:
    product = first @ second if alpha == 1 else first @ second * alpha
    return product + (input if beta == 1 else beta * input)


def _with_correction(function: Callable[[Tensor, Tensor], Any]) -> Callable[..., Any]:
    """A function of a variance and a mean. torch turns older forms of the arguments into `correction`."""

    def run(input: Tensor, *options: Any) -> Any:
        if len(options) != 3 or isinstance(options[1], bool):
            return NotImplemented
        dim, correction, keepdim = options
        return function(input.var(dim, correction=correction, keepdim=keepdim), input.mean(dim, keepdim))

    return run


def _bilinear(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    result = torch.einsum("...i,oij,...j->...o", first, weight, second)
    return result if bias is None else result + bias


def _addcmul(input: Tensor, first: Tensor, second: Tensor, factor: float) -> Tensor:
    return input + (first if factor == 1 else factor * first) * second


def _index_put(input: Tensor, indexes: Sequence[Tensor | None], values: Tensor, accumulate: bool, *_: object) -> Any:
    """`y[y < 0] = 0`, with a mask of the tensor's own shape."""
    mask = indexes[0]
    if mask is None or mask.dtype != torch.bool or mask.shape != input.shape or values.dim() or accumulate:
        return NotImplemented
    return torch.where(mask, values, input)


def _cast(input: Tensor, dtype: torch.dtype | None, *_: object) -> Any:
    return input != 0 if dtype == torch.bool and input.dtype != torch.bool else NotImplemented


# Each takes its operator's arguments in the order of the schema, and may give NotImplemented.
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "t": lambda input: input.transpose(0, -1) if input.dim() == 2 else NotImplemented,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "channel_shuffle": _channel_shuffle,
    "stack": _stack,
    "repeat": _repeat,
    "roll": _roll,
    "unfold": _unfold,
    "im2col": _im2col,
    "col2im": _col2im,
    "tril": _triangle(torch.le),
    "triu": _triangle(torch.ge),
    "affine_grid_generator": _affine_grid,
    "constant_pad_nd": lambda input, pad, value: functional.pad(input, pad, value=value),
    "deform_conv2d": _deform_conv,
    "linalg_vector_norm": _vector_norm,
    "norm": _vector_norm,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "glu": _glu,
    "logsumexp": _logsumexp,
    "cosine_similarity": _cosine_similarity,
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("mm", "bmm", "mv"), torch.matmul),
    **dict.fromkeys(("addmm", "baddbmm"), _add_product),
    "addcmul": _addcmul,
    "addcdiv": lambda input, first, second, factor: input + (first if factor == 1 else factor * first) / second,
    "aminmax": lambda input, dim, keepdim: (input.amin(dim, keepdim), input.amax(dim, keepdim)),
    "lerp": lambda input, end, weight: input + weight * (end - input),
    "std": _with_correction(lambda variance, mean: variance.sqrt()),
    "var_mean": _with_correction(lambda variance, mean: (variance, mean)),
    "std_mean": _with_correction(lambda variance, mean: (variance.sqrt(), mean)),
    "bilinear": _bilinear,
    "celu": lambda input, alpha: alpha * functional.elu(input / alpha),
    "index_put": _index_put,
    "to_copy": _cast,
}
