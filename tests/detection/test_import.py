"""Ultralytics' model files, with a model in plain torch that is pickled as theirs are."""

import os

import pytest
import torch
import yaml
from torch import nn

import archspec
from archspec.diagnostics import ArchspecError

MODEL = """\
nc: 2  # classes
scales:
  n: [0.33, 0.25, 1024]
  s: [0.67, 0.5, 64]
backbone:
  - [-1, 1, Conv, [32, 3, 4]]
  - [-1, 3, C2f, [64, True]]
  - [-1, 1, Conv, [128, 3, 2]]
head:
  - [-1, 1, nn.Upsample, [None, 2, "nearest"]]
  - [[-1, 1], 1, Concat, [1]]
  - [[4, 2], 1, Detect, [nc]]
"""


class Conv(nn.Module):
    def __init__(self, before, after, kernel=1, stride=1):
        super().__init__()
        self.conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
        self.bn, self.act = nn.BatchNorm2d(after, eps=1e-3), nn.SiLU()
        for tensor in self.bn.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class C2f(nn.Module):
    def __init__(self):
        super().__init__()
        self.cv1, self.cv2 = Conv(8, 16), Conv(24, 16)
        self.m = nn.Sequential(Conv(8, 8, 3), Conv(8, 8, 3))

    def forward(self, x):
        both = self.cv1(x)
        return self.cv2(torch.cat([both, both[:, 8:] + self.m(both[:, 8:])], 1))


class Detect(nn.Module):
    def __init__(self):
        super().__init__()
        self.cv2, self.cv3 = (
            nn.ModuleList(nn.Sequential(Conv(c, mid, 3), Conv(mid, mid, 3), nn.Conv2d(mid, out, 1)) for c in (48, 32))
            for mid, out in ((64, 64), (48, 2))
        )
        self.dfl = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, maps):
        return [torch.cat([box(x), score(x)], 1) for x, box, score in zip(maps, self.cv2, self.cv3, strict=True)]


class DetectionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.yaml, self.names = yaml.safe_load(MODEL) | {"scale": "n"}, {0: "cat", 1: "dog"}
        rows = [Conv(3, 8, 3, 4), C2f(), Conv(16, 32, 3, 2), nn.Upsample(scale_factor=2), nn.Identity(), Detect()]
        self.model = nn.Sequential(*rows)

    def forward(self, x):
        fine = self.model[:2](x)
        coarse = self.model[2](fine)
        return self.model[5]([torch.cat([self.model[3](coarse), fine], 1), coarse])


def saved(model, folder, **others):
    torch.save({"model": model, "ema": None, "train_args": {"imgsz": 32}, **others}, folder / "best.pt")
    return folder / "best.pt"


def written(folder, name="yolov8n-mine.yaml", text=MODEL):
    (folder / name).write_text(text)
    return folder / name


def test_a_checkpoint_in_half_precision(tmp_path):
    model, images = DetectionModel().half().eval(), torch.rand(2, 3, 32, 48)
    archspec.import_model(saved(model, tmp_path)).save(tmp_path / "net.yaml", tmp_path / "net.safetensors")
    opened = archspec.open_model(tmp_path / "net.yaml", tmp_path / "net.safetensors", device="cpu")
    torch.testing.assert_close(list(opened.module(images).values()), model.float()(images))
    assert (opened.classes, opened.preprocessing.size) == (("cat", "dog"), (32, 32))


def test_no_pickled_code_runs(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (os.fspath(tmp_path / "ran"), "w")

    archspec.import_model(saved(DetectionModel(), tmp_path, extra=Marker()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("layer", "name", "value", "message"),
    [
        ("1.cv1", "act", nn.ReLU(), "`model.1.cv1.bn`.*ReLU follows it, not silu"),
        ("2.conv", "stride", (1, 1), "its stride is"),
        ("0.bn", "eps", 1e-5, "its eps is"),
        ("1", "cv2", Conv(24, 16, 3), "it holds 16x24x3x3, not 16x24x1x1"),
    ],
)
def test_a_module_that_was_changed_is_refused(tmp_path, layer, name, value, message):
    model = DetectionModel()
    setattr(model.model.get_submodule(layer), name, value)
    with pytest.raises(ArchspecError, match=message):
        archspec.import_model(saved(model, tmp_path))


def test_a_state_dict_is_no_model(tmp_path):
    with pytest.raises(ArchspecError, match="holds no Ultralytics model"):
        archspec.import_model(saved(DetectionModel().state_dict(), tmp_path))


def test_the_scale_comes_from_the_name(tmp_path):
    written(tmp_path, "yolov8-mine.yaml")
    small = archspec.import_model(tmp_path / "yolov8s-mine.yaml").text()
    assert "{name: stage2, c2f: {out: 32, depth: 2, shortcut: true}}" in small
    assert "{name: down3, conv_bn: {out: 32, kernel: 3, stride: 2}}" in small
    unnamed = archspec.import_model(tmp_path / "yolov8-mine.yaml")
    assert "first is taken: n" in unnamed.notes[0]
    assert len(unnamed.compile("cpu")(torch.rand(2, 3, 32, 32))) == 2


def test_an_unknown_module_is_supplied_as_a_block(tmp_path):
    path = written(tmp_path, text=MODEL.replace("Conv, [128, 3, 2]", "Shrink, [128, 2]"))
    with pytest.raises(ArchspecError, match=r"(?s)mine.yaml:8:5: error: unknown module `Shrink`.*blocks: \{Shrink:"):
        archspec.import_model(path)
    block = "blocks:\n  Shrink:\n    params: {out: required, by: 1}\n    layers: [avg_pool: $by, pointwise: $out, cbam]"
    network = archspec.import_model(path, patches=[written(tmp_path, "blocks.yaml", block)])
    assert archspec.loads(network.text()).graph.result("backbone.down3").shape == (32, 80, 80)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("[128, 3, 2]", "[128, 3, 2, 1, 3]", ":8:5: error: .*groups"),
        ("[[-1, 1], 1,", "[[-1, 7], 1,", ":11:5: error: row 4 reads"),
        ("[32, 3, 4]", "[wide, 3, 4]", ":6:5: error: these arguments do not fit `Conv`"),
        ("[64, True]", "[64, 7]", ":7:5: error"),
        ("3, C2f, [64, True]]", "C2f]", ":7:5: error: a row is"),
        ("Detect", "Segment", ":12:5: error: `Segment` is not a head"),
        ("nc: 2", "nc: many", "`nc`: input should be"),
        ("nc: 2", "nc: 2\nanchors: 3", "with anchors"),
        ("backbone:", "backbone: [", "this is not YAML"),
    ],
)
def test_mistakes_name_their_line(tmp_path, before, after, message):
    with pytest.raises(ArchspecError, match=message):
        archspec.import_model(written(tmp_path, text=MODEL.replace(before, after)))


def test_other_commands_point_to_the_import(tmp_path):
    for path in (written(tmp_path), tmp_path / "best.pt"):
        with pytest.raises(ArchspecError, match="`archspec import`"):
            archspec.load(path)
