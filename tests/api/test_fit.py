"""Fitting a spec to a budget, judged by trying every value."""

import functools
import json

import pytest
import torchvision

import archspec
from tests.support import invoke

NET = """
input: [3, 8, 8]
params: {width: 16, depth: 2, groups: 4, shrink: 2, widths: [8, 16], kind: relu}
layers:
  - conv: {out: $width, kernel: 1}
  - {repeat: $depth, conv: {out: $width, kernel: 3, padding: same, groups: $groups}}
  - conv: {out: "max(1, 64 // $shrink)", kernel: 1}
  - {for: {out: $widths}, conv: {out: $out, kernel: 1}}
  - $kind
"""


@functools.cache
def macs(**params):
    try:
        return archspec.loads(NET, params).analyze().macs
    except archspec.SpecError:
        return None


@pytest.mark.parametrize("budget", [120_000, 200_000, 333_333, 2_000_000])
@pytest.mark.parametrize("name", ["width", "depth", "shrink"])
def test_no_value_comes_nearer(name, budget):
    within = [cost for value in range(1, 90) if (cost := macs(**{name: value})) and cost <= budget]
    found = archspec.fit(archspec.loads(NET), name, macs=budget)
    assert found.macs == max(within) == macs(**found.values)


def test_ranges_are_tried_in_every_combination():
    ranges = {"depth": range(1, 5), "width": range(4, 41, 4)}
    costs = (macs(depth=depth, width=width) for depth in ranges["depth"] for width in ranges["width"])
    assert archspec.fit(archspec.loads(NET), ranges, macs="0.5M").macs == max(cost for cost in costs if cost <= 500_000)


def test_a_list_grows_in_proportion_and_both_budgets_hold():
    found = archspec.fit(archspec.loads(NET), "widths", macs="1G", params="5k")
    small, large = found.values["widths"]
    assert abs(large - 2 * small) <= 1
    assert 4800 < found.params <= 5000


def test_a_multiplier_gives_torchvisions_model():
    found = json.loads(invoke("fit", "mobilenet_v2", "--params", "shufflenet_v2", "--vary", "width", "--json").stdout)
    model = torchvision.models.mobilenet_v2(width_mult=found["values"]["width"])
    assert 0.97 * 2_278_604 < sum(weight.numel() for weight in model.parameters()) == found["params"] <= 2_278_604


def test_the_command_prints_options_to_paste():
    assert invoke("fit", "resnet18", "--macs", "1G", "--vary", "input").stdout.startswith(
        "resnet18 --input 3,160,160\n"
    )


@pytest.mark.parametrize(
    ("vary", "budget", "message"),
    [
        ("width", 10, "the least is"),
        ("widht", 10, "did you mean `width`"),
        ("kind", 10, "cannot be scaled"),
        ({"kind": ["relu", "silu"]}, "1G", "does not change with `kind`"),
        ("width", "1,5M", "is no budget"),
        ("width", 0, "at least 1"),
    ],
)
def test_what_cannot_be_fitted_is_named(vary, budget, message):
    with pytest.raises(archspec.ArchspecError, match=message):
        archspec.fit(archspec.loads(NET), vary, macs=budget)


def test_inputs_keep_their_proportions_and_sizes_that_fail_get_no_hints(tmp_path, monkeypatch):
    spec = tmp_path / "pyramid.yaml"
    layers = "[add: [identity, [from: coarse, upsample: 4]], conv: {out: 1, kernel: 1}]"
    spec.write_text(f"input: {{fine: [1, 8, 16], coarse: [1, 2, 4]}}\nlayers: {layers}")
    monkeypatch.delattr("archspec.language.expand.sizes._nearest")  # It takes up to a second for each size.
    options = invoke("fit", spec, "--macs", "1000", "--vary", "input").stdout.splitlines()[0].split()[1:]
    assert options == ["--input", "fine=1,20,40", "--input", "coarse=1,5,10"]
