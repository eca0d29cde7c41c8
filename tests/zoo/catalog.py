"""What each bundled spec is checked against. The tests and docs/zoo.md both read this."""

import json
from functools import partial
from pathlib import Path

import timm
import torchvision

from tests.zoo import plain

SPECS = Path(__file__).parents[2] / "specs"
NAMES = sorted(path.stem for path in SPECS.glob("*.yaml"))

# Measured on the library model that a row names, or else on a plain PyTorch model of the layer table.
FIGURES = json.loads(Path(__file__).with_name("reference.json").read_text())

_FORMULA = "a PyTorch model of the formula"
_JUDGES = {
    "cbam_resnet50": ("torchvision `resnet50` with CBAM added", plain.cbam_resnet50),
    "dcgan_generator": ("a PyTorch model of the layer table", plain.dcgan_generator),
    "highway": (_FORMULA, plain.highway),
    "res2net18": (_FORMULA, partial(plain.split_net, 18, skip=False)),
    "res2net34": (_FORMULA, partial(plain.split_net, 34, skip=False)),
    "res2net50_cifar": ("timm `res2net50_26w_4s` with that stem", plain.res2net50_cifar),
    "resnet50_stochastic": ("torchvision `resnet50`, in eval mode", torchvision.models.resnet50),
    "se_inception_v3": ("torchvision `inception_v3` with SE added", plain.se_inception_v3),
    "skip2net18": (_FORMULA, partial(plain.split_net, 18, skip=True)),
    "skip2net34": (_FORMULA, partial(plain.split_net, 34, skip=True)),
    "skip2net50": (_FORMULA, partial(plain.split_net, 50, skip=True)),
    "skip2net50_cifar": (_FORMULA, partial(plain.split_net, 50, skip=True, cifar=True)),
}


def judge(case):
    """The model whose outputs a spec must give, as a description and a function that makes it; or None."""
    row = FIGURES.get(case, {})
    if "reference" not in row:
        return _JUDGES.get(case)
    library, name = row["reference"].split(":")
    create = timm.create_model if library == "timm" else torchvision.models.get_model
    return f"{library} `{name}`", partial(create, name, **row.get("kwargs", {}))


def name_and_params(case):
    """Splits a case such as `res2net50 --set scale=6`."""
    name, *settings = case.split(" --set ")
    return name, {key: json.loads(value) for key, value in (setting.split("=") for setting in settings)}
