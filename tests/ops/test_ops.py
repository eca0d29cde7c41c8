"""torch judges every op in every rank that it supports."""

import math

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import archspec
from archspec.ops import OPS
from tests.ops.samples import BEFORE, SAMPLES
from tests.support import mistakes, randomize


def sizes(rank):
    """Small ones where there are many."""
    return [8] * rank if rank <= 3 else [2] * (rank - 1) + [8]


def spec(key, fields, rank):
    before = f"\n  - [{BEFORE[key]}]" if key in BEFORE else ""
    shape = [4, *sizes(rank)]
    start = f"input: {math.prod(shape)}\nlayers:\n  - {{name: start, reshape: {shape}}}"
    return f"{start}{before}\n  - {key}: {fields.replace('like: input', 'like: start')}"


def pointwise(x, layer, rank):
    return (x.movedim(1, -1) @ layer.weight.view(3, 4).T + layer.bias).movedim(-1, 1)


@pytest.mark.parametrize(("key", "rank"), [(key, rank) for key, op in OPS.items() for rank in op.ranks if rank != 4])
def test_values_shape_parameters_and_macs(key, rank):
    for fields, judge in [("{out: 3, kernel: 1}", pointwise)] if (key, rank) == ("conv", 5) else SAMPLES[key]:
        network = archspec.loads(spec(key, fields, rank))
        model = randomize(network.compile("cpu")).double().eval()
        x = 4 * torch.randn(2, 4, *sizes(rank), dtype=torch.float64)
        with FlopCounterMode(display=False) as flops:
            expected = judge(x, getattr(model, key, None), rank)
        torch.testing.assert_close(model(x.flatten(1)), expected)
        analysis = network.analyze()
        assert tuple(analysis.outputs["out"]) == expected.shape[1:]
        assert analysis.params == sum(parameter.numel() for parameter in model.parameters())
        assert analysis.macs == (0 if key == "rbf" else flops.get_total_flops() // 2 // len(x))
        op, shape = network.graph.nodes[-1].op, x.shape[1:]
        declared = {f"{key}.{name}": tensor.shape for name, tensor in op.stored(shape).items()}
        assert declared == {name: tensor.shape for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize(
    ("key", "rank"), [(key, rank) for key in OPS for rank in {0, 1, 2, 3, 4, 5} - {*OPS[key].ranks}]
)
def test_other_ranks_are_refused(key, rank):
    [mistake] = mistakes(spec(key, SAMPLES[key][0][0], rank))
    assert key in mistake.message


def compiled(layer, shape):
    return archspec.loads(f"input: {shape}\nlayers: [{layer}]").compile("cpu")


@pytest.mark.parametrize(("padding", "expected"), [("same_tf", [[9, 6], [6, 4]]), ("same", [[4, 6], [6, 9]])])
def test_where_same_padding_goes(padding, expected):
    model = compiled(f"conv: {{out: 1, kernel: 3, stride: 2, padding: {padding}, bias: false}}", [1, 4, 4])
    torch.nn.init.ones_(model.conv.weight)
    assert model(torch.ones(1, 1, 4, 4))[0, 0].tolist() == expected
    # At an odd size the two agree, so `same_tf` must not have been frozen at the spec's size.
    assert model(torch.ones(1, 1, 3, 3))[0, 0].tolist() == [[4, 4], [4, 4]]


def test_each_axis_has_its_own_padding():
    x = torch.randn(1, 1, 3, 4)
    assert torch.equal(compiled("pad: [[0, 1], [2, 0]]", [1, 3, 4])(x), torch.nn.functional.pad(x, [2, 0, 0, 1]))


def test_stochastic_pool_draws_in_proportion():
    torch.manual_seed(0)
    draws = compiled("stochastic_pool: 4", [1, 4])(torch.tensor([1.0, 3.0, 0.0, -5.0]).expand(4000, 1, 4))
    assert set(draws.flatten().tolist()) == {1, 3}
    assert (draws == 3).float().mean() == pytest.approx(0.75, abs=0.03)


def test_drop_path_drops_whole_samples():
    torch.manual_seed(0)
    samples = compiled("drop_path: 0.2", [2, 3])(torch.ones(4000, 2, 3)).flatten(1)
    assert samples.unique(dim=0).tolist() == [[0] * 6, [1.25] * 6]
    assert samples.mean() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("shape", [[4, 3], [4, 3, 2], [4, 2, 2, 2]])
def test_dropout_of_whole_maps(shape):
    torch.manual_seed(0)
    maps = compiled("dropout: {p: 0.2, whole_maps: true}", shape)(torch.ones(1000, *shape)).flatten(2)
    assert torch.equal(maps.amin(2), maps.amax(2))
    assert (maps[:, 0] != maps[:, 1]).any()
    assert (maps == 0).float().mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("size", ["scale: 2.5", "size: 5", "like: input"])
def test_aligned_corners(size):
    model = compiled(
        f"avg_pool: {{kernel: 1, stride: 4}}, upsample: {{{size}, mode: linear, align_corners: true}}", [1, 5]
    )
    assert model(torch.tensor([[[0.0, 9, 9, 9, 4]]])).tolist() == [[[0, 1, 2, 3, 4]]]


def test_rbf_centres_are_distinct_signs_whatever_the_seed():
    first, second = (compiled("rbf: 16", [4]).state_dict()["rbf.centres"] for _ in range(2))
    assert torch.equal(first, second)
    assert set(first.flatten().tolist()) == {-1, 1}
    assert len(first.unique(dim=0)) == 16


@pytest.mark.parametrize(
    ("init", "deviation"),
    [("pytorch", (3 * 400) ** -0.5), ("he", (2 / 400) ** 0.5), ("xavier", (2 / 500) ** 0.5), ("trunc_normal", 0.0176)],
)
def test_start_values(init, deviation):
    layer = compiled(f"linear: {{out: 100, init: {init}, bias_init: -2}}", [400]).linear
    assert layer.weight.std().item() == pytest.approx(deviation, rel=0.03)
    assert layer.bias.unique().tolist() == [-2]


def test_zero_start_values():
    model = compiled("conv: {out: 2, kernel: 1, init: zeros}, batch_norm: {init: 0}", [2, 3])
    assert not model.conv.weight.any()
    assert not model.batch_norm.weight.any()
