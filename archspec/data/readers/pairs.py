"""A folder of inputs beside one of masks or targets, paired by name, with or without splits."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from archspec.data.listing import (
    AnyPath,
    files_under,
    folders_in,
    has_samples,
    is_sample,
    stem_of,
    without_further_channels,
)
from archspec.data.names import IMAGE_WORDS, ROLE_WORDS, normal, parse_name
from archspec.data.problems import refuse
from archspec.data.readers.layout import FoundSplit, Layout, Wanted, class_names, ignoring
from archspec.data.source import SampleSource
from archspec.diagnostics import ArchspecError, quoted
from archspec.ops.base import show_shape

# What may follow or precede the shared part of two names, as in 001_mask.png, or DIV2K's 0001x2.png.
_ROLES = "|".join(sorted({"seg", "l", "sat"}.union(*ROLE_WORDS.values()), key=len, reverse=True))
_AFFIX = re.compile(rf"^({_ROLES})[-_. ]?(?=\d)|^({_ROLES})[-_. ]|[-_. ]({_ROLES})$|(?<=\d)_?x[2-8]$")
_DEEPEST = 3

Folders = dict[str, dict[str, Path]]  # By split and role. A role is an input's name, `masks` or `targets`.
Files = dict[str, list[Path]]  # Those of one folder, by the name that pairs them.


class _Candidate(NamedTuple):
    """A folder of samples, with the split and the role that its path names."""

    split: str | None
    role: str | None
    folder: Path


def find_pairs(root: Path, wanted: Wanted) -> Folders:
    """Give the folders, if there are both inputs and targets."""
    candidates = list(_candidates(_Candidate(None, None, root), wanted, _DEEPEST))
    found = _by_split_and_role(candidates, wanted)
    roles = {role for folders in found.values() for role in folders}
    if not (roles & {"masks", "targets"} and roles & set(wanted.inputs)):
        return {}
    if wanted.gives_map or wanted.task in ("segmentation", "restoration"):
        return found
    names_images = any(_is_called_images(each.folder.name) for each in candidates)
    if wanted.may_give_map and (names_images or _have_common_names(found)):
        return found
    if not names_images:
        return {}  # Such as the classes `noisy` and `clean`.
    gives = f"the network gives {show_shape(wanted.output)} values" if wanted.output else f"{wanted.task} gives labels"
    raise ArchspecError(
        f"{root} holds inputs paired with {'masks' if 'masks' in roles else 'targets'}, but {gives}, not a map"
    )


def _is_called_images(name: str) -> bool:
    others = set(parse_name(name).others) - {"jpeg"}
    return bool(others) and others <= IMAGE_WORDS


def _have_common_names(found: Folders) -> bool:
    folders = list(next(iter(found.values())).values())
    files = [list(map(Path, files_under(folder))) for folder in folders]
    return len(folders) > 1 and len(_shared(_named_alike(folders, files))) == len(files[0])


def _candidates(above: _Candidate, wanted: Wanted, depth: int) -> Iterator[_Candidate]:
    """Give the deepest folders whose paths name a split or a role."""
    inner: list[_Candidate] = []
    for folder in folders_in(above.folder) if depth else ():
        own = _Candidate(above.split or parse_name(folder.name).split, above.role or _role(folder.name, wanted), folder)
        says_more = (own.split, own.role) != (above.split, above.role)
        if says_more or folder.name == above.folder.name:
            inner += _candidates(own, wanted, depth - 1)
    if inner:
        yield from inner
    elif (above.split or above.role) and has_samples(above.folder):
        yield above


def _role(folder: str, wanted: Wanted) -> str | None:
    name = parse_name(folder)
    if len(wanted.inputs) > 1:
        for input in wanted.inputs:
            if input.lower() in (folder.lower(), "_".join(name.others)):
                return input
    return next(iter(wanted.inputs)) if name.role == "inputs" else name.role


def _by_split_and_role(candidates: Sequence[_Candidate], wanted: Wanted) -> Folders:
    """A folder that only names a split holds its inputs, unless another is named for them."""
    found: Folders = {}
    first = next(iter(wanted.inputs))
    named = {(split, role) for split, role, _ in candidates}
    for split, role, folder in candidates:
        if role is None and (split, first) in named:
            continue
        other = found.setdefault(split or "train", {}).setdefault(role or first, folder)
        if other != folder and wanted.gives_map:
            raise ArchspecError(f"both {other} and {folder} could be the {split or 'train'} {role or 'inputs'}")
        if other != folder:
            return {}
    return found


def read_pairs(root: Path, found: Folders, wanted: Wanted) -> Layout:
    kind = _kind_of_targets(root, found, wanted)
    parts, problems, ignored = {}, list[str](), list[AnyPath]()
    for split, folders in found.items():
        if kind not in folders and split == "test":
            ignored += folders.values()
            continue
        for role in (*wanted.inputs, kind):
            if role not in folders:
                what = "inputs" if len(wanted.inputs) == 1 and role != kind else quoted(role)
                raise ArchspecError(f"{next(iter(folders.values()))} has no folder of {what} beside it")
        ordered = [folders[role] for role in (*wanted.inputs, kind)]
        shapes = [*wanted.inputs.values(), (1, *wanted.first_input[1:])]
        files = [_samples_in(folder, shape, ignored) for folder, shape in zip(ordered, shapes, strict=True)]
        *inputs, targets = _paired(ordered, files, problems)
        parts[split] = FoundSplit(inputs, targets)
    refuse(problems, "files are not paired")
    notes = ignoring(ignored, root, "not samples with a target")
    return Layout(parts, class_names(root), "segmentation" if kind == "masks" else None, "it has masks", notes)


def _kind_of_targets(root: Path, found: Folders, wanted: Wanted) -> str:
    kinds = {role for folders in found.values() for role in folders} - set(wanted.inputs)
    if len(kinds) == 1:
        return kinds.pop()
    if wanted.task is None:
        raise ArchspecError(f"{root} holds both masks and targets; set the recipe's `task`")
    return "targets" if wanted.task == "restoration" else "masks"


def _samples_in(folder: Path, shape: tuple[int, ...], ignored: list[AnyPath]) -> list[Path]:
    files, rank = list(files_under(folder)), len(shape) - 1
    ignored += [file for file in files if not is_sample(file, rank)]
    return list(map(Path, without_further_channels([file for file in files if is_sample(file, rank)], shape[0])))


def _without_affix(stem: str) -> str:
    return _AFFIX.sub("", stem.lower().strip())


def _without_channel(stem: str) -> str:
    """nnU-Net pairs the scan `case_0000` with the mask `case`."""
    return _without_affix(stem.removesuffix("_0000"))


def _by_name(folder: Path, files: Sequence[Path], shorten: Callable[[str], str]) -> Files:
    named: Files = {}
    for file in files:
        inner_folders = map(normal, file.parts[len(folder.parts) : -1])
        named.setdefault("/".join([*inner_folders, shorten(normal(stem_of(file)))]), []).append(file)
    return named


def _shared(tables: Sequence[Files]) -> list[str]:
    return [name for name in tables[0] if all(name in table for table in tables)]


def _named_alike(folders: Sequence[Path], files: Sequence[list[Path]]) -> list[Files]:
    """Name the files by the first of three rules that pairs all, or else by the one that pairs the most."""
    inputs, tried = len(folders) - 1, []
    for of_inputs, of_targets in ((str, str), (_without_affix, _without_affix), (_without_channel, _without_affix)):
        rules: list[Callable[[str], str]] = [*[of_inputs] * inputs, of_targets]
        tried.append(list(map(_by_name, folders, files, rules)))
        if len(_shared(tried[-1])) == len(files[-1]):
            break
    return max(tried, key=lambda tables: len(_shared(tables)))


def _paired(folders: Sequence[Path], files: Sequence[list[Path]], problems: list[str]) -> list[SampleSource]:
    """Give the files of each folder in matching order."""
    tables = _named_alike(folders, files)
    for table in tables:
        for name, same in table.items():
            lacking = [folder for folder, other in zip(folders, tables, strict=True) if name not in other]
            if len(same) > 1:
                problems.append(f"{same[0]} and {same[1]} have the same name, so neither can be paired")
            elif lacking:
                problems.append(f"{same[0]} has no partner in {lacking[0]}")
    names = _shared(tables)
    return [
        SampleSource.of_files([table[name][0] for name in names], str(folder))
        for folder, table in zip(folders, tables, strict=True)
    ]
