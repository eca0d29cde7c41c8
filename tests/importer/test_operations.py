"""Each way in which models say an op gives that op, and what the language lacks is refused by name."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import archspec
from archspec.diagnostics import ArchspecError
from tests.importer.models import Model, conv, imported


def shuffle(x):
    return x.view(len(x), 2, -1, 8, 8).transpose(1, 2).reshape(x.shape)


def in_place(self, x):
    y = self.a(x)
    y += x
    y.relu_()
    return y


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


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
    "channel_mean\n  - scale: 4": lambda x: x.sum(1, keepdim=True),
    "scale: {by: -1, shift: 1}": lambda x: 1 - x,
    "scale: [1, 0.5, 0.25, 0.2]": lambda x: x / torch.tensor([1.0, 2, 4, 5]).view(4, 1, 1),
    "relu6": lambda x: x.clamp(0, 6),
    "leaky_relu: 0.2": lambda x: functional.leaky_relu(x, 0.2, True),
    "multiply: [identity, identity]": lambda x: x**2,
    "log_softmax": lambda x: functional.log_softmax(x.permute(0, 2, 3, 1), -1).permute(0, 3, 1, 2),
    "pad: {amount: [[2, 3], [0, 1]], mode: reflect}": lambda x: functional.pad(x, [0, 1, 2, 3], "reflect"),
    "align_corners: true": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
    "like: input": lambda x: x + functional.interpolate(functional.max_pool2d(x, 3), x.shape[2:]),
    "reshape: [2, 128]": lambda x: x.view(-1, 2, 128),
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
    "conv: {out: 5, kernel: 1}": lambda: Model(
        lambda self, x: self.b(self.a(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2).mean(1, keepdim=True),
        a=nn.LayerNorm(4, bias=False),
        b=nn.Linear(4, 5),
    ),
    "gate: [global_avg_pool, {name: a, conv: {out: 4, kernel: 1}}, sigmoid]": lambda: Model(
        lambda self, x: x * self.a(x.mean((2, 3))).sigmoid().view(-1, 4, 1, 1).expand_as(x), a=nn.Linear(4, 4)
    ),
    "reuse: a": lambda: Model(lambda self, x: self.a(self.a(x).relu()), a=conv(4)),
}


@pytest.mark.parametrize("expected", FUNCTIONS)
def test_functions(expected):
    assert expected in imported(Model(lambda self, x: FUNCTIONS[expected](x)))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("expected", MODULES)
def test_modules(expected):
    assert expected in imported(MODULES[expected]())


@pytest.mark.parametrize(("rank", "shape"), [(1, (2, 16)), (3, (2, 4, 6, 6))])
def test_other_ranks(rank, shape):
    layers = [getattr(nn, f"{name}{rank}d") for name in ("Conv", "BatchNorm", "MaxPool")]
    assert "conv_bn" in imported(nn.Sequential(layers[0](2, 4, 3), layers[1](4), nn.ReLU(), layers[2](2)), shape)


def overwrite_part(self, x):
    y = x.relu()
    y[:, :2] += 1
    return y


REFUSED = {
    "uses matmul,": lambda: Model(lambda self, x: x @ x),
    "uses softplus,": nn.Softplus,
    "uses getitem with a step": lambda: Model(lambda self, x: x[..., ::2]),
    "uses mean over the batch": lambda: Model(lambda self, x: x - x.mean(0)),
    "uses detach,": lambda: Model(lambda self, x: x + x.detach()),
    "uses an in-place write through a slice": lambda: Model(overwrite_part),
    "uses linear along an axis other than the channels": lambda: nn.Linear(8, 8),
    "uses conv2d with weights that are computed": lambda: nn.utils.parametrizations.spectral_norm(conv(4)),
    "uses batch_norm without running statistics": lambda: nn.BatchNorm2d(4, track_running_stats=False),
    "uses batch_norm with `momentum=None`": lambda: nn.BatchNorm2d(4, momentum=None),
    "uses pad with the value 1": lambda: nn.ConstantPad2d(1, 1.0),
    "uses add with a weight that is not one value": lambda: Model(lambda self, x: x + self.a, a=weight(4, 8, 8)),
    "uses dropout that stays on": lambda: Model(lambda self, x: functional.dropout(x)),
    "uses randn_like,": lambda: Model(lambda self, x: x + torch.randn_like(x) if self.training else x),
    "decides by the values in a tensor": lambda: Model(lambda self, x: x if x.sum() > 0 else -x),
    "fails:": lambda: conv(3),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_name_the_module_and_the_operation(reason):
    culprit = REFUSED[reason]()
    with pytest.raises(ArchspecError) as caught:
        archspec.from_module(nn.Sequential(conv(4), nn.Sequential(culprit), conv(4)), [4, 8, 8])
    assert f"`1.0` ({type(culprit).__name__}) {reason}" in str(caught.value)


def test_weights_that_nothing_uses_are_not_dropped():
    with pytest.raises(ArchspecError, match="no output depends on the weights of `spare`"):
        archspec.from_module(Model(lambda self, x: self.a(x), a=conv(4), spare=conv(4)), [4, 8, 8])


def test_a_step_that_only_inference_takes_fails_the_proof():
    model = Model(lambda self, x: self.a(x) if self.training else self.a(x).softmax(1), a=conv(4))
    with pytest.raises(ArchspecError, match="fails the proof"):
        archspec.from_module(model, [4, 8, 8])


def test_a_class_named_drop_path_must_behave_like_one():
    class DropPath(nn.Module):
        drop_prob = 0.2

        def forward(self, x):  # It does not scale up what it keeps.
            return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.8) if self.training else x

    with pytest.raises(ArchspecError, match=r"`1` \(DropPath\)"):
        archspec.from_module(nn.Sequential(conv(4), DropPath()), [4, 8, 8])


@pytest.mark.parametrize("shape", [[], [1, 3, 8, 8, 8], [3, 0], "3,8,8", [3.0, 8, 8], None])
def test_bad_shapes(shape):
    with pytest.raises(ArchspecError, match="one sample's shape"):
        archspec.from_module(conv(3), shape)


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(conv(4), nn.BatchNorm2d(4), nn.Dropout().eval()).half()
    before, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    archspec.from_module(model, torch.zeros(1, 4, 8, 8))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_on_the_gpu():
    model = nn.Sequential(conv(4), nn.BatchNorm2d(4)).cuda()
    assert "conv_bn" in archspec.from_module(model, [4, 8, 8]).text()
    assert all(tensor.is_cuda for tensor in model.state_dict().values())
