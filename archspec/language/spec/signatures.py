"""What an op, block or construct takes, and the errors for a call that does not fit."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from archspec.diagnostics import Diagnostic, Position, SpecError, closest, error, quoted, suggest
from archspec.language.spec.keywords import CONSTRUCTS, MODIFIERS, DenseBlockFields, HeadFields, SplitFields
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
        default={}, description="`{NAME: {shape, init}}` for each trained tensor."
    )


def written_fields(op: type[Op]) -> type[Fields]:
    return FormulaFields if op is Formula else op


CONSTRUCT_FIELDS: dict[str, type[Fields]] = {"dense_block": DenseBlockFields, "split": SplitFields, "head": HeadFields}


@dataclass(frozen=True)
class Signature:
    key: str
    fields: Collection[str]  # In order.
    required: tuple[str, ...]
    noun: str = "field"
    lenient: bool = False  # For a block that could not be parsed.

    def arguments(self, call: Call) -> Entries:
        """A call's arguments by name. Raises for those that do not exist."""
        self.check_known(arguments := self.named(call))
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


def signature(key: str, position: Position, blocks: Mapping[str, Block], variables: Iterable[str] = ()) -> Signature:
    """The signature of the op or block called `key`. `variables` are the visible params, for the hint."""
    if key in blocks:
        return Signature(key, blocks[key].params.keys(), blocks[key].required, "param", blocks[key].broken)
    if op := find_op(key.lower()):
        return model_signature(op.key, written_fields(op))
    if key in CONSTRUCTS:
        raise error(position, f"`{key}` is a construct, and only an op or a block can stand here")
    if key in variables:
        hint = f"a parameter needs its `$`: `${key}`"
    elif match := our_op(key) or closest(key, [*OPS, *blocks, *CONSTRUCTS, *MODIFIERS]):
        hint = f"did you mean `{match}`?"
    else:
        hint = "a layer is an op, a standard block, or one of the spec's own `blocks`"
    raise error(position, f"unknown op or block {quoted(key)}", hint)


def validate(model: type[Model], values: Mapping[str, object]) -> Model | dict[str, tuple[str, str | None]]:
    """The validated fields; or else, for each field that is wrong, a message and a hint. Missing ones are left out."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        problems: dict[str, tuple[str, str | None]] = {}
        for detail in failure.errors(include_url=False):
            name = str(detail["loc"][0]) if detail["loc"] else ""
            if detail["type"] == "missing" or name in problems:
                continue
            value = values.get(name)
            message = detail["msg"].removeprefix("Value error, ").replace("'", "")
            if detail["type"] != "value_error":  # In pydantic's words, and not ours.
                message = f"must{message.removeprefix('Input should')}, not {show(value)}"
            problems[name] = (f"`{name}` {message}" if name else message, _value_hint(model, name, value))
        return problems


def accepts(model: type[Fields], name: str, value: object) -> bool:
    """Whether one field takes a value."""
    try:
        model.model_validate({name: value})
    except ValidationError as failure:
        return all(detail["loc"][:1] != (name,) for detail in failure.errors())
    return True


def _value_hint(model: type[Fields], name: str, value: object) -> str | None:
    items = value if isinstance(value, tuple) else (value,)
    words = [item for item in items if isinstance(item, Word) and item[:1].isalpha()]
    if name == "padding" and str(value).lower() in ("zeros", "reflect", "replicate", "circular"):
        return f"what fills the padding is `conv`'s `padding_mode: {value}`, or `pad`'s `mode`"
    if name and words and any(accepts(model, name, other) for other in (1, 0.5, True)):
        return f"if {quoted(words[0])} is a parameter, it needs its `$`: `${words[0][:40]}`"
    if name and isinstance(value, float) and accepts(model, name, math.ceil(value)) and not accepts(model, name, 0.5):
        return "use `//`, `round` or `make_divisible`"
    return None
