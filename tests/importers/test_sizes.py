"""A size that `forward` reads off a tensor is followed, or else the spec refuses other sizes and says so."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.importers.models import Model, assert_same, compiled_import, conv, weight

SHAPE, OTHER = (4, 8, 8), (4, 11, 14)


def centre(self, x):
    y = self.a(x)
    return x[:, :, 1 : 1 + y.shape[2], 1 : 1 + y.shape[3]] + y


def only_small(self, x):
    assert x.shape[2] < 16
    return self.a(x) / x.shape[2]


FOLLOWED = {
    "squeeze": lambda: Model(lambda self, x: self.a(x.mean((2, 3), True).squeeze()), a=nn.Linear(4, 3)),
    "count": lambda: Model(lambda self, x: x.flatten(2) @ x.flatten(2).mT / (x.shape[2] * x.shape[3])),
    "last position": lambda: Model(lambda self, x: self.a(x[:, :, -1, -1]), a=nn.Linear(4, 3)),
    "cropped table": lambda: Model(lambda self, x: x + self.a[:, : x.shape[2], : x.shape[3]], a=weight(4, 40, 40)),
    "crop": lambda: Model(centre, a=nn.Conv2d(4, 4, 3)),
    "positions": lambda: Model(
        lambda self, x: x + functional.interpolate(self.a, x.shape[2:], mode="bicubic"), a=weight(1, 4, 3, 3)
    ),
}
FROZEN = {
    "other steps": lambda: Model(lambda self, x: self.a(x) if x.shape[2] % 4 == 0 else 2 * self.a(x), a=conv(4)),
    "upsample to a size": lambda: Model(
        lambda self, x: functional.interpolate(x, [size // 2 for size in x.shape[2:]], mode="bilinear")
    ),
    "a weight that it fits": lambda: Model(
        lambda self, x: x + self.a[:, -x.shape[2] :, : x.shape[3]], a=weight(4, 40, 40)
    ),
    "what it does depends": lambda: Model(lambda self, x: self.a(x) / max(x.shape[2:]), a=conv(4)),
    "depends on the size": lambda: Model(only_small, a=conv(4)),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_sizes_that_are_followed(name):
    model = FOLLOWED[name]()
    network, compiled = compiled_import(model, SHAPE)
    assert_same(model, compiled, OTHER)
    assert not network.notes


@pytest.mark.parametrize("reason", FROZEN)
def test_no_size_is_frozen_in_silence(reason):
    network, compiled = compiled_import(FROZEN[reason](), SHAPE)
    assert "the spec takes only 4x8x8, though the model takes other sizes" in network.notes[-1]
    assert reason in network.notes[-1]
    with pytest.raises((ValueError, RuntimeError)):
        compiled(torch.zeros(1, *OTHER, dtype=torch.float64))


@pytest.mark.parametrize(
    "crop",
    [
        lambda x: x[:, :, :40, :40],
        lambda x: x[..., -40:],
        lambda x: x[..., :12],
        lambda x: x[:, :, 2:40:2],
        lambda x: x.flatten(2)[..., :900],
    ],
)
def test_a_crop_that_cuts_nothing_at_this_size_is_kept(crop):
    model = Model(lambda self, x: crop(self.a(x)), a=conv(4))
    network, compiled = compiled_import(model, SHAPE)
    assert_same(model, compiled, (4, 50, 45))
    assert not network.notes


def test_a_model_that_pads_to_a_multiple_gives_a_spec_for_multiples():
    def forward(self, x):
        return functional.pixel_unshuffle(functional.pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4)), 4)

    model = Model(forward)
    network, compiled = compiled_import(model, SHAPE)
    assert_same(model, compiled, (4, 12, 20))
    assert "refuses some sizes that the model takes, such as 4x17x23" in network.notes[0]


def test_a_model_for_squares_keeps_them_and_has_a_note():
    model = Model(lambda self, x: functional.avg_pool2d(self.a(x), x.size(3)).flatten(1), a=conv(4))
    network, compiled = compiled_import(model, SHAPE)
    assert_same(model, compiled, (4, 13, 13))
    assert "on others the spec can differ" in network.notes[0]
