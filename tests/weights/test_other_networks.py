"""Weights in a network of other names, or of another input size. timm and torchvision judge."""

import numpy
import pytest
import timm
import torch
import torchvision
from PIL import Image
from timm.layers import resample_abs_pos_embed

import archspec
from archspec.exporters import python_file
from tests.support import invoke, randomize

VIT = {"width": 16, "depth": 1, "heads": 2, "patch": 4, "classes": 3}


def saved(model, shape, folder):
    archspec.from_module(model, shape).save(folder / "imported.yaml", folder / "imported.safetensors")
    return folder / "imported.safetensors"


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    model = randomize(torchvision.models.resnet18(num_classes=3)).eval()
    return model, saved(model, [3, 32, 32], tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    options = {"img_size": 16, "patch_size": 4, "embed_dim": 16, "depth": 1, "num_heads": 2, "num_classes": 3}
    model = randomize(timm.create_model("vit_tiny_patch16_224", **options)).eval()
    torch.nn.init.normal_(model.cls_token), torch.nn.init.normal_(model.pos_embed)
    return model, saved(model, [3, 16, 16], tmp_path_factory.mktemp("vit"))


def test_an_imported_resnet_loads_into_the_bundled_one(resnet):
    model, path = resnet
    x = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(
        archspec.load("resnet18", {"classes": 3}).compile("cpu", weights=path).eval()(x), model(x)
    )


def test_naming_a_layer_does_not_make_another_network(tmp_path):
    unnamed = archspec.loads("input: [2]\nlayers: [linear: 2, linear: 2, linear: 2]")
    named = archspec.loads("input: [2]\nlayers: [{name: first, linear: 2}, linear: 2, linear: 2]")
    unnamed.save_weights(stored := unnamed.compile("cpu"), tmp_path / "w.safetensors")
    x = torch.randn(3, 2)
    assert torch.equal(named.compile("cpu", weights=tmp_path / "w.safetensors")(x), stored(x))


def test_an_imported_resnet_fills_a_variant_of_the_bundled_one(resnet):
    model, path = resnet
    network = archspec.loads("extends: resnet18\nedits: [{in: basic, after: second, insert: se}]")
    module = network.compile("cpu")
    report = network.load_weights(module, path, partial=True)
    assert len(report.kept) == 40 and list(report.reshaped) == ["classifier"] and len(report.new) == 16
    last = module.get_submodule("stage.3.block.1.add.main.second.conv")
    assert torch.equal(last.weight, model.layer4[1].conv2.weight)


def test_an_imported_vit_loads_though_it_is_written_otherwise(vit):
    model, path = vit
    x = torch.randn(2, 3, 16, 16)
    module = archspec.load("vit_tiny", VIT, input=[3, 16, 16]).compile("cpu", weights=path)
    torch.testing.assert_close(module.eval()(x), model(x))


def test_equal_shapes_under_other_names_are_not_enough(vit):
    with pytest.raises(archspec.ArchspecError, match="another network"):
        archspec.load("vit_tiny", VIT | {"heads": 4}, input=[3, 16, 16]).compile("cpu", weights=vit[1])


@pytest.mark.parametrize("size", [(24, 24), (8, 32), (12, 8)])
@pytest.mark.parametrize("is_imported", [False, True])
def test_positions_are_resampled_as_timm_does(vit, size, is_imported, tmp_path):
    model, path = vit
    if not is_imported:
        original = archspec.load("vit_tiny", VIT, input=[3, 16, 16])
        original.save_weights(original.compile("cpu", weights=path), path := tmp_path / "own.safetensors")
    network = archspec.load("vit_tiny", VIT, input=[3, *size])
    with pytest.raises(archspec.ArchspecError, match="another network"):
        network.compile("cpu", weights=path)
    module = network.compile("cpu", weights=path, partial=True)
    assert torch.equal(module.classifier.weight, model.head.weight)
    embed = module.embed
    # timm skips a table of the same length for a square grid only.
    expected = resample_abs_pos_embed(model.pos_embed, [side // 4 for side in size], [4, 4])
    torch.testing.assert_close(embed.positions, expected[0].T)
    assert torch.equal(embed.class_token.flatten(), model.cls_token.flatten())


def test_a_linear_layer_does_not_take_a_map_of_other_proportions(tmp_path):
    text = "input: [1, 4, 4]\nlayers: [conv: {out: 2, kernel: 1}, flatten, linear: 3]"
    network, wide = archspec.loads(text), archspec.loads(text, input=[1, 2, 8])
    network.save_weights(network.compile("cpu"), path := tmp_path / "square.safetensors")
    assert list(wide.load_weights(wide.compile("cpu"), path, partial=True).reshaped) == ["linear"]


def test_an_average_over_tokens_loads_at_any_size(tmp_path):
    text = "input: [2, 4, 4]\nlayers: [rearrange: c h w -> c (h w), global_avg_pool, flatten, linear: 3]"
    network = archspec.loads(text)
    network.save_weights(stored := network.compile("cpu"), path := tmp_path / "square.safetensors")
    larger = archspec.loads(text, input=[2, 6, 6]).compile("cpu", weights=path)
    assert torch.equal(larger.linear.weight, stored.linear.weight)


def test_fine_tuning_keeps_each_colour_s_weights_in_another_palette_order(tmp_path):
    colours = numpy.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], numpy.uint8)
    random = numpy.random.default_rng(0)
    network = archspec.loads("input: [3, 4, 4]\nlayers: [conv: {out: 3, kernel: 1}]")
    for name, order in {"first": [0, 1, 2], "second": [2, 0, 1]}.items():
        for folder in ("images", "masks"):
            (tmp_path / name / folder).mkdir(parents=True)
        for at, indexes in enumerate(random.integers(0, 3, (4, 4, 4), numpy.uint8)):
            Image.fromarray(colours[order][indexes]).save(tmp_path / name / "images" / f"{at}.png")
            mask = Image.fromarray(indexes)
            mask.putpalette(colours[order].tobytes())
            mask.save(tmp_path / name / "masks" / f"{at}.png")
    options = {"epochs": 1, "learning_rate": 1e-9, "verbose": False, "device": "cpu"}
    first = network.train(tmp_path / "first", tmp_path / "a", **options)
    second = network.train(tmp_path / "second", tmp_path / "b", weights=tmp_path / "a", **options)
    torch.testing.assert_close(second.module.conv.weight, first.module.conv.weight[[2, 0, 1]])


def test_python_from_partial_weights_gets_a_file_that_fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = archspec.load("lenet5")
    network.save_weights(stored := network.compile("cpu"), "ten.safetensors")
    result = invoke(
        "compile", "lenet5", "--set", "classes=3", "--weights", "ten.safetensors", "--partial", "-o", "z.py"
    )
    assert result.returncode == 0 and "load z.safetensors into it" in result.stderr
    module = archspec.load("lenet5", {"classes": 3}).compile("cpu", weights="z.safetensors")
    assert torch.equal(next(module.parameters()), next(stored.parameters()))


def test_python_from_partial_weights_is_written_with_its_weights_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = archspec.load("lenet5")
    network.save_weights(network.compile("cpu"), "ten.safetensors")
    model = archspec.open_model("lenet5", "ten.safetensors", partial=True, params={"classes": 3}, device="cpu")
    with pytest.raises(archspec.ArchspecError, match=r"^ten\.safetensors .*force"):
        model.export("ten.py")

    source = python_file.python_source
    monkeypatch.setattr(python_file, "python_source", lambda graph: source(graph).replace("Tanh", "Sigmoid"))
    with pytest.raises(archspec.ArchspecError, match=r"z\.py was not written"):
        model.export("z.py")
    assert [path.name for path in tmp_path.iterdir()] == ["ten.safetensors"]
