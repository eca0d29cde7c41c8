"""Expands a whole spec to its graph, and verifies what only the whole can show."""

import itertools
import math
from collections.abc import Mapping

from archspec.diagnostics import Diagnostic, SpecError, error
from archspec.graph.graph import MAIN_OUTPUT, Graph, Output
from archspec.graph.scope import Scope, Tensors
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN
from archspec.language.expand.runs import Totals
from archspec.language.spec import limits
from archspec.language.spec.report import Report
from archspec.language.spec.signatures import model_signature
from archspec.language.spec.syntax import Call, Construct, Entry, Layer, Spec, walk
from archspec.ops.base import Shape
from archspec.ops.fields import count, show
from archspec.recipe import Recipe

_ROUNDS = 4


def expand(spec: Spec, report: Report) -> Expander:
    """Run the spec, and again while the values of `$runs` that it assumed turn out wrong."""
    totals: Totals = {}
    known = dict(report.diagnostics)
    for _ in range(_ROUNDS):
        report.diagnostics = dict(known)
        run_network(expander := Expander(spec, report, totals))
        if expander.runs.were_right():
            return expander
        totals = expander.runs.found()
    if not report:
        position = next(value.position for value, total in totals.items() if expander.runs.read[value] != total)
        raise error(position, "the number of runs of this layer depends on `$runs` itself")
    return expander


def run_network(expander: Expander, shapes: Mapping[str, Shape] | None = None) -> Tensors:
    """Run the spec's layers, on `shapes` if they are given, and return the main output."""
    top = expander.top
    for name, entry in expander.spec.inputs.items():
        top.inputs[name] = UNKNOWN
        with expander.report.recovering():
            shape = shapes[name] if shapes else _input_shape(expander, entry)
            top.inputs[name] = expander.nodes.add_input(name, shape, expander.root)
    top.input = top.inputs[next(iter(top.inputs))]
    return expander.close(expander.root, expander.run_spec(top))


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


def evaluate_recipe(expander: Expander) -> Recipe | None:
    """The `train` key's values, or None if there is no such key."""
    spec = expander.spec
    if not spec.train:
        return None
    entries = model_signature("train", Recipe).arguments(Call("train", spec.train))
    position = next(iter(entries.values())).position
    recipe = expander.values.fields("train", Recipe, entries, expander.top.frame(), None, position)
    for name, reason in recipe.idle_fields().items():
        if name in entries and entries[name].position.source is spec.position.source:
            raise error(entries[name].position, f"`{name}` has no effect, because {reason}")
    return recipe


def finish_graph(expander: Expander) -> Graph:
    """The graph of a spec that ran without a mistake. Reports the parts of it that have no effect."""
    spec = expander.spec
    last = expander.root.gives
    members = {MAIN_OUTPUT: last} if isinstance(last, int) else last
    for name in members.keys() & expander.heads.keys():
        raise error(spec.layers[-1].position, f"`{name}` names both a head and a member of the last bundle")
    outputs = (*itertools.starmap(Output, members.items()), *expander.heads.values())
    nodes, fixed = tuple(expander.nodes.nodes), expander.nodes.fixed_inputs()
    graph = Graph(spec.name, nodes, outputs, expander.root, fixed, spec.description, spec.source)
    _check_all_is_read(expander, graph)
    _check_training_heads(expander, graph)
    for each in dict.fromkeys(top.spec for top in expander.networks):
        for layers in (each.layers, *(each.blocks[name].layers for name in expander.called[each])):
            chains = (layer.body for _, layer in walk(layers) if isinstance(layer.body, Construct))
            for chain in (layers, *(body.layers for body in chains if not body.has_branches)):
                _check_references_are_read(expander, chain)
    return graph


def _check_all_is_read(expander: Expander, graph: Graph) -> None:
    """Whatever reaches no output ends in a node that nothing reads, and only that one is reported."""
    read = {output.node for output in graph.outputs}.union(*(node.inputs for node in graph.nodes))
    for node in graph.nodes:
        if node.id in read:
            continue
        if not node.inputs:
            hint = f"read it with `from: {node.path}`, or remove it"
            expander.report.error(
                expander.spec.inputs[node.path].position, f"nothing reads the input `{node.path}`", hint
            )
            continue
        # The user knows the layer by the outermost name that they wrote for it.
        scope = next((each for each in node.scope.lineage() if not each.position.source.standard), node.scope)
        hint = "a later `from` or `pick` passes it by: join it with `add` or `concat`, make it a `head`, or remove it"
        if any(each.kind == "network" for each in scope.lineage()):
            hint = "`until` ends a `network` at the last layer that is needed"
        message = f"the result of `{scope.path}` ({scope.label}) reaches no output"
        expander.fail(error(scope.position, message, hint), scope)


def _check_training_heads(expander: Expander, graph: Graph) -> None:
    for head in expander.training_heads:
        if needed := [index for index in head.node_ids if index not in graph.training_only]:
            reader = _outside_reader(graph, head, needed)
            message = (
                f"`{graph.nodes[needed[-1]].path}` is read outside its training-only head, but does not run in eval"
            )
            note = f"the head is at {head.position}"
            hint = "move the shared layers in front of the head"
            expander.fail(SpecError(Diagnostic(reader.position, message, hint, notes=(note,))), reader)


def _outside_reader(graph: Graph, head: Scope, needed: list[int]) -> Scope:
    readers = [reader for reader in graph.readers(needed[-1]) if reader not in graph.training_only]
    return graph.nodes[readers[0]].scope if readers else head


def _check_references_are_read(expander: Expander, chain: tuple[Layer, ...]) -> None:
    """A lone `from` makes no node, so the graph cannot show that the next layer passes it by."""
    for layer, following in itertools.pairwise(chain):
        if layer.body is None and not layer.named and following.source is not None and following.when is None:
            hint = "to join both tensors, make each a branch: `concat: [from: a, from: b]`"
            expander.report.error(layer.position, "this `from` reaches no output: the next layer has its own", hint)
