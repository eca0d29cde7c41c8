"""Each rewrite where it applies and where it must refuse. The plain module judges the result, at two sizes."""

import copy

import pytest
import torch

from archspec.inference import rewrites
from archspec.inference.engines.in_torch import build_torch
from archspec.inference.program import program_of
from archspec.inference.rewrites.fold_after import fold_after
from archspec.inference.rewrites.fold_before import fold_before
from archspec.inference.rewrites.merge_branches import merge_branches
from archspec.inference.rewrites.pool_first import pool_first
from archspec.inference.rewrites.standardize import standardize
from archspec.verification import relative_error
from tests.inference.cases import build

POINT = "conv: {out: 4, kernel: 1}"
SPATIAL = "conv: {out: 4, kernel: 3, padding: 1}"
GROUPED = "conv: {out: 4, kernel: 3, padding: 2, dilation: 2, groups: 2}"

CASES = [
    (fold_after, f"[{SPATIAL}, batch_norm, scale: {{by: 2, shift: 1}}]", "conv"),
    (fold_after, "[conv: {out: 6, kernel: 3, groups: 2, bias: false}, batch_norm: {affine: false}]", "conv"),
    (fold_after, "[conv: {out: 4, kernel: 2, padding: same}, batch_norm]", "conv"),
    (fold_after, "[conv_transpose: {out: 6, kernel: 3, groups: 2}, batch_norm]", "conv_transpose"),
    (fold_after, "[flatten, linear: 5, scale: {shift: 1, learn: true}, batch_norm]", "flatten linear"),
    (fold_after, f"[{{name: a, {POINT}}}, batch_norm, reuse: a, batch_norm, reuse: a]", "conv conv conv"),
    (fold_after, f"[{POINT}, add: [batch_norm, identity]]", "conv batch_norm add"),
    (fold_after, f"[{POINT}, relu, batch_norm]", "conv relu batch_norm"),
    (fold_before, "[batch_norm, scale: {by: 2}, conv: {out: 6, kernel: 3, groups: 2}]", "conv"),
    (fold_before, f"[scale: {{by: [1, 2, 3, 4]}}, {SPATIAL}]", "conv"),
    (fold_before, "[flatten, batch_norm, linear: 5]", "flatten linear"),
    (fold_before, f"[batch_norm, {{name: a, {POINT}}}, reuse: a]", "conv conv"),
    (fold_before, f"[batch_norm, {SPATIAL}]", "batch_norm conv"),
    (fold_before, "[batch_norm, conv: {out: 4, kernel: 2, padding: same}]", "batch_norm conv"),
    (fold_before, "[batch_norm, conv: {out: 4, kernel: 2, padding: causal}]", "batch_norm conv"),
    (merge_branches, f"[add: [{POINT}, conv: {{out: 4, kernel: 3, padding: causal}}, identity]]", "conv"),
    (fold_before, f"[batch_norm, add: [{POINT}, identity]]", "batch_norm conv add"),
    (pool_first, f"[{POINT}, avg_pool: 2]", "avg_pool conv"),
    (pool_first, f"[{POINT}, avg_pool: {{kernel: 2, ceil_mode: true}}]", "avg_pool conv"),
    (pool_first, f"[{POINT}, adaptive_avg_pool: 2]", "adaptive_avg_pool conv"),
    (pool_first, f"[{POINT}, avg_pool: {{kernel: 3, padding: 1, count_include_pad: false}}]", "avg_pool conv"),
    (pool_first, "[conv: {out: 4, kernel: 1, bias: false}, avg_pool: {kernel: 3, padding: 1}]", "avg_pool conv"),
    (pool_first, f"[{POINT}, avg_pool: {{kernel: 3, padding: 1}}]", "conv avg_pool"),
    (pool_first, "[conv: {out: 4, kernel: 1, stride: 2}, avg_pool: 2]", "conv avg_pool"),
    (pool_first, "[conv: {out: 4, kernel: 1, padding: 1}, avg_pool: 2]", "conv avg_pool"),
    (pool_first, f"[{SPATIAL}, avg_pool: 2]", "conv avg_pool"),
    (pool_first, f"[{POINT}, max_pool: 2]", "conv max_pool"),
    (pool_first, f"[{POINT}, add: [avg_pool: 2, max_pool: 2]]", "conv avg_pool max_pool add"),
    (fold_before, "[batch_norm, conv: {out: 4, kernel: 3, padding: 1, padding_mode: reflect}]", "conv"),
    (fold_before, "[batch_norm, conv: {out: 4, kernel: [1, 2], stride: 2, padding: same_tf}]", "batch_norm conv"),
    (fold_before, f"[scale: {{shift: -1000}}, {POINT}]", "scale conv"),
    (fold_after, "[conv: {out: 4, kernel: 3, standardize: true}, batch_norm]", "conv batch_norm"),
    (standardize, "[conv: {out: 4, kernel: 3, standardize: true}]", "conv"),
    (merge_branches, f"[add: [{POINT}, {SPATIAL}, batch_norm, identity]]", "conv"),
    (
        merge_branches,
        f"[add: [{GROUPED}, conv: {{out: 4, kernel: [1, 3], padding: [0, 2], dilation: 2, groups: 2}}, batch_norm]]",
        "conv",
    ),
    (
        merge_branches,
        "[add: [conv: {out: 5, kernel: 3, stride: 2, padding: 1}, conv: {out: 5, kernel: 1, stride: 2}]]",
        "conv",
    ),
    (merge_branches, f"[add: [{GROUPED}, {POINT}]]", "conv conv add"),
    (merge_branches, f"[add: [{SPATIAL}, conv: {{out: 4, kernel: 3, padding: 2, dilation: 2}}]]", "conv conv add"),
    (merge_branches, f"[add: [{SPATIAL}, relu]]", "conv relu add"),
    (merge_branches, f"[add: [[{{name: a, {POINT}}}, {{name: side, head: [relu]}}], {SPATIAL}]]", "conv relu conv add"),
]


def rewritten(rewrite, layers, monkeypatch, **options):
    """The ops after one rewrite, once it is seen to compute the same and to have changed nothing of the model's."""
    monkeypatch.setattr(rewrites, "REWRITES", [rewrite])
    model, (x,) = build(layers, dtype=torch.float64, **options)
    state = copy.deepcopy(model.state_dict())
    program = rewrites.rewritten(program_of(model))
    for each in [x] if "flatten" in layers else [x, x[..., 1:]]:
        assert relative_error(build_torch(program, (x,))(each), model(each)) < 1e-12
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    return [node.op.key for node in program.graph.nodes[1:]]


@pytest.mark.parametrize(("rewrite", "layers", "expected"), CASES)
def test_rewrite(rewrite, layers, expected, monkeypatch):
    assert rewritten(rewrite, layers, monkeypatch) == expected.split()


@pytest.mark.parametrize("input", [(4, 7), (4, 4, 5, 3)])
@pytest.mark.parametrize(
    ("rewrite", "layers"),
    [
        (fold_after, f"[{SPATIAL}, batch_norm]"),
        (fold_before, "[batch_norm, conv: {out: 2, kernel: 2}]"),
        (merge_branches, f"[add: [{POINT}, {SPATIAL}, batch_norm]]"),
    ],
)
def test_other_ranks(rewrite, layers, input, monkeypatch):
    assert rewritten(rewrite, layers, monkeypatch, input=input) == ["conv"]
