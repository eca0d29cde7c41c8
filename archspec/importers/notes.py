"""The notes of an import, which say what the spec leaves out or does not follow."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from torch import Tensor, nn

from archspec.graph.graph import Graph
from archspec.graph.sizes import SizeRefused, resized
from archspec.importers.pytorch.check import Check
from archspec.importers.pytorch.known_modules import is_frozen_norm
from archspec.importers.trace import Trace
from archspec.ops.base import Shape, show_shape

_MOST_LISTED = 3
_DEPENDS = "what it does depends on the size"


def listed(paths: Sequence[str]) -> str:
    first = ", ".join(f"`{path}`" for path in paths[:_MOST_LISTED])
    return f"{first} and {len(paths) - _MOST_LISTED} more" if len(paths) > _MOST_LISTED else first


def values_used(check: Check) -> Counter[Tensor]:
    """For each of the model's tensors, how many values the spec takes from it."""
    used: Counter[Tensor] = Counter()
    for _, tensor, shape in check.tensors():
        used[tensor.source] += math.prod(shape)
    return used


def unused_modules(check: Check) -> Iterator[str]:
    """The outermost modules, or else single parameters, of which the spec uses nothing."""
    used = set(values_used(check))

    def within(module: nn.Module, prefix: str) -> Iterator[str]:
        weights = set(module.parameters())
        if prefix and weights and weights.isdisjoint(used):
            yield prefix.removesuffix(".")
        elif not weights <= used:
            yield from (prefix + name for name, own in module.named_parameters(recurse=False) if own not in used)
            for name, child in module.named_children():
                yield from within(child, f"{prefix}{name}.")

    return within(check.model, "")


def unused_weights(check: Check) -> Iterator[str]:
    used = values_used(check)
    left_out = [f"`{path}`" for path in unused_modules(check)]
    left_out += [f"a part of `{key}`" for key, each in check.model.named_parameters() if 0 < used[each] < each.numel()]
    if len(left_out) > 2 * _MOST_LISTED:
        left_out[_MOST_LISTED:] = [f"and {len(left_out) - _MOST_LISTED} more"]
    if left_out:
        yield f"left out, since no output depends on them: {', '.join(left_out)}"


def renamed_outputs(trace: Trace, graph: Graph) -> Iterator[str]:
    own = [result.name for result in trace.results if not result.training_only]
    ours = [output.name for output in graph.outputs if not output.training_only]
    lost = [name for name in own if name and name not in ours]
    if lost and len(own) > 1:
        yield f"the spec gives the model's {listed(lost)} as {listed(sorted(set(ours) - set(own)))}"
    if any(result.squeezed for result in trace.results):
        yield "where the model gives one number for each sample, the spec gives one channel: [batch, 1], not [batch]"


def frozen_weights(model: nn.Module) -> Iterator[str]:
    frozen = [path for path, module in model.named_modules() if is_frozen_norm(module)]
    if any(each.requires_grad for each in model.parameters()):  # All of them are frozen only for inference.
        frozen[:0] = [key for key, each in model.named_parameters() if not each.requires_grad]
    if frozen:
        yield f"the model has frozen {listed(frozen)}, which the spec trains like the rest"


def reparametrized(paths: Sequence[str]) -> Iterator[str]:
    if paths:
        layers = listed([path or "the model" for path in paths])
        yield (
            f"the weights of {layers} are computed, as by weight norm or spectral norm; "
            "the spec has their present values, and trains them as plain weights"
        )


def fixed_tables(trace: Trace) -> Iterator[str]:
    places = [str(step) for step in trace.steps if any(not tensor.trainable for tensor in step.tensors.values())]
    if places:
        others = f" and {len(places) - 1} more" if len(places) > 1 else ""
        yield (
            f"the fixed tables in {places[0]}{others} are weights with `trainable: false`, "
            "which are 0 until the imported weights are loaded; `train` needs those"
        )


def one_size_only(trace: Trace, graph: Graph) -> Iterator[str]:
    shapes = _shown([node.shape for node in graph.inputs])
    yield f"the spec takes only {shapes}, though the model takes other sizes: {trace.frozen or _DEPENDS}"


def refused_sizes(trace: Trace, graph: Graph, takes_others: bool) -> Iterator[str]:
    """A note, if the spec does not take the second size at which the model ran."""
    try:
        resized(graph, trace.second_inputs or [node.shape for node in graph.inputs])
    except SizeRefused:
        if not takes_others:
            yield from one_size_only(trace, graph)
            return
        example = _shown(trace.second_inputs)
        yield f"the spec refuses some sizes that the model takes, such as {example}: {trace.frozen or _DEPENDS}"


def _shown(shapes: Sequence[Shape]) -> str:
    return " and ".join(map(show_shape, shapes))
