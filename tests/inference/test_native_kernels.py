"""Each kernel against torch, for each vector width that this processor can run, between guard pages."""

import copy
import itertools
import json
import sys

import pytest
import torch

import archspec
from archspec.inference import optimize
from archspec.inference.native.functions import FUNCTIONS
from archspec.inference.native.planning import stages
from archspec.inference.native.planning.lowering import NeedsTorch, products
from archspec.verification import relative_error
from tests.inference.cases import build, from_spec
from tests.inference.guarded import TARGETS, plan_for, run_guarded
from tests.properties.generator import Generator

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork and mprotect"),
    pytest.mark.filterwarnings("ignore:.*fork", "error:.*runs untuned"),
]

BLOCK = (
    "add: [identity, [conv: {out: 40, kernel: 1}, relu6, "
    "conv: {out: 40, kernel: 3, padding: 1, groups: 40}, conv: {out: 19, kernel: 1}]]"
)
# The layers, a sample's shape, and a step that they must need.
CASES = {
    "stem": (
        "[conv_bn: {out: 37, kernel: 7, stride: 2}, max_pool: {kernel: 3, stride: 2, padding: 1, ceil_mode: true}]",
        (3, 21, 38),
        "Product",
    ),
    "pointwise": ("[conv: {out: 70, kernel: 1}, gelu, conv: {out: 5, kernel: 1, stride: 2}]", (19, 7, 9), "Product"),
    "dilated": ("[conv: {out: 9, kernel: 3, dilation: [2, 6], padding: [3, 7]}]", (5, 3, 17), "Product"),
    "grouped": ("[conv: {out: 57, kernel: [2, 3], groups: 3, padding: same_tf, stride: 2}]", (21, 9, 8), "Product"),
    "wide": (
        "[conv: {out: 6, kernel: 11, padding: 4, stride: 3}, "
        "conv: {out: 3, kernel: 3, padding: 1, padding_mode: reflect}]",
        (2, 61),
        "Product",
    ),
    "volume": (
        "[conv: {out: 17, kernel: 3, padding: 1}, avg_pool: {kernel: 2, padding: 1, count_include_pad: false}]",
        (5, 4, 3, 7),
        "Product",
    ),
    "transposed": (
        "[conv_transpose: {out: 18, kernel: [4, 2], stride: [2, 3], padding: [1, 0], output_padding: 1, groups: 2}]",
        (6, 5, 4),
        "Product",
    ),
    "linear": ("[flatten, linear: 45, prelu, linear: 7, log_softmax]", (5, 3, 3), "Product"),
    "winograd": (
        "[add: [identity, conv: {out: 35, kernel: 3, padding: 1}], relu, conv: {out: 70, kernel: 3}]",
        (35, 22, 17),
        "Winograd",
    ),
    "inverted": (f"[conv: {{out: 19, kernel: 1}}, {BLOCK}, {BLOCK}]", (5, 23, 19), "Depthwise"),
    "depthwise": (
        "[conv: {out: 21, kernel: [5, 9], stride: 2, padding: 4, groups: 21}, silu, se]",
        (21, 9, 40),
        "Depthwise",
    ),
    "narrow groups": ("[conv: {out: 22, kernel: 3, padding: 1, groups: 11}]", (22, 5, 6), "Depthwise"),
    "dense": (
        "[dense_block: {count: 3, layers: [batch_norm, relu, conv: {out: 5, kernel: 3, padding: 1}]}, "
        "slice: {start: 3}, cbam]",
        (7, 9, 6),
        "Reduction",
    ),
    "norms": ("[layer_norm, group_norm: 3, softmax, global_max_pool]", (39, 5, 7), "Reduction"),
    "resize": (
        "[upsample: {scale: 1.7, mode: bilinear}, upsample: {size: [9, 20], mode: bicubic}, "
        "upsample: 2, adaptive_avg_pool: 5]",
        (18, 5, 7),
        "Resampling",
    ),
    "pad": ("[pad: {amount: 2, mode: circular}, pad: [[-1, 2], [3, 0]], crop: input]", (9, 4, 5), "Resampling"),
    "moves": (
        "[channel_shuffle: 3, pixel_shuffle: 2, rearrange: c h w -> w (c h), reshape: [5, -1]]",
        (36, 3, 5),
        "Elementwise",
    ),
    "attention": ("[rearrange: c h w -> c (h w), transformer: {heads: 2}]", (18, 5, 7), "Product"),
    "windows": ("[attention: {heads: 3, over: 1}, non_local]", (54, 5, 3), "Product"),
    "formulas": (
        "[grn, simam, formula: {weights: {w: {shape: [$channels, 1, 6]}}, "
        "result: 'concat([w, softmax(x[:, ::2], space)], 1) ** 2'}]",
        (19, 5, 6),
        "Reduction",
    ),
}


def check_guarded(model, inputs, target, **options):
    plan, shapes = plan_for(model, inputs, target, **options)
    expected = copy.deepcopy(model).double()(*(x.double() for x in inputs))
    expected = list(expected.values()) if isinstance(expected, dict) else [expected]
    plain = model(*inputs)
    plain = list(plain.values()) if isinstance(plain, dict) else [plain]
    for results in run_guarded(plan, inputs, shapes, target):
        for ours, theirs, exact in zip(results, plain, expected, strict=True):
            assert relative_error(ours, exact) <= max(2e-5, 30 * relative_error(theirs, exact))
    return plan


@pytest.fixture
def fine_tasks(monkeypatch):
    """Small maps are then shared among threads, as large ones are."""
    monkeypatch.setattr(stages, "_WAIT", 0)
    monkeypatch.setattr(stages, "_CALL", 0)


@pytest.mark.parametrize(
    "target", [pytest.param(name, marks=[pytest.mark.slow] * (name == "sse2")) for name in TARGETS]
)
@pytest.mark.parametrize("name", CASES)
def test_kernel(name, target, fine_tasks):
    layers, shape, step = CASES[name]
    model, inputs = build(layers, shape, batch=1 + (target != "host"))
    plan = check_guarded(model, inputs, TARGETS[target], cache=1 << 15)
    assert step in {type(link.step).__name__ for stage in plan.stages for link in stage.links}


@pytest.mark.parametrize("m", [2, 4])
def test_winograd_on_maps_smaller_than_a_tile(m, monkeypatch):
    monkeypatch.setattr(products, "_winograd_size", lambda *_: m)
    check_guarded(*build("[conv: {out: 17, kernel: 3, padding: 1}]", (9, 1, 3), batch=3), TARGETS["host"])


def test_bands_keep_an_expanded_map_out_of_the_arena(fine_tasks):
    model, inputs = build(f"[conv: {{out: 19, kernel: 1}}, {BLOCK.replace('40', '120')}]", (5, 96, 32), batch=1)
    plan = check_guarded(model, inputs, TARGETS["host"], cache=1 << 20, threads=2)
    assert plan.schedule.shared.size + plan.schedule.private.size < 2 * 120 * 96 * 32 * 4 * 0.75


def test_the_guards_catch_a_stray_read():
    model, inputs = build("[relu]", (1, 1024))
    plan, shapes = plan_for(model, inputs, TARGETS["host"])
    with pytest.raises(AssertionError, match="not its own"):
        list(run_guarded(plan, [inputs[0].flatten()[1:]], shapes, TARGETS["host"]))


def test_functions_keep_their_digits_and_their_nans():
    names = [name for name in FUNCTIONS if name.isalnum() or "_" in name]
    names = [name for name in names if name not in ("minimum", "maximum", "clamp", "neg")]
    branches = {f"f_{name}": {"formula": f"{name}(x)"} for name in names} | {"approximate": {"gelu": "tanh"}}
    sizes = torch.cat([torch.logspace(-30, 1.9, 2000), torch.linspace(0, 8, 2000), torch.tensor([1e-40, 200, 1e30])])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.nan])])[None]
    model, _ = build([{"bundle": branches}], (x.shape[1],))
    results = optimize(model, torch.ones_like(x))(x)
    for name, exact in model(x.double()).items():
        # Where a sum cancels, as it does in torch, the error is judged against the argument's size.
        slack = {
            "f_gelu": 4e-7 * x.abs().clamp(max=1),
            "f_hardswish": 3e-7,
            "f_hardsigmoid": 1e-7,
            "approximate": 1e-7 * x.abs(),
        }.get(name, 0)
        is_close = (results[name] - exact).abs() <= 1e-5 * exact.abs() + slack + 1e-35
        is_same = (results[name] == exact.float()) | (results[name].isnan() & exact.isnan())
        assert (is_close | is_same).all(), (name, x[~(is_close | is_same)])


def random_models(seeds):
    for seed in seeds:
        spec = Generator(seed).spec()
        try:
            archspec.loads(json.dumps(spec))
        except archspec.SpecError:
            continue
        yield seed, *from_spec(spec, batch=1 + seed % 3)


def check_random(seeds):
    """Returns how many ran wholly as native code."""
    count, targets = 0, itertools.cycle(TARGETS.values())
    for seed, model, inputs in random_models(seeds):
        print("seed", seed)
        try:
            check_guarded(model, inputs, next(targets), threads=1 + seed % 4, cache=1 << (10 + seed % 7))
            count += 1
        except NeedsTorch:
            pass
    return count


def test_random_specs(fine_tasks):
    assert check_random(range(40)) >= 12


@pytest.mark.slow
def test_many_random_specs(fine_tasks):
    assert check_random(range(40, 1500)) >= 400
