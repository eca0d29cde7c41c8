"""Runs weights on new samples, in batches, and names the files that are written for them."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import torch
from torch import nn

from archspec.data.inputs import Given, Prepared, read_inputs
from archspec.data.listing import stem_of
from archspec.data.outputs import SampleFiles
from archspec.data.preprocessing import suited_to
from archspec.data.statistics import Drift
from archspec.diagnostics import ArchspecError
from archspec.graph.sizes import resized
from archspec.ops.base import Shape
from archspec.tasks.base import PredictionOptions, Scores, Task
from archspec.training.scoring import Runner, Tuner, inference_batch_size, run_network

_VALUES_AHEAD = 2**25  # They are decoded while the engine starts, which keeps only one core busy.


def predict(
    module: nn.Module,
    task: Task,
    samples: Sequence[Given],
    options: PredictionOptions,
    device: torch.device,
    tuner: Tuner,
    out: Path | None = None,
    force: bool = False,
) -> Iterator[Scores | ArchspecError]:
    """Give each sample's result in turn, or what is wrong with it. With `out`, also write its files to that folder."""
    results = _results(module, task, samples, options, device, tuner)
    for sample, name, result in zip(samples, _file_names(samples), results, strict=True):
        if out is not None and not isinstance(result, ArchspecError):
            files = SampleFiles(out / name, sample.items[0], force)
            result["files"] = list(map(str, task.write_prediction(files, result, options.preprocessing)))
        yield result


def _results(
    module: nn.Module,
    task: Task,
    samples: Sequence[Given],
    options: PredictionOptions,
    device: torch.device,
    tuner: Tuner,
) -> Iterator[Scores | ArchspecError]:
    graph, preprocessing = task.network, suited_to(task.network, options.preprocessing)
    prepared = read_inputs(samples, graph, preprocessing)
    if task.dense and not preprocessing.tiled:
        prepared = (_refusing_other_lengths(each, graph.inputs[0].shape) for each in prepared)
    count, batch_size = len(samples), inference_batch_size(graph, device)
    ahead = 1 if preprocessing.tiled else _VALUES_AHEAD // sum(math.prod(node.shape) for node in graph.inputs)
    usual = graph
    if preprocessing.pad_multiple and samples:  # The engine is tuned for the proportions of the first image.
        head = next(prepared)
        prepared = itertools.chain([head], prepared)
        usual = resized(graph, [head.inputs[0].shape[1:]]) if isinstance(head, Prepared) else graph
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(lambda: list(itertools.islice(prepared, ahead)))
        if preprocessing.tiled:  # Tiles make batches of their own. The first sample stands for the others' sizes.
            pixels = sum(math.prod(each.size) for each in first.result() if isinstance(each, Prepared))
            count, batch_size = count * pixels // math.prod(graph.inputs[0].shape[1:]), 1
        runner = tuner.quickest(module, usual, count, batch_size, device)

    for group in _batches(itertools.chain(first.result(), prepared), batch_size):
        if isinstance(group, ArchspecError):
            yield group
        else:
            yield from _batch_results(runner, task, group, options._replace(preprocessing=preprocessing), device)


def _batch_results(
    runner: Runner, task: Task, samples: Sequence[Prepared], options: PredictionOptions, device: torch.device
) -> Iterator[Scores | ArchspecError]:
    """Pixels are stacked while they are bytes, so the batch is the only copy in floats."""
    preprocessing = options.preprocessing
    stacked = [torch.cat(tensors) for tensors in zip(*(each.inputs for each in samples), strict=True)]
    inputs = [batch.to(device) for batch in preprocessing.normalize_each(stacked)]
    drift = Drift(preprocessing, [node.path for node in task.network.inputs])
    drift.add(inputs)
    scores = run_network(runner, task, preprocessing, inputs).cpu()
    notes = drift.notes_by_sample()
    for row, (sample, own) in enumerate(zip(samples, scores.split(1), strict=True)):
        yield _result(task, sample, own, options, notes.get(row, []))


def _refusing_other_lengths(sample: Prepared | ArchspecError, shape: Shape) -> Prepared | ArchspecError:
    """Without tiles, a result for each step of a signal would not line up with one that was padded or cropped."""
    if isinstance(sample, Prepared) and len(shape) == 2 and sample.size != shape[1:]:
        return ArchspecError(
            f"{sample.name} has {sample.size[0]:,} steps, and weights that were trained with `tiles: never` "
            f"take {shape[1]:,}"
        )
    return sample


def _result(
    task: Task, sample: Prepared, scores: torch.Tensor, options: PredictionOptions, notes: list[str]
) -> Scores | ArchspecError:
    if not numpy.isfinite(scores.numpy()).all():  # torch's takes four passes.
        return ArchspecError("; ".join([f"the network's values for {sample.name} are not finite", *notes]))
    result = {"image": sample.name, **task.prediction(scores, sample.size, options)}
    if notes:
        result["notes"] = notes
    return result


def _batches(samples: Iterable[Prepared | ArchspecError], size: int) -> Iterator[list[Prepared] | ArchspecError]:
    """Give runs of samples of one shape and type, with the failures between them."""
    group: list[Prepared] = []
    for sample in samples:
        if group and (isinstance(sample, ArchspecError) or len(group) == size or _forms(sample) != _forms(group[0])):
            yield group
            group = []
        if isinstance(sample, ArchspecError):
            yield sample
        else:
            group.append(sample)
    if group:
        yield group


def _forms(sample: Prepared) -> list[tuple[torch.Size, torch.dtype]]:
    return [(tensor.shape, tensor.dtype) for tensor in sample.inputs]


def _file_names(samples: Sequence[Given]) -> list[str]:
    """Give each sample's path below the folder that all share, without its suffix. No two are equal."""
    paths = [Path(os.path.abspath(sample.stem)) for sample in samples]  # noqa: PTH100 (links keep their names)
    levels = zip(*(path.parts[1:-1] for path in paths), strict=False)
    shared = len(list(itertools.takewhile(lambda folders: len(set(folders)) == 1, levels)))
    names: dict[str, str] = {}  # By their lower case, which is all that some file systems tell apart.
    for path in paths:
        name = "/".join([*path.parts[1 + shared : -1], stem_of(path)])
        if name.lower() in names:
            name += f"-{path.suffix[1:]}"
        if name.lower() in names:  # The same file is given again.
            name += f"-{len(names)}"
        names[name.lower()] = name
    return list(names.values())
