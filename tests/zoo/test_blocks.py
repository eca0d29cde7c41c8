"""The standard blocks against timm's, torchvision's and torch's modules, in training mode and at two sizes."""

import pytest
import timm.layers
import torch
from timm.layers.coord_attn import CoordAttn
from timm.layers.grn import GlobalResponseNorm
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn import functional
from torchvision.models.segmentation.deeplabv3 import ASPP
from torchvision.ops import DeformConv2d

import archspec
from tests.zoo.sequences import axial_angles, rotate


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


class Deformable(nn.Module):
    def __init__(self, kernel=3, groups=1, offset_groups=1, modulated=False, **geometry):
        super().__init__()
        taps = offset_groups * kernel**2
        self.offsets = nn.Conv2d(8, 2 * taps, kernel, **geometry)
        self.mask = nn.Conv2d(8, taps, kernel, **geometry) if modulated else None
        self.conv = DeformConv2d(8, 4, kernel, groups=groups, **geometry)

    def forward(self, x):
        return self.conv(x, self.offsets(x), self.mask(x).sigmoid() if self.mask else None)


class DySample(nn.Module):
    """Each of the 3x3 new points of a pixel starts where bilinear upsampling has it, in pixels of the input."""

    def __init__(self):
        super().__init__()
        self.offsets = nn.Conv2d(8, 2 * 2 * 9, 1)

    def forward(self, x):
        batch, _, height, width = x.shape
        offsets = functional.pixel_shuffle(0.25 * self.offsets(x), 3).unflatten(1, (2, 2)).movedim(1, -1).flatten(0, 1)
        same = torch.eye(2, 3, dtype=x.dtype)[None]
        grid = functional.affine_grid(same, (1, 1, 3 * height, 3 * width), align_corners=False)
        grid = grid + 2 * offsets / torch.tensor([width, height])
        groups = functional.grid_sample(x.reshape(-1, 4, height, width), grid, "bilinear", "border", False)
        return groups.reshape(batch, 8, 3 * height, 3 * width)


class SpatialTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.affine = nn.Linear(8, 6)

    def forward(self, x):
        theta = torch.eye(2, 3) + self.affine(x.mean((2, 3))).view(-1, 2, 3)
        return functional.grid_sample(x, functional.affine_grid(theta, x.shape, False), align_corners=False)


class CoordConv(nn.Conv2d):
    def forward(self, x):
        places = torch.meshgrid([torch.linspace(-1, 1, size, dtype=x.dtype) for size in x.shape[2:]], indexing="ij")
        return super().forward(torch.cat([x, torch.stack(places).expand(len(x), -1, -1, -1)], 1))


class CausalLayer(nn.TransformerEncoderLayer):
    def forward(self, x):
        return super().forward(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype))


def causal_layer():
    layer = CausalLayer(8, 2, 32, 0.0, "gelu", batch_first=True, norm_first=True)
    order = ["norm1", "self_attn", "norm2", "linear1", "linear2"]  # That of our parameters.
    layer._modules = {name: layer._modules[name] for name in [*order, *layer._modules]}
    return OnTokens(layer)


BLOCKS = {
    "transformer: {heads: 2, causal: true}": causal_layer,
    "deform_conv: 4": lambda: Deformable(padding=1),
    "deform_conv: {out: 4, kernel: 2, stride: 2, dilation: 3, groups: 2, offset_groups: 4, modulated: yes}": (
        lambda: Deformable(2, 2, 4, True, stride=2, padding=1, dilation=3)
    ),
    "dysample: {scale: 3, groups: 2}": DySample,
    "spatial_transformer: global_avg_pool": SpatialTransformer,
    "coord_conv: {out: 4, kernel: 3}": lambda: CoordConv(10, 4, 3, padding=1),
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


def compiled(layer, shape):
    return archspec.loads(f"input: {list(shape)}\nlayers: [{layer}]").compile("cpu").double()


@pytest.mark.parametrize("sizes", [[7], [3, 5], [2, 3, 4]])
def test_positions_follow_the_size_that_runs(sizes):
    x = torch.randn(2, 24, *sizes, dtype=torch.float64)
    shape = [24, *[4] * len(sizes)]
    angles = axial_angles(sizes, 24, 10000, x.dtype)
    table = torch.stack([angles.sin(), angles.cos()], -1).flatten(1).T.reshape(x.shape[1:])
    torch.testing.assert_close(compiled("sinusoidal_positions", shape)(x), x + table)

    heads = x.flatten(2).unflatten(1, (2, 12)).mT
    angles = axial_angles(sizes, 12, 50, x.dtype)
    turned = compiled("rotary_positions: {heads: 2, base: 50}", shape)(x)
    torch.testing.assert_close(turned, rotate(heads, angles).mT.reshape(x.shape))
    first, second = heads.chunk(2, -1)
    halves = torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)
    turned = compiled("rotary_positions: {heads: 2, base: 50, interleaved: false}", shape)(x)
    torch.testing.assert_close(turned, halves.mT.reshape(x.shape))


@pytest.mark.parametrize(
    ("layer", "start"),
    [
        ("spatial_transformer", lambda x, model: x),
        ("dysample", lambda x, model: functional.interpolate(x, scale_factor=2, mode="bilinear")),
        ("deform_conv: 3", lambda x, model: functional.conv2d(x, *model.deform_conv.conv.parameters(), padding=1)),
    ],
)
def test_a_fresh_sampling_block_moves_nothing(layer, start):
    x, model = torch.randn(2, 4, 6, 9, dtype=torch.float64), compiled(layer, [4, 8, 8])
    torch.testing.assert_close(model(x), start(x, model))
