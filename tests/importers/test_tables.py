"""Fixed tables become formulas where they follow the input's size, and else fixed weights. Computed weights too."""

import copy
import warnings

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

import archspec
from tests.importers.models import Model, assert_same_in_float32, conv, weight
from tests.support import randomize

SHAPE = (4, 6, 8)
SOBEL = torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]])


def coordinates(self, x):
    rows, columns = torch.meshgrid(
        torch.linspace(-1, 1, x.shape[2]), torch.arange(x.shape[3]) / x.shape[3], indexing="ij"
    )
    return self.a(torch.cat([x, torch.stack([rows, columns]).expand(len(x), -1, -1, -1)], 1))


def angles(length):
    return torch.arange(length)[:, None] * 100 ** -(torch.arange(2) / 2)


def sinusoids(self, x):
    tokens = x.flatten(2).mT
    return tokens + torch.stack([angles(tokens.shape[1]).sin(), angles(tokens.shape[1]).cos()], -1).flatten(1)


def rotary(self, x):
    tokens = x.flatten(2).mT
    turns, (first, second) = angles(tokens.shape[1]).repeat(1, 2), tokens.chunk(2, -1)
    return tokens * turns.cos() + torch.cat([-second, first], -1) * turns.sin()


def outlook(self, x):
    windows = functional.unfold(self.a(x), 3, padding=1, stride=2)
    return functional.fold(windows.tanh(), x.shape[2:], 3, padding=1, stride=2)


FOLLOWED = {
    "coordinates": lambda: Model(coordinates, a=conv(6)),
    "sinusoids": lambda: Model(sinusoids),
    "rotary": lambda: Model(rotary),
    "triangle": lambda: Model(lambda self, x: x.tril(1)),
}
FIXED = {
    "identity": lambda: Model(lambda self, x: torch.eye(6) + x @ x.mT),
    "filter": lambda: Model(lambda self, x: functional.conv2d(x, SOBEL.expand(4, 1, 3, 3), padding=1, groups=4)),
    "transform": lambda: Model(lambda self, x: functional.linear(x, self.a), a=torch.randn(5, 8)),
    "lookup": lambda: Model(lambda self, x: x + self.a[torch.arange(48).view(6, 8) ** 2 % 7 // 2], a=weight(3)),
    "mask": lambda: Model(lambda self, x: x.masked_fill(self.a, -torch.inf).softmax(-1), a=torch.eye(6, 8) > 0),
    "shuffled": lambda: Model(lambda self, x: x.flatten(2)[..., torch.arange(48) * 5 % 48]),
    "antialias": lambda: Model(lambda self, x: functional.interpolate(x, (4, 3), mode="bicubic", antialias=True)),
    "layer on a table": lambda: Model(lambda self, x: x + self.b(self.a), a=torch.randn(6, 3), b=nn.Linear(3, 8)),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_tables_that_follow_the_size_become_formulas(name):
    model = FOLLOWED[name]()
    network = archspec.from_module(model, SHAPE)
    assert "position(" in network.text()
    assert_same_in_float32(model, network, (4, 9, 5))


@pytest.mark.parametrize("name", FIXED)
def test_other_tables_become_fixed_weights(name, tmp_path):
    model = FIXED[name]()
    network, x = archspec.from_module(model, SHAPE), torch.randn(2, *SHAPE)
    assert "trainable: false" in network.text()
    assert "0 until the imported weights are loaded" in network.notes[0]
    assert network.analyze().params == sum(map(torch.numel, model.parameters()))
    network.save(tmp_path / "a.yaml", tmp_path / "a.safetensors")
    loaded = archspec.load(tmp_path / "a.yaml").compile("cpu", weights=tmp_path / "a.safetensors")
    torch.testing.assert_close(loaded(x), model(x))


def test_training_needs_the_imported_tables(tmp_path):
    model = Model(lambda self, x: self.head(x @ self.a), a=torch.randn(20, 6), head=nn.Linear(6, 2))
    network = archspec.from_module(model, [20])
    network.save(tmp_path / "a.yaml", tmp_path / "a.safetensors")
    data = torch.utils.data.TensorDataset(torch.randn(24, 20), torch.arange(24) % 2)
    spec = archspec.load(tmp_path / "a.yaml")
    spec.save_weights(spec.compile("cpu"), tmp_path / "zeros.safetensors")
    for weights, lack in ((None, "no weights were given"), (tmp_path / "zeros.safetensors", "does not fill it")):
        with pytest.raises(archspec.ArchspecError, match=f"`table` of `formula` has `init: stored`, and .*{lack}"):
            spec.train(data, tmp_path / "run", epochs=1, weights=weights)
    trained = spec.train(data, tmp_path / "run", epochs=1, weights=tmp_path / "a.safetensors", preprocessing="data")
    torch.testing.assert_close(trained.module.formula.table.cpu(), network.state_dict()["formula.table"])
    archspec.loads(network.text().replace("stored", "0")).train(data, tmp_path / "by hand", epochs=1)


def test_overlapping_windows():
    model = Model(outlook, a=conv(4))
    assert_same_in_float32(model, archspec.from_module(model, SHAPE), SHAPE)


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    ],
)
def test_computed_weights_import_as_they_are_now(wrap):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model = nn.Sequential(wrap(conv(4)), nn.ReLU(), conv(4))
    before, kind = copy.deepcopy(model.state_dict()), type(model[0])
    network = archspec.from_module(model, SHAPE)
    assert "the weights of `0` are computed" in network.notes[0]
    assert network.text() == archspec.from_module(nn.Sequential(conv(4), nn.ReLU(), conv(4)), SHAPE).text()
    assert type(model[0]) is kind
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert_same_in_float32(model, network, SHAPE)


def torchvision_swin_v2():
    swin = torchvision.models.swin_transformer
    return swin.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=3, block=swin.SwinTransformerBlockV2)


@pytest.mark.parametrize(
    "create",
    [
        torchvision_swin_v2,
        lambda: timm.models.SwinTransformerV2(32, 4, 3, 3, embed_dim=8, depths=[2], num_heads=[2], window_size=4),
        lambda: timm.models.Eva(32, 8, num_classes=3, embed_dim=16, depth=2, num_heads=2, use_rot_pos_emb=True),
    ],
)
def test_transformers_with_tables(create):
    model = randomize(create())
    assert_same_in_float32(model, archspec.from_module(model, (3, 32, 32)), (3, 32, 32))
