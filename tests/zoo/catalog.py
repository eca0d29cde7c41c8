"""What each bundled spec is checked against. The tests and docs/zoo.md both read this."""

import json
from functools import cache, partial
from pathlib import Path

import timm
import torchvision

from archspec.language.expand import load_file
from tests.zoo import plain, sequences

SPECS = Path(__file__).parents[2] / "specs"
NAMES = sorted(path.stem for path in SPECS.glob("*.yaml"))

# Measured on the library model that a row names, or else on a plain PyTorch model of the layer table.
FIGURES = json.loads(Path(__file__).with_name("reference.json").read_text())

# The other ImageNet networks run at 35x35: odd, so that a pool that rounds the wrong way shows.
_SIZES = {"alexnet": 227, "inception_v1": 224, "inception_v3": 299, "se_inception_v3": 299, "inception_v2": 64}
_SIZES |= dict.fromkeys(["inception_v4", "inception_resnet_v1", "inception_resnet_v2"], 75)
_SIZES |= dict.fromkeys(["alexnet_torchvision", "googlenet", "sppnet", "xception"], 67)
_FIXED = ["vit_tiny", "mixer_s16"]  # Their weights depend on the size.
_SIZES |= dict.fromkeys(_FIXED, 48)
_SIZES |= dict.fromkeys(["hrnet_w18_small", "unet_resnet18", "deeplabv3plus_resnet50", "unet"], 64)
_SIZES |= {"mobilevit_xxs": 128}
DETECTORS = ["yolov8n", "yolo11n", "yolo26n"]  # tests/detection checks their outputs.
_SIZES |= dict.fromkeys(DETECTORS, 64)

_FORMULA = "a PyTorch model of the formula"
_JUDGES = {
    "cbam_resnet50": ("torchvision `resnet50` with CBAM added", plain.cbam_resnet50),
    "dcgan_generator": ("a PyTorch model of the layer table", plain.dcgan_generator),
    "espcn": ("a PyTorch model of the layer table", plain.espcn),
    "highway": (_FORMULA, plain.highway),
    "res2net18": (_FORMULA, partial(plain.split_net, 18, skip=False)),
    "res2net34": (_FORMULA, partial(plain.split_net, 34, skip=False)),
    "res2net50_cifar": ("timm `res2net50_26w_4s` with that stem", plain.res2net50_cifar),
    "resnet20": (_FORMULA, plain.resnet20),
    "resnet50_stochastic": ("torchvision `resnet50`, in eval mode", torchvision.models.resnet50),
    "se_inception_v3": ("torchvision `inception_v3` with SE added", plain.se_inception_v3),
    "skip2net18": (_FORMULA, partial(plain.split_net, 18, skip=True)),
    "skip2net34": (_FORMULA, partial(plain.split_net, 34, skip=True)),
    "skip2net50": (_FORMULA, partial(plain.split_net, 50, skip=True)),
    "skip2net50_cifar": (_FORMULA, partial(plain.split_net, 50, skip=True, cifar=True)),
    "unet": ("a PyTorch model of the paper's figure", plain.UNet),
    **{name: ("a PyTorch model written by hand", create) for name, create in sequences.MODELS.items()},
}


def judge(case):
    """The model whose outputs a spec must give, as a description and a function that makes it; or None."""
    row = FIGURES.get(case, {})
    if "reference" not in row:
        return _JUDGES.get(case)
    library, name = row["reference"].split(":")
    options = row.get("kwargs", {})
    if library == "smp":
        return f"segmentation-models-pytorch `{name}`", partial(_segmenter, name, **options)
    create = timm.create_model if library == "timm" else torchvision.models.get_model
    size = {"img_size": _SIZES[case]} if case in _FIXED else {}
    return f"{library} `{name}`", partial(create, name, **options, **size)


def _segmenter(name, **options):
    import segmentation_models_pytorch

    return getattr(segmentation_models_pytorch, name)(encoder_weights=None, **options)


@cache
def bundled_graph(name):
    """Several tests and pages read each spec as it is, and loading them all takes seconds."""
    return load_file(name).graph


def small_input(name):
    """An input on which a spec runs quickly."""
    shape = bundled_graph(name).inputs[0].shape
    return [3, _SIZES.get(name, 35), _SIZES.get(name, 35)] if len(shape) == 3 and shape[-1] > 200 else list(shape)


def name_and_params(case):
    """Splits a case such as `res2net50 --set scale=6`."""
    name, *settings = case.split(" --set ")
    return name, {key: json.loads(value) for key, value in (setting.split("=") for setting in settings)}
