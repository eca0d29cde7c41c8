"""An op's fields as a person would write them.

A part of a field that a param may stand for is a field of its own here, under a path with dots: `sizes.p` for a
rearrangement, `weights.gain.shape.0` for a formula. The numbers in a formula's text are `number.0`, `number.1` and so
on, and the text has `{number.0}` in their place. `nested_fields` puts all these back.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from archspec.exporters.python.columns import common_ratio
from archspec.importers.blocks import RelativeAttention, RelativeBias
from archspec.importers.recovery.tree import Pass, Value
from archspec.importers.recovery.yaml_text import value_text
from archspec.ops import OPS
from archspec.ops.activations import Dropout, DropPath
from archspec.ops.base import Op, Shape
from archspec.ops.formula import Formula
from archspec.ops.formula.terms import Constant, Name, Term, text
from archspec.ops.pooling import Pool
from archspec.ops.reshaping import Reshape, Slice
from archspec.ops.weighted import Conv


def _field_defaults(op: type[Op]) -> dict[str, Value | None]:
    return {name: None if field.is_required() else field.default for name, field in op.model_fields.items()}


# The standard blocks that an import writes, with their defaults. The first field of each takes a bare argument.
STANDARD_BLOCKS: dict[str, dict[str, Value | None]] = {
    "conv_bn": {
        "out": None,
        "kernel": None,
        "stride": 1,
        "padding": "same",
        "dilation": 1,
        "groups": 1,
        "bias": False,
        "act": "relu",
    },
    "pointwise": {"out": None, "bias": True},
    "self_attention": {"heads": 1, "bias": True, "dropout": 0, "causal": False},
    "feed_forward": {"expansion": 4, "act": "gelu"},
    "pixel_shuffle": {"scale": None},
    "pixel_unshuffle": {"scale": None},
    "relative_bias": _field_defaults(RelativeBias),
    "relative_attention": _field_defaults(RelativeAttention),
}

# What to call a param that stands for a part of a field.
_PARAM_WORDS = {
    r"sizes\.g\d*": "groups",
    r"sizes\.[dhwn]": "side",
    r"sizes\..*": "window",
    r"number\..*": "factor",
    r".*\.init": "init",
    r".*\.shape\.0": "width",
    r".*\.shape\..*": "length",
}
_PLAIN_NUMBERS = (0.5, 1, 2)  # In a formula these belong to its form, as in `x ** 2`, and are never params.
_FEW_WEIGHTS = 16


def declared_fields(key: str) -> dict[str, Value | None]:
    """Gives the fields of an op or a standard block with their defaults, which are None where there is none."""
    return _field_defaults(OPS[key]) if key in OPS else STANDARD_BLOCKS.get(key, {})


def op_fields(op: Op, input: Shape, same_padding: str) -> Pass:
    """`same_padding` is the word for a padding that both `same` and `same_tf` give at every size."""
    if isinstance(op, Formula):
        numbers: dict[str, Value] = {field: number for number, field in _formula_numbers(op).items()}
        return Pass(_formula_weights(op) | _formula_texts(op) | numbers, input[0])
    fields = op.model_dump(exclude_none=True, exclude={"like"})
    for name, size in fields.pop("sizes", {}).items():
        fields[f"sizes.{name}"] = size
    if isinstance(op, Conv):
        fields["padding"] = _padding_word(op, input, same_padding) or fields["padding"]
    elif isinstance(op, Slice) and op.stop is None and op.dim == 0:
        fields["stop"] = input[0]  # Another use of its block may have a `stop` here.
    elif isinstance(op, Reshape):
        fields["shape"] = _with_free_size(op.shape, input)
    elif isinstance(op, Dropout | DropPath):
        fields["p"] = _exact_probability(op.p)
    return Pass(fields, input[0], frozenset(_implied_fields(op, input)))


def _implied_fields(op: Op, input: Shape) -> list[str]:
    """Finds the fields that can be left out of this op without changing it."""
    implied = []
    if isinstance(op, Conv) and op.kernel == 1 and _pads_as_same(op, input):
        implied.append("padding")
    if isinstance(op, Pool) and op.stride == op.kernel and not op.pads_to_same:
        implied.append("stride")
    if isinstance(op, Pool) and op.padding == 0:
        implied.append("count_include_pad")
    if isinstance(op, Slice) and op.stop is None and op.dim == 0:
        implied.append("stop")
    return implied


def _pads_as_same(op: Conv, input: Shape) -> bool:
    return op.windows(input) == op.model_copy(update={"padding": "same"}).windows(input)


def _padding_word(op: Conv, input: Shape, same_padding: str) -> str | None:
    """Gives `same` for a 3x3 convolution with `padding: 1`."""
    if not _pads_as_same(op, input):
        return None
    if op.kernel == 1 or op.stride == 1:
        return same_padding
    return None if op.padding == "same_tf" else "same"


def _exact_probability(p: float) -> Fraction | float:
    """Libraries work out their rising probabilities in float32, so 0.10000000149 is meant as 1/10."""
    fraction = Fraction(p).limit_denominator(10_000)
    return fraction if abs(fraction - p) < 1e-7 else p


def _with_free_size(shape: Shape, input: Shape) -> Shape:
    """Puts -1 in place of the size that follows from the channels, so that they can change."""
    if math.prod(input[1:]) > 1 and math.prod(shape) > max(shape):
        return shape
    free = 0 if len(input) == 1 and shape[0] > 1 else shape.index(max(shape))
    return (*shape[:free], -1, *shape[free + 1 :])


def _formula_numbers(op: Formula) -> dict[float, str]:
    """Gives a field name to each number in a formula's text that a param may stand for."""
    numbers: dict[float, str] = {}

    def collect(term: Term) -> None:
        if isinstance(term, Constant) and term.value > 0 and term.value not in _PLAIN_NUMBERS:
            numbers.setdefault(term.value, f"number.{len(numbers)}")
        for argument in term.arguments:
            collect(argument)

    for _, term in op.let:
        collect(term)
    collect(op.result)
    return numbers


def _formula_texts(op: Formula) -> dict[str, Value]:
    numbers = _formula_numbers(op)

    def with_marks(term: Term) -> Term:
        if isinstance(term, Constant) and term.value in numbers:
            return Name(f"{{{numbers[term.value]}}}")
        if not term.arguments:
            return term
        return replace(term, arguments=tuple(map(with_marks, term.arguments)))  # type: ignore[arg-type]

    texts: dict[str, Value] = {f"let.{name}": text(with_marks(term)) for name, term in op.let}
    return texts | {"result": text(with_marks(op.result))}


def _formula_weights(op: Formula) -> dict[str, Value]:
    fields: dict[str, Value] = {}
    for weight in op.own_weights:
        for axis, size in enumerate(weight.shape):
            fields[f"weights.{weight.name}.shape.{axis}"] = size
        fields[f"weights.{weight.name}.init"] = weight.init
        if weight in op.fixed:
            fields[f"weights.{weight.name}.trainable"] = False
    return fields


def op_structure(op: Op) -> object:
    """Gives the fields that no param can stand for."""
    if isinstance(op, Formula):
        return list(_formula_texts(op).values())
    return next((getattr(op, name) for name in ("pattern", "names", "member") if hasattr(op, name)), None)


def nested_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Turns `{"weights.w.shape.0": 8, "result": "{number.0} * x", "number.0": 3}` into what a spec has."""

    def number_text(mark: re.Match[str]) -> str:
        written = value_text(fields[mark[1]])
        return f"({written})" if " " in written else written

    nested: dict[str, Any] = {}
    for field, value in fields.items():
        path = field.split(".")
        if path[0] == "number":
            continue
        if path[0] in ("let", "result"):
            value = re.sub(r"\{(number\.\d+)\}", number_text, value)
        is_axis = path[-1].isdigit()
        *outer, last = path[:-1] if is_axis else path
        parent = nested
        for name in outer:
            parent = parent.setdefault(name, {})
        parent[last] = (*parent.get(last, ()), value) if is_axis else value
    return nested


def param_word(field: str) -> str:
    """Gives `window` for `sizes.p`, and a plain field's own name."""
    return next((word for pattern, word in _PARAM_WORDS.items() if re.fullmatch(pattern, field)), field)


def slices_channels(field: str, passes: Sequence[Pass]) -> bool:
    return field in ("start", "stop") and all(one_pass.arguments.get("dim") == 0 for one_pass in passes)


def in_terms_of_channels(key: str, field: str, passes: Sequence[Pass]) -> str | None:
    """Gives an expression such as `$channels // 2`, for a field whose meaning ties it to the layer's input."""
    if key not in OPS and key not in STANDARD_BLOCKS:
        return None
    passes = [one_pass for one_pass in passes if field in one_pass.arguments]
    pairs = [(one_pass.arguments[field], one_pass.channels) for one_pass in passes]
    if field in ("out", "groups"):
        follows = all(one_pass.arguments.get("groups") == one_pass.channels > 1 for one_pass in passes)  # Depthwise.
    elif param_word(field) == "width" and field.startswith("weights."):
        # Neither a fixed table nor a few weights, such as the shares of a sum, are one for each channel.
        is_table = any(field.replace("shape.0", "trainable") in one_pass.arguments for one_pass in passes)
        follows = not is_table and not any(size != channels and size in range(_FEW_WEIGHTS) for size, channels in pairs)
    else:
        follows = field in ("num_parameters", "hidden") or slices_channels(field, passes)
    return proportion_text(pairs, "$channels", largest_factor=8) if follows else None


def proportion_text(pairs: Sequence[tuple[object, object]], base: str, largest_factor: int) -> str | None:
    """Gives `4 * base` or `3 * base // 2`, if each value is the same simple multiple or share of its base."""
    ratio = common_ratio(pairs)
    if ratio is None:
        return None
    times, parts = ratio.as_integer_ratio()
    limit = largest_factor if 1 in (times, parts) else 8
    if max(times, parts) > limit:
        return None
    multiple = f"{times} * {base}" if times > 1 else base
    return f"{multiple} // {parts}" if parts > 1 else multiple
