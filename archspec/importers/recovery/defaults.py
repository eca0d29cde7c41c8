"""Finds the spec's `defaults`: the fields that most layers of a kind share, such as BatchNorm's `eps`."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from archspec.importers.recovery.fields import declared_fields
from archspec.importers.recovery.tree import SpecLayer, Value
from archspec.importers.trace import Trace

Defaults = dict[str, dict[str, Value]]

# The fields that a network tends to set once for all its layers.
_SHARED_FIELDS = {
    "batch_norm": ("eps", "momentum"),
    "layer_norm": ("eps",),
    "group_norm": ("groups", "eps"),
    "avg_pool": ("count_include_pad",),
    "conv_bn": ("bias", "act", "padding"),
}
_LEAST_USES = 3


def usual_batch_norm(trace: Trace) -> dict[str, Value]:
    """Gives the fields of most of a model's BatchNorms. `conv_bn` can stand only for those."""
    norms = Counter(step.op for step in trace.steps if step.op is not None and step.op.key == "batch_norm")
    if not norms:
        return {}
    [(usual, _)] = norms.most_common(1)
    return usual.model_dump() | {"affine": True}


def shared_defaults(layers: Iterable[SpecLayer], batch_norm: dict[str, Value]) -> Defaults:
    votes: dict[tuple[str, str], Counter[Value]] = defaultdict(Counter)
    for layer in layers:
        for field in _SHARED_FIELDS.get(layer.key, ()):
            if _is_a_choice(layer, field):
                votes[layer.key, field][layer.arguments[field]] += 1
    usual = {}
    for place, values in votes.items():
        [(value, uses)] = values.most_common(1)
        if uses >= _LEAST_USES:
            usual[place] = value
    if batch_norm:  # The BatchNorm inside `conv_bn` gets its fields in no other way.
        usual |= {("batch_norm", field): batch_norm[field] for field in _SHARED_FIELDS["batch_norm"]}

    defaults: Defaults = {}
    for (key, field), value in sorted(usual.items()):
        suits_one_kernel = field == "padding" and not isinstance(value, str)
        if value != declared_fields(key).get(field) and not suits_one_kernel:
            defaults.setdefault(key, {})[field] = value
    return defaults


def _is_a_choice(layer: SpecLayer, field: str) -> bool:
    """The lack of an activation, or a group for each channel, says nothing about what the network usually has."""
    first_pass = layer.passes[0]
    if field == "act" and layer.arguments[field] == "identity":
        return False
    if field == "groups" and layer.arguments[field] == first_pass.channels:
        return False
    return field not in first_pass.implied
