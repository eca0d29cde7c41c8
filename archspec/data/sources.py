"""What `--data` may name, and which reader takes it."""

import dataclasses
from pathlib import Path

import numpy
import torch
from filelock import FileLock

from archspec.data.cifar import find_cifar, read_cifar
from archspec.data.folders import read_folders
from archspec.data.idx import find_idx, read_idx
from archspec.data.npz import read_npz
from archspec.data.samples import Dataset, gather
from archspec.diagnostics import ArchspecError, require
from archspec.ops.base import Shape

DOWNLOADS = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "mnist": "MNIST", "fashion-mnist": "FashionMNIST"}


def read_dataset(source: str, shape: Shape) -> Dataset:
    """The data at a path, or else the data set of that name. `shape` is the network's input."""
    path = Path(source).expanduser()
    try:
        if source and path.exists():
            return dataclasses.replace(_read_path(path, shape), source=str(path.absolute()))
    except OSError as failure:
        raise ArchspecError(f"cannot read {failure.filename or path}: {failure.strerror or failure}") from None
    for name in DOWNLOADS:
        if source.lower().replace("-", "").replace("_", "") == name.replace("-", ""):
            return _download(name)
    raise ArchspecError(f"no data at `{source}`: give `--data` a folder or a file, or one of {', '.join(DOWNLOADS)}")


def _read_path(path: Path, shape: Shape) -> Dataset:
    if files := find_idx(path):
        return read_idx(path, files)
    if archive := find_cifar(path):
        return read_cifar(archive)
    if path.is_dir():
        archives = [file for file in path.glob("*.npz") if not file.name.startswith(".")]
        if len(archives) != 1 or any(entry.is_dir() for entry in path.glob("[!.]*")):
            return read_folders(path)
        path = archives[0]
    if path.suffix.lower() == ".npz":
        return read_npz(path, shape)
    raise ArchspecError(f"{path} is not an .npz file, an IDX file or a CIFAR archive; for images, name their folder")


def _download(name: str) -> Dataset:
    reader = getattr(require("torchvision.datasets", "train"), DOWNLOADS[name])
    root = Path(torch.hub.get_dir()) / "datasets"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):  # Under torchrun, one process downloads and the others wait.
            parts = {split: reader(str(root), train=split == "train", download=True) for split in ("train", "test")}
    except (OSError, RuntimeError, EOFError) as failure:
        reason = " ".join(str(failure).split())[:200]
        raise ArchspecError(f"cannot download {name} ({reason}); name a local copy with `--data PATH`") from None
    splits = {}
    for split, part in parts.items():
        images = numpy.asarray(part.data)
        images = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
        splits[split] = (numpy.ascontiguousarray(images), numpy.asarray(part.targets))
    return gather(name, splits, parts["train"].classes)
