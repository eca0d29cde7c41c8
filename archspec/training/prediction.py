"""Runs weights on new samples, in batches, and writes the masks and pictures that they give."""

import hashlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn

from archspec.data.decoding import stem_of
from archspec.data.inputs import Given, Prepared, prepare_inputs
from archspec.data.preprocessing import Preprocessing
from archspec.data.writing import write_mask, write_overlay, write_picture
from archspec.diagnostics import ArchspecError, argument
from archspec.tasks.base import Scores, Task
from archspec.training.scoring import inference_batch_size, quickest, run_network

_RECEIPTS = ".archspec-predictions"
_VALUES_AHEAD = 2**25


def predict(
    module: nn.Module,
    task: Task,
    preprocessing: Preprocessing,
    items: Sequence[Given],
    top: int | None,
    device: torch.device,
) -> Iterator[Scores | ArchspecError]:
    """For each item in turn, its result or what is wrong with it."""
    graph, count = task.network, len(items)
    size, samples = inference_batch_size(graph), prepare_inputs(items, graph, preprocessing)
    ahead = 1 if preprocessing.tiled else _VALUES_AHEAD // sum(math.prod(node.shape) for node in graph.inputs)
    with ThreadPoolExecutor(1) as pool:  # The engine's start keeps only one core busy.
        first = pool.submit(lambda: list(itertools.islice(samples, ahead)))
        if preprocessing.tiled:  # Tiles make batches of their own. The first sample stands for the others' sizes.
            sizes = [each.size for each in first.result() if isinstance(each, Prepared)]
            size, count = 1, count * sum(map(math.prod, sizes)) // math.prod(graph.inputs[0].shape[1:])
        runner = quickest(module, graph, count, min(size, count), device)
    for group in _batches(itertools.chain(first.result(), samples), size):
        if isinstance(group, ArchspecError):
            yield group
            continue
        inputs = [torch.cat(tensors).to(device) for tensors in zip(*(each.inputs for each in group), strict=True)]
        for sample, scores in zip(group, run_network(runner, task, preprocessing, inputs).cpu().split(1), strict=True):
            if scores.isfinite().all():
                yield {"image": sample.name, **task.prediction(scores, sample.size, top)}
            else:
                yield ArchspecError(f"the network's values for {sample.name} are not finite")


def _batches(samples: Iterable[Prepared | ArchspecError], size: int) -> Iterator[list[Prepared] | ArchspecError]:
    """Runs of samples of one shape, with the failures between them."""
    group: list[Prepared] = []
    for sample in samples:
        if group and (isinstance(sample, ArchspecError) or len(group) == size or _shapes(sample) != _shapes(group[0])):
            yield group
            group = []
        if isinstance(sample, ArchspecError):
            yield sample
        else:
            group.append(sample)
    if group:
        yield group


def _shapes(sample: Prepared) -> list[torch.Size]:
    return [tensor.shape for tensor in sample.inputs]


class OutputFolder:
    """Mirrors the inputs' folders. It lists the digests of what it wrote, so that it replaces nobody's own files."""

    def __init__(self, folder: Path, task: Task, items: Sequence[Given], force: bool) -> None:
        self.task, self.items, self.receipts = task, items, folder / _RECEIPTS
        self.stems = [folder / name for name in _names(items)]
        if force or not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            return
        written = set(self.receipts.read_bytes().split()) if self.receipts.is_file() else set()
        suffixes = (".png", ".npy", ".tif", ".wav", ".nii.gz")
        endings = [f"-{role}{suffix}" for role in ("mask", "overlay", "restored") for suffix in suffixes]
        for path in (Path(f"{stem}{ending}") for stem in self.stems for ending in endings):
            if path.is_file() and _digest(path) not in written:
                raise ArchspecError(
                    f"{path} is not a prediction; choose another folder, or replace it with {argument('force', True)}"
                )

    def write(self, index: int, result: Scores) -> list[str]:
        stem, item, classes = self.stems[index], self.items[index].items[0], self.task.classes
        if "mask" in result:
            mask = torch.from_numpy(result["mask"]).long()
            paths = [write_mask(Path(f"{stem}-mask"), mask, classes, item)]
            if mask.dim() == 2:
                write_overlay(overlay := Path(f"{stem}-overlay.png"), item, mask, classes)
                paths.append(overlay)
        else:
            values, pixels = torch.from_numpy(result["output"]), not self.task.record.peak
            paths = [write_picture(Path(f"{stem}-restored"), values, pixels, self.task.record.deep, item)]
        with self.receipts.open("ab") as stream:
            stream.writelines(_digest(path) + b"\n" for path in paths)
        return list(map(str, paths))


def _names(samples: Sequence[Given]) -> list[str]:
    """Each sample's path below the folder that all share, without its suffix. No two are equal."""
    paths = [Path(os.path.abspath(sample.name)) for sample in samples]  # noqa: PTH100 (links keep their names)
    levels = zip(*(path.parts[1:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda folders: len(set(folders)) == 1, levels)))
    names: dict[str, str] = {}
    for path in paths:
        row = re.search(r"\[(\d+)\]$", path.suffix)  # Of a stacked array.
        name = "/".join([*path.parts[1 + shared : -1], f"{path.stem}-{row[1]}" if row else stem_of(path)])
        while name.lower() in names:
            name += f"-{path.suffix[1:]}"
        names[name.lower()] = name
    return list(names.values())


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()
