"""The bundled detectors and their patches, against figures that were recorded from Ultralytics."""

import json

import numpy
import pytest
import torch

import archspec
from archspec.analysis.detector import find_detector
from tests.detection.peer import FAMILIES, RECORDED, digest, seeded_images, seeded_state

FIGURES = json.loads(RECORDED.read_text())


def parameters(network):
    graph = network.graph
    return sum(map(graph.parameters, graph.nodes))


def fixed_weights(family):
    """Ultralytics stores the numbers of the 16 bins as weights."""
    return 0 if family == "yolo26" else 16


@pytest.mark.parametrize("scale", "nsmlx")
@pytest.mark.parametrize("family", FAMILIES)
def test_parameters_at_every_scale(family, scale):
    network = archspec.load(f"{family}n", {"scale": scale})
    assert parameters(network) == FIGURES["parameters"][family + scale] - fixed_weights(family)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_outputs_from_the_same_weights(family):
    module = archspec.load(f"{family}n").compile("cpu").eval()
    module.load_state_dict(seeded_state(module))
    maps = module.double()(seeded_images()).values()
    numpy.testing.assert_allclose(digest(maps), FIGURES["outputs"][f"{family}n"], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("family", ["yolov8", "yolo26"])
def test_the_p2_patch(family):
    network = archspec.load(f"{family}n", patches=["yolo_p2"])
    assert parameters(network) == FIGURES["parameters"][f"{family}n-p2"] - fixed_weights(family)
    assert find_detector(network.graph).strides == ((4, 4), (8, 8), (16, 16), (32, 32))


@pytest.mark.parametrize(("family", "backbone"), [("yolov8", "resnet18"), ("yolo26", "mobilenet_v3_small")])
def test_the_backbone_patch(family, backbone):
    network = archspec.load(f"{family}n", {"backbone": backbone}, patches=["yolo_backbone", "yolo_p2"])
    assert [stride for stride, _ in find_detector(network.graph).strides] == [4, 8, 16, 32]
    assert network.graph.scope("backbone").label == backbone


def test_a_detector_of_one_level_with_strides_that_differ_by_axis():
    spec = "input: [1, 50, 100]\nlayers: [conv_bn: {out: 8, kernel: 3, stride: [4, 8]}, detect: {classes: 3, bins: 4}]"
    network = archspec.loads(spec)
    detector = find_detector(network.graph)
    assert (detector.classes, detector.bins, detector.strides, detector.nms_free) == (3, 4, ((8, 4),), False)


def test_other_networks_are_no_detectors():
    own = "input: [3, 8, 8]\nblocks: {detect: {layers: [conv: {out: 5, kernel: 1}]}}\nlayers: [detect]"
    assert find_detector(archspec.loads(own).graph) is None
    assert find_detector(archspec.load("lenet5").graph) is None


def test_an_unknown_scale_is_named():
    with pytest.raises(archspec.SpecError, match="n, s, m, l"):
        archspec.load("yolo11n", {"scale": "xl"})


def test_a_module_after_a_level_reaches_the_head():
    graph = archspec.loads("{extends: yolov8n, edits: [{after: top_down3, insert: eca}]}").graph
    assert find_detector(graph).features[0] == graph.result("neck.eca").id
