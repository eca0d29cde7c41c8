"""The `grad-cam` package, on timm's own model, judges our maps. It is no dependency: `pip install grad-cam` first."""

from pathlib import Path

import pytest
import torch

import archspec
from archspec.data.images import Preprocessing
from archspec.explain.grad_cam import grad_cam
from archspec.explain.subject import Subject
from archspec.importers.transfer import carry_weights

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pretrained():
    package = pytest.importorskip("pytorch_grad_cam")
    model = pytest.importorskip("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
    graph = archspec.load("resnet18").graph
    config = model.pretrained_cfg
    preprocessing = Preprocessing(mean=config["mean"], std=config["std"], size=(224, 224))
    photos = sorted((Path(pytest.importorskip("sklearn.datasets").__file__).parent / "images").glob("*.jpg"))
    images = torch.cat([preprocessing.prepare(photo) for photo in photos])
    return package, model, Subject(graph, carry_weights(model, graph).state, preprocessing), images


@pytest.mark.parametrize("target", [None, 980])
@pytest.mark.parametrize(
    ("ours", "theirs"), [(None, "layer4"), ("stage.2", "layer3"), ("stage.1.block.0", "layer2.0"), ("stem", "maxpool")]
)
def test_heat_maps_agree(pretrained, ours, theirs, target):
    package, model, subject, images = pretrained
    layer = subject.graph.result(ours) if ours else subject.last_map()
    targets = target and [package.utils.model_targets.ClassifierOutputTarget(target)] * len(images)
    with package.GradCAM(model, [model.get_submodule(theirs)]) as method:
        expected = torch.from_numpy(method(images, targets))
    assert expected.amax() > 0.99
    for evidence, reference in zip(grad_cam(subject, images, layer, target), expected, strict=True):
        # The package also moves the lowest value to 0; we keep 0 for "no evidence".
        stretched = (evidence.heat - evidence.heat.min()) / (1 - evidence.heat.min())
        print(f"largest difference {(stretched - reference).abs().max():.1e}")
        torch.testing.assert_close(stretched, reference, atol=1e-4, rtol=0)


def test_guided_gradients_agree(pretrained):
    package, model, subject, images = pretrained
    method = package.GuidedBackpropReLUModel(model, "cpu")
    for image, evidence in zip(images, grad_cam(subject, images, subject.last_map()), strict=True):
        expected = torch.from_numpy(method(image[None].clone())).permute(2, 0, 1)
        difference = (evidence.guided - expected).abs().max() / expected.abs().max()
        print(f"largest relative difference {difference:.1e}")
        assert difference < 1e-4
