"""`hf:NAME`, on tiny models that are saved to a folder. transformers' own model and image processor are the judges."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

import archspec
from archspec.diagnostics import ArchspecError
from archspec.importers.libraries.image_processors import measured_preprocessing
from tests.importers.models import photograph, run
from tests.support import randomize

CLASSES = {"id2label": {0: "cat, tabby", 1: "dog", 2: "newt"}}
TOKENS = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
MODELS = {
    "resnet": lambda: (
        transformers.ResNetForImageClassification(
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], **CLASSES)
        ),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
    ),
    "vit": lambda: (
        transformers.ViTForImageClassification(
            transformers.ViTConfig(image_size=32, intermediate_size=16, **TOKENS, **CLASSES)
        ),
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
    ),
    "dinov2": lambda: (
        transformers.Dinov2Model(transformers.Dinov2Config(image_size=48, **TOKENS)),
        transformers.BitImageProcessor(**CROPPED),
    ),
}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photograph(153, 100).save("photo.png")  # Its crop starts at half a pixel.


def saved(name):
    model, processor = MODELS[name]()
    randomize(model).eval().save_pretrained(name)
    processor.save_pretrained(name)
    return model, processor


def assert_same_answer(weights, model, processor):
    ours = archspec.open_model(weights, device="cpu")
    pixels = processor(Image.open("photo.png"), return_tensors="pt").pixel_values
    assert (ours.preprocessing.prepare("photo.png") - pixels).abs().mean() < 0.01
    with torch.no_grad():
        outputs = model(pixels)
        expected = outputs.logits if "logits" in outputs else outputs.pooler_output
        torch.testing.assert_close(ours.module.eval()(pixels), expected, rtol=1e-4, atol=1e-4)
    return ours


@pytest.mark.parametrize("name", MODELS)
def test_import_from_a_folder(name):
    model, processor = saved(name)
    run("import", f"hf:{Path(name).resolve()}", "-o", "net.yaml", "--weights", "net.safetensors")
    assert f"Imported from hf:{name}." in Path("net.yaml").read_text()
    ours = assert_same_answer("net.safetensors", model, processor)
    assert name == "dinov2" or list(ours.classes) == ["cat, tabby", "dog", "newt"]


def test_weights_for_a_spec_that_was_written_by_hand():
    model, processor = saved("vit")
    Path("net.yaml").write_text("""
        input: [3, 32, 32]
        defaults: {layer_norm: {eps: 1e-12}}
        blocks:
          heads:
            layers:
              - bundle: {query: [pointwise: 8], key: [pointwise: 8], value: [pointwise: 8]}
              - attention: 2
              - pointwise: 8
        layers:
          - conv: {out: 8, kernel: 8, stride: 8}
          - rearrange: c h w -> c (h w)
          - formula: {weights: {token: {shape: [8]}, table: {shape: [8, 17]}}, result: "concat([token, x], 1) + table"}
          - repeat: 2
            layers: [add: [[layer_norm, heads], identity], add: [[layer_norm, feed_forward: 2], identity]]
          - layer_norm
          - slice: {stop: 1, dim: 1}
          - flatten
          - linear: 3
    """)
    archspec.load("net.yaml").carry_weights("hf:vit", "net.safetensors")
    assert_same_answer("net.safetensors", model, processor)


@pytest.mark.parametrize(
    "create",
    [
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 384}),
        lambda: transformers.DeiTImageProcessor(size={"height": 40, "width": 40}, crop_size=CROPPED["crop_size"]),
        lambda: transformers.LevitImageProcessor(size={"shortest_edge": 32}, crop_size=CROPPED["crop_size"]),
        lambda: transformers.MobileViTImageProcessor(**CROPPED),
        lambda: transformers.EfficientNetImageProcessor(size={"height": 32, "width": 32}, resample=3),
    ],
)
def test_each_processor_reads_its_settings_in_its_own_way(create):
    processor = create()
    steps, expected = measured_preprocessing(processor), processor(photograph(), return_tensors="pt").pixel_values
    actual = steps.preprocessing.prepare(photograph())
    assert ((actual.flip(1) if steps.reverses_channels else actual) - expected).abs().mean() < 0.02 * expected.std()


def test_a_processor_that_keeps_the_proportions_gives_no_preprocessing():
    assert measured_preprocessing(transformers.BitImageProcessor(**CROPPED, do_center_crop=False)) is None


@pytest.mark.parametrize("model_type", ["vit", "unheard_of"])
def test_code_that_comes_with_a_model_is_never_run(model_type):
    saved("vit")
    Path("vit/own.py").write_text(f"open({str(Path('ran').resolve())!r}, 'w')")
    classes = dict.fromkeys(("AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor"), "own.Own")
    for file in map(Path, ("vit/config.json", "vit/preprocessor_config.json")):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"auto_map": classes, "model_type": model_type}))
    if model_type == "vit":
        archspec.import_model("hf:vit", pretrained=True)
    else:
        with pytest.raises(ArchspecError, match="needs code of its own, which is never run"):
            archspec.import_model("hf:vit", pretrained=True)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [("hf:.", "has no config.json"), ("hf:./absent", "no folder"), ("hf:photo.png", "is a file"), ("hf:", "hf:NAME")],
)
def test_bad_names(source, message):
    with pytest.raises(ArchspecError, match=message):
        archspec.import_model(source)


def test_a_text_model_is_refused():
    transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2).save_pretrained("bert")
    with pytest.raises(ArchspecError, match="is no vision model"):
        archspec.import_model("hf:bert")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"])
def test_published_models(name):
    run("import", f"hf:{name}", "-o", "net.yaml", "--weights", "net.safetensors")
    loader = transformers.AutoModel if "dinov2" in name else transformers.AutoModelForImageClassification
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    assert_same_answer("net.safetensors", loader.from_pretrained(name), processor)
