"""The one policy on whether two things compute the same."""

import math

import pytest
import torch

import archspec
from archspec.verification import ReferenceRun, other_sizes, random_batch, random_copy, relative_error, small

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1, -4, 2.5], [1, -4, 2], 0.125),
        ([NAN, INF, 1], [NAN, INF, 2], 0.5),
        ([0, 0], [0, 0], 0),
        ([1e-30, 0], [0, 0], INF),
        ([NAN, 1], [1, 1], INF),
        ([1, 1], [NAN, 1], INF),
        ([-INF, 1], [INF, 1], INF),
        ([1], [1, 1], INF),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(torch.tensor(actual).float(), torch.tensor(expected).float()) == error


def test_a_large_result_is_judged_as_a_whole():
    expected = torch.zeros(3, 100_000)
    expected[0, 0] = 8
    actual = expected.clone()
    actual[-1, -1] = 1
    assert relative_error(actual.T, expected.T) == 0.125


def test_each_output_has_its_own_scale_and_name():
    expected = {"large": torch.tensor([1e6]), "small": torch.tensor([1.0])}
    assert relative_error(expected | {"small": torch.tensor([1.5])}, expected) == 0.5
    assert relative_error({"large": expected["large"]}, expected) == INF


def test_random_weights_show_a_mistake_that_fresh_ones_hide():
    """Deep in the network, one BatchNorm loses its bias."""
    network = archspec.load("mobilenet_v1", input=[3, 32, 32])
    fresh, verdicts = network.compile("cpu").eval(), []
    for model in (fresh, random_copy(network.graph, fresh)):
        reference = ReferenceRun(model, random_batch(network.graph, 2))
        assert reference.check(model).error == 0
        norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        norms[5].bias.data.zero_()
        verdicts.append((reference.check(model).holds, bool(reference.doubt)))
    assert verdicts == [(True, True), (False, False)]


def test_a_large_input_is_checked_on_a_small_one_with_the_same_remainders():
    graph = archspec.load("resnet18", input=[3, 2051, 2048]).graph
    assert small(graph).inputs[0].shape == (3, 67, 64)


def test_other_sizes_are_those_that_the_network_takes():
    def sizes(layers):
        graph = archspec.loads(f"input: [2, 8, 8]\nlayers: {layers}").graph
        return [other.inputs[0].shape[1:] for other in other_sizes(graph)]

    assert sizes("[relu]")[0] == (21, 15)
    assert sizes("[max_pool: 2, flatten, linear: 2]") == []
    halved = sizes("[rearrange: {pattern: c (h p) w -> (c p) h w, sizes: {p: 2}}]")
    assert halved and not any(height % 2 for height, _ in halved)
