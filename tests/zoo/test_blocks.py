"""The standard blocks against timm's, torchvision's and torch's modules, in training mode and at two sizes."""

import pytest
import timm.layers
import torch
from timm.layers.coord_attn import CoordAttn
from timm.layers.grn import GlobalResponseNorm
from timm.models.vision_transformer import Block
from torch import nn
from torchvision.models.segmentation.deeplabv3 import ASPP

import archspec


class OnTokens(nn.Sequential):
    def forward(self, x):
        return super().forward(x.flatten(2).mT).mT.reshape(len(x), -1, *x.shape[2:])


class NonLocal(nn.Module):
    def __init__(self):
        super().__init__()
        self.theta, self.phi, self.g = (nn.Conv2d(8, 4, 1) for _ in range(3))
        self.out = nn.Sequential(nn.Conv2d(4, 8, 1), nn.BatchNorm2d(8))

    def forward(self, x):
        weights = (self.theta(x).flatten(2).mT @ self.phi(x).flatten(2)).softmax(-1)
        return x + self.out((self.g(x).flatten(2) @ weights.mT).unflatten(2, x.shape[2:]))


class SimAm(nn.Module):
    def forward(self, x):
        variance, mean = torch.var_mean(x, (2, 3), keepdim=True)
        return x * torch.sigmoid((x - mean).square() / (4 * (variance + 1e-4)) + 0.5)


BLOCKS = {
    "pointwise: 5": lambda: OnTokens(nn.Linear(8, 5)),
    "self_attention: 2": lambda: OnTokens(timm.layers.Attention(8, 2, qkv_bias=True)),
    "feed_forward": lambda: OnTokens(timm.layers.Mlp(8, 32)),
    "transformer: {heads: 4, expansion: 2}": lambda: OnTokens(Block(8, 4, 2, True, norm_layer=nn.LayerNorm)),
    "non_local": NonLocal,
    "eca": lambda: timm.layers.EcaModule(8),
    "coordinate_attention": lambda: CoordAttn(8, rd_channels=8, bias=True),
    "simam": SimAm,
    "grn": lambda: GlobalResponseNorm(8, channels_last=False),
    "aspp: {out: 4, rates: [1, 2, 3]}": lambda: ASPP(8, [1, 2, 3], 4),
    "pixel_shuffle": lambda: nn.PixelShuffle(2),
    "pixel_unshuffle: 2": lambda: nn.PixelUnshuffle(2),
}


@pytest.mark.parametrize("layer", BLOCKS)
def test_a_block_is_its_reference(layer):
    reference = BLOCKS[layer]().double()
    model = archspec.loads(f"input: [8, 6, 6]\nlayers: [{layer}]").compile("cpu").double()
    with torch.no_grad():
        for ours, theirs in zip(model.parameters(), reference.parameters(), strict=True):
            ours.copy_(theirs.normal_().reshape(ours.shape))
    for module in (*model.modules(), *reference.modules()):
        if isinstance(module, nn.Dropout):
            module.eval()
    for size in [(6, 6), (4, 10)]:
        batch = torch.randn(3, 8, *size, dtype=torch.float64)
        torch.testing.assert_close(model(batch), reference(batch))


@pytest.mark.parametrize("channels", [16, 64, 128, 512, 2048])
def test_eca_takes_its_kernel_from_the_channels(channels):
    kernel = timm.layers.EcaModule(channels).conv.kernel_size[0]
    assert archspec.loads(f"input: [{channels}, 4, 4]\nlayers: [eca]").analyze().params == kernel


@pytest.mark.parametrize("size", [[6], [2, 4, 6]])
def test_pixel_shuffle_undoes_unshuffle_in_any_rank(size):
    model = archspec.loads(f"input: {[2, *size]}\nlayers: [pixel_unshuffle, pixel_shuffle]")
    assert model.graph.result("pixel_unshuffle").shape == (2 ** (len(size) + 1), *(side // 2 for side in size))
    batch = torch.randn(1, 2, *size)
    assert torch.equal(model.compile("cpu")(batch), batch)
