"""The five networks that the speed benchmarks run, each as a spec and as the hand-written model."""

import statistics
from functools import partial

import timm
import torch
import torchvision

import archspec
from archspec.importers.transfer import carry_weights

REFERENCES = {
    "resnet50": torchvision.models.resnet50,
    "res2net50": partial(timm.create_model, "res2net50_26w_4s"),
    "densenet121": torchvision.models.densenet121,
    "googlenet": partial(torchvision.models.googlenet, transform_input=False, init_weights=False),
    "mobilenet_v2": torchvision.models.mobilenet_v2,
}


def images(batch):
    generator = torch.Generator().manual_seed(batch)
    return torch.randn(batch, 3, 224, 224, generator=generator) + torch.randn(batch, 3, 1, 1, generator=generator)


@torch.no_grad()
def twins(name):
    """The reference and the compiled spec in eval mode, with the same random weights and statistics.

    Each convolution is scaled to give values near 1, since subnormal numbers are slow and would hide an error.
    """
    torch.manual_seed(0)
    reference = REFERENCES[name]().eval()

    def rescale(layer, inputs, output):
        size = output.square().mean().sqrt()
        layer.weight.div_(size)
        return output / size

    hooks = []
    for layer in reference.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for scale, shift in ((layer.weight, layer.bias), (layer.running_var, layer.running_mean)):
                scale.uniform_(0.5, 2)
                shift.uniform_(-0.2, 0.2)
        elif isinstance(layer, torch.nn.Conv2d):
            hooks.append(layer.register_forward_hook(rescale))
    reference(images(1))
    for hook in hooks:
        hook.remove()
    network = archspec.load(name)
    model = network.compile("cpu").eval()
    model.load_state_dict(carry_weights(reference, network.graph).state)
    return reference, model


def spread(ratios):
    """`1.90 (1.85-1.97)`: the median and the quartiles."""
    low, median, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{median:.2f} ({low:.2f}-{high:.2f})"
