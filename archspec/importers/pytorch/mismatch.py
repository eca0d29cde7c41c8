"""Words for the first place at which a spec and a model differ."""

from collections.abc import Collection

from archspec.diagnostics import argument
from archspec.graph.graph import Graph, Node
from archspec.importers.pytorch.match_layers import Matching
from archspec.importers.trace import Trace, TracedOp
from archspec.ops.activations import Dropout, DropPath
from archspec.ops.base import Op, Shape, show_shape
from archspec.ops.fields import show
from archspec.ops.windows import Sliding

_INITIALISATION = {"init", "bias_init"}
_MOST_LISTED = 4


def unmatched_message(graph: Graph, matching: Matching) -> str:
    """Why a matching is not complete."""
    node = matching.unmatched
    if node is None:
        return f"{graph.name} has no layer for the model's {_step_text(matching.instead[0])}"
    there = " and ".join(map(_step_text, matching.instead[:2])) or "no layer with weights"
    return f"{_opening(graph, node)}, where the model has {there}{_classes_hint(graph, node, matching)}"


def ending_message(graph: Graph, node: Node, expected: Shape, is_misplaced: bool) -> str:
    """For an output whose values the model computes too, but does not give there."""
    if is_misplaced:
        return f"{graph.name} gives `{node.path}` under another name, or in another position, than the model does"
    return (
        f"{graph.name} ends at `{node.path}` with {list(node.shape)}, "
        f"but the model goes on from there, or rearranges it, and gives {list(expected)}"
    )


def difference_message(graph: Graph, trace: Trace, matching: Matching, node: Node, differing: Collection[int]) -> str:
    """`node` is the first layer with weights, or else an output, whose values the model never computes."""
    culprit = _first_differing(graph, node, differing)
    if node is matching.unmatched and (culprit is node or not matching.instead):
        return unmatched_message(graph, matching)
    partner = matching.partners.get(node) or next(iter(matching.instead), trace.main_result.step)
    if culprit is node and partner.tensors:
        ours = _settings(node.op, graph.input_shapes(node)[0])
        is_alike = partner.op is not None and _settings(partner.op, partner.inputs[0].shape) == ours
        return _around(graph, node, partner) if is_alike else _instead(graph, node, partner)
    same_kind = [step for step in _lead_in(partner) if step.op is not None and step.op.kind == culprit.op.kind]
    return _instead(graph, culprit, same_kind[0]) if len(same_kind) == 1 else _around(graph, culprit, partner)


def _first_differing(graph: Graph, node: Node, differing: Collection[int]) -> Node:
    """Goes back from a node for as long as the values differ too."""
    while earlier := [source for source in node.inputs if source in differing]:
        node = graph.nodes[min(earlier)]
    return node


def _instead(graph: Graph, node: Node, step: TracedOp) -> str:
    return f"{_opening(graph, node)}, where the model has {_step_text(step)}"


def _around(graph: Graph, node: Node, partner: TracedOp) -> str:
    ops = ", ".join(map(_action_text, _lead_in(partner)[-_MOST_LISTED:])) or "nothing"
    goal = str(partner) if partner.tensors else "its output"
    return f"{_opening(graph, node)}; between the layer with weights before it and {goal}, the model runs {ops}"


def _opening(graph: Graph, node: Node) -> str:
    arriving = f" on {show_shape(graph.input_shapes(node)[0])}" if node.inputs else ""
    return f"{graph.name} first differs from the model at `{node.path}`, {_op_text(node.op)}{arriving}"


def _classes_hint(graph: Graph, node: Node, matching: Matching) -> str:
    """The usual cause at the last layer is another number of classes."""
    is_last = not any(other.op.kind in ("convolution", "linear") for other in graph.nodes[node.id + 1 :])
    if not is_last or len(matching.instead) != 1 or matching.instead[0].shape[0] == node.shape[0]:
        return ""
    classes = matching.instead[0].shape[0]
    fix = argument("params", f"classes={classes}")
    return f"; carry the weights over with {classes} classes ({fix}), then load them with {argument('partial', True)}"


def _lead_in(step: TracedOp) -> list[TracedOp]:
    """The steps without weights that come just before a step, and the step itself if it has none."""
    found = [] if step.tensors else [step]
    while step.inputs and not step.inputs[0].tensors and step.inputs[0].inputs:
        step = step.inputs[0]
        found.append(step)
    return [step for step in reversed(found) if not isinstance(step.op, Dropout | DropPath)]


def _settings(op: Op, input: Shape) -> object:
    """What a layer computes, given that its weights fit."""
    if isinstance(op, Sliding):
        return op.windows(input) if max(input[1:]) > 1 else None
    return op.model_dump(include={"eps", "groups", "stride", "padding", "output_padding", "dilation"}) or None


def _op_text(op: Op) -> str:
    fields = op.model_dump(exclude_defaults=True, exclude=_INITIALISATION)
    entries = ", ".join(f"{name}: {show(value)}" for name, value in fields.items())
    return f"{op.key} {{{entries}}}" if entries else op.key


def _action_text(step: TracedOp) -> str:
    return step.refusal if step.op is None else _op_text(step.op)


def _step_text(step: TracedOp) -> str:
    return f"{_action_text(step)} on {show_shape(step.inputs[0].shape)} in {step}"
