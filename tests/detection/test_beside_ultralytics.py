"""Against the package itself, which the `peers` extra brings."""

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

import archspec
from tests.detection.peer import peer_maps, peer_model, save_checkpoint, ultralytics, yaml_path
from tests.detection.support import scene, write

pytestmark = pytest.mark.slow

MODELS = [
    "v3/yolov3", "v3/yolov3-spp", "v3/yolov3-tiny", "v5/yolov5n", "v5/yolov5n-p6", "v6/yolov6n", "v8/yolov8n",
    "v8/yolov8m", "v8/yolov8n-p2", "v8/yolov8n-p6", "v8/yolov8n-ghost", "v8/yolov8n-ghost-p2", "v8/yolov8n-ghost-p6",
    "v9/yolov9t", "v9/yolov9s", "v9/yolov9m", "v9/yolov9c", "v9/yolov9e", "v10/yolov10n", "v10/yolov10s",
    "v10/yolov10m", "v10/yolov10b", "v10/yolov10l", "v10/yolov10x", "11/yolo11n", "11/yolo11m", "12/yolo12n",
    "12/yolo12l", "26/yolo26n", "26/yolo26m", "26/yolo26n-p2", "26/yolo26n-p6",
]  # fmt: skip

REARRANGED = """
nc: 3
activation: nn.LeakyReLU(0.1)
backbone:
  - [-1, 1, Focus, [16, 3]]
  - [-1, 1, DWConv, [32, 3, 2]]
  - [-1, 2, GhostBottleneck, [32]]
  - [-1, 1, GhostBottleneck, [64, 3, 2]]
  - [-1, 1, Conv, [16, 1]]
  - [3, 2, C2fCIB, [64, True, True]]
  - [-1, 1, Conv, [128, 4, 2, 1, 2, 1, False]]
  - [-1, 1, A2C2f, [128, True, 2]]
  - [-1, 1, SPP, [128, [3, 5]]]
  - [-1, 1, Conv, [128, 2]]
  - [-1, 1, nn.MaxPool2d, [2, 1]]
head:
  - [-1, 1, nn.Upsample, [None, 2, bilinear]]
  - [[5, -1], 1, Concat, [1]]
  - [-1, 1, RepNCSPELAN4, [64, 32, 24, 2]]
  - [[10, 13], 1, Detect, [nc]]
"""


@torch.no_grad()
def randomized(model, images):
    """With statistics near the true ones, which keeps the signal alive."""
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.uniform_(*((-0.3, 0.3) if name.endswith("bias") else (0.5, 1.5)))

    def set_statistics(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance * 1.5 + 0.01)

    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(set_statistics) for norm in norms]
    model(images)
    for hook in hooks:
        hook.remove()
    return model


@torch.no_grad()
def check_checkpoint(model, folder):
    images = torch.rand(1, 3, 64, 128)
    network = archspec.import_model(save_checkpoint(randomized(model, images), folder / "best.pt"))
    ours = network.compile("cpu").eval().double()(images.double()).values()
    for actual, expected in zip(ours, peer_maps(model.double(), images.double()), strict=True):
        assert expected.std((2, 3)).mean() > 1e-3
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.std((2, 3)).mean()))
    return network


@pytest.mark.parametrize("name", MODELS)
def test_its_models(name, tmp_path):
    model, from_yaml = peer_model(yaml_path(name)), archspec.import_model(yaml_path(name))
    from_checkpoint = check_checkpoint(model, tmp_path)
    assert len(from_yaml.text().splitlines()) <= 70
    assert [(node.path, node.op) for node in from_yaml.graph.nodes if node.op.kind != "shape"] == [
        (node.path, node.op) for node in from_checkpoint.graph.nodes if node.op.kind != "shape"
    ]


def test_a_rearranged_model(tmp_path):
    (tmp_path / "mine.yaml").write_text(REARRANGED)
    assert "left out the rows 4" in check_checkpoint(peer_model(tmp_path / "mine.yaml"), tmp_path).notes[0]


def test_a_bias_before_a_norm_as_in_the_first_yolo12_weights(tmp_path):
    model = peer_model("yolo12n.yaml")
    for name, layer in model.named_modules():
        if name.endswith("pe.conv"):
            layer.bias = torch.nn.Parameter(torch.zeros(layer.out_channels))
    check_checkpoint(model, tmp_path)


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_the_same_boxes_from_its_checkpoint_and_from_our_onnx_file(name, tmp_path):
    image, model = write(tmp_path / "a.png", scene(0, (128, 128))[0]), peer_model(f"{name}.yaml", nc=3)
    for layer in model.model[-1].modules():
        if isinstance(layer, torch.nn.Conv2d) and layer.out_channels == 3:
            torch.nn.init.normal_(layer.weight, std=0.5)
    checkpoint = save_checkpoint(randomized(model, to_tensor(Image.open(image))[None]), tmp_path / "best.pt", 128)
    archspec.import_model(checkpoint).save(tmp_path / "net.yaml", tmp_path / "net.safetensors")
    ours = archspec.open_model(tmp_path / "net.safetensors", device="cpu")
    ours.export(tmp_path / "net.onnx")
    rows = [[*box["box"], box["score"], box["index"]] for box in ours.predict(image, threshold=0.002)[0]["boxes"]][:10]
    assert len(rows) == 10
    for file in (checkpoint, tmp_path / "net.onnx"):
        options = {"nms": False} if name == "yolo26n" else {}
        [result] = ultralytics().YOLO(file, task="detect").predict(image, conf=0.002, **options)
        theirs = result.boxes.data[:10].clone()
        theirs[:, 2:4] = theirs[:, 2:4].maximum(theirs[:, :2])  # Random weights can give a negative width.
        torch.testing.assert_close(theirs, torch.tensor(rows), rtol=0, atol=0.05)
