"""The data sets that torchvision fetches by name."""

from pathlib import Path

import numpy
import torch
from filelock import FileLock

from archspec.data.readers.layout import Layout, labelled_arrays
from archspec.diagnostics import ArchspecError, argument, require

DOWNLOADS = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def find_download(source: str) -> str | None:
    plain = source.lower().replace("-", "").replace("_", "")
    return next((name for name in DOWNLOADS if plain == name.replace("-", "")), None)


def download(name: str) -> Layout:
    reader = getattr(require("torchvision.datasets", "train"), DOWNLOADS[name])
    root = Path(torch.hub.get_dir()) / "datasets"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):  # Under torchrun, one process downloads and the others wait.
            parts = {split: reader(str(root), train=split == "train", download=True) for split in ("train", "test")}
    except (OSError, RuntimeError, EOFError) as failure:
        reason = " ".join(str(failure).split())[:200]
        raise ArchspecError(f"cannot download {name} ({reason}); name a local copy with {argument('data')}") from None
    splits = {}
    for split, part in parts.items():
        images = numpy.asarray(part.data)
        images = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
        splits[split] = (numpy.ascontiguousarray(images), numpy.asarray(part.targets))
    return labelled_arrays(name, splits, parts["train"].classes, name)
