"""Folds layers that repeat into one layer with several passes, which is written with `repeat`, `for` or `dense_block`.

[block: {stride: 2}, block, block]   ->   {block: {stride: 2 if $first else 1}, repeat: 3}
[conv, relu, conv, relu]             ->   {layers: [conv, relu], repeat: 2}
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import groupby

from archspec.exporters.python.columns import progression
from archspec.importers.recovery.tree import Pass, SpecLayer, Value

_LONGEST_PERIOD = 4
_MOST_LISTS = 3  # A `for` with more lists than this reads worse than a line for each pass.

Series = Sequence[Value | None]  # An argument on each pass; None where it makes no difference.
Body = list[SpecLayer]  # The layers of one pass.
# Whether a body can be the next pass, after the bodies so far.
Continues = Callable[[list[Body], Body], bool]


def repetitions(layers: list[SpecLayer], start: int, size: int, continues: Continues) -> list[Body]:
    """Finds the longest row of bodies, of `size` layers each, that begins at `start` and can be one loop."""
    bodies = [layers[start : start + size]]
    for following in range(start + size, len(layers) - size + 1, size):
        body = layers[following : following + size]
        if not continues(bodies, body):
            break
        bodies.append(body)
    return bodies


def _runs(layers: list[SpecLayer], follows: Callable[[SpecLayer, SpecLayer], bool]) -> Iterator[list[SpecLayer]]:
    """Cuts a list into the longest runs in which each layer `follows` the one before."""
    start = 0
    while start < len(layers):
        bodies = repetitions(layers, start, 1, lambda bodies, body: follows(bodies[-1][0], body[0]))
        yield [layer for [layer] in bodies]
        start += len(bodies)


def is_steady(series: Series) -> bool:
    return len({value for value in series if value is not None}) <= 1


def rising_probability(series: Series) -> tuple[Fraction, Fraction] | None:
    """Gives the start and step of probabilities that rise evenly, as those of stochastic depth do."""
    known = {place: value for place, value in enumerate(series) if value is not None}
    probabilities = {place: value for place, value in known.items() if isinstance(value, Fraction)}
    return progression(probabilities) if len(probabilities) == len(known) > 1 else None


def differs_only_at_first(series: Series) -> bool:
    """Tells whether `a if $first else b` can say it. A layer with fields cannot stand in an expression."""
    has_layer_with_fields = any(isinstance(value, str) and value.startswith("{") for value in series)
    return is_steady(series[1:]) and not has_layer_with_fields


def fold_loops(layers: list[SpecLayer], blocks: Collection[str], in_block: bool) -> list[SpecLayer]:
    """`blocks` are the keys of the spec's own blocks."""
    for layer in layers:
        layer.children = fold_loops(layer.children, blocks, in_block)
        _unwrap_lone_child(layer)
    layers = _fold_dense_blocks(layers, blocks)
    layers = _fold_calls(layers, blocks, in_block)
    return _fold_periods(layers, blocks, in_block)


def _unwrap_lone_child(group: SpecLayer) -> None:
    """Turns `{name: a, layers: [conv]}` into `{name: a, conv}`, in place since references point at the group."""
    if group.key != "layers" or len(group.children) != 1:
        return
    [child] = group.children
    if child.referenced or child.key == "head":
        return
    group.key = child.key
    group.passes = child.passes
    group.children = child.children
    group.structure = child.structure
    group.name = group.name or child.name
    group.references = group.references | child.references


def _as_loop(run: list[SpecLayer]) -> SpecLayer:
    """Gives the last layer all the passes of a run. References may point at that one."""
    first, last = run[0], run[-1]
    if len(run) > 1:
        last.passes = [one_pass for layer in run for one_pass in layer.passes]
        last.name = _stem(last.name)
        last.reads = first.reads
        last.references = first.references
    return last


def _stem(name: str) -> str:
    """Gives `layer` for `layer3` and for `layer_3`."""
    return re.sub(r"_?\d+$", "", name)


def _without_index(name: str) -> str:
    """Gives `blocks` for `blocks_3`, which was an item of a list. `conv3` is a name of its own, and stays."""
    return re.sub(r"_\d+$", "", name)


def _irregular_arguments(calls: Sequence[SpecLayer]) -> dict[str, Series]:
    """Finds the arguments that are neither the same in all calls nor a rising probability."""
    names = dict.fromkeys(name for call in calls for name in call.arguments)
    columns = {name: [call.arguments.get(name) for call in calls] for name in names}
    return {
        name: series for name, series in columns.items() if not is_steady(series) and not rising_probability(series)
    }


def appended_call(layer: SpecLayer, blocks: Collection[str]) -> SpecLayer | None:
    """Gives the call in `concat: [identity, call]`, the step by which a dense block grows."""
    if layer.key != "concat" or [len(branch.children) for branch in layer.children] != [0, 1]:
        return None
    call = layer.children[1].children[0]
    return call if call.key in blocks and not call.references and not call.is_loop else None


def _fold_dense_blocks(layers: list[SpecLayer], blocks: Collection[str]) -> list[SpecLayer]:
    """Turns `[concat: [identity, unit], concat: [identity, unit]]` into `dense_block: {count: 2, layers: [unit]}`."""

    def follows(before: SpecLayer, layer: SpecLayer) -> bool:
        previous, call = appended_call(before, blocks), appended_call(layer, blocks)
        if previous is None or call is None:
            return False
        return call.key == previous.key and not before.referenced and not layer.references

    result = []
    for run in _runs(layers, follows):
        calls = [call for layer in run if (call := appended_call(layer, blocks))]
        if len(calls) < 2 or _irregular_arguments(calls):
            result += run
            continue
        dense = _as_loop(run)
        dense.key = "dense_block"
        dense.passes = [Pass()] * len(calls)
        dense.children = [_as_loop(calls)]  # The call's arguments see the dense block's `$i`.
        result.append(dense)
    return result


def _fold_calls(layers: list[SpecLayer], blocks: Collection[str], in_block: bool) -> list[SpecLayer]:
    """Folds calls of one block in a row, whose arguments may differ."""

    def follows(before: SpecLayer, layer: SpecLayer) -> bool:
        if layer.key not in blocks or layer.key != before.key or layer.is_loop or before.is_loop:
            return False
        return not before.referenced and not layer.references and _stem(before.name) == _stem(layer.name)

    result = []
    for run in _runs(layers, follows):
        name = run[0].name
        if in_block and (not name or _without_index(name) != name):
            # A stage's blocks stay one layer whatever their arguments, so that all stages stay alike.
            result.append(_as_loop(run))
        else:
            result += map(_as_loop, _loops_of_calls(run))
    return result


def _loops_of_calls(calls: list[SpecLayer]) -> list[list[SpecLayer]]:
    """Cuts calls into stages. Lone calls in a row become one `for` if a few lists can say how they differ."""
    # Calls that were named one by one, as `mixed5` and `mixed6`, keep their names if they are few.
    named_singly = bool(re.search(r"[^_\d]\d+$", calls[0].name))
    lists = list(_irregular_arguments(calls).values())
    is_one_series = len(lists) == 1 and len(set(lists[0])) == len(calls)  # As a TCN's dilations are.
    if is_one_series and not named_singly and _fits_a_for(calls):
        return [calls]
    loops: list[list[SpecLayer]] = []
    for are_lone, group in groupby(_stages(calls, named_singly), key=lambda stage: len(stage) == 1):
        stages = list(group)
        row = [call for stage in stages for call in stage]
        if are_lone and not named_singly and _fits_a_for(row):
            loops.append(row)
        else:
            loops += stages
    return loops


def _fits_a_for(calls: list[SpecLayer]) -> bool:
    lists = _irregular_arguments(calls)
    has_nested_lists = any(isinstance(value, tuple) for series in lists.values() for value in series)
    return len(calls) > 2 and len(lists) <= _MOST_LISTS and not has_nested_lists


def _stages(calls: list[SpecLayer], named_singly: bool) -> list[list[SpecLayer]]:
    """A stage is a row of equal calls, after at most one that differs because it changes the size or the channels."""
    stages: list[list[SpecLayer]] = []
    stop = len(calls)
    while stop > 0:
        start = stop - 1
        while start > 0 and not _irregular_arguments(calls[start - 1 : stop]):
            start -= 1
        if start > 0 and _opens_stage(calls[start - 1], calls[start:stop]):
            start -= 1
        if named_singly and stop - start < 3:
            start = stop - 1
        stages.insert(0, calls[start:stop])
        stop = start
    return stages


def _opens_stage(first: SpecLayer, rest: list[SpecLayer]) -> bool:
    differing = _irregular_arguments([first, *rest])
    most_differing = _MOST_LISTS + 1 if len(rest) > 1 else 2
    if first.gives.shape[1:] != rest[0].gives.shape[1:] or "out" in differing or len(differing) > most_differing:
        return False
    return all(map(differs_only_at_first, differing.values()))


def _fold_periods(layers: list[SpecLayer], blocks: Collection[str], in_block: bool) -> list[SpecLayer]:
    """Folds exact repeats of a few plain layers, as in VGG."""
    texts = {layer: _written_form(layer) for layer in layers}

    def continues(bodies: list[Body], body: Body) -> bool:
        if in_block and (len(body) == 1 or any(layer.key not in blocks for layer in body)):
            return False  # Another use of the block may not repeat them, and the uses must stay alike.
        is_equal = [texts[layer] for layer in body] == [texts[layer] for layer in bodies[0]]
        return is_equal and any(layer.weighted_layers for layer in bodies[0])

    result: list[SpecLayer] = []
    start = 0
    while start < len(layers):
        options = [repetitions(layers, start, size, continues) for size in range(1, _LONGEST_PERIOD + 1)]
        loops = [bodies for bodies in options if len(bodies) > 1]
        bodies = max(loops, key=lambda bodies: len(bodies) * len(bodies[0]), default=[[layers[start]]])
        run = [layer for body in bodies for layer in body]
        if len(bodies[0]) == 1:
            result.append(_as_loop(run))
        else:
            body = [replace(layer, name=_without_index(layer.name)) for layer in bodies[0]]
            passes = [Pass()] * len(bodies)
            result.append(SpecLayer("layers", run[0].reads, run[-1].gives, passes=passes, children=body))
        start += len(run)
    return result


def _written_form(layer: SpecLayer) -> object:
    """Gives a value that is equal for layers that one line can stand for."""
    if layer.children or layer.references or layer.referenced or layer.is_loop:
        return layer
    # Other layers may be written in terms of `$channels`, which must then be the same on each pass.
    takes_any_channels = "out" in layer.arguments and layer.arguments.get("groups", 1) == 1
    channels = None if takes_any_channels else layer.passes[0].channels
    return layer.key, _without_index(layer.name), layer.arguments, channels, layer.structure
