"""Imports every torchvision classifier and one model of each convolutional family in timm, and counts the results.

    python tests/benchmarks/import_sweep.py [--size 64] FOLDER [MODEL...]

A family is a module of `timm.models`. It is convolutional if most of its models mix positions without attention,
recurrence or MLPs. Each is represented by a small model of its main line.
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
import torchvision

from archspec.diagnostics import ArchspecError
from archspec.files import write_text
from archspec.importers.importing import import_module
from archspec.importers.pytorch.libraries import library_model

FAMILIES = {
    "byobnet": "repvgg_a0",
    "convmixer": "convmixer_768_32",
    "convnext": "convnext_atto",
    "cspnet": "cspresnet50",
    "cspnext": "cspnext_tiny",
    "densenet": "densenet121",
    "dla": "dla34",
    "dpn": "dpn48b",
    "efficientnet": "tf_efficientnet_b0",
    "fasternet": "fasternet_t0",
    "focalnet": "focalnet_tiny_srf",
    "ghostnet": "ghostnet_050",
    "hardcorenas": "hardcorenas_a",
    "hgnet": "hgnetv2_b0",
    "hrnet": "hrnet_w18_small",
    "inception_next": "inception_next_atto",
    "inception_resnet_v2": "inception_resnet_v2",
    "inception_v3": "inception_v3",
    "inception_v4": "inception_v4",
    "lcnetv2": "lcnetv2_small",
    "mambaout": "mambaout_femto",
    "metaformer": "convformer_s18",
    "mobilenetv3": "mobilenetv3_small_050",
    "nasnet": "nasnetalarge",
    "nfnet": "nfnet_l0",
    "pnasnet": "pnasnet5large",
    "rdnet": "rdnet_tiny",
    "regnet": "regnety_002",
    "repghost": "repghostnet_050",
    "repvit": "repvit_m0_9",
    "res2net": "res2net50_26w_4s",
    "resnest": "resnest14d",
    "resnet": "resnet18",
    "resnetv2": "resnetv2_18",
    "rexnet": "rexnet_100",
    "selecsls": "selecsls42",
    "senet": "legacy_seresnet18",
    "sknet": "skresnet18",
    "starnet": "starnet_s050",
    "tresnet": "tresnet_m",
    "vgg": "vgg11",
    "vovnet": "ese_vovnet19b_dw",
    "xception": "legacy_xception",
    "xception_aligned": "xception41",
}
TRANSFORMERS = ("vit_", "swin_", "maxvit_")
# What does not run on small pictures; 0 is the model's own size.
SIZES = {"torchvision:inception_v3": 0, **{f"timm:inception_{name}": 75 for name in ("v3", "v4", "resnet_v2")}}


def imported_text(source, size):
    # The proof makes its own weights, so the large models need none. RegNet computes its widths with tensors.
    with torch.device("meta" if source.startswith("torchvision") and "regnet" not in source else "cpu"):
        library = library_model(source)
    size = 0 if library.name.startswith(TRANSFORMERS) else size and SIZES.get(source, size)
    return import_module(library.model, (3, size, size) if size else library.input, library.name, source).text


def attempt(source, size, folder):
    """The number of lines, or None if the model is refused."""
    path, start = folder / f"{source.replace(':', '_')}.yaml", time.process_time()
    try:
        if not path.exists():
            write_text(path, imported_text(source, size))
    except ArchspecError as refusal:
        print(f"{source:40} {refusal}", flush=True)
        return None
    lines, seconds = path.read_text().splitlines(), time.process_time() - start
    print(f"{source:40} {len(lines):4} lines of up to {max(map(len, lines))}, {seconds:.0f} CPU seconds", flush=True)
    return len(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the specs; a model whose spec is there is not imported again")
    parser.add_argument("models", nargs="*", help="timm:NAME or torchvision:NAME, instead of the whole sweep")
    parser.add_argument("--size", type=int, default=64, help="the pictures' side; 0 for each model's own")
    arguments = parser.parse_args()
    names = torchvision.models.list_models(torchvision.models)
    groups = {
        "torchvision CNNs": [f"torchvision:{name}" for name in names if not name.startswith(TRANSFORMERS)],
        "torchvision transformers": [f"torchvision:{name}" for name in names if name.startswith(TRANSFORMERS)],
        "timm families": [f"timm:{name}" for name in FAMILIES.values()],
    }
    for group, sources in ({"given": arguments.models} if arguments.models else groups).items():
        lengths = list(filter(None, (attempt(source, arguments.size, arguments.folder) for source in sources)))
        summary = f"{group}: {len(lengths)} of {len(sources)} import"
        if lengths:
            short = sum(length <= 200 for length in lengths)
            summary += f"; median {statistics.median(lengths):g} lines, longest {max(lengths)}, {short} within 200"
        print(summary, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
