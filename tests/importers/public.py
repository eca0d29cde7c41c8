"""Well-known kinds of model, written in the ways that people write them."""

import functools
import itertools
import operator

import torch
from timm.models.nfnet import NfCfg
from torch import nn
from torch.nn import functional

from tests.importers.models import Model, conv, weight


def edsr():
    def residual():
        body = nn.Sequential(conv(8), nn.ReLU(True), conv(8))
        return type("ResBlock", (Model,), {})(lambda self, x: self.body(x).mul(0.1) + x, body=body)

    def forward(self, x):
        x = self.head(x)
        return self.tail(self.body(x) + x)

    tail = nn.Sequential(conv(8, 32), nn.PixelShuffle(2), conv(8, 32), nn.PixelShuffle(2), conv(8, 3))
    return Model(forward, head=conv(3, 8), body=nn.Sequential(*(residual() for _ in range(3)), conv(8)), tail=tail)


class BasicBlock(nn.Module):
    def __init__(self, channels, out):
        super().__init__()
        self.conv1, self.bn1 = conv(channels, out, stride=out // channels, bias=False), nn.BatchNorm2d(out)
        self.conv2, self.bn2 = conv(out, bias=False), nn.BatchNorm2d(out)

    def forward(self, x):
        y = self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(x)))))
        more = y.shape[1] - x.shape[1]
        y += functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, more // 2, more // 2)) if more else x
        return functional.relu(y)


def resnet20():
    def forward(self, x):
        x = self.blocks(self.stem(x))
        return self.linear(functional.avg_pool2d(x, x.size()[2:]).view(x.size(0), -1))

    blocks = nn.Sequential(*(BasicBlock(*pair) for pair in [(4, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16)]))
    return Model(forward, stem=conv(3, 4), blocks=blocks, linear=nn.Linear(16, 10))


class CoordinateAttention(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.pool_h, self.pool_w = nn.AdaptiveAvgPool2d((None, 1)), nn.AdaptiveAvgPool2d((1, None))
        self.conv1, self.bn1, self.act = conv(channels, 4, 1), nn.BatchNorm2d(4), nn.Hardswish()
        self.conv_h, self.conv_w = conv(4, channels, 1), conv(4, channels, 1)

    def forward(self, x):
        both = torch.cat([self.pool_h(x), self.pool_w(x).permute(0, 1, 3, 2)], dim=2)
        rows, columns = torch.split(self.act(self.bn1(self.conv1(both))), list(x.shape[2:]), dim=2)
        rows, columns = self.conv_h(rows).sigmoid(), self.conv_w(columns.permute(0, 1, 3, 2)).sigmoid()
        return x * columns * rows


class BiFPN(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(torch.ones(count) for count in (2, 2, 3, 2))
        self.convs = nn.ModuleList(conv(4) for _ in range(4))

    def fuse(self, node, *maps):
        shares = functional.relu(self.weights[node])
        shares = shares / (shares.sum() + 1e-4)
        return self.convs[node](functional.silu(sum(shares[place] * x for place, x in enumerate(maps))))

    def forward(self, maps):
        fine, middle, coarse = maps
        inner = self.fuse(0, middle, functional.interpolate(coarse, size=middle.shape[2:]))
        fine = self.fuse(1, fine, functional.interpolate(inner, size=fine.shape[2:]))
        middle = self.fuse(2, middle, inner, functional.max_pool2d(fine, 3, 2, 1))
        return fine, middle, self.fuse(3, coarse, functional.max_pool2d(middle, 3, 2, 1))


def bifpn():
    def forward(self, x):
        return self.neck([x := layer(x) for layer in self.backbone])

    backbone = nn.ModuleList(conv(channels, 4, stride=2) for channels in (3, 4, 4))
    return Model(forward, backbone=backbone, neck=nn.Sequential(BiFPN(), BiFPN(), BiFPN()))


def pointnet():
    def shared(*widths):
        layers = ([nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU()] for a, b in itertools.pairwise(widths))
        return nn.Sequential(*functools.reduce(operator.iadd, layers, []))

    def forward(self, x):
        matrix = self.fc(torch.max(self.align(x), 2, keepdim=True)[0].view(-1, 16))
        identity = torch.eye(3).flatten().view(1, 9).repeat(x.size(0), 1).to(x.device)
        x = torch.bmm(x.transpose(2, 1), (matrix + identity).view(-1, 3, 3)).transpose(2, 1)
        return functional.log_softmax(self.head(torch.max(self.features(x), 2)[0]), dim=1)

    return Model(forward, align=shared(3, 8, 16), fc=nn.Linear(16, 9), features=shared(3, 8, 16), head=nn.Linear(16, 5))


class DoubleConv(nn.Sequential):
    def __init__(self, channels, out):
        halves = ([conv(width, out, bias=False), nn.BatchNorm2d(out), nn.ReLU(True)] for width in (channels, out))
        super().__init__(*functools.reduce(operator.iadd, halves, []))


class Up(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.up, self.conv = nn.ConvTranspose2d(channels, channels // 2, 2, 2), DoubleConv(channels, channels // 2)

    def forward(self, x, skip):
        x = self.up(x)
        high, wide = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
        x = functional.pad(x, [wide // 2, wide - wide // 2, high // 2, high - high // 2])
        return self.conv(torch.cat([skip, x], dim=1))


def unet_of_modules():
    def forward(self, x):
        skips = [x := self.inc(x), *(x := down(x) for down in self.downs)]
        for up, skip in zip(self.ups, skips[-2::-1], strict=True):
            x = up(x, skip)
        return self.outc(x)

    downs = nn.ModuleList(nn.Sequential(nn.MaxPool2d(2), DoubleConv(width, 2 * width)) for width in (2, 4, 8, 16))
    ups = nn.ModuleList(map(Up, (32, 16, 8, 4)))
    return Model(forward, inc=DoubleConv(3, 2), downs=downs, ups=ups, outc=conv(2, 5, 1))


def flat_unet():
    def forward(self, x):
        skips = []
        for level in range(1, 5):
            skips.append(getattr(self, f"encoder{level}")(x))
            x = self.pool(skips[-1])
        x = self.bottleneck(x)
        for level in range(4, 0, -1):
            x = torch.cat([functional.interpolate(x, skips[-1].shape[2:], mode="bilinear"), skips.pop()], 1)
            x = getattr(self, f"decoder{level}")(x)
        return self.last(x)

    def plain(channels, out):
        return nn.Sequential(conv(channels, out), nn.ReLU(), conv(out), nn.ReLU())

    parts = {f"encoder{level}": plain(2 ** (level - 1) if level > 1 else 3, 2**level) for level in range(1, 5)}
    parts |= {f"decoder{level}": plain(3 * 2**level, 2**level) for level in range(1, 5)}
    return Model(forward, **parts, pool=nn.MaxPool2d(2), bottleneck=plain(16, 32), last=conv(2, 5, 1))


def recursive_unet(width=2):
    """Each level holds the next, as in pix2pix."""
    inner = [recursive_unet(2 * width)] if width < 16 else []
    down = [nn.Conv2d(width, 2 * width, 4, 2, 1), nn.LeakyReLU(0.2)]
    up = [nn.ConvTranspose2d(2 * width * (1 + len(inner)), width, 4, 2, 1), nn.BatchNorm2d(width), nn.ReLU()]
    return Model(lambda self, x: torch.cat([x, self.body(x)], 1), body=nn.Sequential(*down, *inner, *up))


def non_local():
    def forward(self, x):
        batch, _, high, wide = x.shape
        query = self.query(x).view(batch, -1, high * wide).permute(0, 2, 1)
        shares = torch.bmm(query, self.key(x).view(batch, -1, high * wide)).softmax(-1)
        mixed = torch.bmm(self.value(x).view(batch, -1, high * wide), shares.permute(0, 2, 1))
        return self.gamma * mixed.view(x.shape) + x

    return Model(forward, query=conv(8, 2, 1), key=conv(8, 2, 1), value=conv(8, 8, 1), gamma=weight(1))


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    parts = {"layers": nn.TransformerEncoder(layer, 3, enable_nested_tensor=False), "patches": nn.Conv2d(3, 8, 4, 4)}
    return Model(lambda self, x: self.layers(self.patches(x).flatten(2).transpose(1, 2)).mean(1), **parts)


def attention_pool():
    def forward(self, x):
        tokens = x.flatten(2).transpose(1, 2)
        return self.attention(self.query.expand(len(x), -1, -1), tokens, tokens)[0].flatten(1)

    return Model(forward, query=weight(1, 3, 8), attention=nn.MultiheadAttention(8, 2, batch_first=True))


def simam():
    def forward(self, x):
        energy = (x - x.mean(dim=[2, 3], keepdim=True)).pow(2)
        variance = energy.sum(dim=[2, 3], keepdim=True) / (x.shape[2] * x.shape[3] - 1)
        return x * torch.sigmoid(energy / (4 * (variance + 1e-4)) + 0.5)

    return Model(forward)


def detr():
    def forward(self, x):
        return self.transformer(x.flatten(2).permute(2, 0, 1), self.queries[:, None].repeat(1, len(x), 1)).transpose(
            0, 1
        )

    return Model(forward, queries=weight(5, 8), transformer=nn.Transformer(8, 2, 1, 1, 16))


def position_attention():
    """As in MAnet, whose result is reshaped to a map without being transposed."""

    def forward(self, x):
        scores = self.a(x).flatten(2).mT @ self.b(x).flatten(2)
        shares = scores.flatten(1).softmax(1).view(scores.shape)
        return x + (shares @ self.c(x).flatten(2).mT).reshape(x.shape)

    return Model(forward, a=conv(4, 2, 1), b=conv(4, 2, 1), c=conv(4))


def cells():
    """Each reads the two before it, as in NASNet."""
    cell = type("Cell", (Model,), {})

    def forward(self, x):
        older, x = (y := self.stem(x)), self.second(y)
        for each in self.cells:
            older, x = x, each(x, older)
        return x

    row = (cell(lambda self, x, older: self.a(x).tanh() + self.b(older), a=conv(4), b=conv(4)) for _ in range(6))
    return Model(forward, stem=conv(3, 4), second=conv(4), cells=nn.ModuleList(row))


NFNET = NfCfg(depths=(1, 2), channels=(16, 32), stem_type="3x3", stem_chs=8, bottle_ratio=0.5)
