"""What the language cannot say is refused by name, also where no comparison of outputs would show it."""

import random

import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional

import archspec
from archspec.diagnostics import ArchspecError
from tests.importers.models import Model, conv


def overwrite_part(self, x):
    y = x.relu()
    y[:, ::2] += 1
    return y


class ReversedGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def rarely_skipped(draw):
    return lambda: Model(lambda self, x: x if self.training and draw() < 1e-9 else x + self.a(x), a=conv(4))


def masked(function):
    return lambda: Model(lambda self, x: function(x) if self.training else x)


def reverse_by_tensor_hook(self, x):
    if x.requires_grad:
        x.register_hook(torch.neg)
    return x


def straight_through(self, x):
    y, signs = x.clone(), x.sign()
    with torch.no_grad():
        return y.copy_(signs)


def hooked(register):
    layer = conv(4)
    register(layer, lambda *arguments: None)
    return layer


REFUSED = [
    ("uses one_hot,", lambda: Model(lambda self, x: functional.one_hot(x, 2)[..., 0] * x)),
    ("uses copy under `no_grad`", lambda: Model(straight_through)),
    ("assigns to `.data`", lambda: Model(lambda self, x: setattr(x, "data", x.sign()) or x)),
    ("uses sort,", lambda: Model(lambda self, x: x.sort(2).values)),
    ("uses argsort,", lambda: Model(lambda self, x: x * x.argsort(2))),
    ("uses cumsum over the batch", lambda: Model(lambda self, x: x.cumsum(0))),
    ("has a hook on its gradients", lambda: Model(reverse_by_tensor_hook)),
    ("has a hook on its gradients", lambda: hooked(nn.Module.register_full_backward_hook)),
    ("has a hook on its gradients", lambda: hooked(nn.Module.register_full_backward_pre_hook)),
    ("has a hook on its gradients", lambda: hooked(lambda layer, hook: layer.weight.register_hook(hook))),
    (
        "uses matmul across the samples",
        lambda: Model(lambda self, x: (x.flatten(1) @ x.flatten(1).T).sum(1).view(-1, 1, 1, 1) * x),
    ),
    ("uses alpha_dropout,", nn.AlphaDropout),
    ("uses mean over the batch", lambda: Model(lambda self, x: x - x.mean(0))),
    ("uses relu under `no_grad`", lambda: Model(torch.no_grad()(lambda self, x: x.relu()))),
    ("uses view_as under `no_grad` or in an `autograd.", lambda: Model(lambda self, x: ReversedGradient.apply(x))),
    ("uses an in-place write through a slice", lambda: Model(overwrite_part)),
    ("uses batch_norm without running statistics", lambda: nn.BatchNorm2d(4, track_running_stats=False)),
    ("uses batch_norm with `momentum=None`", lambda: nn.BatchNorm2d(4, momentum=None)),
    ("uses dropout that stays on", lambda: Model(lambda self, x: functional.dropout(x))),
    ("uses pad with the value -inf", lambda: nn.ConstantPad2d(1, -torch.inf)),
    ("uses randn_like,", lambda: Model(lambda self, x: x + torch.randn_like(x) if self.training else x)),
    ("uses mul only in training mode", lambda: Model(lambda self, x: 2 * x if self.training else x)),
    ("uses softmax only in eval mode", lambda: Model(lambda self, x: x if self.training else x.softmax(1))),
    ("draws random numbers", rarely_skipped(random.random)),
    ("draws random numbers", rarely_skipped(numpy.random.rand)),
    ("draws random numbers", rarely_skipped(lambda: torch.rand(1))),
    ("draws random numbers", masked(lambda x: x * (torch.rand(len(x), 1, 1, 1) < 0.8))),
    ("draws random numbers", masked(lambda x: x / 0.8 * (torch.rand(len(x), 1, 1, 1) < 0.7))),
    ("draws random numbers", masked(lambda x: x * (torch.rand(len(x), 1, 1, 1) + 0.5))),
    ("decides by the values in a tensor", lambda: Model(lambda self, x: x if x.sum() > 0 else -x)),
    ("fails:", lambda: conv(3)),
]


def refusal(model):
    with pytest.raises(ArchspecError) as caught:
        archspec.from_module(model, [4, 8, 8])
    return str(caught.value)


@pytest.mark.parametrize(("reason", "create"), REFUSED)
def test_refusals_name_the_module_and_the_operation(reason, create):
    culprit = create()
    message = refusal(nn.Sequential(conv(4), nn.Sequential(culprit), conv(4)))
    assert f"`1.0` ({type(culprit).__name__}) {reason}" in message


@pytest.mark.parametrize(
    "constrain", [lambda weight: weight.data.clamp_(-0.1, 0.1), lambda weight: setattr(weight, "data", weight / 2)]
)
def test_a_model_that_changes_its_weights_is_stopped_before_it_does(constrain):
    def forward(self, x):
        constrain(self.a)
        return x * self.a

    model = Model(forward, a=nn.Parameter(torch.ones(1)))
    assert "changes its weights as it runs" in refusal(model)
    assert model.a.item() == 1


def test_a_head_that_decodes_only_in_eval_mode_is_named():
    def forward(self, maps):
        maps = [self.a(maps[0]), self.b(maps[1])]
        return maps if self.training else torch.cat([each.flatten(2) for each in maps], 2).sigmoid()

    head = type("Detect", (Model,), {})(forward, a=conv(4), b=conv(4))
    parts = {"act": nn.SiLU(), "a": conv(4), "b": conv(4), "c": conv(4), "head": head}
    model = Model(lambda self, x: self.head([self.act(self.a(x)), self.act(self.c(self.b(x)))]), **parts)
    assert "`head` (Detect) uses cat only in eval mode" in refusal(model)


@pytest.mark.parametrize("pack", [lambda *maps: maps, lambda *maps: dict(zip("ab", maps, strict=True))])
def test_outputs_that_change_places_between_the_modes(pack):
    def forward(self, x):
        return pack(self.a(x), self.b(x)) if self.training else pack(self.b(x), self.a(x))

    assert "in another position" in refusal(Model(forward, a=conv(4), b=conv(4)))


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda layer, x: layer(x)[1][1][0], "the cell state of lstm"),
        (lambda layer, x: layer(x, (torch.ones(1, len(x), 3),) * 2)[0], "an initial state other than zeros"),
    ],
)
def test_recurrent_states(read, reason):
    model = Model(lambda self, x: read(self.a, x.flatten(2)), a=nn.LSTM(64, 3, batch_first=True))
    assert reason in refusal(model)


def test_layers_that_share_a_weight_but_not_the_bias():
    model = nn.Sequential(conv(4), conv(4))
    model[1].weight = model[0].weight
    assert "layers that differ share `0.weight`" in refusal(model)


def test_the_check_finds_what_differs_between_the_modes_only_in_a_number():
    model = Model(lambda self, x: self.a(x) * (2 if self.training else 2.00001), a=conv(4))
    assert "fails the check" in refusal(model)


def test_the_check_sees_through_a_softmax_of_large_scores():
    def forward(self, x):
        return (self.a(x) * (100 if self.training else 101)).softmax(1) * x

    assert "fails the check" in refusal(Model(forward, a=nn.Sequential(*(conv(4) for _ in range(16)))))


def test_lazy_layers_are_not_given_shapes():
    model = nn.LazyConv2d(4, 3)
    assert "`weight` is lazy" in refusal(model)
    assert model.has_uninitialized_params()


def test_an_output_needs_a_batch():
    assert "an output that is not a batch of samples" in refusal(Model(lambda self, x: x.flatten()))


def test_a_view_that_an_assignment_has_changed():
    def forward(self, x):
        half = (y := x.relu())[:, :2]
        y[:, 1:] = x[:, 1:]
        return half

    assert "an in-place write through a slice or view" in refusal(Model(forward))


def test_an_unknown_operation_with_many_axes_at_the_end():
    assert "uses sort," in refusal(Model(lambda self, x: x.view(-1, 2, 2, 2, 4, 2, 4).sort().values))


def test_a_class_named_drop_path_must_behave_like_one():
    class DropPath(nn.Module):
        drop_prob = 0.2

        def forward(self, x):  # It does not scale up what it keeps.
            return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.8) if self.training else x

    assert "`1` (DropPath)" in refusal(nn.Sequential(conv(4), DropPath()))
