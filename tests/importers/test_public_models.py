"""Well-known kinds of model import, read well, and follow the model to another size. torch is the judge."""

import pytest
import timm
import torch
import torchvision
from timm.models import levit, nfnet, swin_transformer, tresnet
from torch import nn

import archspec
from tests.importers import public
from tests.importers.models import assert_same, compiled_import, conv, imported

# Each is the model, a sample's shape, another that the model takes, and what the spec must say.
OWN = {
    "edsr": (public.edsr, (3, 6, 6), (3, 5, 9), ["pixel_shuffle: 2", "repeat: 3"]),
    "resnet20": (public.resnet20, (3, 8, 8), (3, 13, 10), ["x[:, ::2, ::2]", "global_avg_pool"]),
    "coordinate_attention": (
        lambda: nn.Sequential(conv(3, 8), public.CoordinateAttention()),
        (3, 8, 8),
        (3, 5, 11),
        ["mean(x, 2)", "crop:"],
    ),
    "bifpn": (public.bifpn, (3, 16, 16), (3, 21, 35), ["sum(term, channels) + 0.0001", "bi_fpn: {}, repeat: 3"]),
    "pointnet": (public.pointnet, (3, 20), (3, 33), ["einsum("]),
    "unet_of_modules": (
        public.unet_of_modules,
        (3, 32, 32),
        (3, 37, 50),
        ["for: {width: [4, 8, 16, 32]}", "for: {skip"],
    ),
    "flat_unet": (public.flat_unet, (3, 32, 32), (3, 37, 50), ["for: {width: [16, 8, 4, 2]}", "down[-1 - $i].encoder"]),
    "recursive_unet": (public.recursive_unet, (2, 32, 32), (2, 16, 48), ["name: down\n    for:", "name: up\n    for:"]),
    "non_local": (public.non_local, (8, 5, 5), (8, 3, 7), ["attention: {scale: 1}"]),
    "encoder": (public.encoder, (3, 16, 16), (3, 8, 21), ["self_attention: {heads: 2, dropout: 0.1}", "repeat: 3"]),
    "attention_pool": (public.attention_pool, (8, 4, 4), (8, 3, 7), ["attention: 2"]),
    "detr": (public.detr, (8, 3, 3), (8, 2, 5), ["attention: {heads: 2, dropout: 0.1}"]),
    "simam": (public.simam, (4, 6, 6), (4, 5, 9), ["count(term, space) - 1"]),
    "position_attention": (public.position_attention, (4, 3, 3), (4, 2, 5), ["like: input"]),
    "cells": (public.cells, (3, 6, 6), (3, 5, 9), ["repeat: 5", "pick: 0]"]),
    "nfnet": (lambda: nfnet.NormFreeNet(public.NFNET, 5), (3, 16, 16), (3, 21, 30), ["standardize: 1e-5"]),
    "tresnet": (
        lambda: tresnet.TResNet([1, 1, 1, 1], num_classes=5, width_factor=0.125),
        (3, 64, 64),
        (3, 96, 64),
        ["c (h p) (w q) -> (p q c) h w"],
    ),
}


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("name", OWN)
def test_a_model_of_any_size_gives_a_spec_of_any_size(name):
    create, shape, other, phrases = OWN[name]
    model = create()
    network, compiled = compiled_import(model, shape)
    assert [phrase for phrase in phrases if phrase not in network.text()] == []
    assert len(network.text().splitlines()) <= 70
    assert_same(model, compiled, other)


SMALL = {"img_size": 32, "num_classes": 5}
TOKENS = {
    "vit": (
        lambda: timm.models.VisionTransformer(patch_size=8, embed_dim=8, depth=3, num_heads=2, **SMALL),
        ["self_attention: 2", "feed_forward", "concat([cls_token, x], 1) + pos_embed", "repeat: 3"],
    ),
    "torchvision_vit": (
        lambda: torchvision.models.VisionTransformer(32, 8, 3, 2, 8, 16, num_classes=5),
        ["self_attention: 2", "feed_forward", "repeat: 3"],
    ),
    "mixer": (
        lambda: timm.models.MlpMixer(patch_size=8, num_blocks=3, embed_dim=8, **SMALL),
        ["rearrange: c h w -> (h w) c", "repeat: 3"],
    ),
    "beit": (
        lambda: timm.models.Beit(patch_size=(8, 16), embed_dim=8, depth=2, num_heads=2, use_rel_pos_bias=True, **SMALL),
        ["relative_attention: {heads: 2, window: [4, 2], class_token: true}"],
    ),
    "swin": (
        lambda: swin_transformer.SwinTransformer(
            (16, 24), 2, 3, 5, embed_dim=8, depths=[2], num_heads=[2], window_size=4
        ),
        ["relative_attention: {heads: 2, window: [4, 4], shift: $shift", "c (h p) (w q) -> c (h w) (p q)"],
    ),
    "levit": (
        lambda: levit.Levit(80, 3, 5, (16, 32), 8, (1, 1), (2, 2)),
        ["window: [5, 5], mirrored: true, stride: 2}"],
    ),
}


@pytest.mark.parametrize("name", TOKENS)
def test_transformers(name):
    create, phrases = TOKENS[name]
    text = imported(create(), {"swin": (3, 16, 24), "levit": (3, 80, 80)}.get(name, (3, 32, 32)))
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert "einsum" not in text


def test_a_relative_bias_also_serves_scores_that_are_mixed_between_heads():
    assert "relative_bias: {heads: 2, window: [3, 4], mirrored: true}" in imported(
        nn.Sequential(timm.models.efficientformer_v2.Attention2d(8, 4, 2, resolution=(3, 4))), (8, 3, 4)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nasnetalarge", "pnasnet5large"])
def test_cells_of_two_inputs_are_blocks(name):
    with torch.device("meta"):
        model = timm.create_model(name)
    assert len(archspec.from_module(model, [3, 64, 64]).text().splitlines()) < 200


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Unet", "MAnet", "PSPNet", "FPN"])
def test_segmentation_models(name):
    import segmentation_models_pytorch

    model = getattr(segmentation_models_pytorch, name)("resnet18", encoder_weights=None, classes=3)
    network, compiled = compiled_import(model, (3, 64, 64))
    assert_same(model, compiled, (3, 96, 128))
    unused = ("left out, since no output depends on them: `encoder.layer3`, `encoder.layer4`",)
    assert network.notes == unused * (name == "PSPNet")
