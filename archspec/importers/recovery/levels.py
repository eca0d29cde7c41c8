"""Writes a U-Net's levels, or a row of cells, as loops. They differ in their widths and in the skips that they read."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from archspec.importers.recovery.references import legal_name

_LONGEST_LEVEL = 8
_MOST_LISTS = 4
_REFERENCES = ("from", "like", "reuse")

Path = tuple[Any, ...]


def with_loops(layers: list[Any], taken: set[str], u_shaped: bool) -> list[Any]:
    """`layers` is the network's list as it is to be written. `taken` are the names in use, of layers and params."""
    for layer in layers if u_shaped else ():  # The branches of each level would have other names.
        for key in {"add", "concat"}.intersection(layer if isinstance(layer, dict) else ()):
            layer[key] = list(layer[key].values()) if isinstance(layer[key], dict) else layer[key]
    options = sorted(option for start in range(len(layers)) for option in _repeats(layers, start))
    chosen: list[tuple[int, int, int]] = []
    for _, start, size, count in options:
        if all(start + size * count <= at or at + length * times <= start for at, length, times in chosen):
            chosen.append((start, size, count))
    saved = 0
    for start, size, count in sorted(chosen):
        layers, saved = _looped(layers, start - saved, size, count, taken, u_shaped), saved + size * count - 1
    return layers


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif path:
        yield path, value


def _level(layers: Sequence[Any]) -> dict[Path, Any]:
    """A level's values by their places. A reference within the level is the place of the name that it means."""
    leaves = dict(_leaves(list(layers)))
    own = {value: path for path, value in leaves.items() if path[-1] == "name"}
    return {path: own.get(value, value) if path[-1] in _REFERENCES else value for path, value in leaves.items()}


def _lists(levels: Sequence[dict[Path, Any]]) -> dict[Path, tuple[Any, ...]] | None:
    """The values that differ between levels; None if the levels cannot be one loop."""
    if any(level.keys() - _names(level) != levels[0].keys() - _names(levels[0]) for level in levels):
        return None
    columns = {path: tuple(level[path] for level in levels) for path in levels[0] if path[-1] != "name"}
    if any(
        "$i" in str(values) or "$first" in str(values) for values in columns.values() if len(set(map(str, values))) > 1
    ):
        return None
    lists = {path: values for path, values in columns.items() if any(value != values[0] for value in values)}
    for path, values in lists.items():
        if not all(type(value) is (str if path[-1] in _REFERENCES else int) for value in values):
            return None
    return lists if len(set(lists.values())) <= _MOST_LISTS else None


def _names(level: dict[Path, Any]) -> set[Path]:
    return {path for path in level if path[-1] == "name"}


def _repeats(layers: list[Any], start: int) -> Iterator[tuple[tuple[int, ...], int, int, int]]:
    """For each level that repeats from here: its rank, the best being the lowest; its start, length and count."""
    for size in range(1, _LONGEST_LEVEL + 1):
        levels = [_level(layers[start : start + size])]
        while start + (len(levels) + 1) * size <= len(layers):
            following = _level(layers[start + len(levels) * size :][:size])
            if _lists([*levels, following]) is None:
                break
            levels.append(following)
        if len(levels) > 1 and size * len(levels) > 3 and not any("head" in path for path in levels[0]):
            lists = _lists(levels) or {}
            # Copies of one layer, then the most lines saved. A way up starts at its skip, and a way down early.
            late = any(path[-1] in _REFERENCES for path in lists)
            rank = size > 1 or bool(lists), size * (1 - len(levels)), "bundle" not in layers[start]
            yield (*rank, -start if late else start), start, size, len(levels)


def _looped(layers: list[Any], start: int, size: int, count: int, taken: set[str], u_shaped: bool) -> list[Any]:
    passes = [layers[start + number * size :][:size] for number in range(count)]
    levels = list(map(_level, passes))
    lists = _lists(levels) or {}
    reads_back = any(path[-1] in _REFERENCES for path in lists)
    name = legal_name(("up" if reads_back else "down") if u_shaped else "stage", taken)
    taken.add(name)
    names, moved = dict[Path, str](), dict[str, str]()
    for path in sorted(set().union(*map(_names, levels)), key=str):
        own = [level.get(path) for level in levels]
        stem = re.sub(r"_?\d+", "", next(filter(None, own))) or "layer"
        stem = "skip" if stem in {key for own in levels[0] for key in own} else stem  # It only had its op's name.
        names[path] = legal_name(stem, taken - set(own))
        taken.add(names[path])
        moved |= {old: f"{name}.{number}.{names[path]}" for number, old in enumerate(own) if old and len(path) == 2}
    # Skips that go back through all passes of the way down need no list.
    computed = {path: text for path, values in lists.items() if (text := _counted_back(values, layers))}
    lists = {path: values for path, values in lists.items() if path not in computed}
    variables: dict[tuple[Any, ...], str] = {}
    for path, values in lists.items():
        if values not in variables:
            word = (
                "skip"
                if path[-1] in _REFERENCES
                else "width"
                if path[-1] == "out" or isinstance(path[-1], int)
                else path[-1]
            )
            variables[values] = legal_name(word, {*variables.values(), "classes"})
    body: list[Any] = [
        {layer: {}} if isinstance(layer, str) and (at, "name") in names else layer for at, layer in enumerate(passes[0])
    ]
    for path, value in levels[0].items():
        if path in lists or (path[-1] in _REFERENCES and isinstance(value, tuple)):
            _entry(body, path[:-1])[path[-1]] = f"${variables[lists[path]]}" if path in lists else names[value]
    for path, text in computed.items():
        _entry(body, path[:-1])[path[-1]] = text
    for path, own_name in names.items():
        entry = _entry(body, path[:-1])
        rest = {key: value for key, value in entry.items() if key != "name"}
        entry.clear()
        entry.update({"name": own_name} | rest)
    loop = {"for": {word: values for values, word in variables.items()}} if variables else {"repeat": count}
    result = [*layers[:start], {"name": name} | loop | {"layers": body}, *layers[start + size * count :]]
    for path, value in list(_leaves(result)):
        if path[-1] in _REFERENCES or (path[-2:-1] == ("for",) and isinstance(value, tuple)):
            new = (
                tuple(moved.get(each, each) for each in value) if isinstance(value, tuple) else moved.get(value, value)
            )
            _entry(result, path[:-1])[path[-1]] = new
    return result


def _counted_back(values: Sequence[Any], layers: list[Any]) -> str | None:
    loop, _, inner = str(values[0]).partition(f".{len(values) - 1}.")
    passes = next((each.get("for") for each in layers if isinstance(each, dict) and each.get("name") == loop), None)
    whole = passes and len(next(iter(passes.values()))) == len(values)
    backwards = list(values) == [f"{loop}.{number}.{inner}" for number in reversed(range(len(values)))]
    return f"{loop}[-1 - $i].{inner}" if whole and backwards else None


def _entry(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value
