"""Each rewrite where it applies and where it must refuse. `rewritten` lets the plain module judge the result."""

import pytest
import torch

from archspec.inference.kernels.convolution import PlainKernel
from archspec.inference.program import layer_of
from archspec.inference.reading import read_program
from archspec.inference.rewrites import slice_batch
from archspec.inference.rewrites.clamp_first import clamp_first
from archspec.inference.rewrites.dense_buffer import dense_buffer
from archspec.inference.rewrites.fold_after import fold_after
from archspec.inference.rewrites.fold_before import fold_before
from archspec.inference.rewrites.fuse import fuse
from archspec.inference.rewrites.in_place import in_place
from archspec.inference.rewrites.pool_first import pool_first
from archspec.inference.rewrites.precompute_affine import precompute_affine
from archspec.verification.agreement import relative_error
from tests.inference.cases import build, kinds, rewritten

POINT = "conv: {out: 4, kernel: 1}"
SPATIAL = "conv: {out: 4, kernel: 3, padding: 1}"
DENSE = f"dense_block: {{count: 3, layers: [{SPATIAL}]}}"

CASES = [
    (fold_after, f"[{SPATIAL}, batch_norm, scale: {{by: 2, shift: 1}}]", "Conv2d"),
    (fold_after, "[conv: {out: 6, kernel: 3, groups: 2, bias: false}, batch_norm: {affine: false}]", "Conv2d"),
    (fold_after, "[conv: {out: 4, kernel: 2, padding: same}, batch_norm]", "WindowPadding Conv2d"),
    (fold_after, "[conv_transpose: {out: 6, kernel: 3, groups: 2}, batch_norm]", "ConvTranspose2d"),
    (fold_after, "[flatten, linear: 5, scale: {shift: 1, learn: true}, batch_norm]", "Flatten Linear"),
    (fold_after, f"[{{name: a, {POINT}}}, batch_norm, reuse: a, batch_norm, reuse: a]", "Conv2d Conv2d Conv2d"),
    (fold_after, f"[{POINT}, add: [batch_norm, identity]]", "Conv2d BatchNorm2d add"),
    (fold_after, f"[{POINT}, relu, batch_norm]", "Conv2d ReLU BatchNorm2d"),
    (fold_before, "[batch_norm, scale: {by: 2}, conv: {out: 6, kernel: 3, groups: 2}]", "Conv2d"),
    (fold_before, f"[scale: {{by: [1, 2, 3, 4]}}, {SPATIAL}]", "Conv2d"),
    (fold_before, "[flatten, batch_norm, linear: 5]", "Flatten Linear"),
    (fold_before, f"[batch_norm, {{name: a, {POINT}}}, reuse: a]", "Conv2d Conv2d"),
    (fold_before, f"[batch_norm, {SPATIAL}]", "BatchNorm2d Conv2d"),
    (fold_before, "[batch_norm, conv: {out: 4, kernel: 2, padding: same}]", "BatchNorm2d WindowPadding Conv2d"),
    (fold_before, f"[batch_norm, add: [{POINT}, identity]]", "BatchNorm2d Conv2d add"),
    (pool_first, f"[{POINT}, avg_pool: 2]", "AvgPool2d Conv2d"),
    (pool_first, f"[{POINT}, avg_pool: {{kernel: 2, ceil_mode: true}}]", "AvgPool2d Conv2d"),
    (pool_first, f"[{POINT}, adaptive_avg_pool: 2]", "AdaptiveAvgPool2d Conv2d"),
    (pool_first, f"[{POINT}, avg_pool: {{kernel: 3, padding: 1, count_include_pad: false}}]", "AvgPool2d Conv2d"),
    (pool_first, "[conv: {out: 4, kernel: 1, bias: false}, avg_pool: {kernel: 3, padding: 1}]", "AvgPool2d Conv2d"),
    (pool_first, f"[{POINT}, avg_pool: {{kernel: 3, padding: 1}}]", "Conv2d AvgPool2d"),
    (pool_first, "[conv: {out: 4, kernel: 1, stride: 2}, avg_pool: 2]", "Conv2d AvgPool2d"),
    (pool_first, "[conv: {out: 4, kernel: 1, padding: 1}, avg_pool: 2]", "WindowPadding AvgPool2d Conv2d"),
    (pool_first, f"[{SPATIAL}, avg_pool: 2]", "Conv2d AvgPool2d"),
    (pool_first, f"[{POINT}, max_pool: 2]", "Conv2d MaxPool2d"),
    (pool_first, f"[{POINT}, add: [avg_pool: 2, max_pool: 2]]", "Conv2d AvgPool2d MaxPool2d add"),
    (clamp_first, f"[batch_norm, relu, {POINT}]", "Clamp Conv2d"),
    (clamp_first, f"[scale: {{by: [0, 0, 1.0e-40, -2], shift: [1, -1, -1, 3]}}, relu, {POINT}]", "Clamp Conv2d"),
    (clamp_first, f"[batch_norm, relu, {SPATIAL}]", "BatchNorm2d ReLU Conv2d"),
    (clamp_first, f"[batch_norm, relu6, {POINT}]", "BatchNorm2d ReLU6 Conv2d"),
    (clamp_first, f"[batch_norm, relu, add: [{POINT}, identity]]", "BatchNorm2d ReLU Conv2d add"),
    (clamp_first, f"[batch_norm, add: [[relu, {POINT}], identity]]", "BatchNorm2d ReLU Conv2d add"),
    (dense_buffer, f"[{DENSE}]", "Conv2d Allocate Append Conv2d Append Conv2d Append"),
    (dense_buffer, f"[{DENSE}, {DENSE}]", " ".join(["Conv2d Allocate Append Conv2d Append Conv2d Append"] * 2)),
    (dense_buffer, "[concat: [relu, tanh], concat: [relu, tanh]]", "ReLU Tanh cat ReLU Tanh cat"),
]


@pytest.mark.parametrize(("rewrite", "layers", "expected"), CASES)
def test_rewrite(rewrite, layers, expected):
    assert kinds(rewritten(rewrite, layers)) == expected.split()


@pytest.mark.parametrize("input", [(4, 7), (4, 4, 5, 3)])
@pytest.mark.parametrize(
    ("rewrite", "layers", "count"),
    [
        (fold_after, f"[{SPATIAL}, batch_norm]", 1),
        (fold_before, "[batch_norm, conv: {out: 2, kernel: 2}]", 1),
        (clamp_first, f"[batch_norm, relu, {POINT}]", 2),
        (dense_buffer, f"[{DENSE}]", 7),
    ],
)
def test_other_ranks(rewrite, layers, count, input):
    assert len(kinds(rewritten(rewrite, layers, input=input))) == count


def test_a_pool_stays_behind_a_convolution_that_pads():
    layers = "[conv: {out: 4, kernel: 1, padding: 1}, avg_pool: 2]"
    assert kinds(rewritten(pool_first, layers, input=(4, 8))) == ["Conv1d", "AvgPool1d"]


def test_clamp_is_refused_below_float32():
    assert "Clamp" not in kinds(rewritten(clamp_first, f"[batch_norm, relu, {POINT}]", dtype=torch.bfloat16))


@pytest.mark.parametrize(("dtype", "first"), [(torch.float64, "MultiplyAdd"), (torch.bfloat16, "BatchNorm2d")])
def test_precomputed_affine(dtype, first):
    example = torch.empty(0, dtype=dtype)
    layers = "[batch_norm, scale: {by: [1, 2, 3, 4]}]"
    program = rewritten(lambda program: precompute_affine(program, example), layers, dtype=dtype)
    assert kinds(program) == [first, "MultiplyAdd"]


def test_dense_buffer_refuses_sizes_that_cat_refuses():
    layers = "[dense_block: {count: 2, layers: [adaptive_avg_pool: 1]}]"
    module = rewritten(dense_buffer, layers, input=(4, 1, 1)).module()
    with pytest.raises(RuntimeError, match="cannot concatenate"):
        module(torch.zeros(1, 4, 2, 2))


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("[add: [tanh, sigmoid], relu]", True),
        ("[relu]", False),
        (f"[{POINT}, add: [relu, identity]]", False),
        (f"[{POINT}, concat: [[slice: {{stop: 2}}, relu], identity]]", False),
    ],
)
def test_in_place(layers, expected):
    layers = [layer_of(node) for node in rewritten(in_place, layers).nodes]
    assert [layer.inplace for layer in layers if isinstance(layer, torch.nn.ReLU)] == [expected]


class Overwriting(PlainKernel):
    """Spoils its residual whenever it is allowed to, as oneDNN does."""

    __module__ = PlainKernel.__module__  # The rewrites trust only archspec's own layers.

    def __init__(self, convolution, source):
        super().__init__(convolution)
        self.overwrites = convolution.overwrites_residual

    def forward(self, x, residual=None):
        if not self.overwrites:
            return super().forward(x, residual)
        kept = residual.clone()
        residual.fill_(torch.nan)
        return super().forward(x, kept)


@pytest.mark.parametrize(
    ("layers", "count", "overwritten"),
    [
        (f"[{SPATIAL}, relu]", 1, 0),
        (f"[{POINT}, add: [[{POINT}, relu, {SPATIAL}], identity], relu]", 3, 1),
        (f"[add: [{POINT}, {SPATIAL}], silu]", 2, 1),
        (f"[{POINT}, add: [relu, identity]]", 3, 0),
        # The residual is the network's input, the convolution's own input, read later, or seen through a view.
        (f"[add: [[{POINT}, {SPATIAL}], identity]]", 2, 0),
        (f"[{POINT}, add: [{SPATIAL}, identity]]", 2, 0),
        (f"[{POINT}, concat: [add: [[{POINT}, {SPATIAL}], identity], identity]]", 4, 0),
        (f"[{POINT}, concat: [slice: {{stop: 2}}, add: [[{POINT}, {SPATIAL}], identity]]]", 5, 0),
        # `b` reads `x` before the first add, but is moved behind it.
        (
            f"[{{name: x, {POINT}}}, {POINT}, {{name: a, {POINT}}}, {{name: b, from: x, {SPATIAL}}},"
            " add: [from: a, from: x], tanh, add: [identity, from: b]]",
            5,
            0,
        ),
    ],
)
def test_fuse(layers, count, overwritten):
    program = rewritten(lambda program: fuse(program, Overwriting), layers)
    assert len(kinds(program)) == count
    assert sum(getattr(node.meta.get("layer"), "overwrites", False) for node in program.nodes) == overwritten


def test_later_stages_take_more_samples_at_a_time(monkeypatch):
    monkeypatch.setattr(slice_batch, "_VALUES_PER_THREAD", 4 * 8 * 8 / torch.get_num_threads())
    layers = f"[add: [{POINT}, from: b], max_pool: 2, {POINT}, max_pool: 2, {{name: side, head: [relu]}}, {POINT}]"
    model, inputs = build(layers, input={"a": [4, 8, 8], "b": [4, 8, 8]}, batch=7)
    program, _ = read_program(model, inputs)
    stages, batches = slice_batch.plan_stages(program, 7), []
    runner = slice_batch.SlicedRunner(stages)
    expected = model(*inputs)
    for name in ("add.0.conv", "conv", "conv_2"):
        model.get_submodule(name).register_forward_hook(lambda layer, inputs, y: batches.append(len(y)))
    assert relative_error(runner(*inputs), expected) < 1e-12
    assert batches == [1] * 7 + [4, 3] + [7]


def test_batch_stays_whole_beside_an_unknown_layer(monkeypatch):
    monkeypatch.setattr(slice_batch, "_VALUES_PER_THREAD", 1)
    model, inputs = build(f"[{POINT}, relu, {POINT}]", batch=3)
    model.relu.register_forward_hook(lambda layer, inputs, y: y - y.mean(0))
    runner = slice_batch.SlicedRunner(slice_batch.plan_stages(read_program(model, inputs)[0], 3))
    assert relative_error(runner(*inputs), model(*inputs)) < 1e-12
