"""Adaptive pools, `upsample` and `grid_sample`, which must pick torch's positions at every size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy
from onnx import TensorProto

from archspec.exporters.onnx.windows import pad_spatial
from archspec.exporters.onnx.writer import Writer
from archspec.ops.base import Op, per_axis
from archspec.ops.pooling import AdaptiveMaxPool
from archspec.ops.reshaping import Upsample
from archspec.ops.sampling import GridSample


def adaptive_pool(w: Writer, op: Op, x: str) -> str:
    kind, targets = "Max" if isinstance(op, AdaptiveMaxPool) else "Average", w.node.shape[1:]
    if set(targets) == {1}:
        return w(f"Global{kind}Pool", x)
    return _pool_to(w, x, kind, targets)


def _pool_to(w: Writer, x: str, kind: str, targets: Sequence[str | int]) -> str:
    """ONNX's own pools have windows of one size only."""
    shape = w.shapes[0]
    if not w.variants and not any(size % target for size, target in zip(shape[1:], w.node.shape[1:], strict=True)):
        kernel = [size // target for size, target in zip(shape[1:], w.node.shape[1:], strict=True)]
        return w(f"{kind}Pool", x, kernel_shape=kernel, strides=kernel)
    sizes = [w.size(x, shape, axis) for axis in range(1, len(shape))]
    for axis, (size, target) in enumerate(zip(sizes, targets, strict=True), start=1):
        scaled = w("Unsqueeze", w("Mul", w("Range", 0, target, 1), size), [1])
        first, last = w("Div", scaled, target), w("Div", w("Add", scaled, w("Sub", size, 1)), target)
        places = w("Add", first, w("Range", 0, w("Add", w("Div", size, target), 2), 1))
        # A short window repeats its last position, which changes no maximum and gets no share in a mean.
        windows = w("Gather", x, w("Min", places, last), axis=axis + 1)
        if kind == "Max":
            x = w("ReduceMax", windows, [axis + 2], keepdims=0)
            continue
        inside = w("Cast", w("LessOrEqual", places, last), to=TensorProto.FLOAT)
        shares = w("Div", inside, w("ReduceSum", inside, [1]))
        shares = w("Reshape", shares, [0, 0, *[1] * (w.rank - axis)])
        x = w("ReduceSum", w("Mul", windows, shares), [axis + 2], keepdims=0)
    return x


def grid_sample(w: Writer, op: GridSample, x: str, grid: str) -> str:
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(op.mode, op.mode)
    grid = w.channels_last(grid, w.rank)
    return w("GridSample", x, grid, mode=mode, padding_mode=op.padding, align_corners=int(op.align_corners))


def upsample(w: Writer, op: Upsample, x: str, like: str | None = None) -> str:
    factors = () if op.scale is None else per_axis(op.scale, w.shapes[0], "scale")
    if factors and op.mode != "area" and all(factor in range(1, 33) for factor in factors):
        return w("Resize", x, None, [1.0, 1.0, *map(float, factors)], **_resize_options(op))
    targets = w.sizes(like, w.shapes[1]) if like else _targets(w, x, factors)
    if op.mode == "area":
        return _pool_to(w, x, "Average", [w("Gather", targets, axis) for axis in range(w.rank)])
    if op.mode == "nearest" and (factors or _has_ties(w)):
        return _nearest(w, x, targets, factors)
    if factors and not op.align_corners:
        return _interpolate_by(w, op, x, targets, factors)
    return w("Resize", x, None, None, w("Concat", w("Shape", x, end=2), targets, axis=0), **_resize_options(op))


def _resize_options(op: Upsample) -> dict[str, str]:
    if op.mode == "nearest":
        return {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    corners = "align_corners" if op.align_corners else "half_pixel"
    return {"mode": "cubic" if op.mode == "bicubic" else "linear", "coordinate_transformation_mode": corners}


def _targets(w: Writer, x: str, factors: tuple[float, ...]) -> str:
    """The spatial size of the result."""
    if not factors or not w.variants:
        return w.constant(list(w.node.shape[1:]))
    sizes = w("Cast", w.sizes(x, w.shapes[0]), to=TensorProto.DOUBLE)
    return w("Cast", w("Mul", sizes, numpy.array(factors, numpy.float64)), to=TensorProto.INT64)


def _interpolate_by(w: Writer, op: Upsample, x: str, targets: str, factors: tuple[float, ...]) -> str:
    # A factor that float32 rounds down could cost a row, so it is raised, and what that adds is cut off.
    raised: Any = [float(factor) * (1 + 2**-22) for factor in factors]
    if op.mode != "bicubic":  # torch's linear modes copy an axis that keeps its size.
        raised = w("Where", w("Equal", w.sizes(x, w.shapes[0]), targets), 1.0, raised)
    elif 1 < max(factors) < 2:  # ONNX Runtime copies a map that keeps its size, and torch's bicubic mode does not.
        extras = [math.ceil(1 / (factor - 1)) if factor > 1 else 0 for factor in factors]
        x = pad_spatial(w, x, [0, 0, *extras], "replicate")
    resized = w("Resize", x, None, w("Concat", [1.0, 1.0], raised, axis=0), **_resize_options(op))
    return w("Slice", resized, [0] * w.rank, targets, list(range(2, 2 + w.rank)))


def _has_ties(w: Writer) -> bool:
    """Whether a position can fall just on the border of two others, where torch and `Resize` round differently."""
    graphs = (w.graph, *w.variants)
    sizes = (zip(graph.nodes[w.node.inputs[0]].shape, graph.nodes[w.node.id].shape, strict=True) for graph in graphs)
    ratios = ((old, new) for pairs in sizes for old, new in list(pairs)[1:])
    return not all(old == 1 or abs(new - 2 * old) == 1 or math.log2(new / old).is_integer() for old, new in ratios)


def _nearest(w: Writer, x: str, targets: str, factors: tuple[float, ...]) -> str:
    """torch's own arithmetic, in float32."""
    sizes, counts = (w("Cast", one, to=TensorProto.FLOAT) for one in (w.sizes(x, w.shapes[0]), targets))
    steps: Any = w("Div", sizes, counts)
    if factors:
        ratios, steps = steps, [1 / factor for factor in factors]
        if w.rank == 2:  # Its kernel for small maps ignores the factor along an axis that stays or doubles.
            is_plain = w("Or", w("Equal", ratios, 1.0), w("Equal", ratios, 0.5))
            steps = w("Where", w("And", is_plain, w("LessOrEqual", w("ReduceSum", counts), 128.0)), ratios, steps)
    for axis in range(w.rank):
        # Counted in integers: ONNX Runtime takes a size that it knows for one, even after a Cast.
        places = w("Cast", w("Range", 0, w("Gather", targets, axis), 1), to=TensorProto.FLOAT)
        places = w("Mul", places, w("Gather", steps, axis))
        places = w("Min", places, w("Sub", w("Gather", sizes, axis), 1.0))
        x = w("Gather", x, w("Cast", places, to=TensorProto.INT64), axis=axis + 2)
    return x
