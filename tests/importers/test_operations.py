"""Each way in which models say an op gives that op."""

import pytest
import torch
from timm.layers import drop_path
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torchvision.ops import stochastic_depth

import archspec
from tests.importers.models import Model, conv, imported, weight


def shuffle(x):
    return x.view(len(x), 2, -1, *x.shape[2:]).transpose(1, 2).reshape(x.shape)


def pool_after_own_pad(self, x):
    return self.pool(functional.pad(x, [0, 1, 0, 1], value=-torch.inf))


def tied():
    model = nn.Sequential(conv(4, bias=False), nn.ReLU(), conv(4, bias=False))
    model[2].weight = model[0].weight
    return model


def in_place(self, x):
    y = self.a(x)
    y += x
    y.relu_()
    return y


def two_fusions(self, x):
    shares = self.w / self.w.sum(0)
    return shares[0, 1] * x + shares[1, 1] * self.b(shares[0, 0] * x + shares[1, 0] * self.a(x))


def partial_conv(self, x):
    x = x.clone()
    x[:, :2] = self.a(x[:, :2])
    return x


def add_to_part(x):
    y = x.relu()
    y[:, :2] += 1
    return y


def set_where_small(x):
    y = x.clone()
    y[x < 0.5] = 2
    return y


class AvgPool2dSame(nn.AvgPool2d):
    """It has the name of a class in timm, and does something else."""


def shifted(x):
    result = torch.zeros_like(x)
    result[:, 0, :-1] = x[:, 0, 1:]
    result[:, 1:2, ..., 1:] = x[:, 1:2, ..., :-1]
    result[:, 2:] = x[:, 2:]
    return result


def drop_connect(self, x):
    mask = torch.floor(0.7 + torch.rand([len(x), 1, 1, 1], dtype=x.dtype, device=x.device)) if self.training else None
    return x + (self.a(x) if mask is None else self.a(x) / 0.7 * mask)


class Blur(nn.Module):
    def forward(self, x):
        row = torch.tensor([0.25, 0.5, 0.25], dtype=x.dtype)
        return functional.conv2d(x, torch.outer(row, row).expand(4, 1, 3, 3), stride=2, padding=1, groups=4)


FUNCTIONS = {
    "channel_shuffle: 2": shuffle,
    "slice: {start: $channels // 2}": lambda x: shuffle(x).chunk(2, 1)[1],
    "slice: {start: 1, dim: 2}": lambda x: x[..., 1:],
    "global_avg_pool\n  - flatten": lambda x: x.mean(3).mean(2),
    "global_max_pool": lambda x: x.flatten(2).max(-1).values,
    "channel_max": lambda x: torch.max(x, dim=1, keepdim=True)[0],
    "sum(x, channels)": lambda x: x.sum(1, keepdim=True),
    "scale: {by: -1, shift: 1}": lambda x: 1 - x,
    "scale: [1, 0.5, 0.25, 0.2]": lambda x: x / torch.tensor([1.0, 2, 4, 5]).view(4, 1, 1),
    "relu6": lambda x: x.clamp(0, 6),
    "leaky_relu: 0.2": lambda x: functional.leaky_relu(x, 0.2, True),
    "formula: x ** 2": lambda x: x**2,
    "log_softmax": lambda x: functional.log_softmax(x.permute(0, 2, 3, 1), -1).permute(0, 3, 1, 2),
    "pad: {amount: [[2, 3], [0, 1]], mode: reflect}": lambda x: functional.pad(x, [0, 1, 2, 3], "reflect"),
    "align_corners: true": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
    "like: input": lambda x: x + functional.interpolate(functional.max_pool2d(x, 3), x.shape[2:]),
    "reshape: [1, -1, 2]": lambda x: x.mean((2, 3)).relu().view(-1, 1, 2, 2),
    "formula: (x + relu(x)) / 2": lambda x: torch.stack([x, x.relu()]).mean(0),
    "- [slice: {stop: $channels // 4}]": lambda x: x[:, [2, 1, 0]],
    "concat([x[:, -2:], x[:, :-2]], 1)": lambda x: x.roll(2, 2),
    "elu: 1.67": functional.selu,
    "exp(x - max(x, space))": lambda x: x.logsumexp((2, 3)),
    "(4 * relu(x)) ** 0.5": lambda x: functional.lp_pool2d(x, 2, 2),
    "sum(x / maximum(": lambda x: functional.cosine_similarity(x, x.tanh())[:, None],
    "scale: 3 ** -0.5": lambda x: x / torch.tensor(3, dtype=x.dtype).sqrt(),
    "scale: 3": lambda x: x * (~torch.zeros(3).to(torch.bool)).sum().float() * torch.tensor(1.5).to(torch.long),
    "- [slice: {start: 3 * $channels // 4}]": lambda x: x.flip(1),
    "concat:": lambda x: x.index_select(1, torch.tensor([0, 2])) + x[:, torch.tensor([3, 1])],
    "pad: [[0, 1]": shifted,
    "upsample: 3": lambda x: functional.interpolate(x, scale_factor=3.0, mode="nearest-exact"),
    "var(x, space)": lambda x: torch.hstack(torch.std_mean(x, (2, 3))),
    "log(abs(x)) / 2.30258": lambda x: x.abs().log10() + x.exp().log2(),
    "2 * elu(x / 2)": lambda x: functional.celu(x, 2),
    "x + x / 2 / exp(x)": lambda x: torch.addcdiv(x, x, x.exp(), value=0.5),
    "min(x, channels)": lambda x: torch.cat(x.aminmax(dim=1, keepdim=True), 1),
    "x / 2 * (erf(": lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
    'einsum("i j k, i k l -> i j l", x, x)': lambda x: torch.matmul(x, other=x),
    "sum(x, 1)": lambda x: x.sum(torch.tensor(2)),
    "concat: [identity, [relu]]": lambda x: torch.cat(tensors=[x, x.relu()], axis=1),
    "maximum(x, tanh(x))": lambda x: torch.max(x, other=x.tanh()),
    "formula: x + tanh(x) * x": lambda x: torch.stack([x, x.tanh() * x], axis=1).sum(1),
    "cumsum(x, 1)": lambda x: x.cumsum(2),
    "flip(x, [1, 2])": lambda x: x.flip(2, 3),
    "x * detach(x)": lambda x: x * x.detach(),
    "where(x > 1, x, 0)": lambda x: torch.where(x > 1, x, 0),
    "where(x < 0, 3, x)": lambda x: x.masked_fill(x < 0, 3),
    "(x >= 1) * x": lambda x: (x >= 1).float() * x,
    "scale: {shift: 1}": add_to_part,
    "- global_avg_pool\n  - flatten": lambda x: x.mean((2, 3), True).squeeze_(3).squeeze_(2),
    "-floor(-": lambda x: (3 * x).long().to(x.dtype),
    "where(x < 0.5, 2, x)": set_where_small,
    "x - clamp(x, -0.5, 0.5)": functional.softshrink,
    "abs(x) > 0.5": functional.hardshrink,
    "sin(x) / cos(x)": lambda x: x.tan() + x.exp2(),
    "abs(x) ** 3": lambda x: x.norm(3, 1),
    "- tanh": lambda x: x.tanh() if x.is_contiguous() else x.relu(),
    "x - tanh(x)": functional.tanhshrink,
    "scale: -1\n  - softmax": lambda x: functional.softmin(x, 1),
    "add: [[slice: {stop: $channels // 2}], ": lambda x: x.view(-1, 2, 2, 8, 8).sum(1),
}
MODULES = {
    "conv_transpose: {out: 6, kernel: 3, stride: 2, output_padding: 1, groups: 2}": lambda: nn.ConvTranspose2d(
        4, 6, 3, 2, 0, 1, 2
    ),
    "kernel: [2, 4], padding: same": lambda: nn.Conv2d(4, 4, (2, 4), padding="same"),
    "mode: circular": lambda: nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
    "group_norm: {groups: $channels, affine: false}": lambda: nn.InstanceNorm2d(4),
    "prelu: $channels": lambda: nn.PReLU(4),
    "lrn: {size: 3, k: 2}": lambda: nn.LocalResponseNorm(3, k=2),
    "dropout: {p: 0.25, whole_maps: true}": lambda: nn.Dropout2d(0.25),
    "avg_pool: {kernel: 2, stride: 1}": Blur,
    "shortcut: identity\n  - relu": lambda: Model(in_place, a=conv(4)),
    "scale: {by: 1, shift: 0, learn: true}": lambda: Model(
        lambda self, x: self.a[:, None, None] * x + self.b, a=weight(4), b=weight(1, 4, 1, 1)
    ),
    "learn: true, shared: true": lambda: Model(lambda self, x: x * self.a, a=weight(1)),
    "pointwise: 5": lambda: Model(
        lambda self, x: self.b(self.a(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2).mean(1, keepdim=True),
        a=nn.LayerNorm(4, bias=False),
        b=nn.Linear(4, 5),
    ),
    "gate: [global_avg_pool, {name: a, conv: {out: 4, kernel: 1}}, sigmoid]": lambda: Model(
        lambda self, x: x * self.a(x.mean((2, 3))).sigmoid().view(-1, 4, 1, 1).expand_as(x), a=nn.Linear(4, 4)
    ),
    "max_pool: {kernel: 2, stride: 1, padding: same}": lambda: Model(
        pool_after_own_pad, pool=nn.MaxPool2d(2, 1, ceil_mode=True)
    ),
    # The shortcut reads what the ReLU has overwritten.
    "- relu\n  - add": lambda: Model(lambda self, x: self.a(self.act(x)) + x, a=conv(4), act=nn.ReLU(inplace=True)),
    "dropout: 0.3": lambda: Model(lambda self, x: functional.dropout(x, 0.3, self.training)),
    "- conv: {out: 4, kernel: 3, padding: same}": lambda: Model(
        lambda self, x: checkpoint(self.get_submodule("0"), x, use_reentrant=False), **{"0": conv(4)}
    ),
    "drop_path: 0.2": lambda: archspec.loads("input: [4, 8, 8]\nlayers: [drop_path: 0.2]").compile("cpu"),
    "{shape: [1], init: ": lambda: Model(lambda self, x: x.exp() ** self.a, a=weight(1)),
    "w / maximum(sqrt(sum(w ** 2, channels)), 1e-12)": lambda: Model(
        lambda self, x: functional.linear(x.mean((2, 3)), functional.normalize(self.w)), w=weight(5, 4)
    ),
    "w[1] / total * y": lambda: Model(two_fusions, a=conv(4), b=conv(4), w=nn.Parameter(torch.ones(2, 2))),
    "w / sum(w, 3)": lambda: Model(
        lambda self, x: (torch.stack([x, self.a(x)], -1) * (self.w / self.w.sum())).sum(-1), a=conv(4), w=weight(2)
    ),
    "{shape: [$channels, 1, 8], init: ": lambda: Model(
        lambda self, x: x + self.a(torch.arange(8)).T[:, None], a=nn.Embedding(8, 4)
    ),
    "a: [slice: {stop: $channels // 2}, conv:": lambda: Model(partial_conv, a=conv(2)),
    'einsum("i, i j k, j -> k", x, weight, y) + bias': lambda: Model(
        lambda self, x: self.a(x.mean((2, 3)), x.amax((2, 3))), a=nn.Bilinear(4, 4, 3)
    ),
    "drop_path: 0.3]": lambda: Model(drop_connect, a=conv(4)),
    "drop_path: 0.4": lambda: Model(lambda self, x: stochastic_depth(x, 0.4, "row", self.training)),
    "drop_path: 0.1": lambda: Model(lambda self, x: drop_path(x, 0.1, self.training)),
    "momentum: 0.01}": lambda: nn.BatchNorm2d(4, momentum=1 - 0.99),
    "avg_pool: 3": lambda: AvgPool2dSame(3),
    "a * x": lambda: Model(lambda self, x: self.a.expand(1, 4, 8, 8) * x, a=weight(1, 4, 1, 8)),
    "reuse: conv1": tied,
    "reuse: a": lambda: Model(lambda self, x: self.a(self.a(x).relu()), a=conv(4)),
}


@pytest.mark.parametrize("expected", FUNCTIONS)
def test_functions(expected):
    assert expected in imported(Model(lambda self, x: FUNCTIONS[expected](x)))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("expected", MODULES)
def test_modules(expected):
    assert expected in imported(MODULES[expected]())


def test_a_volume_is_padded_after_a_permute():
    assert "mode: reflect" in imported(
        Model(lambda self, x: self.a(x.transpose(1, 2)), a=nn.ReflectionPad3d(1)), (3, 2, 4, 5)
    )


def test_a_model_that_is_finite_only_on_positive_inputs():
    model, x = Model(lambda self, x: self.a(torch.log(x + 1e-6)), a=conv(4)), torch.rand(2, 4, 8, 8)
    torch.testing.assert_close(archspec.from_module(model, (4, 8, 8)).compile("cpu")(x), model(x))


@pytest.mark.parametrize(("rank", "shape"), [(1, (2, 16)), (3, (2, 4, 6, 6))])
def test_other_ranks(rank, shape):
    layers = [getattr(nn, f"{name}{rank}d") for name in ("Conv", "BatchNorm", "MaxPool")]
    assert "conv_bn" in imported(nn.Sequential(layers[0](2, 4, 3), layers[1](4), nn.ReLU(), layers[2](2)), shape)
