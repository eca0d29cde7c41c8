"""What an op, block or construct takes, and the errors for a call that does not fit."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from pydantic import Field, ValidationError

from archspec.diagnostics import (
    Diagnostic,
    Position,
    SpecError,
    closest,
    correction,
    error,
    needs_dollar,
    quoted,
    suggest,
    validation_reason,
)
from archspec.language.spec.keywords import CONSTRUCTS, MODIFIERS
from archspec.language.spec.syntax import Block, Call, Entries, Entry, Word
from archspec.ops import OPS, find_op
from archspec.ops.aliases import FIELD_ALIASES, NEEDLESS_FIELDS, our_op
from archspec.ops.base import Op
from archspec.ops.fields import Fields, show
from archspec.ops.formula import Formula

Model = TypeVar("Model", bound=Fields)


class FormulaFields(Fields):
    """What a spec writes for a formula. The op itself holds the parsed terms."""

    result: str = Field(description="The expression that it gives. Bare words are tensors: `x`, or a bundle's members.")
    let: dict[str, str] = Field(default={}, description="Named steps, in order.")
    weights: dict[str, dict[str, Any]] = Field(
        default={}, description="`{NAME: {shape, init, trainable}}` for each tensor that it stores."
    )


def written_fields(op: type[Op]) -> type[Fields]:
    return FormulaFields if op is Formula else op


@dataclass(frozen=True)
class Signature:
    key: str
    fields: Collection[str]  # In order.
    required: tuple[str, ...]
    noun: str = "field"
    lenient: bool = False  # For a block that could not be parsed.

    def arguments(self, call: Call) -> Entries:
        """A call's arguments by name. Raises for those that do not exist."""
        arguments = self.named(call)
        self.check_known(arguments)
        return arguments

    def named(self, call: Call) -> Entries:
        if self.lenient:
            return {}
        if call.first is None:
            return call.arguments
        if not self.fields:
            raise error(call.first.position, f"{self.key} takes no argument", f"write just `{self.key}`")
        return {next(iter(self.fields)): Entry(call.first.position, call.first)}

    def check_known(self, arguments: Entries) -> None:
        if unknown := [self._unknown(name, entry) for name, entry in arguments.items() if name not in self.fields]:
            raise SpecError(*unknown)

    def check_complete(self, given: Collection[str], position: Position) -> None:
        if missing := [name for name in self.required if name not in given]:
            example = ", ".join(f"{name}: ..." for name in self.required[:6])
            names = " and ".join(f"`{name}`" for name in missing[:6])
            raise error(position, f"{self.key} needs {names}", f"write `{self.key}: {{{example}}}`")

    def _unknown(self, name: str, entry: Entry) -> Diagnostic:
        aliases = {alias: field for field, known in FIELD_ALIASES.items() if field in self.fields for alias in known}
        if name in MODIFIERS:
            hint = f"`{name}` is a modifier: it goes beside `{self.key}`, not inside it"
        elif name in NEEDLESS_FIELDS and name not in aliases:
            hint = NEEDLESS_FIELDS[name]
        elif self.key in ("softmax", "log_softmax") and name in ("dim", "axis"):
            hint = "it acts on the channels; for other axes, write `formula: softmax(x, AXES)`"
        elif "sizes" in self.fields and len(name) <= 2:  # As einops takes them.
            hint = f"an axis's size goes inside `sizes`: `sizes: {{{name}: ...}}`"
        else:
            hint = suggest(name, self.fields, f"{self.noun}s", aliases)
        return Diagnostic(entry.position, f"{self.key} has no {self.noun} {quoted(name)}", hint)


@cache
def model_signature(key: str, model: type[Fields]) -> Signature:
    fields = model.model_fields
    return Signature(key, fields.keys(), tuple(name for name, field in fields.items() if field.is_required()))


def find_signature(key: str, blocks: Mapping[str, Block]) -> Signature | None:
    if key in blocks:
        block = blocks[key]
        return Signature(key, block.params.keys(), block.required, "param", lenient=block.broken)
    op = find_op(key.lower())
    return None if op is None else model_signature(op.key, written_fields(op))


def signature(
    key: str, position: Position, blocks: Mapping[str, Block], is_variable: Callable[[str], bool] = lambda _: False
) -> Signature:
    """The signature of the op or block called `key`. `is_variable` knows the params at that place, for the hint."""
    if found := find_signature(key, blocks):
        return found
    if key in CONSTRUCTS:
        raise error(position, f"`{key}` is a construct, and only an op or a block can stand here")
    if is_variable(key):
        hint = needs_dollar(key)
    elif match := our_op(key) or closest(key, [*OPS, *blocks, *CONSTRUCTS, *MODIFIERS]):
        hint = correction(key, match)
    else:
        hint = "a layer is an op, a standard block, or one of the spec's own `blocks`"
    raise error(position, f"unknown op or block {quoted(key)}", hint)


class Problem(NamedTuple):
    message: str
    hint: str | None


def field_problems(model: type[Fields], values: Mapping[str, object]) -> dict[str, Problem]:
    """What is wrong with each field that is given. A problem of several fields together is under ""."""
    try:
        model.model_validate(values)
    except ValidationError as failure:
        details = [detail for detail in failure.errors(include_url=False) if detail["type"] != "missing"]
    else:
        return {}
    problems: dict[str, Problem] = {}
    for detail in details:
        name = str(detail["loc"][0]) if detail["loc"] else ""
        message = validation_reason(detail["msg"]).replace("'", "")
        if detail["type"] != "value_error":  # In pydantic's words, and not ours.
            message = f"must{message.removeprefix('Input should')}, not {show(values.get(name))}"
        if not name:
            problems.setdefault(name, Problem(message, None))
        elif name not in problems:
            problems[name] = Problem(f"`{name}` {message}", _value_hint(model, name, values.get(name)))
    return problems


@cache
def option_words(model: type[Fields], name: str) -> tuple[str, ...]:
    """The words that a field takes, such as `valid` and `same` for `padding`."""
    words = tuple(_literals(model.model_fields[name].annotation))
    if words or accepts(model, name, "any_word"):
        return words
    # A validator may take words that the type does not show, such as batch_norm's `init: zeros`.
    return tuple(word for word in ("zeros", "pytorch") if accepts(model, name, word))


def _literals(annotation: object) -> Iterator[str]:
    for argument in get_args(annotation):
        if get_origin(annotation) is Literal and isinstance(argument, str):
            yield argument
        else:
            yield from _literals(argument)


def accepts(model: type[Fields], name: str, value: object) -> bool:
    """Whether one field takes a value."""
    try:
        model.model_validate({name: value})
    except ValidationError as failure:
        return all(detail["loc"][:1] != (name,) for detail in failure.errors())
    return True


def _value_hint(model: type[Fields], name: str, value: object) -> str | None:
    items = value if isinstance(value, tuple) else (value,)
    word = next((item for item in items if isinstance(item, Word) and item[:1].isalpha()), None)
    if name == "padding" and str(value).lower() in ("zeros", "reflect", "replicate", "circular"):
        return f"what fills the padding is `conv`'s `padding_mode: {value}`, or `pad`'s `mode`"
    if word and name in model.model_fields and (match := closest(word, option_words(model, name))):
        return correction(word, match)
    if word and any(accepts(model, name, other) for other in (1, 0.5, True)):
        return correction(word, f"${word}", f"if {quoted(word)} is a parameter, it needs its `$`: `${word[:40]}`")
    if isinstance(value, float) and accepts(model, name, math.ceil(value)) and not accepts(model, name, 0.5):
        return "use `//`, `round` or `make_divisible`"
    return None
