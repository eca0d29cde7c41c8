"""Any bundled CNN as the backbone of another spec."""

import pytest
import timm
import torch

import archspec
from archspec.language.spec.sources import bundled_specs
from tests.support import randomize

PYRAMID = """
input: [3, 64, 96]
params: {backbone: resnet18}
layers:
  - {name: body, network: {extends: $backbone, until: "@32"}}
  - bundle: {for: {stride: [4, 8, 16, 32]}, layers: [from: body@$stride]}
"""
TYPICAL = ["alexnet", "convnext_tiny", "densenet121", "hrnet_w18_small", "inception_v3", "resnet20", "yolov8n"]
# These have no map of an image to give: they start from a vector, or work on tokens.
NO_CNNS = ("dcgan_generator", "highway", "mixer_s16", "vit_tiny")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("mobilenet_v2", "mobilenetv2_100"),
        ("convnext_tiny", "convnext_tiny"),
        ("efficientnet_b0", "efficientnet_b0"),
        ("res2net50", "res2net50_26w_4s"),
    ],
)
def test_the_strides_are_where_timm_takes_its_features(ours, theirs):
    with torch.device("meta"):
        features = timm.create_model(theirs, features_only=True).eval()(torch.empty(1, 3, 64, 96))
    shapes = list(archspec.loads(PYRAMID, {"backbone": ours}).analyze().outputs.values())
    expected = [tuple(feature.shape[1:]) for feature in features[-4:]]
    # timm leaves out the wide 1x1 convolution that some networks have before their pool.
    assert shapes[:3] == expected[:3]
    assert shapes[3][1:] == expected[3][1:]


def test_the_strides_of_a_resnet_are_its_stages():
    pyramid = archspec.loads(PYRAMID)
    model = randomize(pyramid.compile("cpu", outputs=[f"body.stage.{index}" for index in range(4)])).eval()
    outputs = model(torch.randn(1, 3, 64, 96))
    assert all(torch.equal(outputs[str(index)], outputs[f"body.stage.{index}"]) for index in range(4))


def test_a_stride_can_be_set_from_outside():
    text = "input: [3, 64, 64]\nparams: {end: stage}\nlayers: [network: {extends: resnet18, until: $end}]"
    assert archspec.loads(text, {"end": "@16"}).graph.nodes[-1].shape == (256, 4, 4)


def encoders():
    others = [name for name in bundled_specs() if name not in (*TYPICAL, *NO_CNNS)]
    return [*TYPICAL, *(pytest.param(name, marks=pytest.mark.slow) for name in others)]


@pytest.mark.parametrize("encoder", encoders())
def test_the_segmentation_networks_take_any_cnn(encoder):
    if len(archspec.load(encoder).graph.inputs[0].shape) != 3:
        return  # A network for signals or text.
    for name, classes in (("unet_resnet18", 2), ("deeplabv3plus_resnet50", 21)):
        network = archspec.load(name, {"encoder": encoder}, input=[3, 128, 192])
        assert network.analyze().outputs == {"out": (classes, 128, 192)}
        if encoder not in TYPICAL:  # Only in the slow sweep.
            assert network.compile("cpu").eval()(torch.randn(1, 3, 128, 192)).shape == (1, classes, 128, 192)


@pytest.mark.parametrize(("stride", "channels"), [(4, 128), (16, 512)])
def test_a_network_that_ends_at_a_stride_leaves_out_what_only_later_layers_need(stride, channels):
    text = f'input: [3, 64, 64]\nlayers: [{{name: body, network: {{extends: hrnet_w18_small, until: "@{stride}"}}}}]'
    part = archspec.loads(text).compile("cpu").eval()
    path = f"merge.{stride.bit_length() - 3}"
    whole = randomize(archspec.load("hrnet_w18_small").compile("cpu", outputs=[path])).eval()
    weights = whole.state_dict()
    part.load_state_dict({key: weights[key.removeprefix("body.")] for key in part.state_dict()})
    images = torch.randn(1, 3, 64, 64)
    result = part(images)
    assert result.shape == (1, channels, 64 // stride, 64 // stride)
    assert torch.equal(result, whole(images)[path])
    result.sum().backward()
    assert all(parameter.grad is not None for parameter in part.parameters())
