"""Arithmetic on tensors."""

import keyword
import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from pydantic import SkipValidation, model_serializer

from archspec.diagnostics import quoted, suggest
from archspec.ops.base import MAX_RANK, Op, OpError, Saved, Shape, Stored
from archspec.ops.fields import boolean, count, number, show
from archspec.ops.formula import costs
from archspec.ops.formula.lowering import Lowered, lower
from archspec.ops.formula.parser import Evaluate, parse
from archspec.ops.formula.shapes import Typer
from archspec.ops.formula.terms import Apply, Constant, Einsum, Index, Name, Program, Reduce, Term, text
from archspec.ops.reach import Reach, Terms
from archspec.ops.weighted import INITS

STORED = "stored"  # The `init` of a weight whose values only a weights file has. It is 0 until one is loaded.
WEIGHT_INITS = (*INITS, STORED)
_WEIGHT_FIELDS = ("shape", "init", "trainable")


class Weight(NamedTuple):
    name: str
    shape: Shape
    init: float | str = "pytorch"


class Formula(Op):
    """An expression in which bare words are tensors: `x`, or the members of a bundle."""

    key = "formula"
    kind = "formula"
    keeps_size = False
    moves_axes = True
    reads_bundle = True

    result: SkipValidation[Term]
    let: SkipValidation[tuple[tuple[str, Term], ...]] = ()
    trained: tuple[Weight, ...] = ()
    fixed: tuple[Weight, ...] = ()  # Those with `trainable: false`.
    operands: tuple[str, ...] = ("x",)

    @classmethod
    def parse(
        cls,
        result: str,
        let: Mapping[str, str] | None = None,
        weights: Mapping[str, Mapping[str, object]] | None = None,
        operands: Sequence[str] = ("x",),
        evaluate: Evaluate | None = None,
    ) -> Self:
        """`operands` name its inputs in order. Without `evaluate`, the texts can hold no `$`."""
        fields = dict.fromkeys(operands, "result")  # Where each name is declared.
        trained, fixed, steps = [], [], []
        for name, settings in (weights or {}).items():
            _declare(name, f"weights.{name}", fields)
            weight = _weight(name, settings)
            if _is_trainable(name, settings):
                trained.append(weight)
            else:
                fixed.append(weight)
        for name, written in (let or {}).items():
            steps.append((name, parse(written, f"let.{name}", fields, evaluate)))
            _declare(name, f"let.{name}", fields)
        program = Program(tuple(steps), parse(result, "result", fields, evaluate))
        _check_all_are_used(program, fields, operands)
        return cls.model_construct(
            result=program.result,
            let=program.steps,
            trained=tuple(trained),
            fixed=tuple(fixed),
            operands=tuple(operands),
        )

    @classmethod
    def restore(cls, fields: Mapping[str, Any]) -> Self:
        return cls.parse(**fields)

    @model_serializer
    def _as_written(self) -> dict[str, object]:
        """The arguments of `parse`, with the values in place of `$names`."""
        weights = {weight.name: {"shape": weight.shape, "init": weight.init} for weight in self.own_weights}
        for weight in self.fixed:
            weights[weight.name]["trainable"] = False
        fields = {"result": text(self.result), "let": {name: text(term) for name, term in self.let}, "weights": weights}
        fields["operands"] = () if self.operands == ("x",) else self.operands
        return {name: value for name, value in fields.items() if value}

    @property
    def own_weights(self) -> tuple[Weight, ...]:
        """The trained weights, then the fixed ones, as in `state_dict`."""
        return self.trained + self.fixed

    @property
    def program(self) -> Program:
        """Without shapes."""
        return Program(self.let, self.result)

    @property
    def size(self) -> int:
        """The number of its terms, which the work of checking it grows with."""
        return sum(1 for _ in self.program.walk())

    def typed(self, *inputs: Shape) -> Program:
        """With the shape of each term. Raises OpError where the shapes do not fit."""
        return _typed(self, inputs)

    def lowered(self, *inputs: Shape) -> Lowered:
        """As the calls that a target runs."""
        return lower(self.typed(*inputs), self.operands)

    def reach(self, inputs: Sequence[Shape], output: Shape) -> Reach:
        return Terms(self.typed(*inputs), self.operands)

    def output_shape(self, input: Shape, /, *others: Shape) -> Shape:
        return self.typed(input, *others).result.shape

    @property
    def final_activation(self) -> str:
        match self.result:
            case Apply("sigmoid") | Reduce("softmax", _, (0,)):
                return str(self.result.function)
        return ""

    @property
    def is_activation(self) -> bool:
        return self.size == 2 and bool(self.final_activation)

    def stored(self, input: Shape) -> dict[str, Stored]:
        trained = {weight.name: Stored(weight.shape, "free") for weight in self.trained}
        return trained | {weight.name: Stored(weight.shape, "constant") for weight in self.fixed}

    def macs(self, inputs: Sequence[Shape], output: Shape) -> int:
        return sum(costs.einsum_macs(term) for term in self.typed(*inputs).walk() if isinstance(term, Einsum))

    def saved(self, inputs: Sequence[Shape], output: Shape) -> Saved:
        return costs.saved(self.typed(*inputs), self.operands, [weight.name for weight in self.trained])

    def workspace(self, inputs: Sequence[Shape], output: Shape) -> int:
        return costs.workspace(self.typed(*inputs))

    def is_view(self, input: Shape, training: bool) -> bool:
        return len(self.operands) == 1 and all(isinstance(term, Name | Index) for term in self.program.walk())

    def size_rule(self, inputs: Sequence[Shape], output: Shape) -> Sequence[tuple[int, int]] | None:
        """A map keeps its size where only elementwise functions lie between it and the result."""
        program = self.typed(*inputs)
        keeps = {name for name, shape in zip(self.operands, inputs, strict=True) if shape[1:] == output[1:]}

        def keeps_size(term: Term) -> bool:
            if isinstance(term, Name):
                return term.name in keeps
            return isinstance(term, Apply) and any(map(keeps_size, term.arguments))

        keeps.update(name for name, term in program.steps if keeps_size(term))
        # A term of another size could be what the map is broadcast to.
        plain = all(isinstance(term, Name | Constant | Apply | Reduce) for term in program.walk())
        plain = plain and all(math.prod(weight.shape[1:]) == 1 for weight in self.own_weights)
        spread = math.prod(output[1:]) > 1
        return [(0, 1)] * (len(output) - 1) if plain and spread and keeps_size(program.result) else None

    def size_sources(self, inputs: Sequence[Shape]) -> Sequence[int]:
        """None if the result keeps its shape on inputs of twice the size, as after a mean over `space`."""
        doubled = [(shape[0], *(2 * size for size in shape[1:])) for shape in inputs]
        try:
            return () if self.infer(*doubled) == self.infer(*inputs) else range(len(inputs))
        except OpError:
            return range(len(inputs))


@lru_cache(maxsize=1024)
def _typed(op: Formula, inputs: tuple[Shape, ...]) -> Program:
    known: dict[str, Term] = {weight.name: Name(weight.name, shape=weight.shape) for weight in op.own_weights}
    typer = Typer(
        known | {name: Name(name, shape=at, batched=True) for name, at in zip(op.operands, inputs, strict=True)}
    )
    steps = tuple((name, typer.define(name, term, f"let.{name}")) for name, term in op.let)
    result = typer.define("", op.result, "result")
    program = Program(steps, result)
    is_table_of_positions = bool(result.shape) and program.uses("position")  # Each sample then gets a copy.
    if not result.batched and not is_table_of_positions:
        raise OpError("the result is the same for every sample: it only counts the values of its input", "result")
    return program


def _check_all_are_used(program: Program, fields: dict[str, str], operands: Sequence[str]) -> None:
    used = {term.name for term in program.walk() if isinstance(term, Name)}
    for name in reversed(fields):
        if name in used:
            continue
        if name not in operands:
            hint = "use it, or leave it out"
        elif used.isdisjoint(operands):
            hint = "for a weight alone, once for each sample, cut it from the input: `concat([w, x], 1)[:, :4]`"
        else:
            hint = "use it, or leave it out of the bundle"
        raise OpError(f"the formula does not use {quoted(name)}", fields[name], hint)


def _declare(name: str, field: str, fields: dict[str, str]) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name):
        hint = "use letters, digits and `_`, a letter first, and no keyword of Python"
        raise OpError(f"{quoted(name)} cannot name a tensor", field, hint)
    if name in fields:
        raise OpError(f"the formula already has a tensor named {quoted(name)}", field, "choose another name")
    fields[name] = field


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, tuple | list) else (value,)


def _is_trainable(name: str, settings: Mapping[str, object]) -> bool:
    try:
        return boolean(settings.get("trainable", True))
    except ValueError as failure:
        raise OpError(f"`trainable` {failure}", f"weights.{name}") from None


def _weight(name: str, settings: object) -> Weight:
    field, example = f"weights.{name}", f"write `{name}: {{shape: [$channels], init: 0}}`"
    if not isinstance(settings, Mapping) or "shape" not in settings:
        raise OpError(f"the weight {quoted(name)} needs a `shape`", field, example)
    for unknown in settings.keys() - _WEIGHT_FIELDS:
        raise OpError(f"a weight has no field {quoted(unknown)}", field, suggest(unknown, _WEIGHT_FIELDS, "fields"))
    written, init = settings["shape"], settings.get("init", "pytorch")
    try:
        shape = tuple(count(size) for item in _listed(written) for size in _listed(item))  # As in `[$channels, $size]`.
    except ValueError as failure:
        raise OpError(f"a size of {quoted(name)} {failure}", field, example) from None
    if not 1 <= len(shape) <= MAX_RANK + 1 or math.prod(shape) >= 2**63:
        hint = None if shape else "a single number has the shape [1]"
        raise OpError(f"a weight has 1 to {MAX_RANK + 1} axes and under 2^63 values, not {show(written)}", field, hint)
    if isinstance(init, str) and init.lower() in WEIGHT_INITS:
        return Weight(name, shape, init.lower())
    try:
        return Weight(name, shape, number(init))
    except ValueError:
        raise OpError(f"`init` must be a number or one of {', '.join(WEIGHT_INITS)}, not {show(init)}", field) from None
