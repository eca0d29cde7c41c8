"""Makes the graph of a spec that has run, and finds the mistakes that only the whole graph shows."""

import itertools

from archspec.diagnostics import Diagnostic, SpecError, error
from archspec.graph.graph import MAIN_OUTPUT, Graph, Output
from archspec.graph.scope import Scope
from archspec.language.expand.expander import Expander
from archspec.language.expand.frames import UNKNOWN
from archspec.language.expand.heads import in_training_head
from archspec.language.spec.syntax import Construct, Layer, walk


def graph_of(expander: Expander) -> Graph:
    """After a mistake, the last node that was made stands in for the outputs."""
    spec, root, nodes = expander.top.spec, expander.tree.root, tuple(expander.nodes.nodes)
    members = {MAIN_OUTPUT: root.gives} if isinstance(root.gives, int) else root.gives
    outputs = [Output(name, node) for name, node in members.items()]
    outputs += [head.output for head in expander.heads.values()]
    if any(output.node == UNKNOWN for output in outputs):
        outputs = [Output(MAIN_OUTPUT, len(nodes) - 1)]
    fixed = expander.nodes.fixed_inputs() if expander.is_complete else frozenset()
    return Graph(spec.name, nodes, tuple(outputs), root, fixed, spec.description, spec.source)


def check_graph(expander: Expander, graph: Graph) -> None:
    """For a spec that ran without a mistake. Reports the parts of it that have no effect."""
    last = graph.root.gives
    for name in expander.heads:
        if isinstance(last, dict) and name in last:
            position = expander.top.spec.layers[-1].position
            raise error(position, f"`{name}` names both a head and a member of the last bundle")
    _check_all_is_read(expander, graph)
    for head in expander.heads.values():
        if head.output.training_only and not in_training_head(expander, head.scope):
            _check_training_head(expander, graph, head.scope)
    for spec in dict.fromkeys(top.spec for top in expander.networks):
        _check_references_are_read(expander, spec.layers)
        for name in expander.called[spec]:
            _check_references_are_read(expander, spec.blocks[name].layers)


def _check_all_is_read(expander: Expander, graph: Graph) -> None:
    """Whatever reaches no output ends in a node that nothing reads, and only that one is reported."""
    read = {output.node for output in graph.outputs}.union(*(node.inputs for node in graph.nodes))
    for node in graph.nodes:
        if node.id in read:
            continue
        if not node.inputs:
            position = expander.top.spec.inputs[node.path].position
            hint = f"read it with `from: {node.path}`, or remove it"
            expander.report.error(position, f"nothing reads the input `{node.path}`", hint)
            continue
        # The user knows the layer by the outermost name that they wrote for it.
        scope = next((each for each in node.scope.lineage() if not each.position.source.standard), node.scope)
        hint = "a later `from` or `pick` passes it by: join it with `add` or `concat`, make it a `head`, or remove it"
        if any(each.kind == "network" for each in scope.lineage()):
            hint = "`until` ends a `network` at the last layer that is needed"
        message = f"the result of `{scope.path}` ({scope.label}) reaches no output"
        expander.fail(error(scope.position, message, hint), scope)


def _check_training_head(expander: Expander, graph: Graph, head: Scope) -> None:
    """Nothing that runs in eval mode may read a node of a training-only head."""
    needed = [index for index in head.node_ids if index not in graph.training_only]
    if not needed:
        return
    readers = [reader for reader in graph.readers(needed[-1]) if reader not in graph.training_only]
    reader = graph.nodes[readers[0]].scope if readers else head
    message = f"`{graph.nodes[needed[-1]].path}` is read outside its training-only head, but does not run in eval"
    hint = "move the shared layers in front of the head"
    diagnostic = Diagnostic(reader.position, message, hint, notes=(f"the head is at {head.position}",))
    expander.fail(SpecError(diagnostic), reader)


def _check_references_are_read(expander: Expander, layers: tuple[Layer, ...]) -> None:
    """A lone `from` makes no node, so the graph cannot show that the next layer passes it by."""
    constructs = (layer.body for _, layer in walk(layers) if isinstance(layer.body, Construct))
    for chain in (layers, *(construct.layers for construct in constructs if not construct.has_branches)):
        for layer, following in itertools.pairwise(chain):
            is_lone_from = layer.body is None and not layer.named
            if is_lone_from and following.reads is not None and following.when is None:
                hint = "to join both tensors, make each a branch: `concat: [from: a, from: b]`"
                expander.report.error(layer.position, "this `from` reaches no output: the next layer has its own", hint)
