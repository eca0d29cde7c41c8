"""Imports ONNX files of several origins, and prints each spec's lines or why there is none.

python -m benchmarks.onnx_sweep [light | ours | bare | torchvision | legacy | timm] [NAME ...]

`ours` are our exports of the bundled specs, and `bare` the same without their metadata. `torchvision` and `timm` are
written by torch's exporter, and `legacy` by its older one, for any batch size. Inputs are small where a network allows.
The error is that of the imported network on a new sample, against the module that the file was made from.
"""

import gc
import sys
import tempfile
import time
import warnings
from pathlib import Path

import onnx
import torch

import archspec
from archspec.exporters.onnx import onnx_model
from archspec.language.spec.sources import bundled_specs
from archspec.verification import random_batch, random_copy, relative_error
from tests.support import randomize
from tests.zoo.catalog import small_input

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
# One of each family of CNNs.
TORCHVISION = """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 mnasnet0_5
mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1 vgg11_bn
deeplabv3_mobilenet_v3_large fcn_resnet50 lraspp_mobilenet_v3_large"""
TIMM = """vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 mobilevit_xxs poolformer_s12 resmlp_12_224 ghostnet_050
tf_efficientnet_lite0 res2net50_26w_4s hrnet_w18_small resnest14d dla34 cs3darknet_s convnextv2_atto"""


# Each origin writes a file, and gives its path, the shape to import it for, and the module that it came from.
def light(name, path):
    return LIGHT / f"light_{name}.onnx", None, None


def ours(name, path, with_spec=True):
    network = archspec.load(name, input=small_input(name))
    model = random_copy(network.graph, network.compile("cpu"))
    proto = onnx_model(network.graph, model.state_dict())
    if with_spec:
        proto.metadata_props.add(key="spec", value=network.text())
    onnx.save(proto, path)
    return path, None if with_spec else network.graph.inputs[0].shape, model


def by_torch(model, path, side=0, **options):
    side = side or (224 if type(model).__name__ in ("AlexNet", "VGG") else 96)
    torch.onnx.export(randomize(model).eval(), (torch.randn(1, 3, side, side),), path, input_names=["x"], **options)
    return path, None, model


def torchvision_model(name):
    import torchvision

    segments = name in torchvision.models.list_models(torchvision.models.segmentation)
    return torchvision.models.get_model(name, **{"weights_backbone": None} if segments else {})


def timm_file(name, path):
    import timm

    model = timm.create_model(name)
    return by_torch(model, path, model.pretrained_cfg["input_size"][1], verbose=False)


OPEN = {"dynamo": False, "opset_version": 13, "dynamic_axes": {"x": {0: "batch"}}}
ORIGINS = {
    "light": (light, [path.stem.removeprefix("light_") for path in sorted(LIGHT.glob("*.onnx"))]),
    "ours": (ours, bundled_specs()),
    "bare": (lambda name, path: ours(name, path, with_spec=False), bundled_specs()),
    "torchvision": (lambda name, path: by_torch(torchvision_model(name), path, verbose=False), TORCHVISION.split()),
    "legacy": (lambda name, path: by_torch(torchvision_model(name), path, **OPEN), TORCHVISION.split()),
    "timm": (timm_file, TIMM.split()),
}


def first_output(result):
    return next(iter(result.values())) if isinstance(result, dict) else result


@torch.no_grad()
def outcome(path, shape, model):
    start, network = time.process_time(), archspec.import_model(path, shape)
    line = f"{len(network.text().splitlines()):4} lines {time.process_time() - start:5.1f} CPU s"
    if model is None:
        return line, True
    [x] = random_batch(network.graph, 1, seed=9)
    results = (one(x) for one in (network.compile("cpu").eval(), model))
    error = relative_error(*map(first_output, results))
    return f"{line}  error {error:.0e}", error < 1e-3


def main(origin="light", *names):
    warnings.simplefilter("ignore")
    write, usual = ORIGINS[origin]
    imported = 0
    for name in names or usual:
        with tempfile.TemporaryDirectory() as folder:
            try:
                line, is_right = outcome(*write(name, Path(folder, f"{name}.onnx")))
            except archspec.ArchspecError as refusal:
                line, is_right = str(refusal), False
        gc.collect()  # Modules are in cycles, and VGG's hold over 500 MB each.
        imported += is_right
        print(f"{name:32}{line}", flush=True)
    print(f"{imported} of {len(names or usual)} import")


if __name__ == "__main__":
    main(*sys.argv[1:])
