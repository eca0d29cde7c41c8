"""A torch Dataset of (input, target)."""

from typing import Any

import numpy
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from archspec.data.decoding import as_item
from archspec.data.fetcher import Fetched, Fetcher
from archspec.data.readers.boxes.datasets import BoxTables, gives_boxes
from archspec.data.readers.layout import FoundSplit, Layout, Wanted
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError


def read_torch(dataset: Any, wanted: Wanted) -> Layout:
    name = f"<{type(dataset).__name__}>"
    _check_kind(dataset, name)
    if wanted.task == "detection" or (wanted.may_detect and gives_boxes(dataset)):
        return _read_boxes(BoxTables(dataset), name, wanted)
    count = len(wanted.inputs) + 1
    if type(dataset) is TensorDataset and len(dataset.tensors) == count:
        sources = [SampleSource(numpy.asarray(as_item(tensor)), name) for tensor in dataset.tensors]
    else:
        fetcher = Fetcher(dataset, list(wanted.inputs))
        sources = [SampleSource(Fetched(fetcher, part), name) for part in range(count)]
    return Layout({"train": FoundSplit(sources[:-1], sources[-1])}, _class_names(dataset))


def _read_boxes(tables: BoxTables, name: str, wanted: Wanted) -> Layout:
    fetcher = Fetcher(tables, list(wanted.inputs))
    part = FoundSplit([SampleSource(Fetched(fetcher, 0), name)], SampleSource(Fetched(fetcher, 1), name))
    return Layout({"train": part}, list(map(str, tables.classes or ())), "detection", "its targets are boxes")


def _check_kind(dataset: Any, name: str) -> None:
    has_indexes = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, DataLoader | IterableDataset) or not has_indexes:
        hint = "; pass its `.dataset`" if isinstance(dataset, DataLoader) else ""
        raise ArchspecError(f"the data must be a path, or a torch Dataset with a length and indexes, not {name}{hint}")
    if type(dataset) in (tuple, list, dict) and dataset:
        parts = dataset.values() if isinstance(dataset, dict) else dataset
        if all(isinstance(part, numpy.ndarray | torch.Tensor) for part in parts):
            raise ArchspecError(f"the data is {name} of arrays; pass them as a `torch.utils.data.TensorDataset`")


def _class_names(dataset: Any) -> list[str]:
    """Give the `classes` that torchvision's data sets have, unless a transform may have changed the labels."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if isinstance(names, list | tuple) and getattr(dataset, "target_transform", None) is None:
        return list(map(str, names))
    return []
