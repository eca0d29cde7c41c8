"""Each kernel against torch, for each vector width that this processor can run, between guard pages."""

import contextlib
import copy
import dataclasses
import itertools
import json
import random
import sys

import pytest
import torch

import archspec
from archspec.inference import optimize
from archspec.inference.native.functions import FUNCTIONS
from archspec.inference.native.planning import stages
from archspec.inference.native.planning.lowering import NeedsTorch, products
from archspec.inference.native.target import Target
from archspec.verification import relative_error
from tests.inference.cases import BLOCK, KERNEL_CASES, build, from_spec
from tests.inference.guarded import PLANNED, TARGETS, plan_for, run_guarded
from tests.properties.generator import Generator

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork and mprotect"),
    pytest.mark.filterwarnings("ignore:.*fork", "error:.*runs untuned"),
]


def check_guarded(model, inputs, target, **options):
    plan, shapes = plan_for(model, inputs, target, **options)
    bound = 4e-2 if options.get("in_bfloat16") and target.multiplies_bfloat16 else 2e-5
    expected = copy.deepcopy(model).double()(*(x.double() for x in inputs))
    expected = list(expected.values()) if isinstance(expected, dict) else [expected]
    plain = model(*inputs)
    plain = list(plain.values()) if isinstance(plain, dict) else [plain]
    for results in run_guarded(plan, inputs, shapes, target):
        for ours, theirs, exact in zip(results, plain, expected, strict=True):
            assert relative_error(ours, exact) <= max(bound, 30 * relative_error(theirs, exact))
    return plan


def on_target(step, target):
    """With narrow vectors, the product skips no zeros."""
    return "Product" if step == "SparseProduct" and target.lanes < 8 else step


@pytest.fixture
def fine_tasks(monkeypatch):
    """Small maps are then shared among threads, as large ones are."""
    monkeypatch.setattr(stages, "_WAIT", 0)
    monkeypatch.setattr(stages, "_CALL", 0)


@pytest.mark.parametrize(
    "target", [pytest.param(name, marks=[pytest.mark.slow] * (name == "sse2")) for name in TARGETS]
)
@pytest.mark.parametrize("name", KERNEL_CASES)
def test_kernel(name, target, fine_tasks):
    layers, shape, step = KERNEL_CASES[name]
    model, inputs = build(layers, shape, batch=1 + (target != "host"))
    plan = check_guarded(model, inputs, TARGETS[target], cache=1 << 15)
    assert on_target(step, TARGETS[target]) in {
        type(link.step).__name__ for stage in plan.stages for link in stage.links
    }


@pytest.mark.skipif(not TARGETS["host"].multiplies_bfloat16, reason="needs dot products in bfloat16")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("conv: {out: 37, kernel: 1, stride: 2}", (18, 7, 9)),
        ("conv: {out: 57, kernel: [2, 3], groups: 3, padding: 2, dilation: 2}", (18, 9, 8)),
        ("conv: {out: 6, kernel: 11, padding: 4, stride: 3}", (2, 61)),
        ("conv_transpose: {out: 18, kernel: 4, stride: 2, padding: 1}", (6, 5, 4)),
        ("linear: 45", (70,)),
    ],
)
def test_bfloat16_rounds_the_operands_and_nothing_else(layer, shape, fine_tasks):
    model, (x,) = build(f"[tanh, {layer}]", shape)
    x = torch.randn_like(x).tanh().clamp(-0.9, 0.9).bfloat16().float()
    plan, shapes = plan_for(model, [x.atanh() * 1.0001], TARGETS["host"], cache=1 << 15, in_bfloat16=True)
    weighted = next(module for module in model.modules() if hasattr(module, "weight"))
    weighted.weight.copy_(weighted.weight.bfloat16())
    for (result,) in run_guarded(plan, [x.atanh() * 1.0001], shapes, TARGETS["host"]):
        assert relative_error(result, weighted(x)) < 2e-6


@pytest.mark.parametrize(
    ("window", "size", "points"),
    [
        ("kernel: 3, padding: 1", (1, 3), 16),
        ("kernel: 3, padding: 1", (1, 3), 36),
        ("kernel: 3, padding: [2, 6], dilation: [2, 3]", (19, 14), 36),
        ("kernel: [2, 5], padding: same_tf", (12, 7), 36),
        ("kernel: [7, 1], padding: [3, 0]", (15, 4), 8),
        ("kernel: [1, 3]", (5, 9), 6),
        ("kernel: 5, padding: 4, dilation: 2", (61,), 8),
        ("kernel: 3, padding: 2", (45,), 4),
    ],
)
def test_winograd_with_each_kind_of_tile(window, size, points, monkeypatch, fine_tasks):
    def tiling(target, windows, *_):
        return next((each for each in products.tilings(windows) if each.points == points), None)

    monkeypatch.setattr(products, "choose_tiling", tiling)
    model, inputs = build(f"[conv: {{out: 9, kernel: 1}}, conv: {{out: 17, {window}}}, relu]", (3, *size), batch=1)
    assert check_guarded(model, inputs, TARGETS["host"], cache=1 << 12).needs_tame_input


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_sum_of_quotients_leaves_out_the_unused_lanes(target):
    formula = {"result": "sum(x + x / (1 + gain ** 2), channels)", "weights": {"gain": {"shape": [2], "init": 1}}}
    model, inputs = build([{"conv": {"out": 2, "kernel": 1}}, {"formula": formula}], (3, 5, 8))
    check_guarded(model, inputs, target, threads=1)


class WideTarget(Target):
    """LLVM splits its vectors for the processor at hand."""

    lanes = 16


@pytest.mark.parametrize("kind", [Target, WideTarget])
def test_skipping_zeros_is_right_with_none_all_or_a_nan(kind, fine_tasks):
    model, (x,) = build("[relu, conv: {out: 230, kernel: 3, stride: 2, padding: 1}]", (131, 7, 9), batch=3)
    x[0], x[1], x[2, 70, 3, 4] = x[0].abs(), -x[1].abs(), torch.nan
    target = kind(**dataclasses.asdict(TARGETS["host"]))
    plan, shapes = plan_for(model, [x], target)
    assert on_target("SparseProduct", target) in {
        type(link.step).__name__ for each in plan.stages for link in each.links
    }
    for (result,) in run_guarded(plan, [x], shapes, target):
        torch.testing.assert_close(result, model(x), equal_nan=True)


each_target = pytest.mark.parametrize("target", PLANNED.values(), ids=PLANNED)


def planned_bytes(plan):
    return plan.schedule.shared.size + plan.schedule.private.size


@each_target
@pytest.mark.parametrize("name", KERNEL_CASES)
def test_each_target_plans_the_expected_step(name, target, fine_tasks):
    layers, shape, step = KERNEL_CASES[name]
    plan, _ = plan_for(*build(layers, shape), target, cache=1 << 15)
    assert on_target(step, target) in {type(link.step).__name__ for stage in plan.stages for link in stage.links}


@each_target
def test_winograds_scratch_space_does_not_grow_with_the_image(target):
    model, inputs = build(
        "[conv: {out: 32, kernel: 3, padding: 1}, conv: {out: 32, kernel: 3}]", (32, 256, 256), batch=1
    )
    plan, _ = plan_for(model, inputs, target, threads=2, cache=1 << 20)
    assert plan.needs_tame_input and plan.schedule.private.size < 2 << 20


@each_target
def test_bands_keep_an_expanded_map_out_of_the_arena(target):
    model, inputs = build(f"[conv: {{out: 19, kernel: 1}}, {BLOCK.replace('40', '120')}]", (5, 384, 128), batch=1)
    plan, _ = plan_for(model, inputs, target, cache=1 << 20, threads=2)
    assert planned_bytes(plan) < 120 * 384 * 128 * 4 * 0.75


def test_bands_of_an_expanded_map_are_right(fine_tasks):
    model, inputs = build(f"[conv: {{out: 19, kernel: 1}}, {BLOCK.replace('40', '120')}]", (5, 96, 32), batch=1)
    plan = check_guarded(model, inputs, TARGETS["host"], cache=1 << 20, threads=2)
    assert any(len(stage.links) > 1 and stage.cut.rows < 96 for stage in plan.stages)


@each_target
@pytest.mark.parametrize("cache", [1 << 19, 1 << 20, 1 << 21])
def test_attention_never_holds_all_its_scores(target, cache):
    plan, _ = plan_for(*build("[non_local]", (8, 128, 128), batch=1), target, threads=2, cache=cache)
    assert planned_bytes(plan) < 128**4 * 4 / 20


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
    branches |= {f"power_{place}": {"formula": f"x ** {power}"} for place, power in enumerate((-0.75, 0.3, 1.5, 3))}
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
    assert check_random(range(25)) >= 8


@pytest.mark.slow
def test_many_random_specs(fine_tasks):
    assert check_random(range(25, 400)) >= 100


def random_einsum(seed):
    """A product of two of x, a function of x and a weight, over any axes in any order, and arithmetic on that."""
    draw = random.Random(seed)
    shape = draw.sample([1, 2, 3, 3, 7, 19], draw.randint(1, 4))
    mine = list("abcd"[: len(shape)])
    if is_weight := draw.random() < 0.5:
        sizes = dict(zip(mine, shape, strict=True)) | {"y": draw.choice([1, 5, 18]), "z": 2}
        others = draw.sample(list(sizes), draw.randint(1, min(4, len(sizes))))
    else:
        renamed = draw.sample(mine, min(len(mine), draw.randint(1, 2)))
        others = [name.upper() if name in renamed else name for name in mine]
    kept = [name for name in dict.fromkeys(mine + others) if (name in mine) != (name in others) or draw.random() < 0.4]
    operands = [(mine, draw.choice(["x", "tanh(x)"])), (others, "w" if is_weight else draw.choice(["x", "x * x"]))]
    (left, first), (right, second) = draw.sample(operands, 2)
    pattern = f"{' '.join(left)}, {' '.join(right)} -> {' '.join(draw.sample(kept, len(kept)))}"
    axis = draw.randrange(max(1, len(kept)))
    formula = {
        "let": {"y": f"einsum('{pattern}', {first}, {second})"},
        "result": draw.choice(["y", f"softmax(y / 8, {axis})", f"y - mean(y, {axis})"]),
    }
    if is_weight:
        formula["weights"] = {"w": {"shape": [sizes[name] for name in others]}}
    return ["relu", {"formula": formula}, draw.choice(["identity", "gelu", "layer_norm"])], shape


@pytest.mark.parametrize(
    "seeds", [range(16), pytest.param(range(16, 150), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_random_einsums(seeds, fine_tasks):
    checked = 0
    for seed, target in zip(seeds, itertools.cycle(TARGETS.values()), strict=False):
        layers, shape = random_einsum(seed)
        print(layers, shape)
        with contextlib.suppress(NeedsTorch):
            check_guarded(*build(layers, shape, batch=1 + seed % 2), target, cache=1 << 13)
            checked += 1
    assert checked >= len(seeds) // 4


def random_windows(seed):
    """The random specs are narrow. These have several vectors of channels, and several tiles in a row."""
    draw = random.Random(seed)
    rank = draw.choice([1, 2, 2, 2, 3])
    shape = [draw.randint(1, 70), *(draw.randint(1, (200, 37, 8)[rank - 1]) for _ in range(rank))]
    channels, layers = shape[0], []
    for _ in range(draw.randint(1, 4)):
        kernel = [draw.choice([1, 1, 2, 3, 3, 5, 8][: 5 if rank == 3 else None]) for _ in range(rank)]
        window = {"kernel": kernel, "stride": draw.choice([1, 1, 2, 3]), "padding": [size // 2 for size in kernel]}
        groups = draw.choice([1, draw.choice([count for count in range(1, channels + 1) if channels % count == 0])])
        out = draw.choice([channels, groups * draw.randint(1, 100 // groups)])
        conv = {"out": out, "groups": groups, **window}
        same = {"conv": {"out": channels, "kernel": draw.choice([1, 3, 3]), "padding": "same"}}
        start = draw.randrange(channels)
        layer, channels = draw.choice(
            [
                ({"conv": conv}, out),
                ({"conv": conv | {"dilation": 2, "padding": kernel}}, out),
                ({"conv_transpose": conv | {"padding": 0, "stride": draw.choice([1, 2])}}, out),
                ({draw.choice(["max_pool", "avg_pool"][: 1 if rank == 3 else 2]): window}, channels),
                ({"add": ["identity", [same, "silu", same]]}, channels),
                ({"concat": [{"slice": {"start": start}}, [same, "relu"]]}, 2 * channels - start),
                ({"layers": [{"channel_shuffle": groups}, draw.choice(["layer_norm", "se", "gelu"])]}, channels),
            ]
        )
        layers.append(layer)
        if channels > 100:
            break
    return layers, shape


def check_windows(seeds, monkeypatch):
    """Every other network takes Winograd's algorithm wherever that can run."""
    cheapest = products.choose_tiling

    def tiling(target, windows, *rest):
        found = list(products.tilings(windows))
        return found[seed // 2 % len(found)] if found and seed % 2 else cheapest(target, windows, *rest)

    monkeypatch.setattr(products, "choose_tiling", tiling)
    for seed, target in zip(seeds, itertools.cycle([TARGETS["host"], *TARGETS.values()]), strict=False):
        print("seed", seed)
        options = {"threads": 1 + seed % 5, "cache": 1 << (12 + seed % 9), "in_bfloat16": seed % 4 == 0}
        check_guarded(*build(*random_windows(seed), batch=1 + seed % 3), target, **options)


def test_random_windows(fine_tasks, monkeypatch):
    check_windows(range(8), monkeypatch)


@pytest.mark.slow
def test_many_random_windows(fine_tasks, monkeypatch):
    check_windows(range(8, 300), monkeypatch)
