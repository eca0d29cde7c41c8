"""Imported specs read as if written by hand, and go on working after an edit."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

import archspec
from archspec.importers.transfer import carry_weights
from tests.importers.models import Model, assert_same, conv, imported
from tests.support import randomize

models = pytest.importorskip("torchvision.models")


class Residual(nn.Module):
    def __init__(self, channels, out, stride, act):
        super().__init__()
        self.body = nn.Sequential(conv(channels, out, stride=stride, bias=False), nn.BatchNorm2d(out, 1e-3), act())
        self.drop = nn.Dropout(0.1)
        self.skip = conv(channels, out, 1, stride=stride) if stride > 1 or channels != out else nn.Identity()

    def forward(self, x):
        return self.drop(self.body(x)) + self.skip(x)


def assert_takes_weights_of(model, text, shape):
    network = archspec.loads(text)
    compiled = network.compile("cpu").double()
    compiled.load_state_dict(carry_weights(randomize(model), network.graph).state)
    assert_same(model, compiled, shape)


def test_a_users_network():
    def stage(channels, out, stride, depth, act=nn.ReLU):
        return nn.Sequential(*(Residual(out if i else channels, out, 1 if i else stride, act) for i in range(depth)))

    model = Model(
        lambda self, x: self.fc(self.deep(self.shallow(x)).mean((2, 3))),
        shallow=stage(4, 4, 1, 4),
        deep=stage(4, 8, 2, 3, nn.SiLU),
        fc=nn.Linear(8, 10),
    )
    assert imported(model).partition("input: ")[2] == (
        """[4, 8, 8]
params: {classes: 10}
defaults: {batch_norm: {eps: 0.001}}

blocks:
  residual:
    params: {out: required, stride: 1, act: relu}
    layers:
      - add:
          main: [{name: body, conv_bn: {out: $out, kernel: 3, stride: $stride, act: $act}}, dropout: 0.1]
          shortcut:
            - {name: skip, conv: {out: $out, kernel: 1, stride: $stride}, when: $stride > 1 or $in_channels != $out}

layers:
  - {name: shallow, residual: {out: 4}, repeat: 4}
  - {name: deep, residual: {out: 8, stride: 2 if $first else 1, act: silu}, repeat: 3}
  - global_avg_pool
  - flatten
  - {name: fc, linear: $classes}
"""
    )


def test_resnet50_is_short_and_can_be_edited():
    with torch.device("meta"):
        text = archspec.from_module(models.resnet50(), [3, 32, 32]).text()
    assert len(text.splitlines()) <= 60
    assert "{name: layer3, bottleneck: {width: 256, stride: 2 if $first else 1}, repeat: 6}" in text
    deeper = archspec.loads(text.replace("repeat: 6", "repeat: 23"), params={"classes": 10})
    with torch.device("meta"):
        assert deeper.analyze().params == sum(map(torch.numel, models.resnet101(num_classes=10).parameters()))


def test_mobilenet_takes_other_widths():
    text = imported(
        models.MobileNetV2(7, inverted_residual_setting=[[1, 16, 1, 1], [6, 24, 3, 2], [6, 32, 2, 1]]), (3, 16, 16)
    )
    wider = models.MobileNetV2(7, inverted_residual_setting=[[1, 16, 1, 1], [6, 32, 3, 2], [6, 32, 2, 1]])
    assert_takes_weights_of(wider, text.replace("out: 24", "out: 32"), (3, 16, 16))


def test_dense_connections():
    text = imported(models.DenseNet(4, (3, 4, 4), 8, num_classes=5), (3, 32, 32))
    assert "{name: denseblock2, dense_block: {count: 4, layers: [dense_layer]}}" in text
    deeper = models.DenseNet(4, (5, 4, 4), 8, num_classes=5)
    assert_takes_weights_of(deeper, text.replace("count: 3", "count: 5"), (3, 32, 32))


def test_stochastic_depth_rises_as_the_models_does():
    stages = [models.convnext.CNBlockConfig(4, 8, 3), models.convnext.CNBlockConfig(8, None, 4)]
    text = imported(models.ConvNeXt(stages, stochastic_depth_prob=0.3, num_classes=5), (3, 16, 16))
    chances = [node.op.p for node in archspec.loads(text).graph.nodes if node.op.key == "drop_path"]
    assert chances == pytest.approx([0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3])
    assert "repeat: 4" in text


@pytest.mark.parametrize("join", [lambda a, b: torch.cat([b, a], 1), lambda a, b: b + a, lambda a, b: b * a])
def test_branches_run_in_the_models_order(join):
    model = Model(lambda self, x: join(self.early(x), self.late(x)), late=conv(4, kernel=1), early=conv(4))
    graph = archspec.loads(imported(model)).graph
    assert [node.op.kernel for node in graph.nodes if node.op.key == "conv"] == [3, 1]


def test_training_only_heads():
    def forward(self, x):
        x = self.stem(x)
        aux = self.aux(x.mean((2, 3))) if self.training else None
        out = self.fc(self.top(x).mean((2, 3)))
        return {"out": out, "deep": aux} if self.training else out

    model = Model(forward, stem=conv(4), aux=nn.Linear(4, 3), top=conv(4), fc=nn.Linear(4, 3))
    network = archspec.loads(imported(model), params={"classes": 7})
    outputs = network.compile("cpu")(torch.zeros(1, 4, 8, 8))
    assert {name: tensor.shape for name, tensor in outputs.items()} == {"out": (1, 7), "deep": (1, 7)}
    assert [output.training_only for output in network.graph.outputs] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("small", "large", "edits"),
    [
        ("convnext_tiny", "convnext_small", {"repeat: 9": "repeat: 27"}),
        ("convnext_small", "convnext_base", {"out: 96": "out: 128"}),
        ("densenet121", "densenet169", {"count: 24": "count: 32", "count: 16": "count: 32"}),
        ("shufflenet_v2_x1_0", "shufflenet_v2_x1_5", {": 58": ": 88", ": 116": ": 176", ": 232": ": 352"}),
        (
            "efficientnet_b0",
            "efficientnet_b1",
            {"repeat: 4": "repeat: 5", "repeat: 3": "repeat: 4", "repeat: 2": "repeat: 3"}
            | {
                "expand: false}": "expand: false}\n        repeat: 2",
                "320, kernel: 3}": "320, kernel: 3}\n        repeat: 2",
            },
        ),
    ],
)
def test_an_edit_turns_a_model_into_its_larger_sibling(small, large, edits):
    text = archspec.from_module(models.get_model(small), [3, 32, 32]).text()
    for old, new in edits.items():
        text = text.replace(old, new)
    assert_takes_weights_of(models.get_model(large), text, (3, 32, 32))


def test_a_change_of_width_adds_a_projection_but_keeps_the_depth_and_the_strides():
    class Unit(nn.Module):
        def __init__(self, channels, out, down):
            super().__init__()
            self.a, self.b = conv(channels, out), conv(out)
            self.pool = nn.MaxPool2d(3, 2, 1) if down else nn.Identity()
            self.skip = conv(channels, out, 1, stride=2) if down else nn.Identity()

        def forward(self, x):
            return self.pool(self.b(self.a(x))) + self.skip(x)

    text = imported(nn.Sequential(Unit(4, 6, True), Unit(6, 6, False), Unit(6, 10, True)))
    assert archspec.loads(text.replace("out: 10", "out: 6")).analyze().outputs["out"] == (6, 2, 2)

    text = imported(nn.Sequential(Residual(4, 4, 1, nn.ReLU), Residual(4, 4, 1, nn.ReLU), Residual(4, 6, 2, nn.ReLU)))
    wider = nn.Sequential(Residual(4, 5, 1, nn.ReLU), Residual(5, 5, 1, nn.ReLU), Residual(5, 6, 2, nn.ReLU))
    assert_takes_weights_of(wider, text.replace("out: 4", "out: 5"), (4, 8, 8))


def test_tensorflows_padding_is_said_once_and_holds_at_other_sizes():
    same = pytest.importorskip("timm.layers").Conv2dSame
    convolutions = [same(4, 4, kernel, stride, bias=False) for kernel, stride in [(3, 2), (1, 1), (3, 1), (5, 2)]]
    model = nn.Sequential(*(nn.Sequential(each, nn.BatchNorm2d(4)) for each in convolutions))
    text = imported(model)
    assert text.count("padding") == 1
    assert_takes_weights_of(model, text, (4, 11, 14))


def test_a_gain_that_falls_with_the_fan_in_follows_an_edit_of_the_width():
    def unit(channels, out):
        def forward(self, x):
            return self.b(self.a(x).relu()).sin() * (1.7 / channels**0.5)

        return type("Unit", (Model,), {})(forward, a=conv(channels, out), b=conv(out))

    assert "1.7 / sqrt($in_channels)" in imported(nn.Sequential(unit(4, 6), unit(6, 10), unit(10, 4)))


def test_a_last_layer_that_also_runs_earlier_is_no_classifier():
    assert "classes" not in imported(Model(lambda self, x: self.a(self.a(x).relu()), a=conv(4, kernel=1)))


def test_a_u_net_takes_other_sizes():
    def forward(self, x):
        skip = self.down(x)
        low = self.low(functional.max_pool2d(skip, 2))
        return self.up(torch.cat([skip, functional.interpolate(low, skip.shape[2:], mode="bilinear")], 1))

    model = Model(forward, down=conv(4), low=conv(4), up=conv(8, 2, 1))
    network = archspec.from_module(model, [4, 8, 8])
    compiled = network.compile("cpu")
    compiled.load_state_dict(network.state_dict())
    assert_same(model, compiled, (4, 11, 13))


def test_names_that_the_language_refuses_are_changed():
    parts = {name: conv(4) for name in ("input", "layers", "名前", "a b", "a_b", "repeat", "yes", "1e3", "self_")}
    model = type("Add: {x}\n", (Model,), {})(lambda self, x: sum(x := layer(x) for layer in self.children()), **parts)
    assert "name: input_layer" in imported(model)


def random_module(generator, depth):
    """A module of 4 channels with random wiring. Its class recurs, in forms that differ."""
    leaves = [
        lambda: conv(4, kernel=generator.choice([1, 3]), groups=generator.choice([1, 4])),
        lambda: nn.BatchNorm2d(4, eps=generator.choice([1e-5, 1e-3])),
        lambda: generator.choice([nn.ReLU(), nn.Tanh(), nn.LeakyReLU(0.1), nn.Dropout(generator.choice([0.1, 0.2]))]),
        lambda: nn.Sequential(conv(4, bias=False), nn.BatchNorm2d(4), generator.choice([nn.Tanh, nn.ELU])()),
    ]
    if not depth or generator.random() < 0.3:
        return generator.choice(leaves)()
    if generator.random() < 0.3:
        seeds = [generator.randrange(2) + generator.randrange(3) * 100 for _ in range(generator.randint(1, 3))]
        return nn.Sequential(*(random_module(random.Random(seed), depth - 1) for seed in seeds for _ in range(2)))
    count = generator.randint(1, 4)
    parts = nn.ModuleList(random_module(generator, depth - 1) for _ in range(count))
    wiring = [(generator.randrange(i + 1), generator.randrange(i + 2), generator.randrange(5)) for i in range(count)]

    def forward(self, x):
        values, used = [x], {0}
        for part, (source, other, how) in zip(self.parts, wiring, strict=True):
            y = part(values[source])
            z = [*values, y][other]
            joins = [lambda y=y: y, lambda y=y, z=z: y + z, lambda y=y, z=z: z.sigmoid() * y]
            joins += [lambda y=y, z=z: torch.cat([z[:, :1], y[:, 1:]], 1), lambda y=y, z=z: z - y / 2]
            values.append(joins[how]())
            used.add(source)
        return sum(value for place, value in enumerate(values) if place not in used)

    return type(generator.choice(["Cell", "Unit"]), (Model,), {})(forward, parts=parts)


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 400))])
def test_random_wiring(seed):
    generator = random.Random(seed)
    torch.manual_seed(seed)
    assert imported(nn.Sequential(*(random_module(generator, 2) for _ in range(3))), (4, 4, 4))


def test_a_class_whose_parts_have_roles_is_a_block_though_they_are_of_one_class():
    def residual():
        return type("Residual", (Model,), {})(lambda self, x: x + self.a(x), a=conv(4))

    layer = type("Layer", (Model,), {})
    layers = [layer(lambda self, x: self.ffn(self.mixer(x)), mixer=residual(), ffn=residual()) for _ in range(3)]
    assert "layer: {}, repeat: 3" in imported(nn.Sequential(*layers))
