"""A folder of inputs beside one of masks or targets, paired by name, with or without splits."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from archspec.data.decoding import is_sample, stem_of
from archspec.data.listing import SPLIT_WORDS, files_under, folders_in, normal, refuse, split_named, words
from archspec.data.readers.layout import Layout, Part, Wanted, class_names, ignoring
from archspec.diagnostics import ArchspecError
from archspec.ops.base import show_shape
from archspec.recipe import TaskName

_IMAGES = frozenset({"images", "image", "imgs", "img", "inputs", "input"})
_INPUTS = frozenset({*_IMAGES, "signals", "volumes", "lr", "noisy", "x"})
_MASKS = frozenset(
    {
        "masks",
        "mask",
        "labels",
        "label",
        "annotations",
        "annot",
        "ann",
        "segmentation",
        "segmentations",
        "segs",
        "trimaps",
    }
)
_TARGETS = frozenset({"targets", "target", "outputs", "output", "hr", "clean", "gt", "truth", "groundtruth", "y"})
# What may follow or precede the shared part of two names, as in 001_mask.png, or DIV2K's 0001x2.png.
_ROLE_WORDS = "|".join(sorted({*_INPUTS, *_MASKS, *_TARGETS, "seg", "l", "sat"}, key=len, reverse=True))
_AFFIX = re.compile(rf"^({_ROLE_WORDS})[-_. ]?(?=\d)|^({_ROLE_WORDS})[-_. ]|[-_. ]({_ROLE_WORDS})$|(?<=\d)_?x[2-8]$")

Folders = dict[str, dict[str, Path]]  # By split and role. A role is an input's name, `masks` or `targets`.


def find_pairs(root: Path, wanted: Wanted) -> Folders:
    """The folders, if there are both inputs and targets."""
    found: Folders = {}
    candidates = list(_roles(root, wanted, None, None, 3))
    first = next(iter(wanted.inputs))
    named = {(split, role) for split, role, _ in candidates if role}
    for split, role, folder in candidates:
        if role is None and (split, first) in named:
            continue
        if (other := found.setdefault(split or "train", {}).setdefault(role or first, folder)) != folder:
            if wanted.gives_map:
                raise ArchspecError(f"both {other} and {folder} could be the {split or 'train'} {role or 'inputs'}")
            return {}
    roles = {role for folders in found.values() for role in folders}
    if not (roles & {"masks", "targets"} and roles & set(wanted.inputs)):
        return {}
    if not wanted.gives_map and wanted.task not in ("segmentation", "restoration"):
        names = (set(words(folder.name)) - {*SPLIT_WORDS, "jpeg"} for _, _, folder in candidates)
        if not any(name and name <= _IMAGES for name in names):
            return {}  # Such as the classes `noisy` and `clean`.
        raise ArchspecError(
            f"{root} holds inputs paired with {'masks' if 'masks' in roles else 'targets'}, but the network gives "
            f"{show_shape(wanted.output)} values, not a map"
        )
    return found


def _roles(
    folder: Path, wanted: Wanted, split: str | None, role: str | None, depth: int
) -> Iterator[tuple[str | None, str | None, Path]]:
    """The deepest folders whose paths name a split or a role."""
    inner: list[tuple[str | None, str | None, Path]] = []
    for entry in folders_in(folder) if depth else ():
        own_split, own_role = None if split else split_named(entry.name), None if role else _role(entry.name, wanted)
        if own_split or own_role or entry.name == folder.name:
            inner += _roles(entry, wanted, split or own_split, role or own_role, depth - 1)
    if inner:
        yield from inner
    elif (split or role) and any(is_sample(file, None) for file in files_under(folder)):
        yield split, role, folder


def _role(name: str, wanted: Wanted) -> str | None:
    parts = [word for word in words(name) if word not in SPLIT_WORDS]
    for input in wanted.inputs if len(wanted.inputs) > 1 else ():
        if input.lower() in (name.lower(), "_".join(parts)):
            return input
    roles = [("masks", _MASKS), ("targets", _TARGETS), (next(iter(wanted.inputs)), _INPUTS)]
    for role, known in roles:
        # One letter is a role only by itself: `X2` is a scale.
        if any(word in known and (len(word) > 1 or (not re.search(r"\d", name) and len(parts) == 1)) for word in parts):
            return role
    return None


def read_pairs(root: Path, found: Folders, wanted: Wanted) -> Layout:
    parts, problems = {}, list[str]()
    ignored: list[Path] = []
    kinds = {role for folders in found.values() for role in folders} - set(wanted.inputs)
    kind = "targets" if "targets" in kinds and (len(kinds) == 1 or wanted.task == "restoration") else "masks"
    if len(kinds) > 1 and wanted.task is None:
        raise ArchspecError(f"{root} holds both masks and targets; set the recipe's `task`")
    for split, folders in found.items():
        if kind not in folders and split == "test":
            ignored += folders.values()
            continue
        if missing := [role for role in (*wanted.inputs, kind) if role not in folders]:
            role = "inputs" if len(wanted.inputs) == 1 and missing[0] != kind else f"`{missing[0]}`"
            raise ArchspecError(f"{next(iter(folders.values()))} has no folder of {role} beside it")
        ordered = [folders[role] for role in (*wanted.inputs, kind)]
        ranks = [*(len(shape) - 1 for shape in wanted.inputs.values()), wanted.rank]
        listed = [list(files_under(folder)) for folder in ordered]
        files = [[file for file in each if is_sample(file, rank)] for each, rank in zip(listed, ranks, strict=True)]
        ignored += sorted({file for each in listed for file in each} - {file for each in files for file in each})
        *inputs, targets = _paired(ordered, files, problems)
        parts[split] = Part(inputs, targets, list(map(str, ordered)))
    refuse(problems, "files are not paired")
    task: TaskName | None = "segmentation" if kind == "masks" and wanted.task is None else None
    return Layout(parts, class_names(root), task, ignoring(ignored, root, "not samples with a target"))


def _shared_part(file: Path) -> str:
    stem = _AFFIX.sub("", normal(stem_of(file)).lower().strip())
    return stem.removesuffix("_0000") if file.parent.name in ("imagesTr", "imagesTs") else stem  # nnU-Net's channel.


def _paired(folders: Sequence[Path], files: Sequence[list[Path]], problems: list[str]) -> list[list[Path]]:
    """The files of each folder in matching order, by their exact names if that pairs as many as any other way."""

    def keys(loosely: bool) -> list[dict[str, list[Path]]]:
        tables: list[dict[str, list[Path]]] = [{} for _ in folders]
        for table, folder, each in zip(tables, folders, files, strict=True):
            for file in each:
                stem = _shared_part(file) if loosely else normal(stem_of(file))
                table.setdefault("/".join([*map(normal, file.parts[len(folder.parts) : -1]), stem]), []).append(file)
        return tables

    def shared(tables: list[dict[str, list[Path]]]) -> list[str]:
        return [key for key in tables[0] if all(key in table for table in tables)]

    tables = max(keys(False), keys(True), key=lambda tables: len(shared(tables)))
    for table in tables:
        for key, same in table.items():
            if len(same) > 1:
                problems.append(f"{same[0]} and {same[1]} have the same name, so neither can be paired")
            elif lacking := [folder for folder, other in zip(folders, tables, strict=True) if key not in other]:
                problems.append(f"{same[0]} has no partner in {lacking[0]}")
    return [[table[key][0] for key in shared(tables)] for table in tables]
