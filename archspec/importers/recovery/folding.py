"""Folds runs of like layers into one layer with several passes, which becomes `repeat`, `for` or `dense_block`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import groupby

from archspec.importers.recovery.tree import Pass, SpecLayer, Value

_LONGEST_PERIOD = 4
_MOST_LISTS = 3  # A `for` with more lists than this reads worse than a line for each pass.

Series = Sequence[Value | None]  # An argument on each pass; None where it makes no difference.


def constant(series: Series) -> bool:
    return len({value for value in series if value is not None}) <= 1


def rising(series: Series) -> tuple[Fraction, Fraction] | None:
    """The start and step of chances that rise evenly, as stochastic depth's do."""
    known = [(place, value) for place, value in enumerate(series) if isinstance(value, Fraction)]
    if len(known) < 2 or len(known) < sum(value is not None for value in series):
        return None
    step = (known[1][1] - known[0][1]) / (known[1][0] - known[0][0])
    start = known[0][1] - step * known[0][0]
    return (start, step) if all(value == start + step * place for place, value in known) else None


def first_apart(series: Series) -> bool:
    """Whether `a if $first else b` can say it. A layer with fields cannot stand in an expression."""
    return constant(series[1:]) and not any(isinstance(value, str) and "{" in value for value in series)


def fold(layers: list[SpecLayer], blocks: Collection[str], in_block: bool) -> list[SpecLayer]:
    """`blocks` are the keys of block calls."""
    for layer in layers:
        layer.children = fold(layer.children, blocks, in_block)
        if layer.key == "layers" and len(layer.children) == 1 and not layer.children[0].referenced:
            # In place, since references point at the group.
            child = layer.children[0]
            if child.key != "head":
                layer.key, layer.passes, layer.children, layer.form = (
                    child.key,
                    child.passes,
                    child.children,
                    child.form,
                )
                layer.name, layer.references = layer.name or child.name, layer.references | child.references
    folded: list[SpecLayer] = []
    for run in _runs(_dense_blocks(layers, blocks), blocks):
        # A stage's blocks stay one layer whatever their arguments, so that all stages stay alike.
        whole = in_block and (not run[0].name or bool(re.search(r"_\d+$", run[0].name)))
        folded += [_joined(part) for part in ([run] if whole else _segments(run))]
    return _periods(folded, blocks if in_block else None)


def _stem(name: str) -> str:
    return re.sub(r"_?\d+$", "", name)


def _follows(before: SpecLayer, layer: SpecLayer) -> bool:
    return not before.referenced and not layer.references and _stem(before.name) == _stem(layer.name)


def _runs(layers: list[SpecLayer], blocks: Collection[str]) -> list[list[SpecLayer]]:
    """Each is one layer, or calls of one block in a row."""
    runs: list[list[SpecLayer]] = []
    for layer in layers:
        last = runs[-1][-1] if runs else None
        single = last is not None and len(layer.passes) == len(last.passes) == 1
        if last and single and layer.key in blocks and layer.key == last.key and _follows(last, layer):
            runs[-1].append(layer)
        else:
            runs.append([layer])
    return runs


def _columns(run: Sequence[SpecLayer]) -> dict[str, Series]:
    names = dict.fromkeys(name for layer in run for name in layer.arguments)
    return {name: [layer.arguments.get(name) for layer in run] for name in names}


def _varying(run: Sequence[SpecLayer]) -> dict[str, Series]:
    return {name: series for name, series in _columns(run).items() if not constant(series) and not rising(series)}


def _segments(run: list[SpecLayer]) -> list[list[SpecLayer]]:
    """Cuts a run into stages: like calls, after at most one that differs as it changes the size or the channels."""
    numbered = bool(re.search(r"[^_\d]\d+$", run[0].name))  # Named one by one, so worth keeping apart if they are few.
    stages: list[list[SpecLayer]] = []
    stop = len(run)
    while stop:
        start = stop - 1
        while start and not _varying(run[start - 1 : stop]):
            start -= 1
        if start:
            varying = _varying(run[start - 1 : stop])
            same_size = run[start - 1].gives.shape[1:] == run[start].gives.shape[1:]
            few = len(varying) <= (_MOST_LISTS + 1 if stop - start > 1 else 2)
            start -= same_size and few and "out" not in varying and all(map(first_apart, varying.values()))
        start = stop - 1 if numbered and stop - start < 3 else start
        stages.insert(0, run[start:stop])
        stop = start
    segments: list[list[SpecLayer]] = []
    for single, group in groupby(stages, key=lambda stage: len(stage) == 1):
        alike = list(group)
        calls = [layer for stage in alike for layer in stage]
        varying = _varying(calls)
        flat = not any(isinstance(value, tuple) for series in varying.values() for value in series)
        listed = single and flat and not numbered and len(calls) > 2 and len(varying) <= _MOST_LISTS
        segments += [calls] if listed else alike
    return segments


def _joined(run: list[SpecLayer]) -> SpecLayer:
    """The last layer stands for the run, since references may point at it."""
    first, last = run[0], run[-1]
    if len(run) > 1:
        last.passes = [each for layer in run for each in layer.passes]
        last.name, last.reads, last.references = _stem(last.name), first.reads, first.references
    return last


def grown_by(layer: SpecLayer, blocks: Collection[str]) -> SpecLayer | None:
    """The call, if a layer appends one call's result to its input."""
    if layer.key != "concat" or [len(branch.children) for branch in layer.children] != [0, 1]:
        return None
    call = layer.children[1].children[0]
    return call if call.key in blocks and not call.references and len(call.passes) == 1 else None


def _dense_blocks(layers: list[SpecLayer], blocks: Collection[str]) -> list[SpecLayer]:
    runs: list[list[tuple[SpecLayer, SpecLayer | None]]] = []
    for layer in layers:
        call = grown_by(layer, blocks)
        before, previous = runs[-1][-1] if runs else (layer, None)
        if call and previous and call.key == previous.key and not before.referenced and not layer.references:
            runs[-1].append((layer, call))
        else:
            runs.append([(layer, call)])
    result = []
    for run in runs:
        calls = [call for _, call in run if call]
        if len(calls) < 2 or _varying(calls):
            result += [layer for layer, _ in run]
            continue
        dense = _joined([layer for layer, _ in run])
        # Its passes are those of the call inside, whose arguments see the dense block's `$i`.
        dense.key, dense.passes, dense.children = "dense_block", [Pass()] * len(calls), [_joined(calls)]
        result.append(dense)
    return result


def _signature(layer: SpecLayer) -> object:
    """Equal for layers that one line can stand for."""
    if layer.children or layer.references or layer.referenced or len(layer.passes) > 1:
        return layer
    # Other layers may be written in terms of `$channels`, which must then be the same on each pass.
    any_input = "out" in layer.arguments and layer.arguments.get("groups", 1) == 1
    return (
        layer.key,
        re.sub(r"_\d+$", "", layer.name),
        layer.arguments,
        any_input or layer.passes[0].channels,
        layer.form,
    )


def _periods(layers: list[SpecLayer], keys: Collection[str] | None) -> list[SpecLayer]:
    """Repeats of a few plain layers, as in VGG. With `keys`, only of those, so that the uses of a block stay alike."""
    signatures = list(map(_signature, layers))
    result: list[SpecLayer] = []
    start = 0
    while start < len(layers):
        period, count = 1, 1
        for size in range(1, _LONGEST_PERIOD + 1):
            unit, times = signatures[start : start + size], 1
            while signatures[start + times * size : start + (times + 1) * size] == unit:
                times += 1
            allowed = keys is None or (size > 1 and all(layer.key in keys for layer in layers[start:][:size]))
            if (
                allowed
                and times > 1
                and times * size > count * period
                and any(layer.weights for layer in layers[start:][:size])
            ):
                period, count = size, times
        run = layers[start : start + period * count]
        if period == 1:
            result.append(_joined(run))
        else:
            inner = [replace(layer, name=re.sub(r"_\d+$", "", layer.name)) for layer in run[:period]]
            result.append(SpecLayer("layers", run[0].reads, run[-1].gives, passes=[Pass()] * count, children=inner))
        start += len(run)
    return result
