"""Runs a whole spec on its inputs, as often as it takes until nothing in the run is a guess."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from archspec.diagnostics import error
from archspec.graph.scope import Tensors
from archspec.language.expand.bodies import run_body
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN
from archspec.language.expand.runs import Totals
from archspec.language.expand.strides import Ends
from archspec.language.spec import limits
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import model_signature
from archspec.language.spec.syntax import Call, Entry, Spec
from archspec.ops.base import Shape
from archspec.ops.fields import count, show

if TYPE_CHECKING:
    from archspec.recipe import Recipe

_ROUNDS = 6


def expand(spec: Spec, report: Report) -> Expander:
    """The first round guesses each `$runs`, and runs a `network` with `until: "@32"` to its end to find that place."""
    totals: Totals = {}
    ends: Ends = {}
    known = report.diagnostics
    for _ in range(_ROUNDS):
        report.diagnostics = dict(known)
        known_ends = len(ends)
        expander = Expander(spec, report, run_body, totals, ends)
        run_network(expander)
        runs = expander.values.runs
        if runs.were_right() and len(ends) == known_ends:
            return expander
        totals = runs.found()
    if not report:
        position = next((value.position for value in totals if runs.read[value] != totals[value]), spec.position)
        raise error(position, "the number of runs of this layer depends on `$runs` itself")
    return expander


def run_network(expander: Expander, shapes: Mapping[str, Shape] | None = None) -> Tensors:
    """Run the spec's layers, on `shapes` if they are given, and return the main output."""
    top = expander.top
    for name, entry in expander.top.spec.inputs.items():
        top.inputs[name] = UNKNOWN
        with expander.report.recovering():
            shape = shapes[name] if shapes else _input_shape(expander, entry)
            top.inputs[name] = expander.nodes.add_input(name, shape, expander.tree.root)
    top.input = top.inputs[next(iter(top.inputs))]
    return expander.tree.close(expander.tree.root, expander.run_spec(top))


def _input_shape(expander: Expander, entry: Entry) -> Shape:
    value = expander.values.evaluate(entry.value, expander.top.frame(), None)
    sizes = value if isinstance(value, tuple) else (value,)
    hint = "an input is channels and then up to 3 sizes, as in [3, 224, 224]; the batch size is never written"
    if not 1 <= len(sizes) <= 4:
        raise error(entry.value.position, f"{show(value)} is not the shape of one sample", hint)
    try:
        shape = tuple(map(count, sizes))
    except ValueError as failure:
        raise error(entry.value.position, f"an input's size {failure}", hint) from None
    if math.prod(shape) >= limits.NUMBER:
        raise limits.exceeded(entry.value.position, "2^63 for a number, here the values in a tensor")
    return shape


def evaluate_recipe(expander: Expander) -> "Recipe | None":
    """The `train` key's values, or None if there is no such key."""
    spec = expander.top.spec
    if not spec.train:
        return None
    from archspec.recipe import Recipe  # Here, since most specs have no recipe and it is slow to import.

    entries = model_signature("train", Recipe).arguments(Call("train", spec.train))
    position = next(iter(entries.values())).position
    recipe = expander.values.fields("train", Recipe, entries, expander.top.frame(), None, position)
    for name, reason in recipe.idle_fields().items():
        if name in entries and entries[name].position.source is spec.position.source:
            raise error(entries[name].position, f"`{name}` has no effect, because {reason}")
    return recipe
