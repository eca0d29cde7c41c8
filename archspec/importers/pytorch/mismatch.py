"""Words for the first place at which a spec and a model differ."""

from collections.abc import Collection

from archspec.diagnostics import argument
from archspec.graph.graph import Graph, Node
from archspec.importers.pytorch.match_layers import Pairing
from archspec.importers.trace import Trace, TracedOp
from archspec.ops.activations import Dropout, DropPath
from archspec.ops.base import Op, Shape, show_shape
from archspec.ops.fields import show
from archspec.ops.windows import Sliding

_START_VALUES = {"init", "bias_init"}
_MOST_LISTED = 4


def unpaired_message(graph: Graph, pairing: Pairing) -> str:
    """Why a pairing is not complete."""
    node = pairing.unpaired
    if node is None:
        return f"{graph.name} has no layer for the model's {_step(pairing.instead[0])}"
    there = " and ".join(map(_step, pairing.instead[:2])) or "no layer with weights"
    return f"{_opening(graph, node)}, where the model has {there}{_hint(graph, node, pairing)}"


def difference_message(graph: Graph, trace: Trace, pairing: Pairing, node: Node, differing: Collection[int]) -> str:
    """`node` is the first layer with weights, or else an output, whose values the model never computes."""
    culprit = node
    while earlier := [source for source in culprit.inputs if source in differing]:
        culprit = graph.nodes[min(earlier)]
    if node is pairing.unpaired and (culprit is node or not pairing.instead):
        return unpaired_message(graph, pairing)
    main = next((result.step for result in trace.results if not result.training_only), trace.steps[-1])
    partner = pairing.partners.get(node) or (pairing.instead or [main])[0]
    if culprit is node and partner.tensors and _meaning(node.op, graph.input_shapes(node)[0]) != _step_meaning(partner):
        return f"{_opening(graph, node)}, where the model has {_step(partner)}"
    lead_in = _lead_in(partner)
    same_kind = [step for step in lead_in if step.op is not None and step.op.kind == culprit.op.kind]
    if len(same_kind) == 1 and not (culprit is node and partner.tensors):
        return f"{_opening(graph, culprit)}, where the model has {_step(same_kind[0])}"
    ops = ", ".join(map(_op, lead_in[-_MOST_LISTED:])) or "nothing"
    goal = str(partner) if partner.tensors else "its output"
    return f"{_opening(graph, culprit)}; between the layer with weights before it and {goal}, the model runs {ops}"


def _opening(graph: Graph, node: Node) -> str:
    arriving = f" on {show_shape(graph.input_shapes(node)[0])}" if node.inputs else ""
    return f"{graph.name} first differs from the model at `{node.path}`, {_describe(node.op)}{arriving}"


def _hint(graph: Graph, node: Node, pairing: Pairing) -> str:
    """The usual cause at the last layer is another number of classes."""
    last = not any(other.op.kind in ("convolution", "linear") for other in graph.nodes[node.id + 1 :])
    if not last or len(pairing.instead) != 1 or pairing.instead[0].shape[0] == node.shape[0]:
        return ""
    classes = pairing.instead[0].shape[0]
    fix = argument("params", f"classes={classes}")
    return f"; carry the weights over with {classes} classes ({fix}), then load them with {argument('partial', True)}"


def _lead_in(step: TracedOp) -> list[TracedOp]:
    """The steps without weights that come just before a step, and the step itself if it has none."""
    found = [] if step.tensors else [step]
    while step.inputs and not step.inputs[0].tensors and step.inputs[0].inputs:
        step = step.inputs[0]
        found.append(step)
    return [step for step in reversed(found) if not isinstance(step.op, Dropout | DropPath)]


def _meaning(op: Op, input: Shape) -> object:
    """What a layer computes, given that its weights fit."""
    if isinstance(op, Sliding):
        return op.windows(input) if max(input[1:]) > 1 else None
    return op.model_dump(include={"eps", "groups", "stride", "padding", "output_padding", "dilation"}) or None


def _step_meaning(step: TracedOp) -> object:
    return step.op and _meaning(step.op, step.inputs[0].shape)


def _describe(op: Op) -> str:
    fields = op.model_dump(exclude_defaults=True, exclude=_START_VALUES)
    return op.key + (f" {{{', '.join(f'{name}: {show(value)}' for name, value in fields.items())}}}" if fields else "")


def _op(step: TracedOp) -> str:
    return step.refusal if step.op is None else _describe(step.op)


def _step(step: TracedOp) -> str:
    return f"{_op(step)} on {show_shape(step.inputs[0].shape)} in {step}"
