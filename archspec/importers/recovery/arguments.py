"""An op's fields as a person would write them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any

from archspec.importers.blocks import RelativeAttention, RelativeBias
from archspec.importers.recovery.text import flow_text
from archspec.importers.recovery.tree import Pass, SpecLayer, Value
from archspec.importers.trace import Trace, TracedOp
from archspec.ops import OPS
from archspec.ops.activations import Dropout, DropPath
from archspec.ops.base import Op, Shape
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Constant, Name, Term, text
from archspec.ops.pooling import Pool
from archspec.ops.reshaping import Reshape, Slice
from archspec.ops.weighted import Conv, Linear

CLASSES = "$classes"
CONV_BN: dict[str, Value] = {"stride": 1, "padding": "same", "dilation": 1, "groups": 1, "bias": False, "act": "relu"}
# The standard blocks that an import writes, with their defaults. The first field of each takes a bare argument.
STANDARD: dict[str, dict[str, Value | None]] = {
    "conv_bn": {"out": None, "kernel": None, **CONV_BN},
    "pointwise": {"out": None, "bias": True},
    "self_attention": {"heads": 1, "bias": True, "dropout": 0},
    "feed_forward": {"expansion": 4, "act": "gelu"},
    "pixel_shuffle": {"scale": None},
    "pixel_unshuffle": {"scale": None},
    **{
        block.key: {name: None if field.is_required() else field.default for name, field in block.model_fields.items()}
        for block in (RelativeBias, RelativeAttention)
    },
}

# Fields that a network tends to set once for all its layers, and so belong in `defaults`.
_SHARED = {
    "batch_norm": ("eps", "momentum"),
    "layer_norm": ("eps",),
    "group_norm": ("groups", "eps"),
    "avg_pool": ("count_include_pad",),
    "conv_bn": ("bias", "act", "padding"),
}

Defaults = dict[str, dict[str, Value]]


def written(step: TracedOp, same: str) -> Pass:
    """`same` is the word for a padding that both `same` and `same_tf` give at every size."""
    assert step.op is not None
    op, input = step.op, step.inputs[0].shape
    arguments = _formula_fields(op) if isinstance(op, Formula) else op.model_dump(exclude_none=True, exclude={"like"})
    arguments |= {f"sizes.{name}": size for name, size in arguments.pop("sizes", {}).items()}
    implied = set()
    if isinstance(op, Conv):
        either = op.kernel == 1 or op.stride == 1
        fits = op.windows(input) == op.model_copy(update={"padding": "same"}).windows(input)
        if fits and (either or op.padding != "same_tf"):
            arguments["padding"] = same if either else "same"
            implied = {"padding"} if op.kernel == 1 else set()
    elif isinstance(op, Pool):
        implied = {"stride"} if op.stride == op.kernel and not op.pads_to_same else set()
        implied |= {"count_include_pad"} if op.padding == 0 else set()
    elif isinstance(op, Slice) and op.stop is None and op.dim == 0:
        arguments["stop"], implied = input[op.dim], {"stop"}
    elif isinstance(op, Reshape):
        arguments["shape"] = _with_rest(op.shape, input)
    elif isinstance(op, Dropout | DropPath):
        # Libraries work out their rising chances in float32.
        chance = Fraction(op.p).limit_denominator(10_000)
        arguments["p"] = chance if abs(chance - op.p) < 1e-7 else op.p
    return Pass(arguments, input[0], frozenset(implied))


def _formula_fields(op: Formula) -> dict[str, Any]:
    """Each size and number by itself, so that a block can make it a param. The texts have `{number.N}` in its place."""
    fields: dict[str, Any] = {}
    for weight in op.trained:
        fields |= {f"weights.{weight.name}.shape.{axis}": size for axis, size in enumerate(weight.shape)}
        fields[f"weights.{weight.name}.init"] = weight.init
    numbers: dict[float, str] = {}

    def marked(term: Term) -> Term:
        if isinstance(term, Constant) and term.value > 0 and term.value not in (0.5, 1, 2):
            return Name(f"{{{numbers.setdefault(term.value, f'number.{len(numbers)}')}}}")
        return replace(term, arguments=tuple(map(marked, term.arguments))) if term.arguments else term  # type: ignore[arg-type]

    fields |= {f"let.{name}": text(marked(term)) for name, term in op.let} | {"result": text(marked(op.result))}
    return fields | {name: value for value, name in numbers.items()}


def form(step: TracedOp) -> object:
    """The fields that no param can stand for."""
    if isinstance(step.op, Formula):
        return [text for name, text in _formula_fields(step.op).items() if name.startswith(("let.", "result"))]
    return next((getattr(step.op, name) for name in ("pattern", "names", "member") if hasattr(step.op, name)), None)


def _with_rest(shape: Shape, input: Shape) -> Shape:
    """-1 in place of the size that follows from the channels, so that they can change."""
    if math.prod(input[1:]) > 1 and math.prod(shape) > max(shape):
        return shape
    rest = 0 if len(input) == 1 and shape[0] > 1 else shape.index(max(shape))
    return (*shape[:rest], -1, *shape[rest + 1 :])


def declared_defaults(key: str) -> dict[str, Value]:
    if key in STANDARD:
        return {name: value for name, value in STANDARD[key].items() if value is not None}
    fields = OPS[key].model_fields if key in OPS else {}
    return {name: field.default for name, field in fields.items() if not field.is_required()}


def activation_text(op: Op) -> str:
    """An activation as the value of a param."""
    fields = op.model_dump(exclude_defaults=True)
    return flow_text({op.key: next(iter(fields.values()))}) if fields else op.key


def usual_batch_norm(trace: Trace) -> dict[str, Value]:
    """The fields of most of a model's BatchNorms. `conv_bn` can stand only for those."""
    norms = Counter(step.op for step in trace.steps if step.op is not None and step.op.key == "batch_norm")
    return norms.most_common(1)[0][0].model_dump() | {"affine": True} if norms else {}


def shared_defaults(layers: Iterable[SpecLayer], batch_norm: dict[str, Value]) -> Defaults:
    """The spec's `defaults`."""
    counts: dict[tuple[str, str], Counter[Value]] = {}
    for layer in layers:
        for name in _SHARED.get(layer.key, ()):
            own = layer.arguments[name] in ("identity", layer.passes[0].channels) and name in ("act", "groups")
            if name not in layer.passes[0].implied and not own:
                counts.setdefault((layer.key, name), Counter())[layer.arguments[name]] += 1
    usual = {place: count.most_common(1)[0][0] for place, count in counts.items() if max(count.values()) > 2}
    usual |= {("batch_norm", name): batch_norm[name] for name in _SHARED["batch_norm"] if batch_norm}
    defaults: Defaults = {}
    for (key, name), value in sorted(usual.items()):
        # A number for the padding suits only one kernel.
        if value != declared_defaults(key).get(name) and (name != "padding" or isinstance(value, str)):
            defaults.setdefault(key, {})[name] = value
    return defaults


def _has_table(step: TracedOp) -> bool:
    """Whether it has weights whose sizes would not follow a change of the channels."""
    return isinstance(step.op, Formula) and bool(step.tensors)


def classifiers(trace: Trace, main: TracedOp) -> set[TracedOp]:
    """The layers whose width is the number of classes: the last of each output that is as wide as the main one."""
    found: dict[TracedOp, set[TracedOp]] = {}
    for result in trace.results:
        last, pending, passed = set(), {result.step}, set()
        while pending and all(
            step.shape[0] in (0, main.shape[0]) and step.inputs and not _has_table(step) for step in pending
        ):
            passed |= pending
            last |= {step for step in pending if isinstance(step.op, Conv | Linear)}
            pending = {source for step in pending - last for source in step.value_inputs}
        # What other layers read too, such as the trunk of a transformer, holds no scores.
        others = (step for step in trace.steps if step not in passed and step.tensors)
        found[result.step] = set() if pending or any(passed.intersection(step.inputs) for step in others) else last
    # A map is one of class scores only if a 1x1 convolution makes it.
    scores = math.prod(main.shape[1:]) == 1 or all(getattr(step.op, "kernel", 1) == 1 for step in found[main])
    layers = set().union(*found.values())
    # A layer that also runs further in cannot change its width.
    weights = {id(step.tensors["weight"].source) for step in layers}
    reused = any(
        id(each.source) in weights for step in trace.steps if step not in layers for each in step.tensors.values()
    )
    return layers if scores and found[main] and not reused else set()
