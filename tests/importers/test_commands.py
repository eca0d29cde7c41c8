"""`archspec import` and `archspec weights`, judged by the library's own model."""

import argparse
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import torchvision

import archspec
from archspec.diagnostics import ArchspecError
from archspec.importers.libraries.timm_models import timm_preprocessing
from tests.importers.models import assert_same, photograph, run
from tests.support import randomize
from tests.zoo.catalog import FIGURES, judge, name_and_params

TINY = "timm:test_efficientnet"
# The same network in other words than an import's.
SPEC = """
input: [3, 40, 40]
params: {classes: 7}
defaults: {conv_bn: {act: silu}}
blocks:
  edge:
    params: {out: required}
    layers: [conv_bn: {out: 4 * $channels, kernel: 3, stride: 2}, conv_bn: {out: $out, kernel: 1, act: identity}]
  inverted:
    params: {out: required}
    layers:
      - conv_bn: {out: 4 * $channels, kernel: 1}
      - conv_bn: {out: $channels, kernel: 3, stride: 2, groups: $channels}
      - se: {hidden: $in_channels // 4, act: silu}
      - conv_bn: {out: $out, kernel: 1, act: identity}
layers:
  - {name: stem, conv_bn: {out: 24, kernel: 3, stride: 2}}
  - {name: second, conv_bn: {out: 16, kernel: 3}}
  - {for: {out: [24, 32]}, edge: $out}
  - {for: {out: [48, 64]}, inverted: $out}
  - {name: last, conv_bn: {out: 256, kernel: 1}}
  - global_avg_pool
  - flatten
  - {name: classifier, linear: $classes}
"""


def carry(*arguments):
    return run("weights", "net.yaml", "--from", TINY, "--checkpoint", "mine.pth", "-o", "w.safetensors", *arguments)


def loaded(spec="net.yaml", **options):
    return archspec.load(spec, **options).compile("cpu", weights="w.safetensors")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = randomize(timm.create_model(TINY.partition(":")[2], num_classes=7))
    torch.save(model.state_dict(), "mine.pth")
    Path("net.yaml").write_text(SPEC)
    return model


def test_import_writes_the_spec_and_the_weights(model):
    options = ["--checkpoint", "mine.pth", "--input", "3x32x32", "-o", "new.yaml", "--weights", "w.safetensors"]
    result = run("import", TINY, *options)
    assert result.stdout.startswith("Wrote new.yaml and w.safetensors: "), result.stderr
    assert "params: {classes: 7}" in Path("new.yaml").read_text()
    assert_same(model, loaded("new.yaml"), (3, 32, 32))


def test_import_prints_only_the_spec():
    network = archspec.loads(run("import", "torchvision:squeezenet1_1", "--input", "3,32,32").stdout)
    assert network.analyze().params == torchvision.models.SqueezeNet1_1_Weights.DEFAULT.meta["num_params"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([TINY, "--arg", "width=2"], "only a model in a Python file"),
        (["timm:resnet5O"], "did you mean `resnet50`"),
        (["torchvision:resnet18.v9"], "has no weights"),
        (["resnet18"], "write timm:NAME, torchvision:NAME, hf:NAME, FILE.py:CLASS"),
        ([TINY, "--input", "1,32,32"], "cannot run on samples of 1x32x32: `conv_stem`"),
        ([TINY, "--input", "large"], "one sample's shape"),
        ([TINY, "--input", "3,32,32", "--checkpoint", "mine.pth", "--weights", "."], "it is a folder"),
    ],
)
def test_a_failed_import_leaves_the_old_file(arguments, message):
    with pytest.raises(ArchspecError, match=message):
        run("import", *arguments, "-o", "net.yaml", "--force")
    assert Path("net.yaml").read_text() == SPEC
    assert sorted(map(str, Path().iterdir())) == ["mine.pth", "net.yaml"]


def test_a_file_whose_name_looks_like_a_class_is_read_and_not_run():
    Path("a.py").write_text("open('ran', 'w')")
    archspec.loads("input: [3, 4, 4]\nlayers: [conv: {out: 2, kernel: 1}]").export("x.onnx")
    Path("x.onnx").rename("a.py:x.onnx")
    assert "conv" in run("import", "a.py:x.onnx").stdout
    assert not Path("ran").exists()


@pytest.mark.parametrize("source", [["own.onnx"], ["own.py:create", "--arg", "width=5", "--checkpoint", "own.pth"]])
def test_weights_come_from_every_kind_of_source(source):
    own = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.ReLU())
    torch.save(own.state_dict(), "own.pth")
    archspec.from_module(own, [3, 6, 6]).export("own.onnx")
    Path("own.py").write_text("from torch.nn import *\ncreate = lambda width: Sequential(Conv2d(3, width, 3), ReLU())")
    Path("net.yaml").write_text("input: [3, 9, 9]\nlayers: [{name: mine, conv: {out: 5, kernel: 3, padding: 0}}, relu]")
    assert run("weights", "net.yaml", "--from", *source, "-o", "w.safetensors").exit_code == 0
    assert_same(own, loaded(), (3, 9, 9))


@pytest.mark.parametrize("size", [(150, 100), (61, 130)])
@pytest.mark.parametrize("share", [0.9, 1.15])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_images_are_prepared_as_timm_does(mode, share, size):
    config = {"input_size": (3, 48, 48), "mean": (0.2, 0.5, 0.7), "std": (0.3, 0.3, 0.3), "interpolation": "bicubic"}
    config |= {"crop_mode": mode, "crop_pct": share}
    expected = timm.data.create_transform(**config)(photograph(*size))
    actual = timm_preprocessing(config).prepare(photograph(*size))[0]
    torch.testing.assert_close(actual, expected, rtol=0, atol=2.1 / 255 / 0.3)


def test_no_output_replaces_an_input():
    assert run("import", TINY, "--checkpoint", "mine.pth", "--weights", "./mine.pth").exit_code == 2
    assert carry("-o", "net.yaml").exit_code == 2


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        safetensors.torch.save_file,
        lambda state, path: torch.save(
            {"args": argparse.Namespace(), "state_dict": {f"module.{key}": item for key, item in state.items()}}, path
        ),
    ],
)
def test_weights_from_a_checkpoint(model, save):
    save(model.state_dict(), "mine.pth")
    result = carry()
    assert result.stdout.startswith("Wrote w.safetensors: ")
    assert "does not say how it was trained" in result.stderr
    assert_same(model, loaded(), (3, 40, 40))


def test_the_notes_from_reading_a_checkpoint_are_printed(model):
    stale = {key: torch.zeros_like(tensor) for key, tensor in model.state_dict().items()}
    torch.save({"state_dict": stale, "state_dict_ema": model.state_dict()}, "mine.pth")
    assert "took the EMA weights under `state_dict_ema`" in carry().stderr
    assert_same(model, loaded(), (3, 40, 40))


def test_channels_follow_the_checkpoint():
    grey = randomize(timm.create_model(TINY.partition(":")[2], num_classes=7, in_chans=1))
    torch.save(grey.state_dict(), "mine.pth")
    with pytest.raises(ArchspecError, match=r"for 1 input channels, but net has 3: add .*1,40,40"):
        carry()
    carry("--input", "1,40,40")
    assert_same(grey, loaded(input=[1, 40, 40]), (1, 40, 40))


def test_trained_weights_are_not_replaced_and_nothing_is_downloaded_for_them(model):
    carry()
    before = Path("w.safetensors").read_bytes()
    with pytest.raises(ArchspecError, match="holds weights"):
        run("import", TINY, "--weights", "w.safetensors")
    torch.save(model.state_dict() | {"classifier.bias": torch.ones(7)}, "mine.pth")
    with pytest.raises(ArchspecError, match="holds weights"):
        carry()
    assert Path("w.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("out: 16", "out: 12", "`second.conv`"),
        ("out: 16, kernel: 3", "out: 16, kernel: 3, stride: 2", "`second.conv`"),
        ("out: 16, kernel: 3", "out: 16, kernel: 3, act: relu", "`second.act`"),
        ("stride: 2}}", "stride: 2, padding: same_tf}}", "`stem.conv`"),
        ("defaults: {", "defaults: {batch_norm: {eps: 1.1e-5}, ", "`stem.batch_norm`"),
        ("// 4,", "// 4, gate: hardsigmoid,", "`inverted.0.se.multiply.gate.gate`"),
        ("global_avg_pool", "global_max_pool", "`global_max_pool`"),
        ("$classes}", "$classes}\n  - softmax", "`softmax`"),
        ("classes: 7", "classes: 10", "`classifier`.*with 7 classes"),
    ],
)
def test_a_mismatch_writes_nothing_and_names_the_first_layer(old, new, place):
    Path("net.yaml").write_text(SPEC.replace(old, new))
    with pytest.raises(ArchspecError, match=f"first differs from the model at {place}"):
        carry()
    assert sorted(map(str, Path().iterdir())) == ["mine.pth", "net.yaml"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path, model: path.unlink(), "No such file"),
        (lambda path, model: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
        (lambda path, model: torch.save(model, path), "a whole pickled model could run code"),
        (lambda path, model: torch.save({"epoch": 3}, path), "holds no state dict"),
        (lambda path, model: torch.save(model.blocks.state_dict(), path), "it lacks `conv_stem.weight`"),
    ],
)
def test_bad_checkpoints(model, spoil, message):
    spoil(Path("mine.pth"), model)
    with pytest.raises(ArchspecError, match=message):
        carry()


@pytest.mark.slow
@pytest.mark.parametrize("full_name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_published_weights_give_timms_logits(full_name):
    name = full_name.partition(".")[0]
    assert "1000 class names" in run("weights", name, "--from", f"timm:{full_name}", "-o", "w.safetensors").stdout
    batch = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        torch.testing.assert_close(loaded(name).eval()(batch), timm.create_model(full_name, True).eval()(batch))


@pytest.mark.slow
@pytest.mark.parametrize("case", [case for case, row in FIGURES.items() if row.get("reference", "smp")[:3] != "smp"])
def test_every_bundled_spec_takes_its_references_weights(case):
    (name, params), source = name_and_params(case), FIGURES[case]["reference"]
    is_fixed = name in ("vit_tiny", "mixer_s16")
    reference = randomize(timm.create_model(source.partition(":")[2]) if is_fixed else judge(case)[1]())
    size = 224 if is_fixed else 299 if name == "inception_v3" else 75 if "inception" in name else 64
    torch.save(reference.state_dict(), "mine.pth")
    options = ["--from", source, "--checkpoint", "mine.pth", "--input", f"3,{size},{size}"]
    assert run("weights", *case.split(), *options, "-o", "w.safetensors").exit_code == 0
    assert_same(reference, loaded(name, params=params, input=[3, size, size]), (3, size, size))
    for path in Path().iterdir():  # They add up to several gigabytes.
        path.unlink()
