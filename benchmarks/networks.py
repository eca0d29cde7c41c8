"""The networks that the speed benchmarks run, each as a spec and, where there is one, as the hand-written model."""

import statistics
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
import torchvision

import archspec
from archspec.importers.transfer import carry_weights


def timm_model(name, **options):
    import timm  # A machine with few packages can still time torchvision's networks.

    return timm.create_model(name, **options)


REFERENCES = {
    "resnet50": torchvision.models.resnet50,
    "res2net50": partial(timm_model, "res2net50_26w_4s"),
    "densenet121": torchvision.models.densenet121,
    "googlenet": partial(torchvision.models.googlenet, transform_input=False, init_weights=False),
    "mobilenet_v2": torchvision.models.mobilenet_v2,
}

DETECTOR = """
description: A pyramid on ResNet-18 with a head at three sizes, as in RetinaNet.
input: [3, 384, 640]
blocks:
  predictions:
    layers: [{conv_bn: {out: 96, kernel: 3, act: silu}, repeat: 2}, conv: {out: 85, kernel: 1}]
layers:
  - {name: encoder, network: {extends: resnet18, until: stage}}
  - {name: p5, conv: {out: 96, kernel: 1}}
  - {name: p4, add: [upsample: 2, [from: encoder.stage.2, conv: {out: 96, kernel: 1}]]}
  - {name: p3, add: [upsample: 2, [from: encoder.stage.1, conv: {out: 96, kernel: 1}]]}
  - bundle: {small: [predictions], medium: [from: p4, predictions], large: [from: p5, predictions]}
"""
WAVEFORM = """
description: A residual network on twelve leads of an electrocardiogram.
input: [12, 5000]
layers:
  - conv_bn: {out: 32, kernel: 15, stride: 2}
  - for: {width: [64, 128, 192, 256]}
    layers:
      - conv_bn: {out: $width, kernel: 7, stride: 2}
      - add: [identity, [conv_bn: {out: $width, kernel: 5}, conv_bn: {out: $width, kernel: 5, act: identity}]]
      - relu
  - global_avg_pool
  - flatten
  - linear: 5
"""


class Other(NamedTuple):
    batches: tuple[int, ...]
    spec: Callable | None = None  # Else the bundled one of its name.
    reference: Callable | None = None  # Else the peers get torch's export of our module.


OTHERS = {
    "efficientnet_b0": Other((1,), reference=torchvision.models.efficientnet_b0),
    "convnext_tiny": Other((1,), reference=torchvision.models.convnext_tiny),
    "resnext50": Other((3,), reference=torchvision.models.resnext50_32x4d),
    "repvgg_a0": Other((4,), reference=partial(timm_model, "repvgg_a0")),
    "unet_resnet18_512": Other((1,), partial(archspec.load, "unet_resnet18", input=(3, 512, 512))),
    "detector": Other((1,), partial(archspec.loads, DETECTOR)),
    "vit_tiny": Other((1, 8), reference=partial(timm_model, "vit_tiny_patch16_224")),
    "mobilevit_xxs": Other((1,), reference=partial(timm_model, "mobilevit_xxs")),
    "resnet20": Other((1, 64)),
    "waveform": Other((1, 16), partial(archspec.loads, WAVEFORM)),
}


@cache
def network_of(name):
    spec = OTHERS[name].spec if name in OTHERS else None
    return spec() if spec else archspec.load(name)


def hand_written(name):
    make = OTHERS[name].reference if name in OTHERS else REFERENCES.get(name)
    return make and make()


def images(batch):
    generator = torch.Generator().manual_seed(batch)
    return torch.randn(batch, 3, 224, 224, generator=generator) + torch.randn(batch, 3, 1, 1, generator=generator)


@torch.no_grad()
def with_random_weights(model, x):
    """In eval mode. Each convolution gives values near 1, since subnormal numbers are slow and would hide an error."""
    torch.manual_seed(0)

    def rescale(layer, inputs, output):
        size = output.square().mean().sqrt()
        layer.weight.div_(size)
        return output / size

    hooks = []
    for layer in model.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            for scale, shift in ((layer.weight, layer.bias), (layer.running_var, layer.running_mean)):
                scale.uniform_(0.5, 2)
                shift.uniform_(-0.2, 0.2)
        elif isinstance(layer, torch.nn.modules.conv._ConvNd):
            hooks.append(layer.register_forward_hook(rescale))
    model.eval()(x)
    for hook in hooks:
        hook.remove()
    return model


def twins(name):
    """The reference and the compiled spec in eval mode, with the same random weights and statistics."""
    torch.manual_seed(0)
    reference, network = with_random_weights(REFERENCES[name](), images(1)), archspec.load(name)
    model = network.compile("cpu").eval()
    model.load_state_dict(carry_weights(reference, network.graph).state)
    return reference, model


def spread(ratios):
    """`1.90 (1.85-1.97)`: the median and the quartiles."""
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{median:.2f} ({low:.2f}-{high:.2f})"
