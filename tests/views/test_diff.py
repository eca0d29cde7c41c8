import json
import random
from pathlib import Path

import pytest

import archspec
from archspec.analysis.alignment import align
from archspec.analysis.differences import Difference
from archspec.language.spec.sources import bundled_specs


def between(before, after, shape="[4, 16, 16]"):
    return Difference(*(archspec.loads(f"input: {shape}\nlayers: {layers}").graph for layers in (before, after)))


def told(difference):
    return [(change.status, change.path, change.layer, change.detail) for change in difference.changes]


def bundled(before, after):
    return Difference(archspec.load(before).graph, archspec.load(after).graph)


def test_skip2net_is_one_change_in_one_block():
    (change,) = bundled("res2net50", "skip2net50").changes
    assert (change.status, change.block, change.path, change.layer) == ("added", "hierarchy", "split.0-2.skip", "add")
    assert (len(change.paths), change.params, change.macs) == (3 * 13, 0, 0)  # Three of 16 blocks have a stride.


@pytest.mark.parametrize(
    ("other", "path", "times", "params"),
    [
        ("seresnet50", "add.main.se", 16, 28_088_024 - 25_557_032),
        ("resnet101", "stage.2.block.6-22", 17, 44_549_160 - 25_557_032),
    ],
)
def test_a_whole_layer_is_told_once_and_either_way_round(other, path, times, params):
    (added,), (removed,) = bundled("resnet50", other).changes, bundled(other, "resnet50").changes
    assert (added.status, added.path, len(added.paths), added.params) == ("added", path, times, params)
    assert (removed.status, removed.paths, removed.params) == ("removed", added.paths, -params)


def test_an_insertion_that_renumbers_its_neighbours_is_one_change():
    convs = [f"conv: {{out: 4, kernel: {kernel}, padding: same}}, relu" for kernel in (1, 3, 5, 7)]
    difference = between(f"[{', '.join(convs[:1] + convs[2:])}]", f"[{', '.join(convs)}]")
    assert [(status, layer) for status, _, layer, _ in told(difference)] == [("added", "conv"), ("added", "relu")]
    assert [(old.path, new.path) for old, new in difference.moved] == [("conv_2", "conv_3"), ("conv_3", "conv_4")]


def test_wrapping_a_layer_in_a_residual_adds_only_the_join():
    conv = "conv_bn: {out: 4, kernel: 3}"
    difference = between(f"[{conv}, tanh]", f"[add: {{main: [{conv}], skip: identity}}, tanh]")
    assert told(difference) == [("added", "add", "add", "reads main and input")]


def test_regrouping_beside_a_real_change_adds_nothing_to_it():
    difference = between("[relu, relu, max_pool: 2]", "[{relu: {}, repeat: 2}, max_pool: 4]")
    assert told(difference) == [("changed", "max_pool", "max_pool", "kernel 2 → 4")]


def test_the_same_effect_in_other_words_is_no_change():
    difference = between(
        "[conv: {out: 4, kernel: 3, padding: 1}, max_pool: 2, relu, relu]",
        "[conv: {out: 4, kernel: [3, 3], padding: same}, identity, max_pool: {kernel: 2, stride: 2}, [relu, relu]]",
    )
    assert not difference.changes
    assert not difference.interface


@pytest.mark.parametrize(
    ("before", "after", "detail"),
    [
        ("[conv: {out: 4, kernel: 3, padding: same}]", "[conv: {out: 4, kernel: 5, padding: same}]", "kernel 3 → 5"),
        ("[relu]", "[leaky_relu: 0.2]", "op relu → leaky_relu, negative_slope 0.2"),
        ("[batch_norm]", "[batch_norm: {eps: 1e-3}]", "eps 1e-05 → 0.001"),
        ("[conv: {out: 4, kernel: 1}]", "[conv: {out: 4, kernel: 1, bias_init: 1}]", "bias_init default → 1.0"),
        (
            "[relu, tanh, add: [identity, from: relu]]",
            "[relu, tanh, add: [identity, from: input]]",
            "reads tanh and relu → tanh and input",
        ),
        (
            "[relu, tanh, concat: [from: relu, from: tanh]]",
            "[relu, tanh, concat: [from: tanh, from: relu]]",
            "reads relu and tanh → tanh and relu",
        ),
        ("[prelu, prelu]", "[prelu, reuse: prelu]", "weights its own → those of prelu"),
        (
            "[max_pool: {kernel: 3, stride: 2, padding: same}]",
            "[max_pool: {kernel: 3, stride: 2, padding: same_tf}]",
            "padding same → same_tf",
        ),
        ("[max_pool: 2]", "[max_pool: 4]", "kernel 2 → 4"),
    ],
)
def test_changes_that_cost_little_or_nothing_are_found(before, after, detail):
    assert [(status, text) for status, _, _, text in told(between(before, after))] == [("changed", detail)]


def test_heads_and_inputs_are_compared():
    head = "[relu, {{name: side, head: {{layers: [tanh], {}}}}}, sigmoid]"
    difference = between(head.format("loss_weight: 0.3"), head.format("training_only: true"))
    assert difference.interface == [("output side", "4x16x16, training only", "4x16x16, loss weight 0.3")]


def test_marks_name_nodes_of_the_second_graph():
    difference = between("[conv: {out: 4, kernel: 3}, max_pool: 2, relu]", "[conv: {out: 8, kernel: 3}, relu, dropout]")
    marks = difference.marks()
    assert (marks.added, marks.changed, marks.removed) == ({3}, {1: "out 4 → 8"}, {1: ("max_pool",)})


def check_costs_add_up(before, after):
    difference = Difference(before, after)
    assert len(set(difference.forward.values())) == len(difference.forward)
    costs = [(change.params, change.macs) for change in difference.changes]
    costs += [difference.cost(old, new) for old, new in difference.resized]
    for index, cost in enumerate(("parameters", "macs")):
        old, new = (sum(map(getattr(graph, cost), graph.nodes)) for graph in (before, after))
        assert sum(entry[index] for entry in costs) == new - old
    difference.marks()
    return difference


@pytest.mark.parametrize(
    "pair", [("resnet18", "resnetv2_50"), ("googlenet", "inception_v1"), ("lenet5", "densenet40"), ("vgg11", "highway")]
)
def test_the_costs_of_the_rows_add_up(pair):
    assert check_costs_add_up(*(archspec.load(name).graph for name in pair)).changes


@pytest.mark.slow
def test_every_bundled_spec_equals_itself_and_differs_from_others():
    graphs = [archspec.load(name).graph for name in bundled_specs()]
    for graph in graphs:
        same = Difference(graph, archspec.load(graph.name).graph)
        assert not (same.changes or same.interface or same.moved or same.resized)
        for other in random.Random(graph.name).sample([other for other in graphs if other is not graph], 4):
            assert check_costs_add_up(graph, other).changes


def test_lists_too_long_for_one_table_are_still_aligned():
    left = list(range(600))
    pairs = align(left, left[:10] + left[11:], lambda old, new: old == new)
    assert len(pairs) >= 598
    assert pairs == sorted(pairs)


def test_command_prints_and_draws(cli):
    printed = cli("diff", "resnet18", "resnet34", "-o", "changes.svg").stdout
    assert "11,689,512 → 21,797,672, +10,108,160, +86.47%" in printed
    assert "against resnet18: +10.1 M parameters" in Path("changes.svg").read_text("utf-8")


def test_one_spec_is_compared_with_its_parent_or_its_overrides(cli):
    Path("mine.yaml").write_text("extends: lenet5\nedits: [{remove: s2}]\ntrain: {epochs: 77}")
    data = json.loads(cli("diff", "mine.yaml", "--json").stdout)
    assert [(change["status"], change["path"]) for change in data["changes"]] == [("removed", "s2")]
    assert (data["before"]["name"], data["train"]["epochs"]["after"]) == ("lenet5", 77)
    assert "tanh → relu" in cli("diff", "lenet5", "--set", "act=relu").stdout
    assert "no difference" in cli("diff", "lenet5", "lenet5").stdout
    with pytest.raises(archspec.ArchspecError, match="extends nothing"):
        cli("diff", "lenet5")
