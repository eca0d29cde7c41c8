"""Random graphs made of what the rewrites look for, tangled by second readers, views and shared weights."""

import random

import pytest
import torch

from archspec.inference import optimize
from archspec.inference.native.planning import stages
from archspec.verification import relative_error
from tests.inference.cases import build

pytestmark = pytest.mark.filterwarnings("error:.*tuned result differs")


def random_layers(seed):
    """Each layer keeps 8 channels and the size, so any may read any earlier one."""
    draw, names, layers, weighted = random.Random(seed), ["input"], [], []

    def conv():
        kernel, groups, bias = draw.choice([1, 1, 2, 3, 3]), draw.choice([1, 1, 2]), draw.random() < 0.5
        return {"conv": {"out": 8, "kernel": kernel, "padding": "same", "groups": groups, "bias": bias}}

    def earlier():
        return {"from": draw.choice(names[-4:])}

    def shrunk():
        pool = {"kernel": 3, "stride": 2, "padding": 1, "count_include_pad": draw.random() < 0.5}
        return [conv(), {"avg_pool": pool}, {"upsample": {"like": "input"}}]

    makers = [
        *[conv] * 4,
        *[lambda: {"add": draw.sample(["identity", earlier()], 2)}] * 3,
        *[lambda: ["batch_norm"], lambda: ["relu"]] * 2,
        lambda: [draw.choice(["relu6", "silu", "hardswish", "elu", "tanh"])],
        lambda: {"scale": {"by": -0.7, "shift": draw.choice([0.5, 1]), "learn": draw.random() < 0.5}},
        lambda: {"add": ["identity", [earlier(), conv()]]},
        lambda: [{"concat": [{"slice": {"stop": 4}}, [earlier(), {"slice": {"start": 4}}, "relu"]]}],
        lambda: [{"dense_block": {"count": 2, "layers": ["batch_norm", "relu", conv()][draw.randrange(3) :]}}, conv()],
        shrunk,
        lambda: {"reuse": draw.choice(weighted)} if weighted else conv(),
    ]
    for index in range(draw.randint(4, 14)):
        layer = draw.choice(makers)()
        names.append(f"n{index}")
        layers.append({"name": names[-1], **(layer if isinstance(layer, dict) else {"layers": layer})})
        if "conv" in layer:
            weighted.append(names[-1])
        if draw.random() < 0.1:
            layers.append({"name": f"head{index}", "head": [earlier()]})
    return layers


def check(seed, monkeypatch):
    rank = (2, 2, 2, 1, 3)[seed % 5]
    dtype = torch.float64 if seed % 7 == 0 else torch.float32
    # Tiny maps would never be cut into bands.
    monkeypatch.setattr(stages, "_WAIT", 0)
    monkeypatch.setattr(stages, "_CALL", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 + seed % 4)
    model, (x,) = build(random_layers(seed), input=(8, *(7, 6, 3)[:rank]), dtype=dtype, batch=1 + seed % 3)
    fast = optimize(model, x)
    for batch in (x, torch.randn(1, 8, *(4, 9, 5)[:rank], dtype=dtype)):
        original = batch.clone()
        assert relative_error(fast(batch), model(original)) < (1e-4 if dtype == torch.float32 else 1e-11)
        assert torch.equal(batch, original)


@pytest.mark.parametrize("seed", range(14))
def test_random_graph(seed, monkeypatch):
    check(seed, monkeypatch)


@pytest.mark.slow
def test_many_random_graphs():
    for seed in range(14, 600):
        with pytest.MonkeyPatch.context() as monkeypatch:
            check(seed, monkeypatch)
