"""How a data set is read, as `archspec data` reports it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy

from archspec.data.arrays import Array
from archspec.data.catalogue import Catalogue
from archspec.data.dataset import Dataset, Split
from archspec.data.photos import UPRIGHT
from archspec.data.preprocessing import Preprocessing
from archspec.data.problems import examples
from archspec.data.record import show_number
from archspec.data.targets.images import Images
from archspec.data.targets.labels import Numbers
from archspec.data.targets.mask_files import code_names
from archspec.diagnostics import printable
from archspec.ops.base import show_shape
from archspec.views.tabular import Cell, text_table

Summary = dict[str, Any]

_MOST_LISTED = 10
_MOST_CLASSES = 50
_ENCODINGS = {
    "8-bit": "pixels of 8 bits",
    "16-bit": "pixels of up to 16 bits",
    "fractions": "pixels from 0 to 1",
    "values": "values as they are stored",
    "ids": "ids, which are never scaled",
}
_COUNTED = {"segmentation": "pixels", "detection": "objects"}


def summarize(dataset: Dataset, splits: Mapping[str, Split], names: Sequence[str], steps: Preprocessing) -> Summary:
    """Give the JSON of `archspec data`. `splits` are those that a run would use, and `names` those of the inputs."""
    read = list(dataset.splits.values())
    summary: Summary = {
        "data": dataset.source,
        "task": dataset.task,
        "reason": dataset.reason,
        "splits": {name: len(split) for name, split in splits.items()},
        "held_out": "validation" in splits and "validation" not in dataset.splits,
        "inputs": {},
    }
    for at, (name, step) in enumerate(zip(names, steps.each, strict=True)):
        summary["inputs"][name] = _values([split.inputs[at] for split in read]) | _preparation(step)
    if dataset.task == "regression":
        summary["targets"] = _numbers(dataset)
    elif dataset.classes:
        counts = {name: split.counts().tolist() for name, split in splits.items()}
        summary["classes"] = {
            label: {name: own[index] for name, own in counts.items()} for index, label in enumerate(dataset.classes)
        }
    if images := [split.target.catalogue for split in read if isinstance(split.target, Images)]:
        summary["target_images"] = _values(images)
    if dataset.masks:
        summary["mask_values"] = list(code_names(dataset.masks.codes))
    return summary | {"copies": _copies(splits.values(), dataset)}


def _values(catalogues: Sequence[Catalogue]) -> Summary:
    first = catalogues[0]
    facts = numpy.concatenate([own.facts for own in catalogues])
    sizes, counts = numpy.unique(numpy.concatenate([own.sizes for own in catalogues]), axis=0, return_counts=True)
    by_area = sizes[numpy.argsort(sizes.prod(1), kind="stable")]
    return {
        "shape": list(first.shape),
        "encoding": first.encoding,
        "types": [numpy.dtype(code.decode()).name for code in numpy.unique(facts["dtype"])],
        "range": [float(facts["low"].min()), float(facts["high"].max())],
        "sizes": {
            "count": len(sizes),
            "smallest": by_area[0].tolist(),
            "largest": by_area[-1].tolist(),
            "commonest": sizes[counts.argmax()].tolist(),
        },
        "turned_upright": int((facts["orientation"] != UPRIGHT).sum()),
    }


def _preparation(step: Preprocessing) -> Summary:
    return {
        "sampling": step.sampling,
        "voxel_size": step.voxel_text() if step.voxel_sizes else None,
        "mean": None if step.ids else list(step.mean),
        "std": None if step.ids else list(step.std),
    }


def _numbers(dataset: Dataset) -> Summary:
    table = numpy.concatenate([own.target.table for own in dataset.splits.values() if isinstance(own.target, Numbers)])
    return {
        name: {"least": values.min(), "greatest": values.max(), "mean": values.mean(), "std": values.std()}
        for name, values in zip(dataset.classes, table.T, strict=True)
    }


def _copies(used: Iterable[Split], dataset: Dataset) -> list[Summary]:
    """List the groups of samples with equal inputs, unless they are short rows that are equal by chance."""
    if any(split.identities is not None for split in used):
        return []
    digests = numpy.concatenate([split.digests for split in dataset.splits.values()])
    values, counts = numpy.unique(digests, return_counts=True)
    groups: dict[int, list[tuple[str, Split, int]]] = {}
    for name, split in dataset.splits.items():
        own = split.digests
        for at in numpy.flatnonzero(numpy.isin(own, values[counts > 1])):
            groups.setdefault(int(own[at]), []).append((name, split, int(split.rows[at])))
    return [
        {
            "samples": [split.inputs[0].source.name(row) for _, split, row in group],
            "splits": list(dict.fromkeys(name for name, _, _ in group)),
            "targets_differ": len({_target_of(split, row).tobytes() for _, split, row in group}) > 1,
        }
        for group in groups.values()
    ]


def _target_of(split: Split, row: int) -> Array:
    return split.target.fingerprint_values(numpy.array([row]))


def summary_text(summary: Summary) -> str:
    splits = ", ".join(f"{count:,} {name}" for name, count in summary["splits"].items())
    if summary["held_out"]:
        splits += " (validation is held out of train)"
    rows = [("data", summary["data"]), ("task", f"{summary['task']} ({summary['reason']})"), ("splits", splits)]
    for name, own in summary["inputs"].items():
        rows += _rows_on_values(name, own)
    if "target_images" in summary:
        rows += _rows_on_values("targets", summary["target_images"])
    rows += _listed("copies", *_on_copies(summary["copies"]))
    damaged = summary["damaged"]
    rows += _listed("damaged", f"{len(damaged):,}, left out of these figures" if damaged else "none", damaged)
    width = max(len(title) for title, _ in rows)
    lines = [printable(f"{title:<{width}}  {text}") for title, text in rows]
    notes = [printable(f"note: {note}") for note in summary["notes"]]
    return "\n\n".join(filter(None, ["\n".join(lines), _table(summary).rstrip(), "\n".join(notes)]))


def _listed(title: str, heading: str, items: Sequence[str]) -> list[tuple[str, str]]:
    more = [f"and {len(items) - _MOST_LISTED:,} more; --json lists all"] if len(items) > _MOST_LISTED else []
    return [(title, heading), *(("", f"  {item}") for item in (*items[:_MOST_LISTED], *more))]


def _rows_on_values(name: str, own: Summary) -> list[tuple[str, str]]:
    low, high = map(show_number, own["range"])
    lines = [f"{' and '.join(own['types'])} from {low} to {high}, read as {_ENCODINGS[own['encoding']]}"]
    sizes = own["sizes"]
    smallest, largest, commonest = (show_shape(tuple(sizes[key])) for key in ("smallest", "largest", "commonest"))
    if sizes["count"] > 1:
        lines.append(f"{sizes['count']:,} sizes from {smallest} to {largest}, most often {commonest}")
    elif commonest:
        lines.append(f"all of size {commonest}")
    if own["turned_upright"]:
        lines.append(f"{own['turned_upright']:,} turned upright by their EXIF orientation")
    if own.get("sampling"):
        lines.append(f"all with {own['sampling']}")
    if own.get("voxel_size"):
        lines.append(f"voxels of {own['voxel_size']}")
    if own.get("mean"):
        mean, std = (examples([f"{value:.4g}" for value in own[key]], 4) for key in ("mean", "std"))
        lines.append(f"normalised by the mean {mean} and the standard deviation {std}")
    return [(name, show_shape(tuple(own["shape"]))), *(("", f"  {line}") for line in lines)]


def _on_copies(groups: Sequence[Summary]) -> tuple[str, list[str]]:
    if not groups:
        return "none", []
    kinds = Counter[str]()
    lines = []
    for group in groups:
        remarks = []
        if len(group["splits"]) > 1:
            remarks.append(f"in both {' and '.join(group['splits'])}")
        if group["targets_differ"]:
            remarks.append("with different targets")
        kinds.update(remarks)
        lines.append(" = ".join(group["samples"][:4]) + "".join(f", {remark}" for remark in remarks))
    count = sum(len(group["samples"]) - 1 for group in groups)
    return "; ".join([f"{count:,}", *(f"{number:,} {remark}" for remark, number in kinds.items())]), lines


def _table(summary: Summary) -> str:
    """Give each class's count in each split, or each target's range."""
    rows: list[dict[str, Cell]] = []
    for name, own in summary.get("targets", {}).items():
        rows.append({"target": name, **{key: show_number(value) for key, value in own.items()}})
    unit = f" ({_COUNTED[summary['task']]})" if summary["task"] in _COUNTED else ""
    for index, (name, counts) in enumerate(summary.get("classes", {}).items()):
        value = {"in the masks": summary["mask_values"][index]} if "mask_values" in summary else {}
        rows.append({"class": name, **value, **{f"{split}{unit}": count for split, count in counts.items()}})
    more = f"\nand {len(rows) - _MOST_CLASSES:,} more; --json lists all" if len(rows) > _MOST_CLASSES else ""
    return text_table(rows[:_MOST_CLASSES]).rstrip() + more if rows else ""
