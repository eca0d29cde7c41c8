"""The `grad-cam` package, on timm's own models, judges our maps."""

from pathlib import Path

import pytest
import pytorch_grad_cam as package
import sklearn.datasets
import timm
import torch

import archspec
from archspec.data.preprocessing import Preprocessing
from archspec.explain.grad_cam import default_layer, grad_cam
from archspec.explain.trained_network import TrainedNetwork
from archspec.importers.transfer import carry_weights
from archspec.tasks import open_task

PHOTOS = sorted((Path(sklearn.datasets.__file__).parent / "images").glob("*.jpg"))


def pair(model, graph):
    preprocessing = Preprocessing(mean=(0.5,) * 3, std=(0.25,) * 3, size=graph.inputs[0].shape[1:])
    network = TrainedNetwork(graph, carry_weights(model, graph).state, lambda: open_task(graph), preprocessing)
    return model.eval(), network, torch.cat([preprocessing.prepare(photo) for photo in PHOTOS])


@pytest.fixture(
    scope="module", params=[False, pytest.param(True, marks=pytest.mark.slow)], ids=["random", "pretrained"]
)
def resnet(request):
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=request.param, zero_init_last=False)
    return pair(model, archspec.load("resnet18", input=(3, 224, 224) if request.param else (3, 64, 64)).graph)


def compare(model, network, images, ours, theirs, target, **options):
    targets = target and [package.utils.model_targets.ClassifierOutputTarget(target)] * len(images)
    with package.GradCAM(model, [model.get_submodule(theirs)], **options) as method:
        expected = torch.from_numpy(method(images, targets))
    layer = network.graph.result(ours) if ours else default_layer(network)
    for image, reference in zip(images, expected, strict=True):
        heat = grad_cam(network, [image[None]], layer, target).heat
        # The package also moves the lowest value to 0; we keep 0 for "no evidence".
        stretched = (heat - heat.min()) / (1 - heat.min())
        print(f"largest difference {(stretched - reference).abs().max():.1e}")
        torch.testing.assert_close(stretched, reference, atol=1e-4, rtol=0)
    assert expected.amax() > 0.99


@pytest.mark.parametrize(
    ("ours", "theirs", "target"),
    [
        (None, "layer4", None),
        ("stage.2", "layer3", 980),
        ("stage.1.block.0", "layer2.0", None),
        ("stem", "maxpool", 980),
    ],
)
def test_heat_maps_agree(resnet, ours, theirs, target):
    compare(*resnet, ours, theirs, target)


def test_heat_maps_of_a_transformer_agree():
    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2)
    graph = archspec.load("vit_tiny", {"depth": 2}, input=(3, 64, 64)).graph

    def as_map(tokens):
        return tokens[:, 1:].unflatten(1, (4, 4)).permute(0, 3, 1, 2)

    compare(*pair(model, graph), None, "blocks.1.norm1", None, reshape_transform=as_map)


def test_guided_gradients_agree(resnet):
    model, network, images = resnet
    method = package.GuidedBackpropReLUModel(model, "cpu")
    for image in images.split(1):
        expected = torch.from_numpy(method(image.clone())).permute(2, 0, 1)
        difference = (grad_cam(network, [image], network.last_map()).guided - expected).abs().max()
        assert difference < 1e-4 * expected.abs().max()
